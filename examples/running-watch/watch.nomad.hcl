# Two watchers: each task runs on one, and the other stands by. Modules need absolute paths or remote addresses.

variable "program" {
  type    = string
  default = "/usr/local/bin/terraform-provider-sluice"
}

variable "config_dir" {
  type    = string
  default = "/etc/sluice"
}

variable "address" {
  type    = string
  default = "0.0.0.0"
}

variable "count" {
  type    = number
  default = 2
}

job "sluice-watch" {
  group "watch" {
    count = var.count

    constraint {
      distinct_hosts = true
    }

    network {
      port "api" {}
    }

    ephemeral_disk {
      sticky = true
    }

    service {
      name = "sluice-watch"
      port = "api"

      check {
        type     = "http"
        path     = "/v1/ready"
        interval = "5s"
        timeout  = "3s"
      }
    }

    task "watch" {
      driver = "raw_exec"

      # Running applies finish first. The client's max_kill_timeout must allow this.
      kill_signal  = "SIGTERM"
      kill_timeout = "10m"

      env {
        CHECKPOINT_DISABLE = "1"
      }

      config {
        command = var.program
        args    = ["watch", "-config-dir", var.config_dir, "-config-file", "local/nomad.hcl"]
      }

      template {
        destination = "local/nomad.hcl"
        data        = <<-EOT
          port        = {{ env "NOMAD_PORT_api" }}
          working_dir = "local/sync-tasks"
          api { address = "${var.address}" }
        EOT
      }

      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
