locals {
  shop = "/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/shop/providers"
}

resource "sluice_stream_analytics_job" "orders" {
  name                 = "orders"
  resource_group_name  = "analytics"
  location             = "westeurope"
  streaming_units      = 3
  transformation_query = "SELECT * INTO archive FROM hub"
  run_state            = "running"

  identity = { type = "SystemAssigned" }
  role_assignments = {
    hub = {
      scope                = "${local.shop}/Microsoft.EventHub/namespaces/shop/eventhubs/orders"
      role_definition_name = "Azure Event Hubs Data Receiver"
    }
    archive = {
      scope                = "${local.shop}/Microsoft.Storage/storageAccounts/shop"
      role_definition_name = "Storage Blob Data Contributor"
    }
  }

  inputs = {
    hub = {
      eventhub      = { servicebus_namespace = "shop", eventhub_name = "orders", authentication_mode = "Msi" }
      serialization = { type = "Json", encoding = "UTF8" }
    }
  }

  outputs = {
    archive = {
      blob = {
        storage_account_name   = "shop"
        storage_container_name = "orders"
        path_pattern           = "{date}"
        date_format            = "yyyy-MM-dd"
        time_format            = "HH"
        authentication_mode    = "Msi"
      }
      serialization = { type = "Json", encoding = "UTF8", format = "LineSeparated" }
    }
  }
}
