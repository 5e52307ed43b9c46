# terraform apply -invoke action.sluice_stream_analytics_stop.orders
action "sluice_stream_analytics_stop" "orders" {
  config {
    job_id = sluice_stream_analytics_job.orders.id
  }
}
