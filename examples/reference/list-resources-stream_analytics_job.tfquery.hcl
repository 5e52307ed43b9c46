list "sluice_stream_analytics_job" "all" {
  provider = sluice
  limit    = 1000

  config {
    resource_group_name = "analytics"
  }
}
