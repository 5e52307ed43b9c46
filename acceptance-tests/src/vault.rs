//! A real Vault server, which keeps its data in memory.

use reqwest::Method;
use serde_json::{Value, json};

use crate::process::{Process, eventually, free_port, isolated, loopback_client};
use crate::tools::tool;

const ROOT_TOKEN: &str = "simulated-vault-root";

pub struct Vault {
    /// `http://127.0.0.1:PORT`
    pub address: String,
    _process: Process,
}

impl Vault {
    /// It has a KV store of version 2 at `secret/`.
    pub fn start() -> Self {
        let listen = format!("127.0.0.1:{}", free_port());
        let mut command = isolated(tool("vault"));
        command.args(["server", "-dev", "-dev-no-store-token", "-dev-root-token-id", ROOT_TOKEN]);
        command
            .args(["-dev-listen-address", &listen])
            .env("VAULT_CLUSTER_ADDR", format!("https://127.0.0.1:{}", free_port()));
        let vault = Self { address: format!("http://{listen}"), _process: Process::start(&mut command) };
        eventually("Vault is ready", || vault.send(Method::GET, "secret/config", Value::Null, None).is_some());
        vault
    }

    /// `None` unless Vault answers with success. With `wrap`, the answer is wrapped for so long.
    pub fn send(&self, method: Method, path: &str, body: Value, wrap: Option<&str>) -> Option<Value> {
        let mut request = loopback_client().request(method, format!("{}/v1/{path}", self.address));
        if let Some(wrap) = wrap {
            request = request.header("x-vault-wrap-ttl", wrap);
        }
        let response = request.header("x-vault-token", ROOT_TOKEN).json(&body).send().ok()?;
        response.status().is_success().then(|| response.json().unwrap_or_default())
    }

    #[track_caller]
    pub fn write(&self, path: &str, body: Value) -> Value {
        self.send(Method::POST, path, body, None).unwrap_or_else(|| panic!("Vault refuses {path}"))
    }

    /// A token that may read and write `paths`, and ends after `ttl` unless it is renewed.
    pub fn token(&self, paths: &[&str], ttl: &str) -> String {
        let rules = paths.iter().map(|path| format!("path {path:?} {{ capabilities = [\"read\", \"update\"] }}\n"));
        self.write("sys/policies/acl/watch", json!({ "policy": String::from_iter(rules) }));
        let created = self.write("auth/token/create", json!({ "policies": ["watch"], "ttl": ttl }));
        created["auth"]["client_token"].as_str().unwrap().into()
    }
}
