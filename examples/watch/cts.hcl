# Three tasks on the same services. What each writes is in sync-tasks/TASK/.
#
#   consul agent -dev &
#   terraform-provider-sluice watch -config-file cts.hcl &
#   consul services register -name orders -port 8080
#   consul services deregister -id orders

buffer_period {
  min = "1s"
}

task {
  name      = "archive-manifests"
  module    = "./modules/archive"
  providers = ["local"]
  enabled   = true,

  condition "services" {
    names = ["orders", "billing"]
    event = "register"
  }
}

task {
  name   = "drain"
  module = "./modules/drain"

  condition "services" {
    names = ["orders", "billing"]
    event = "deregister"
  }
}

# An instance stays in the pool until it has been drained.
task {
  name      = "pool"
  module    = "./modules/pool"
  providers = ["local"]
  after     = ["drain"]

  condition "services" {
    names = ["orders", "billing"]
  }
}
