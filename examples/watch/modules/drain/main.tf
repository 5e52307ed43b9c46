variable "services" {
  type = map(object({ name = string, address = string, port = number }))
}

resource "terraform_data" "drain" {
  for_each = var.services

  provisioner "local-exec" {
    command     = "printf '%s\\n' \"$INSTANCE\" >> drained.log"
    environment = { INSTANCE = "${each.value.address}:${each.value.port}" }
  }
}
