data "sluice_consul_service_events" "manifests" {
  journal  = "manifests"
  names    = ["web", "api"]
  event    = "register"
  consumer = "archive"
}
