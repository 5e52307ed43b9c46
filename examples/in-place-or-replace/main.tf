# A resource that is replaced when an instance's network changes, and updated when only its labels do.

terraform {
  required_providers {
    sluice = { source = "terraform.local/sluice/sluice" }
  }
}

data "sluice_consul_services" "web" {
  names = ["web"]
}

resource "terraform_data" "route" {
  for_each = data.sluice_consul_services.web.services

  triggers_replace = each.value.network_hash
  input = {
    tags      = each.value.tags
    meta      = each.value.meta
    upstreams = each.value.connect.upstreams[*].destination_name
  }
}
