//! How the `task` commands reach a watcher. The options and variables for reaching its port are the same as CTS's.

use std::path::{Path, PathBuf};

use reqwest::{ClientBuilder, Method, StatusCode};
use serde_json::Value;
use sluice::clients::http::HttpVersion;
use sluice::clients::tls::{self, ClientCertificate, Trust};
use sluice::watch::config::{self, Api, Config, ConfigPaths};
use url::Url;

use crate::cli::output::{Outcome, read_input};

const VERSION_1_MESSAGE: &str = "-client-cert is of X.509 version 1, which a watcher does not take. Issue it again with an \
extension:\n  echo extendedKeyUsage=clientAuth > client.ext\n  \
openssl x509 -req -in client.csr -CA ca.pem -CAkey ca.key -extfile client.ext -out client.pem";

#[derive(clap::Args)]
pub struct ConnectionOptions {
    /// The watcher's configuration, which says where its socket is; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    config_file: Vec<PathBuf>,
    /// A folder with the watcher's configuration; may be repeated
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
    /// A folder of PEM files with the authorities of the watcher's certificate
    #[arg(long, global = true, env = "CTS_CAPATH")]
    ca_path: Option<PathBuf>,
    /// A PEM file with a client certificate
    #[arg(long, global = true, env = "CTS_CLIENT_CERT", requires = "client_key")]
    client_cert: Option<PathBuf>,
    /// A PEM file with the client certificate's key
    #[arg(long, global = true, env = "CTS_CLIENT_KEY")]
    client_key: Option<PathBuf>,
    /// With false, the watcher's certificate is not checked
    #[arg(long, global = true, env = "CTS_SSL_VERIFY", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    ssl_verify: Option<bool>,
}

pub struct Client {
    http: reqwest::Client,
    base_url: Url,
    /// The socket's path or the address, as errors show it.
    location: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no watcher answers at {0}. Run this as the watcher's user, in the folder where the watcher was started. If its configuration moves the socket, pass the same -config-file. Or give -socket or -http-addr"
)]
pub struct Unreachable(String);

/// The `run` parameter of CTS's API, which says what to do with a task that is created or changed.
#[derive(Clone, Copy)]
pub enum RunOption {
    /// Only return the task's plan, and change nothing.
    Inspect,
    /// Run the task at once.
    Now,
}

impl RunOption {
    fn as_str(self) -> &'static str {
        match self {
            Self::Inspect => "inspect",
            Self::Now => "now",
        }
    }
}

impl ConnectionOptions {
    /// Loads the watcher's configuration, if the options name one.
    pub fn load_config(&self) -> Outcome<Option<Config>> {
        if self.config_dir.is_empty() && self.config_file.is_empty() {
            return Ok(None);
        }
        let paths = ConfigPaths { folders: self.config_dir.clone(), files: self.config_file.clone() };
        Ok(Some(config::load(&paths)?))
    }

    pub fn connect(&self) -> Outcome<Client> {
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        match self.network_address() {
            Some(address) => self.connect_to_address(builder, address),
            None => self.connect_to_socket(builder),
        }
    }

    /// Returns `None` if the socket is to be used. `-socket` takes precedence over `-http-addr`, and that over `-port`.
    fn network_address(&self) -> Option<String> {
        if self.socket.is_some() {
            return None;
        }
        let local_address = self.port.map(|port| format!("127.0.0.1:{port}"));
        self.http_addr.clone().or(local_address)
    }

    fn connect_to_socket(&self, builder: ClientBuilder) -> Outcome<Client> {
        if cfg!(windows) {
            return Err("a watcher does not run on Windows; give -http-addr, the URL of one that runs elsewhere".into());
        }
        let configured_path = self.load_config()?.map(|config| config.api.socket);
        let given_path = self.socket.clone().or(configured_path);
        let path = given_path.unwrap_or_else(|| Api::default_socket(Path::new("sync-tasks")));
        #[cfg(unix)]
        let builder = builder.unix_socket(path.clone());
        Ok(Client {
            http: builder.tls_certs_only([]).build()?,
            // A URL needs a host, although a socket does not use it.
            base_url: "http://watcher.invalid".parse()?,
            location: path.display().to_string(),
        })
    }

    fn connect_to_address(&self, builder: ClientBuilder, address: String) -> Outcome<Client> {
        let url_text = if address.contains("://") { address.clone() } else { format!("http://{address}") };
        let base_url = match Url::parse(&url_text) {
            Ok(url) if url.has_host() => url,
            _ => return Err("-http-addr must be a URL such as https://localhost:8558".into()),
        };

        // Plain HTTP needs no authorities. Passing an empty list avoids loading the system's.
        let builder = if base_url.scheme() == "http" {
            builder.tls_certs_only([])
        } else {
            builder.tls_backend_preconfigured(tls::client_config(
                self.trust()?,
                self.client_certificate()?,
                HttpVersion::Http1.alpn_names(),
            )?)
        };
        Ok(Client { http: builder.build()?, base_url, location: address })
    }

    fn trust(&self) -> Outcome<Trust> {
        if self.ssl_verify == Some(false) {
            return Ok(Trust::Anyone);
        }
        let files = self.authority_files()?;
        if files.is_empty() {
            return Ok(Trust::System);
        }
        let authorities = tls::parse_certificates(&read_pem_files(&files)?);
        Ok(Trust::Only(authorities.ok_or("-ca-cert or -ca-path holds no PEM certificate")?))
    }

    fn client_certificate(&self) -> Outcome<Option<ClientCertificate>> {
        let (Some(certificate), Some(key)) = (&self.client_cert, &self.client_key) else { return Ok(None) };
        let certificate = ClientCertificate::from_pem(&read_input(certificate)?, &read_input(key)?)?;
        if certificate.is_version_1() {
            return Err(VERSION_1_MESSAGE.into());
        }
        Ok(Some(certificate))
    }

    fn authority_files(&self) -> Outcome<Vec<PathBuf>> {
        let mut files = Vec::new();
        if let Some(file) = &self.ca_cert {
            files.push(file.clone());
        }
        if let Some(folder) = &self.ca_path {
            let entries =
                std::fs::read_dir(folder).map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
            files.extend(entries.flatten().map(|entry| entry.path()));
        }
        Ok(files)
    }
}

/// Returns the contents of the files, with a line break between them.
fn read_pem_files(files: &[PathBuf]) -> Outcome<Vec<u8>> {
    let mut contents = Vec::new();
    for file in files {
        contents.push(read_input(file)?);
    }
    Ok(contents.join(&b'\n'))
}

impl Client {
    pub async fn get(&self, path: &[&str]) -> Outcome<Value> {
        self.send(Method::GET, path, None, None).await
    }

    /// Creates a task from `body`.
    pub async fn create_task(&self, body: &Value, run: RunOption) -> Outcome<Value> {
        self.send(Method::POST, &["tasks"], Some(run), Some(body)).await
    }

    /// Changes the fields of the task that are in `body`.
    pub async fn update_task(&self, task: &str, body: &Value, run: Option<RunOption>) -> Outcome<Value> {
        self.send(Method::PATCH, &["tasks", task], run, Some(body)).await
    }

    pub async fn delete_task(&self, task: &str) -> Outcome<Value> {
        self.send(Method::DELETE, &["tasks", task], None, None).await
    }

    /// Asks for an operation on a task, such as `retry` or `skip`.
    pub async fn post_operation(&self, task: &str, operation: &str, body: &Value) -> Outcome<Value> {
        self.send(Method::POST, &["tasks", task, operation], None, Some(body)).await
    }

    /// Returns the plan of an operation, and changes nothing.
    pub async fn inspect_operation(&self, task: &str, operation: &str, body: &Value) -> Outcome<Value> {
        self.send(Method::POST, &["tasks", task, operation], Some(RunOption::Inspect), Some(body)).await
    }

    /// `path` holds the segments after `/v1`.
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        run: Option<RunOption>,
        body: Option<&Value>,
    ) -> Outcome<Value> {
        let query = run.map(|run| format!("run={}", run.as_str()));
        let body = body.map(Value::to_string).unwrap_or_default();
        let (status, answer) = self.exchange(method, path, query.as_deref(), body).await?;
        if status.is_success() {
            return Ok(answer);
        }
        match answer["error"]["message"].as_str() {
            Some(message) => Err(message.into()),
            None => Err(format!("{} answered {status}", self.location).into()),
        }
    }

    /// Sends one request, and returns the answer whatever its status is.
    pub async fn exchange(
        &self,
        method: Method,
        path: &[&str],
        query: Option<&str>,
        body: String,
    ) -> Result<(StatusCode, Value), Unreachable> {
        let mut url = self.base_url.clone();
        url.path_segments_mut().expect("a URL with a host has a path").pop_if_empty().push("v1").extend(path);
        url.set_query(query);
        let response = self.http.request(method, url).body(body).send().await.map_err(|error| {
            let cause = sluice::text::with_causes(&error.without_url());
            Unreachable(format!("{} ({cause})", self.location))
        })?;
        Ok((response.status(), response.json().await.unwrap_or_default()))
    }
}
