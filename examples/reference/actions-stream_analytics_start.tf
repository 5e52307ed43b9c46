# terraform apply -invoke action.sluice_stream_analytics_start.orders
action "sluice_stream_analytics_start" "orders" {
  config {
    job_id     = sluice_stream_analytics_job.orders.id
    start_mode = "CustomTime"
    start_time = "2026-01-31T12:00:00Z"
  }
}
