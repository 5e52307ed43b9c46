terraform {
  required_providers {
    sluice = { source = "terraform.local/sluice/sluice" }
  }
}

# The watcher passes it; the data source below reads the instances itself.
variable "services" {
  type = any
}

data "sluice_consul_canaries" "web" {
  names = ["web"]
}

resource "local_file" "draft" {
  filename = "routes.draft"
  content  = data.sluice_consul_canaries.web.traefik.file
}

# local_file deletes a file before it writes the new one, and Traefik would drop every route in between. A rename
# has no such gap.
resource "terraform_data" "publish" {
  triggers_replace = local_file.draft.id

  provisioner "local-exec" {
    command = "mkdir -p published && cp routes.draft routes.next && mv routes.next published/sluice.yml"
  }
}
