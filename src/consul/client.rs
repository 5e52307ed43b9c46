//! The connection to an agent.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;
use url::Url;

use crate::settings::Kind::{Flag, Secret, Text};
use crate::settings::{Setting, Settings, setting};
use crate::text::with_causes;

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

/// Well within the 200 connections that Consul allows one address, with room for blocking queries and other runs.
const PARALLEL_REQUESTS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(30);
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error("Consul did not answer: {0}. Check that the agent runs, and the address and TLS settings")]
    NoAnswer(String),
    #[error("Consul answered {status} to {request}: {message}{}", advice(*.status, .message))]
    Answered { request: String, status: u16, message: String },
}

fn advice(status: u16, message: &str) -> &'static str {
    match status {
        403 if message.contains("ACL not found") => ". The token is unknown or has expired; give a valid one",
        403 => ". The token lacks a permission; the events guide has the policy",
        _ if message.contains("leader") => ". Try again when the cluster has a leader",
        _ if message.contains("No path to datacenter") => ". Check `datacenter`",
        _ if message.contains("boolean expression") => ". Check `filter`",
        _ if message.contains("Enterprise") => ". Remove `namespace` and `partition`",
        _ => "",
    }
}

/// Where in a cluster to look. What is unset comes from the client's settings, and then from the agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub datacenter: Option<String>,
    pub namespace: Option<String>,
    pub partition: Option<String>,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base: Url,
    settings: Arc<Settings>,
    slots: Arc<Semaphore>,
    pub(super) local_datacenter: Arc<OnceCell<String>>,
}

pub(super) struct Reply {
    pub status: u16,
    pub index: u64,
    /// Consul 1.11 and later say when ACLs removed something.
    pub cut_by_acls: bool,
    pub body: Bytes,
}

impl Reply {
    /// A 404 is how Consul says "none", and it writes empty lists as `null`.
    pub fn json<T: DeserializeOwned + Default>(&self) -> Result<T, Error> {
        if self.status == 404 {
            return Ok(T::default());
        }
        let parsed = serde_json::from_slice::<Option<T>>(&self.body).map(Option::unwrap_or_default);
        parsed.map_err(|error| {
            Error::NoAnswer(format!("the answer is not Consul's ({:?} error in JSON)", error.classify()))
        })
    }
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let (http, base) = connect(&settings).map_err(|error| Error::Settings(with_causes(&*error)))?;
        let slots = Arc::new(Semaphore::new(PARALLEL_REQUESTS));
        Ok(Self { http, base, settings: settings.into(), slots, local_datacenter: Arc::default() })
    }

    /// `scope` with the client's defaults.
    pub fn within(&self, scope: &Scope) -> Scope {
        let or = |given: &Option<String>, name| given.clone().or_else(|| self.settings.text(name).map(String::from));
        Scope {
            datacenter: or(&scope.datacenter, "datacenter"),
            namespace: or(&scope.namespace, "namespace"),
            partition: or(&scope.partition, "partition"),
        }
    }

    pub(super) fn request(&self, method: Method, path: &str, scope: &Scope) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/v1/{}", url.path().trim_end_matches('/'), utf8_percent_encode(path, ESCAPED)));
        let Scope { datacenter, namespace, partition } = self.within(scope);
        for (name, value) in [("dc", datacenter), ("ns", namespace), ("partition", partition)] {
            value.inspect(|value| _ = url.query_pairs_mut().append_pair(name, value));
        }
        self.http.request(method, url).timeout(TIMEOUT)
    }

    /// A read that only a leader with a quorum can answer.
    pub(super) fn get(&self, path: &str, scope: &Scope) -> RequestBuilder {
        self.request(Method::GET, path, scope).query(&[("consistent", "")])
    }

    /// A status other than 200 and those in `also` is an error. A request that meets a rate limit is sent again, and
    /// keeps its slot while it waits, which slows the whole client down to what Consul takes.
    pub(super) async fn send(&self, request: RequestBuilder, also: &[u16]) -> Result<Reply, Error> {
        let _slot = self.slots.acquire().await;
        let (give_up, mut pause) = (Instant::now() + TIMEOUT, Duration::from_millis(50));
        while let Some(attempt) = request.try_clone().filter(|_| Instant::now() < give_up) {
            match self.send_now(attempt, also).await {
                Err(Error::Answered { status: 429 | 503, .. }) => tokio::time::sleep(pause).await,
                outcome => return outcome,
            }
            pause = (pause * 2).min(Duration::from_secs(1));
        }
        self.send_now(request, also).await
    }

    /// Takes no slot: for blocking queries, which would hold one for minutes.
    pub(super) async fn send_now(&self, mut request: RequestBuilder, also: &[u16]) -> Result<Reply, Error> {
        if let Some(token) = token(&self.settings).map_err(Error::Settings)? {
            let mut token = HeaderValue::try_from(token.trim())
                .map_err(|_| Error::Settings("token holds a character that no token has".into()))?;
            token.set_sensitive(true);
            request = request.header("x-consul-token", token);
        }
        if let Some(credentials) = self.settings.text("http_auth") {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            request = request.basic_auth(user, Some(password));
        }
        let lost =
            |error: reqwest::Error| Error::NoAnswer(format!("{} ({})", with_causes(&error.without_url()), self.base));
        let response = request.send().await.map_err(lost)?;
        let (status, path) = (response.status().as_u16(), response.url().path().to_string());
        let header =
            |headers: &HeaderMap, name| headers.get(name).and_then(|value| value.to_str().ok()).map(String::from);
        let index = header(response.headers(), "x-consul-index").and_then(|index| index.parse().ok()).unwrap_or(0);
        let cut_by_acls =
            header(response.headers(), "x-consul-results-filtered-by-acls").is_some_and(|cut| cut == "true");
        let body = response.bytes().await.map_err(lost)?;
        if status != 200 && !also.contains(&status) {
            let message = String::from_utf8_lossy(&body).trim().chars().take(300).collect();
            return Err(Error::Answered { request: path, status, message });
        }
        Ok(Reply { status, index, cut_by_acls, body })
    }
}

/// As in Consul's own client, what is configured outranks the environment, and then a file outranks a token.
fn token(settings: &Settings) -> Result<Option<String>, String> {
    let given = settings.text("token").map(String::from);
    if settings.is_configured("token") && !settings.is_configured("token_file") {
        return Ok(given);
    }
    Ok(settings.file_text("token_file")?.filter(|token| !token.is_empty()).or(given))
}

fn connect(settings: &Settings) -> Result<(reqwest::Client, Url), Box<dyn std::error::Error>> {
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
        return Ok((builder.tls_certs_only([]).build()?, base));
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
        builder = builder.resolve_to_addrs(name, &base.socket_addrs(|| None)?).no_proxy();
        base.set_host(Some(name)).map_err(|_| "tls_server_name is not a host name")?;
    }
    let insecure = settings.flag("insecure_https")? == Some(true) || settings.flag("ssl_verify")? == Some(false);
    Ok((builder.tls_danger_accept_invalid_certs(insecure).build()?, base))
}
