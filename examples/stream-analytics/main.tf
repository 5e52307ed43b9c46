# A job that reads an Event Hub and archives it to blobs. Apply it, then apply again with -var min_level=3:
# the job is stopped once, updated, and started from its last output event.

terraform {
  required_providers {
    sluice = { source = "terraform.local/sluice/sluice" }
  }
}

variable "min_level" {
  type    = number
  default = 0
}

variable "streaming_units" {
  type    = number
  default = 3
}

variable "team" {
  type    = string
  default = "data"
}

variable "may_stop" {
  type    = bool
  default = true
}

# The defaults suit the simulator, which takes any name and key.
variable "azure" {
  type = object({
    resource_group  = optional(string, "analytics")
    location        = optional(string, "westeurope")
    namespace       = optional(string, "ns")
    eventhub        = optional(string, "events")
    policy          = optional(string, "listen")
    storage_account = optional(string, "acct")
    container       = optional(string, "archive")
  })
  default = {}
}

variable "eventhub_key" {
  type      = string
  sensitive = true
  default   = "simulated-hub-key"
}

variable "storage_key" {
  type      = string
  sensitive = true
  default   = "simulated-storage-key"
}

resource "sluice_stream_analytics_job" "telemetry" {
  name                 = "telemetry"
  resource_group_name  = var.azure.resource_group
  location             = var.azure.location
  streaming_units      = var.streaming_units
  tags                 = { team = var.team }
  transformation_query = "SELECT * INTO archive FROM hub WHERE level >= ${var.min_level}"
  run_state            = "running"
  update_policy        = { stop_prior_to_apply = var.may_stop }

  inputs = {
    hub = {
      eventhub = {
        servicebus_namespace      = var.azure.namespace
        eventhub_name             = var.azure.eventhub
        shared_access_policy_name = var.azure.policy
        shared_access_policy_key  = var.eventhub_key
      }
      serialization = { type = "Json", encoding = "UTF8" }
    }
  }

  outputs = {
    archive = {
      blob = {
        storage_account_name   = var.azure.storage_account
        storage_account_key    = var.storage_key
        storage_container_name = var.azure.container
        path_pattern           = "level-${var.min_level}/{date}"
        date_format            = "yyyy-MM-dd"
        time_format            = "HH"
      }
      serialization = { type = "Json", encoding = "UTF8", format = "LineSeparated" }
    }
  }
}
