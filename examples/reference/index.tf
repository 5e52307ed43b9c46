terraform {
  required_providers {
    sluice = { source = "terraform.local/sluice/sluice" }
  }
}

# Azure and Consul are reached as the ARM_* and CONSUL_* variables say.
provider "sluice" {
  stream_analytics {
    limit_to_jobs                 = ["orders"]
    run_state_after_apply_failure = "prior_state"
  }
}
