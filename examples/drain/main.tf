# A graceful shutdown that must succeed before an instance's resource is destroyed. The first apply after a
# deregistration drains the instance and acknowledges that; the next one removes it.

terraform {
  required_providers {
    sluice = { source = "terraform.local/sluice/sluice" }
  }
}

variable "drain_command" {
  description = "Gets the instance as $ADDRESS and $PORT."
  type        = string
  default     = "echo \"$ADDRESS:$PORT\" >> drained.log"
}

module "departures" {
  source   = "../modules/service-events"
  journal  = "drain"
  names    = ["web"]
  event    = "deregister"
  consumer = "drain"
}

resource "terraform_data" "drain" {
  for_each = { for event in module.departures.events : event.sequence => event.service }

  provisioner "local-exec" {
    command     = var.drain_command
    environment = { ADDRESS = each.value.address, PORT = each.value.port }
  }
}

resource "sluice_consul_event_ack" "drain" {
  checkpoint = module.departures.checkpoint
  consumer   = "drain"
  depends_on = [terraform_data.drain]
}

module "members" {
  source                     = "../modules/service-events"
  journal                    = "drain"
  names                      = ["web"]
  hold_until_acknowledged_by = ["drain"]
}

resource "terraform_data" "member" {
  for_each = module.members.services
  input    = "${each.value.address}:${each.value.port}"
}
