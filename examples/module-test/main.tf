# An event-filtered module with tests. They need no Consul and no provider:
#
#   terraform init && terraform test

variable "services" {
  type = map(object({ name = string, address = string, port = number }))
}

resource "terraform_data" "manifest" {
  for_each = var.services
  input    = "${each.value.name} at ${each.value.address}:${each.value.port}"
}
