# Runs a job once for each registration. Only jobs that have not been acknowledged are in the plan and the state, so
# neither grows with history. What a job makes must live outside Terraform: its resource goes at the next apply.

terraform {
  required_providers {
    sluice = { source = "terraform.local/sluice/sluice" }
  }
}

module "web" {
  source   = "../modules/service-events"
  journal  = "jobs"
  names    = ["web"]
  consumer = "jobs"
  skip     = [] # the keys of elements whose job cannot succeed
}

resource "terraform_data" "job" {
  for_each = { for event in module.web.events : event.key => event.service if event.type == "register" }

  provisioner "local-exec" {
    command     = "printf '%s\\n' \"$KEY\" >> jobs.log"
    environment = { KEY = each.key }
  }
}

resource "sluice_consul_event_ack" "jobs" {
  checkpoint = module.web.checkpoint
  consumer   = "jobs"
  depends_on = [terraform_data.job]
}
