# A ZooKeeper ensemble's settings, from instances tagged client, follower and othersrvs (the election port).
# A host that lacks one of the three is left out.

terraform {
  required_version = ">= 1.8"

  required_providers {
    sluice = { source = "terraform.local/sluice/sluice" }
  }
}

variable "services" {
  type = map(object({ node = string, address = string, port = number, tags = list(string) }))
}

locals {
  hosts = provider::sluice::members(var.services, ["client", "follower", "othersrvs"])

  servers = {
    for node, host in local.hosts : format("%03d", sluice_stable_ids.hosts.ids[node]) => format(
      "server.%d=%s:%d:%d;%d", sluice_stable_ids.hosts.ids[node], strcontains(host.address, ":") ? "[${host.address}]" : host.address,
      host.ports.follower, host.ports.othersrvs, host.ports.client,
    )
  }
}

resource "sluice_stable_ids" "hosts" {
  keys = keys(local.hosts)
  max  = 255
}

output "environment" {
  description = "ZOO_MY_ID and ZOO_SERVERS for each host, by node."
  value = {
    for node, id in sluice_stable_ids.hosts.ids : node => {
      ZOO_MY_ID   = tostring(id)
      ZOO_SERVERS = join(" ", values(local.servers))
    }
  }
}
