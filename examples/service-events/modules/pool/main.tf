variable "services" {
  type = map(object({ name = string, address = string, port = number }))
}

resource "terraform_data" "member" {
  for_each = var.services
  input    = "${each.value.address}:${each.value.port}"
}
