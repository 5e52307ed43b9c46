# Turns a short history into the maps that Sluice gives a module. Copy this folder into your module's tests.

variable "history" {
  description = "The events, oldest first. Each has the instance as it is at that time."
  type = list(object({
    event      = string
    name       = string
    id         = string
    node       = optional(string, "node-1")
    datacenter = optional(string, "dc1")
    address    = optional(string, "192.0.2.1")
    port       = optional(number, 80)
    tags       = optional(list(string), [])
    meta       = optional(map(string), {})
    status     = optional(string, "passing")
  }))

  validation {
    condition     = alltrue([for entry in var.history : contains(["register", "update", "deregister"], entry.event)])
    error_message = "Each event must be \"register\", \"update\" or \"deregister\"."
  }
}

locals {
  instance_keys = [for entry in var.history : "${entry.id}.${entry.node}.${entry.datacenter}"]

  # For each entry, how often its instance has registered so far.
  registration_numbers = [
    for position, key in local.instance_keys : length([
      for earlier in range(position + 1) : earlier
      if local.instance_keys[earlier] == key && var.history[earlier].event == "register"
    ])
  ]

  registration_keys = [
    for position, number in local.registration_numbers :
    number > 1 ? "${local.instance_keys[position]}#${number}" : local.instance_keys[position]
  ]

  # For each entry, how often that registration has been updated so far.
  update_numbers = [
    for position, key in local.registration_keys : length([
      for earlier in range(position + 1) : earlier
      if local.registration_keys[earlier] == key && var.history[earlier].event == "update"
    ])
  ]

  last_positions = { for key, positions in { for position, key in local.instance_keys : key => position... } : key => max(positions...) }

  objects = [
    for entry in var.history : {
      id                    = entry.id
      name                  = entry.name
      kind                  = ""
      address               = entry.address
      port                  = entry.port
      meta                  = entry.meta
      tags                  = sort(entry.tags)
      namespace             = ""
      status                = entry.status
      node                  = entry.node
      node_id               = ""
      node_address          = entry.address
      node_datacenter       = entry.datacenter
      node_tagged_addresses = tomap({})
      node_meta             = tomap({})
      cts_user_defined_meta = tomap({})
      # It changes when the real one does, but is not the same text.
      network_hash = sha256("${entry.address}:${entry.port}")
      connect      = { native = false, sidecar = null, upstreams = [], proxy = null }
    }
  ]
}

output "present" {
  description = "What a module gets with no `event`."
  value = {
    for key, position in local.last_positions : key => local.objects[position]
    if var.history[position].event != "deregister"
  }
}

output "registrations" {
  description = "What a module gets with `event = \"register\"`."
  value = {
    for position, key in local.registration_keys : key => local.objects[position]
    if var.history[position].event == "register"
  }
}

output "deregistrations" {
  description = "What a module gets with `event = \"deregister\"`."
  value = {
    for position, key in local.registration_keys : key => local.objects[position]
    if var.history[position].event == "deregister"
  }
}

output "updates" {
  description = "What a module gets with `event = \"update\"`."
  value = {
    for position, key in local.registration_keys : "${key}@${local.update_numbers[position]}" => local.objects[position]
    if var.history[position].event == "update"
  }
}
