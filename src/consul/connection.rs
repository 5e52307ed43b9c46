//! The settings that say how to reach an agent, and what they mean.

use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Url;

use crate::settings::Kind::{Flag, Secret, Text};
use crate::settings::{Setting, Settings, setting};

#[rustfmt::skip]
pub const SETTINGS: &[Setting] = &[
    setting("address", Text, &["CONSUL_ADDRESS", "CONSUL_HTTP_ADDR"], "The agent, as `host:port`, a URL or `unix://PATH`. Default `127.0.0.1:8500`."),
    setting("scheme", Text, &["CONSUL_SCHEME", "CONSUL_HTTP_SCHEME"], "`http` or `https`. An address with `http://` does not undo `https`."),
    setting("ssl", Flag, &["CONSUL_HTTP_SSL"], "The CLI's way to say `scheme = \"https\"`."),
    setting("datacenter", Text, &[], "The datacenter, if not the agent's."),
    setting("namespace", Text, &["CONSUL_NAMESPACE"], "The default namespace (Consul Enterprise)."),
    setting("partition", Text, &["CONSUL_PARTITION"], "The default admin partition (Consul Enterprise)."),
    setting("token", Secret, &["CONSUL_TOKEN", "CONSUL_HTTP_TOKEN"], "The ACL token."),
    setting("token_file", Text, &["CONSUL_HTTP_TOKEN_FILE"], "A file that holds the token. It is read for each request, so it can be rotated. It outranks a token from the same place."),
    setting("http_auth", Secret, &["CONSUL_HTTP_AUTH"], "Basic authentication, as `user:password`."),
    setting("ca_file", Text, &["CONSUL_CA_FILE", "CONSUL_CACERT"], "A PEM file with the authorities to trust."),
    setting("ca_pem", Text, &[], "The authorities to trust, as PEM."),
    setting("ca_path", Text, &["CONSUL_CA_PATH", "CONSUL_CAPATH"], "A folder of PEM files with the authorities to trust."),
    setting("cert_file", Text, &["CONSUL_CERT_FILE", "CONSUL_CLIENT_CERT"], "A PEM file with the client certificate."),
    setting("cert_pem", Text, &[], "The client certificate, as PEM."),
    setting("key_file", Text, &["CONSUL_KEY_FILE", "CONSUL_CLIENT_KEY"], "A PEM file with the client's key."),
    setting("key_pem", Secret, &[], "The client's key, as PEM."),
    setting("tls_server_name", Text, &["CONSUL_TLS_SERVER_NAME"], "The name to expect in the agent's certificate."),
    setting("insecure_https", Flag, &[], "Does not check the agent's certificate."),
    setting("ssl_verify", Flag, &["CONSUL_HTTP_SSL_VERIFY"], "The CLI's opposite of `insecure_https`."),
];

/// As in Consul's own client, what is configured outranks the environment, and then a file outranks a token.
pub(super) fn token(settings: &Settings) -> Result<Option<String>, String> {
    let given = settings.text("token").map(String::from);
    if settings.is_configured("token") && !settings.is_configured("token_file") {
        return Ok(given);
    }
    Ok(settings.file_text("token_file")?.filter(|token| !token.is_empty()).or(given))
}

/// Sends the name in the certificate to wherever the agent's own name leads at the time.
struct Alias(String);

impl Resolve for Alias {
    fn resolve(&self, _: Name) -> Resolving {
        let agent = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host(agent).await?) as Addrs) })
    }
}

/// A builder for a client that reaches the agent, and the agent's URL.
pub(super) fn connect(settings: &Settings) -> Result<(reqwest::ClientBuilder, Url), Box<dyn std::error::Error>> {
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .tcp_keepalive(Duration::from_secs(15));
    let scheme = settings.text("scheme").unwrap_or(if settings.flag("ssl")? == Some(true) { "https" } else { "http" });
    let address = match settings.text("address").unwrap_or("127.0.0.1:8500") {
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
    let usable =
        |url: &Url| ["http", "https"].contains(&url.scheme()) && url.username().is_empty() && url.password().is_none();
    let mut base = Url::parse(&address)
        .ok()
        .filter(usable)
        .ok_or("address must be host:port, or an http or https URL without a password")?;
    // As in Consul's own client, a proxy is for other machines.
    if base.host_str().is_some_and(|host| host == "localhost" || host == "[::1]" || host.starts_with("127.")) {
        builder = builder.no_proxy();
    }
    if base.scheme() == "http" {
        // Loading the system's roots is most of the time that a plain client takes to build.
        return Ok((builder.tls_certs_only([]), base));
    }

    let mut authorities = Vec::from_iter(settings.text_or_file("ca_pem", "ca_file")?);
    if let Some(folder) = settings.text("ca_path") {
        let files = std::fs::read_dir(folder).map_err(|error| format!("ca_path: cannot read {folder}: {error}"))?;
        authorities.extend(files.filter_map(|file| std::fs::read_to_string(file.ok()?.path()).ok()));
    }
    if !authorities.is_empty() {
        let roots = reqwest::Certificate::from_pem_bundle(authorities.join("\n").as_bytes())
            .ok()
            .filter(|roots| !roots.is_empty());
        builder = builder.tls_certs_only(roots.ok_or("ca_file, ca_pem or ca_path holds no PEM certificate")?);
    }
    match (settings.text_or_file("cert_pem", "cert_file")?, settings.text_or_file("key_pem", "key_file")?) {
        (Some(certificate), Some(key)) => {
            let identity = reqwest::Identity::from_pem(format!("{certificate}\n{key}\n").as_bytes());
            builder = builder.identity(identity.map_err(|_| "the client certificate or its key is not valid PEM")?);
        }
        (None, None) => {}
        _ => return Err("a client certificate needs both cert_file (or cert_pem) and key_file (or key_pem)".into()),
    }
    if let Some(name) = settings.text("tls_server_name") {
        let agent = format!("{}:{}", base.host_str().unwrap_or_default(), base.port_or_known_default().unwrap_or(443));
        builder = builder.dns_resolver(Alias(agent)).no_proxy();
        base.set_host(Some(name)).map_err(|_| "tls_server_name is not a host name")?;
    }
    let insecure = settings.flag("insecure_https")? == Some(true) || settings.flag("ssl_verify")? == Some(false);
    Ok((builder.tls_danger_accept_invalid_certs(insecure), base))
}
