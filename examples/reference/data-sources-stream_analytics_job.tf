data "sluice_stream_analytics_job" "orders" {
  name                = sluice_stream_analytics_job.orders.name
  resource_group_name = "analytics"
}
