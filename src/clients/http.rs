//! Builds the HTTP client for Consul or Vault, reading the address and TLS settings as HashiCorp's own clients do.
//!
//! The settings have the names that `consul::SETTINGS` gives them.

use std::error::Error;
use std::time::Duration;

use reqwest::ClientBuilder;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Url;

use crate::clients::settings::Settings;
use crate::clients::tls::{self, ClientCertificate, Trust};

const DEFAULT_ADDRESS: &str = "127.0.0.1:8500";
const HTTPS_PORT: u16 = 443;
/// Without pings, the requests on a connection that was silently cut would not fail until their timeouts, minutes later.
const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum HttpVersion {
    Http1,
    Http2,
    /// HTTP/2 if the server offers it over TLS.
    Either,
}

impl HttpVersion {
    pub fn alpn_names(self) -> &'static [&'static str] {
        match self {
            Self::Http1 => &["http/1.1"],
            Self::Http2 => &["h2"],
            Self::Either => &["h2", "http/1.1"],
        }
    }
}

/// How connections are made and kept.
#[derive(Clone, Copy, PartialEq)]
pub struct Transport {
    /// Covers the TCP and TLS handshakes together.
    pub connect_timeout: Duration,
    pub keep_alive: Duration,
    pub idle_timeout: Option<Duration>,
    /// How many idle connections are kept open.
    pub max_idle_connections: usize,
}

impl Default for Transport {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(10),
            keep_alive: Duration::from_secs(15),
            idle_timeout: Some(Duration::from_secs(90)),
            max_idle_connections: usize::MAX,
        }
    }
}

/// Resolves every name to the addresses of one server.
///
/// With `tls_server_name`, the URL holds the name in the certificate, but connections must still go to `address`.
struct FixedServerResolver {
    host_and_port: String,
}

impl Resolve for FixedServerResolver {
    fn resolve(&self, _: Name) -> Resolving {
        let host_and_port = self.host_and_port.clone();
        Box::pin(async move {
            let addresses = tokio::net::lookup_host(host_and_port).await?;
            Ok(Box::new(addresses) as Addrs)
        })
    }
}

/// Returns a builder for a client that reaches the server, and the server's URL.
pub fn client_builder(
    settings: &Settings,
    transport: &Transport,
    version: HttpVersion,
) -> Result<(ClientBuilder, Url), Box<dyn Error>> {
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(transport.connect_timeout)
        .tcp_keepalive(transport.keep_alive)
        .pool_idle_timeout(transport.idle_timeout)
        .pool_max_idle_per_host(transport.max_idle_connections);
    builder = match version {
        HttpVersion::Http1 => builder.http1_only(),
        HttpVersion::Http2 => builder.http2_prior_knowledge().http2_keep_alive_interval(HTTP2_PING_INTERVAL),
        HttpVersion::Either => builder,
    };

    let default_scheme = if settings.flag("ssl")? == Some(true) { "https" } else { "http" };
    let scheme = settings.text("scheme").unwrap_or(default_scheme);
    let address = match settings.text("address").unwrap_or(DEFAULT_ADDRESS) {
        #[cfg(unix)]
        socket if socket.starts_with("unix://") => {
            builder = builder.unix_socket(socket.trim_start_matches("unix://").to_string());
            "http://localhost".into()
        }
        // As in Consul's own client, `http://` does not turn off TLS that was asked for.
        url if url.to_lowercase().starts_with("http://") => format!("{scheme}{}", &url["http".len()..]),
        url if url.contains("://") => url.into(),
        host => format!("{scheme}://{host}"),
    };
    let mut base_url = match Url::parse(&address) {
        Ok(url) if is_supported(&url) => url,
        _ => return Err("address must be host:port, or an http or https URL without a password".into()),
    };

    // As in Consul's own client, requests to this machine bypass the proxy.
    if base_url.host_str().is_some_and(is_loopback) {
        builder = builder.no_proxy();
    }
    if base_url.scheme() == "http" {
        // Loading the system's root certificates is most of the time that a client takes to build, so skip it.
        return Ok((builder.tls_certs_only([]), base_url));
    }

    if let Some(server_name) = settings.text("tls_server_name") {
        let host = base_url.host_str().unwrap_or_default();
        let port = base_url.port_or_known_default().unwrap_or(HTTPS_PORT);
        let resolver = FixedServerResolver { host_and_port: format!("{host}:{port}") };
        builder = builder.dns_resolver(resolver).no_proxy();
        base_url.set_host(Some(server_name)).map_err(|_| "tls_server_name is not a host name")?;
    }
    let tls = tls::client_config(trust(settings)?, client_certificate(settings)?, version.alpn_names())?;
    Ok((builder.tls_backend_preconfigured(tls), base_url))
}

fn is_supported(url: &Url) -> bool {
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    matches!(url.scheme(), "http" | "https") && !has_credentials
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host == "[::1]" || host.starts_with("127.")
}

pub fn skips_verification(settings: &Settings) -> Result<bool, String> {
    Ok(settings.flag("insecure_https")? == Some(true) || settings.flag("ssl_verify")? == Some(false))
}

fn trust(settings: &Settings) -> Result<Trust, String> {
    if skips_verification(settings)? {
        return Ok(Trust::Anyone);
    }
    let mut pem_texts = Vec::new();
    if let Some(pem) = settings.text_or_file("ca_pem", "ca_file")? {
        pem_texts.push(pem);
    }
    if let Some(folder) = settings.text("ca_path") {
        let files = std::fs::read_dir(folder).map_err(|error| format!("ca_path: cannot read {folder}: {error}"))?;
        for file in files.flatten() {
            if let Ok(pem) = std::fs::read_to_string(file.path()) {
                pem_texts.push(pem);
            }
        }
    }
    if pem_texts.is_empty() {
        return Ok(Trust::System);
    }
    let authorities = tls::parse_certificates(pem_texts.join("\n").as_bytes());
    Ok(Trust::Only(authorities.ok_or("ca_file, ca_pem or ca_path holds no PEM certificate")?))
}

/// Returns the client certificate with its key, if the settings have one.
fn client_certificate(settings: &Settings) -> Result<Option<ClientCertificate>, String> {
    let certificate = settings.text_or_file("cert_pem", "cert_file")?;
    let key = settings.text_or_file("key_pem", "key_file")?;
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            Ok(Some(ClientCertificate::from_pem(certificate.as_bytes(), key.as_bytes())?))
        }
        (None, None) => Ok(None),
        _ => Err("a client certificate needs both cert_file (or cert_pem) and key_file (or key_pem)".into()),
    }
}
