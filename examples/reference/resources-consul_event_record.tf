resource "sluice_consul_event_record" "manifests" {
  checkpoint = data.sluice_consul_service_events.manifests.checkpoint
}

resource "terraform_data" "manifest" {
  for_each   = data.sluice_consul_service_events.manifests.services
  input      = each.value
  depends_on = [sluice_consul_event_record.manifests]
}
