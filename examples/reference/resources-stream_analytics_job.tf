resource "sluice_stream_analytics_job" "orders" {
  name                 = "orders"
  resource_group_name  = "analytics"
  location             = "westeurope"
  streaming_units      = 3
  transformation_query = "SELECT * INTO explorer FROM hub"
  run_state            = "running"
  identity             = { type = "SystemAssigned" }

  inputs = {
    hub = {
      eventhub      = { servicebus_namespace = "shop", eventhub_name = "orders", authentication_mode = "Msi" }
      serialization = { type = "Json", encoding = "UTF8" }
    }
  }

  outputs = {
    explorer = {
      kusto = { cluster = "https://shop.westeurope.kusto.windows.net", database = "sales", table = "orders" }
    }
  }
}
