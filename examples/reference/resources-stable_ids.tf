resource "sluice_stable_ids" "web" {
  keys = keys(data.sluice_consul_services.web.services)
}
