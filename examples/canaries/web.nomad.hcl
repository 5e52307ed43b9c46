# One service, with tags and canary_tags. Each instance answers with its version.

variable "version" {
  type = string
}

variable "rule" {
  type    = string
  default = "Host(`web.example.test`)"
}

variable "canary_weight" {
  description = "The percentage of unflagged requests that canaries get."
  type        = number
  default     = 0
}

variable "health_path" {
  description = "Set it to /missing to see a deployment fail."
  type        = string
  default     = "/"
}

locals {
  routing = ["traefik.enable=true", "traefik.http.routers.web.rule=${var.rule}"]
}

job "web" {
  group "web" {
    count = 3

    # Longer than the watcher's buffer and one apply, so that Traefik has let go of an instance before it stops.
    shutdown_delay = "10s"

    update {
      canary           = 3
      max_parallel     = 3
      min_healthy_time = "1s"
    }

    network {
      port "http" {}
    }

    service {
      name        = "web"
      port        = "http"
      tags        = local.routing
      canary_tags = concat(local.routing, ["canary", "sluice.canary.weight=${var.canary_weight}"])

      check {
        type     = "http"
        path     = var.health_path
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "web" {
      driver = "raw_exec"

      config {
        command = "python3"
        args    = ["-m", "http.server", "--bind", "${NOMAD_IP_http}", "--directory", "local", "${NOMAD_PORT_http}"]
      }

      template {
        data        = var.version
        destination = "local/index.html"
      }

      resources {
        cpu    = 10
        memory = 32
      }
    }
  }
}
