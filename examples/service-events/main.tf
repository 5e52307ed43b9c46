# Three modules on the same services. Each has the same shape; only the event that feeds it differs.
#
#   consul agent -dev &
#   consul services register -name web -port 8080
#   terraform init && terraform apply
#   consul services deregister -id web
#   terraform apply

terraform {
  required_providers {
    sluice = { source = "terraform.local/sluice/sluice" }
  }
}

module "events" {
  source   = "../modules/service-events"
  for_each = { both = null, register = "register", deregister = "deregister" }

  journal = "example"
  names   = ["web", "api"]
  event   = each.value
}

# Creates and destroys, as under Consul-Terraform-Sync.
module "pool" {
  source   = "./modules/pool"
  services = module.events["both"].services
}

# Creates, and never destroys.
module "archive" {
  source   = "./modules/archive"
  services = module.events["register"].services
}

# Acts when an instance leaves.
module "farewell" {
  source   = "./modules/farewell"
  services = module.events["deregister"].services
}
