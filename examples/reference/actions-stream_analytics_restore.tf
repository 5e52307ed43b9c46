# terraform apply -invoke action.sluice_stream_analytics_restore.orders
action "sluice_stream_analytics_restore" "orders" {
  config {
    job_id = sluice_stream_analytics_job.orders.id
  }
}
