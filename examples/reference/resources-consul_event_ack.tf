resource "sluice_consul_event_ack" "archive" {
  checkpoint = data.sluice_consul_service_events.manifests.checkpoint
  consumer   = "archive"
  depends_on = [terraform_data.manifest]
}
