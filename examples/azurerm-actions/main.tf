# azurerm's own resources, with Sluice's actions around each write. Start the job with
#   terraform apply -invoke action.sluice_stream_analytics_start.job
# then change it while it runs with -var revision=2.

terraform {
  required_version = ">= 1.14"

  required_providers {
    azurerm = { source = "hashicorp/azurerm" }
    sluice  = { source = "terraform.local/sluice/sluice" }
  }
}

provider "azurerm" {
  features {}
  resource_provider_registrations = "none"
}

variable "revision" {
  type    = number
  default = 1
}

variable "storage_key" {
  type      = string
  sensitive = true
  default   = "simulated-storage-key"
}

data "azurerm_client_config" "current" {}

locals {
  name  = "telemetry"
  group = "analytics"

  # Spelled out, because the job cannot trigger an action that refers to the job.
  job_id = "/subscriptions/${data.azurerm_client_config.current.subscription_id}/resourceGroups/${local.group}/providers/Microsoft.StreamAnalytics/streamingJobs/${local.name}"
}

action "sluice_stream_analytics_stop" "job" {
  config {
    job_id = local.job_id
  }
}

action "sluice_stream_analytics_restore" "job" {
  config {
    job_id = local.job_id
  }
}

action "sluice_stream_analytics_start" "job" {
  config {
    job_id = local.job_id
  }
}

resource "azurerm_stream_analytics_job" "telemetry" {
  name                 = local.name
  resource_group_name  = local.group
  location             = "westeurope"
  streaming_units      = 3
  transformation_query = "SELECT * INTO raw FROM files -- revision ${var.revision}"

  lifecycle {
    ignore_changes = [tags["sluice-marker"]]

    action_trigger {
      events  = [before_update]
      actions = [action.sluice_stream_analytics_stop.job]
    }
    action_trigger {
      events  = [after_update]
      actions = [action.sluice_stream_analytics_restore.job]
    }
  }
}

resource "azurerm_stream_analytics_stream_input_blob" "files" {
  name                      = "files"
  stream_analytics_job_name = azurerm_stream_analytics_job.telemetry.name
  resource_group_name       = local.group
  storage_account_name      = "acct"
  storage_account_key       = var.storage_key
  storage_container_name    = "incoming"
  path_pattern              = "{date}"
  date_format               = "yyyy-MM-dd"
  time_format               = "HH"

  serialization {
    type = "Avro"
  }

  lifecycle {
    action_trigger {
      events  = [before_create, before_update]
      actions = [action.sluice_stream_analytics_stop.job]
    }
    action_trigger {
      events  = [after_create, after_update]
      actions = [action.sluice_stream_analytics_restore.job]
    }
  }
}

resource "azurerm_stream_analytics_output_blob" "archive" {
  for_each = toset(["raw", "hourly", "daily"])

  name                      = each.key
  stream_analytics_job_name = azurerm_stream_analytics_job.telemetry.name
  resource_group_name       = local.group
  storage_account_name      = "acct"
  storage_account_key       = var.storage_key
  storage_container_name    = each.key
  path_pattern              = "revision-${var.revision}/{date}"
  date_format               = "yyyy-MM-dd"
  time_format               = "HH"

  serialization {
    type = "Avro"
  }

  lifecycle {
    action_trigger {
      events  = [before_create, before_update]
      actions = [action.sluice_stream_analytics_stop.job]
    }
    action_trigger {
      events  = [after_create, after_update]
      actions = [action.sluice_stream_analytics_restore.job]
    }
  }
}
