//! The checks of TLS, HTTP/2, the limit on connections, and Terraform.

use sluice::clients::consul::{Client, RESERVED_CONNECTIONS};
use sluice::clients::http::skips_verification;
use sluice::text::version_numbers;
use sluice::watch::config::{Driver, MIN_TERRAFORM_VERSION};
use sluice::watch::terraform_version;

use crate::cli::doctor::finding::Finding;

/// With HTTP/2, these carry a thousand blocking queries.
const CONNECTIONS_WITH_HTTP2: usize = 10;

pub fn tls(client: &Client) -> Finding {
    if client.uses_tls() && skips_verification(client.settings()).unwrap_or(false) {
        let advice =
            "Give its authority in CONSUL_CACERT or a watcher's consul.tls.ca_cert, and turn the check back on.";
        Finding::warning("tls", "TLS is on, but Consul's certificate is not checked.", advice)
    } else if client.uses_tls() {
        Finding::fine("tls", "TLS is on, and Consul's certificate is checked.")
    } else if client.is_local() {
        Finding::fine("tls", "TLS is off, and the agent is on this machine.")
    } else {
        let advice = "Use the agent's HTTPS port, or an agent on this machine.";
        Finding::warning("tls", "TLS is off, so the token and the states cross the network in plain text.", advice)
    }
}

pub fn http2(speaks_http2: bool, service_count: usize, max_connections: usize) -> Finding {
    if speaks_http2 {
        return Finding::fine("http2", "Consul speaks HTTP/2, so `watch` can follow any number of services.");
    }
    let summary = format!("Without HTTP/2, `watch` follows {max_connections} services and polls any others.");
    if service_count <= max_connections {
        return Finding::fine("http2", format!("{summary} You have only {service_count}."));
    }
    let advice = "If your tasks select more than that, use TLS, and let any proxy pass HTTP/2.";
    Finding::warning(
        "http2",
        format!("{summary} A polled service's instance can be missed if it lives only seconds."),
        advice,
    )
}

/// Opens as many connections as a watcher may use, for a moment.
pub async fn connections(client: &Client, speaks_http2: bool, max_connections: usize) -> Finding {
    let wanted = RESERVED_CONNECTIONS + if speaks_http2 { CONNECTIONS_WITH_HTTP2 } else { max_connections };
    match client.count_free_connections(wanted).await {
        Ok(accepted) if accepted >= wanted => {
            Finding::fine("connections", format!("Consul takes the {wanted} connections that a watcher may need."))
        }
        Ok(accepted) => {
            let summary = format!(
                "Consul takes only {accepted} more connections from this machine, and a watcher may need {wanted}."
            );
            let advice = "If a watcher runs here already, nothing. Otherwise raise the agent's limits.http_max_conns_per_client, or use TLS.";
            Finding::warning("connections", summary, advice).with_observation(accepted)
        }
        Err(error) => Finding::not_checked("connections", "The connections cannot be counted.", "Run this again.")
            .with_consul_error(&error),
    }
}

pub async fn terraform(driver: &Driver) -> Finding {
    let advice = "Put terraform or tofu, 1.4 or later, on PATH, or name it in the driver's path.";
    let version = match terraform_version(driver).await {
        Ok(version) => version.as_deref().and_then(version_numbers),
        Err(error) => {
            return Finding::warning("terraform", "`watch` would find no Terraform that it can run.", advice)
                .with_details([error]);
        }
    };
    match version {
        Some(numbers @ [major, minor, patch]) if numbers >= MIN_TERRAFORM_VERSION => {
            Finding::fine("terraform", format!("`watch` finds a terraform or tofu of version {major}.{minor}.{patch}."))
        }
        _ => Finding::warning("terraform", "Terraform is too old for `watch`, or does not tell its version.", advice),
    }
}
