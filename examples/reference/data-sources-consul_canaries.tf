data "sluice_consul_canaries" "web" {
  names = ["web"]
}

output "traefik_file" {
  value = data.sluice_consul_canaries.web.traefik.file
}
