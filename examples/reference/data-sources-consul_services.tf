data "sluice_consul_services" "web" {
  names  = ["web"]
  health = "passing"
  wait   = { min = "1s", max = "10s" }
}
