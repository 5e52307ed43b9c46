//! The blocks that say how to reach other servers.

use serde_json::{Value, json};

use super::block::Block;
use crate::consul;
use crate::settings::{self, Settings};

pub fn read_consul(block: &mut Block) -> Settings {
    let (mut auth, mut given) = (block.merged("auth"), read_tls(block.merged("tls")));
    let (user, password) = (auth.text("username"), auth.text("password").unwrap_or_default());
    let authenticates = auth.flag("enabled") != Some(false);
    auth.finish();
    given["http_auth"] = json!(user.filter(|_| authenticates).map(|user| format!("{user}:{password}")));
    for name in ["address", "token", "token_file"] {
        given[name] = json!(block.text(name));
    }
    // CTS takes it, and does nothing with it.
    block.text("kv_namespace");
    Settings::resolve(consul::SETTINGS, &given, settings::from_process)
}

/// As an object of settings. Any value turns TLS on, unless `enabled` says otherwise.
fn read_tls(mut block: Block) -> Value {
    let mut given = json!({
        "ca_file": block.text("ca_cert"),
        "ca_path": block.text("ca_path"),
        "cert_file": block.text("cert"),
        "key_file": block.text("key"),
        "tls_server_name": block.text("server_name"),
    });
    let verifies = block.flag("verify");
    let is_configured =
        verifies.is_some() || given.as_object().into_iter().flatten().any(|(_, value)| !value.is_null());
    given["ssl"] = json!(block.flag("enabled").or(is_configured.then_some(true)));
    given["ssl_verify"] = json!(verifies);
    block.finish();
    given
}
