output "hosts" {
  value = provider::sluice::members(data.sluice_consul_services.web.services, ["http", "admin"])
}
