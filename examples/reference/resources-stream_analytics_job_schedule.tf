# Stands for a grant that another provider makes, such as an azurerm_cosmosdb_sql_role_assignment.
resource "terraform_data" "grant" {
  input = sluice_stream_analytics_job.orders.identity.principal_id
}

resource "sluice_stream_analytics_job_schedule" "orders" {
  stream_analytics_job_id = sluice_stream_analytics_job.orders.id
  start_mode              = "JobStartTime"
  depends_on              = [terraform_data.grant]

  # A job that is replaced keeps its id, and must be started too.
  lifecycle {
    replace_triggered_by = [sluice_stream_analytics_job.orders.job_id]
  }
}
