variable "services" {
  type = map(object({ name = string, address = string, port = number }))
}

resource "terraform_data" "manifest" {
  for_each = var.services
  input    = each.value

  lifecycle {
    prevent_destroy = true
  }
}
