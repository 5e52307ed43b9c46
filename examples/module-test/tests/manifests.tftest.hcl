run "history" {
  module {
    source = "./tests/events"
  }

  variables {
    history = [
      { event = "register", name = "web", id = "web-1", port = 8080 },
      { event = "deregister", name = "web", id = "web-1", port = 8080 },
      { event = "register", name = "web", id = "web-1", port = 9090 },
    ]
  }
}

run "each_registration_has_a_manifest" {
  variables {
    services = run.history.registrations
  }

  assert {
    condition     = keys(terraform_data.manifest) == ["web-1.node-1.dc1", "web-1.node-1.dc1#2"]
    error_message = "An instance that has left must keep its manifest, and get another when it is back."
  }

  assert {
    condition     = terraform_data.manifest["web-1.node-1.dc1"].output == "web at 192.0.2.1:8080"
    error_message = "The first manifest must not change."
  }
}
