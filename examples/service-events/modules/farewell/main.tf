variable "services" {
  type = map(object({ name = string, address = string, port = number }))
}

resource "terraform_data" "clean_up" {
  for_each = var.services

  # Service data goes in the environment, never into the command.
  provisioner "local-exec" {
    command     = "printf '%s\\n' \"$KEY\" >> farewell.log"
    environment = { KEY = each.key }
  }
}
