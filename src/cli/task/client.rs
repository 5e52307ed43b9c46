//! How the `task` commands reach a watcher. The options and variables for its port are CTS's.

use std::path::{Path, PathBuf};

use reqwest::Method;
use serde_json::Value;
use sluice::watch::config::{self, Api, Config, Files};

use crate::cli::output::{Outcome, read};

#[derive(clap::Args)]
pub struct Connection {
    /// The watcher's configuration, which says where its socket is; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    config_file: Vec<PathBuf>,
    /// The same, as a folder; may be repeated
    #[arg(long, global = true, value_name = "DIR")]
    config_dir: Vec<PathBuf>,
    /// The watcher's socket [default: sync-tasks/.api/socket]
    #[arg(long, global = true, env = "SLUICE_SOCKET")]
    socket: Option<PathBuf>,
    /// The watcher's URL, in place of its socket
    #[arg(long, global = true, env = "CTS_ADDRESS")]
    http_addr: Option<String>,
    /// The watcher's port on this machine, in place of its socket
    #[arg(long, global = true)]
    port: Option<u16>,
    /// A PEM file with the authority of the watcher's certificate
    #[arg(long, global = true, env = "CTS_CACERT")]
    ca_cert: Option<PathBuf>,
    /// A folder of such files
    #[arg(long, global = true, env = "CTS_CAPATH")]
    ca_path: Option<PathBuf>,
    /// A PEM file with a client certificate
    #[arg(long, global = true, env = "CTS_CLIENT_CERT", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// A PEM file with its key
    #[arg(long, global = true, env = "CTS_CLIENT_KEY")]
    client_key: Option<PathBuf>,
    /// With false, the watcher's certificate is not checked
    #[arg(long, global = true, env = "CTS_SSL_VERIFY", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ssl_verify: Option<bool>,
}

pub struct Client {
    http: reqwest::Client,
    base: url::Url,
    /// For an error.
    place: String,
}

/// No watcher answers.
#[derive(Debug, thiserror::Error)]
#[error(
    "no watcher answers at {0}. Run this as the watcher's user in the folder where it was started, with its -config-file if that moves the socket; or give -socket or -http-addr"
)]
pub struct Unreachable(String);

impl Connection {
    pub fn config(&self) -> Outcome<Option<Config>> {
        let files = Files { folders: self.config_dir.clone(), files: self.config_file.clone() };
        Ok((!files.folders.is_empty() || !files.files.is_empty()).then(|| config::load(&files)).transpose()?)
    }

    pub fn connect(&self) -> Outcome<Client> {
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let address = self
            .http_addr
            .clone()
            .or(self.port.map(|port| format!("127.0.0.1:{port}")))
            .filter(|_| self.socket.is_none());
        let Some(address) = address else {
            let configured = self.config()?.map(|config| config.api.socket);
            let path =
                self.socket.clone().or(configured).unwrap_or_else(|| Api::default_socket(Path::new("sync-tasks")));
            #[cfg(unix)]
            let builder = builder.unix_socket(path.clone());
            return Ok(Client {
                http: builder.tls_certs_only([]).build()?,
                base: "http://watcher.invalid".parse()?,
                place: path.display().to_string(),
            });
        };
        let url = if address.contains("://") { address.clone() } else { format!("http://{address}") };
        let base = url
            .parse::<url::Url>()
            .ok()
            .filter(|url| url.has_host())
            .ok_or("-http-addr must be a URL such as https://localhost:8558")?;
        let mut builder = builder.tls_danger_accept_invalid_certs(self.ssl_verify == Some(false));
        let mut authorities = Vec::from_iter(self.ca_cert.clone());
        if let Some(folder) = &self.ca_path {
            authorities.extend(
                std::fs::read_dir(folder)
                    .map_err(|error| format!("cannot read {}: {error}", folder.display()))?
                    .flatten()
                    .map(|file| file.path()),
            );
        }
        if !authorities.is_empty() || base.scheme() == "http" {
            let bundle = authorities.iter().map(|file| read(file)).collect::<Outcome<Vec<_>>>()?.join(&b'\n');
            builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&bundle)?);
        }
        if let (Some(certificate), Some(key)) = (&self.client_cert, &self.client_key) {
            builder = builder.identity(reqwest::Identity::from_pem(&[read(certificate)?, read(key)?].join(&b'\n'))?);
        }
        Ok(Client { http: builder.build()?, base, place: address })
    }
}

impl Client {
    pub async fn get(&self, path: &[&str]) -> Outcome<Value> {
        self.send(Method::GET, path, None, None).await
    }

    /// `path` is below `/v1`. `run` is CTS's option.
    pub async fn send(&self, method: Method, path: &[&str], run: Option<&str>, body: Option<Value>) -> Outcome<Value> {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .map_err(|()| "-http-addr must be an http or https URL")?
            .pop_if_empty()
            .push("v1")
            .extend(path);
        let request = self
            .http
            .request(method, url)
            .query(&[("run", run)])
            .body(body.map(|body| body.to_string()).unwrap_or_default());
        let lost = |error: reqwest::Error| {
            Unreachable(format!("{} ({})", self.place, sluice::text::with_causes(&error.without_url())))
        };
        let response = request.send().await.map_err(lost)?;
        let (status, answer) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        match answer["error"]["message"].as_str() {
            _ if status.is_success() => Ok(answer),
            Some(message) => Err(message.into()),
            None => Err(format!("{} answered {status}", self.place).into()),
        }
    }
}
