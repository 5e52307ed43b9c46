//! Reads the blocks that say how to reach Consul and Vault.

use std::time::Duration;

use serde_json::{Value, json};

use super::block::Block;
use crate::clients::http::Transport;
use crate::clients::settings::{self, Settings};
use crate::clients::{consul, vault};
use crate::watch::template;

pub const NO_VAULT_MESSAGE: &str =
    "a template reads a secret, and no Vault is enabled; set address in the vault block, or VAULT_ADDR";

const MIN_KEEP_ALIVE: Duration = Duration::from_secs(1);

/// Reads the connection's settings from the `consul` block. The caller reads that block's other settings.
pub fn read_consul(block: &mut Block) -> Settings {
    let auth = block.merged_block("auth");
    let mut configured = read_tls(block.merged_block("tls"));
    configured["http_auth"] = json!(read_basic_auth(auth));
    for key in ["address", "token", "token_file"] {
        configured[key] = json!(read_literal_text(block, key));
    }
    // CTS accepts this setting and does nothing with it.
    block.text("kv_namespace");
    Settings::resolve(consul::SETTINGS, &configured, settings::from_process)
}

/// Reads the `journal` block, which has the settings of the provider's. Returns `None` if it is empty.
pub fn read_journal(mut block: Block) -> Option<Settings> {
    let is_empty = block.items.is_empty();
    let mut configured = json!({});
    for setting in consul::SETTINGS {
        configured[setting.name] = match setting.kind {
            settings::Kind::Flag => json!(block.flag(setting.name)),
            _ => json!(read_literal_text(&mut block, setting.name)),
        };
    }
    block.finish();
    // The environment describes the services' cluster, so its token must not go to another one.
    let empty_environment = |_: &str| None;
    (!is_empty).then(|| Settings::resolve(consul::SETTINGS, &configured, empty_environment))
}

/// Returns `USER:PASSWORD`, unless the block names no user or is disabled.
fn read_basic_auth(mut block: Block) -> Option<String> {
    let username = block.text("username");
    let password = block.text("password").unwrap_or_default();
    let enabled = block.flag("enabled").unwrap_or(true);
    block.finish();
    if !enabled {
        return None;
    }
    Some(format!("{}:{password}", username?))
}

/// Returns `None` if there is no Vault to reach. A Vault that only the environment names is used only if one of
/// `providers` reads a secret.
pub fn read_vault(mut block: Block, is_needed: bool) -> Option<vault::Connection> {
    let has_settings = !block.items.is_empty();

    let mut configured = read_tls(block.merged_block("tls"));
    for key in ["address", "namespace", "token", "vault_agent_token_file"] {
        configured[key] = json!(read_literal_text(&mut block, key));
    }
    for key in ["renew_token", "unwrap_token"] {
        configured[key] = json!(block.flag(key));
    }
    configured["insecure_https"] = json!(configured["ssl_verify"].as_bool().map(|verify| !verify));

    let configured_address = configured["address"].as_str().map(String::from);
    let address = configured_address.or_else(|| settings::from_process("VAULT_ADDR"));
    let address = address.filter(|address| !address.is_empty());
    // An address without a scheme means HTTPS, unless TLS is turned off.
    let lacks_scheme = address.as_ref().is_some_and(|address| !address.contains("://"));
    let tls_disabled = configured["ssl"].as_bool() == Some(false);
    configured["ssl"] = json!(lacks_scheme && !tls_disabled);

    let enabled = block.flag("enabled").unwrap_or(true) && (is_needed || has_settings) && address.is_some();
    let transport = read_transport(block.merged_block("transport"));
    let credential_delay = block.duration("credential_delay").unwrap_or_default();
    if is_needed && !enabled {
        block.warn(NO_VAULT_MESSAGE);
    }
    block.finish();

    if !enabled {
        return None;
    }
    let settings = Settings::resolve(vault::SETTINGS, &configured, vault_environment_variable);
    Some(vault::Connection { settings, transport, credential_delay })
}

/// Looks up an environment variable. The token falls back to the one that `vault login` leaves in the home folder.
fn vault_environment_variable(name: &str) -> Option<String> {
    let value = settings::from_process(name);
    if value.is_some() || name != "VAULT_TOKEN" {
        return value;
    }
    let token_file = std::env::home_dir()?.join(".vault-token");
    let token = std::fs::read_to_string(token_file).ok()?;
    Some(token.trim().into())
}

/// Takes text in which templates are not rendered, and warns if it looks like a template.
fn read_literal_text(block: &mut Block, key: &'static str) -> Option<String> {
    let text = block.text(key)?;
    if template::is_template(&text) {
        block.warn(format!(
            "{key} is taken as it is written, because templates work only in terraform_provider blocks; remove it, \
             and set its environment variable"
        ));
    }
    Some(text)
}

/// Reads a `tls` block into an object with the keys that [`Settings::resolve`] knows. Any setting turns TLS on, unless
/// `enabled` is false.
fn read_tls(mut block: Block) -> Value {
    let mut configured = json!({
        "ca_file": block.text("ca_cert"),
        "ca_path": block.text("ca_path"),
        "cert_file": block.text("cert"),
        "key_file": block.text("key"),
        "tls_server_name": block.text("server_name"),
    });
    configured["ssl_verify"] = json!(block.flag("verify"));
    let has_values = configured.as_object().is_some_and(|fields| fields.values().any(|value| !value.is_null()));
    let enabled = block.flag("enabled").or(has_values.then_some(true));
    configured["ssl"] = json!(enabled);
    block.finish();
    configured
}

/// Reads a `transport` block. As in Go, a zero turns a limit off or asks for the default.
pub fn read_transport(mut block: Block) -> Transport {
    let defaults = Transport::default();
    let non_zero = |duration: &Duration| !duration.is_zero();
    let dial_timeout = block.duration("dial_timeout").filter(non_zero).unwrap_or(defaults.connect_timeout);
    let handshake_timeout = block.duration("tls_handshake_timeout").filter(non_zero).unwrap_or_default();
    let keep_alive = block.duration("dial_keep_alive").filter(non_zero).unwrap_or(defaults.keep_alive);
    let idle_timeout = block.duration("idle_conn_timeout").or(defaults.idle_timeout).filter(non_zero);
    let idle_limit = read_idle_connection_limit(&mut block);
    block.finish();
    Transport {
        connect_timeout: dial_timeout + handshake_timeout,
        keep_alive: keep_alive.max(MIN_KEEP_ALIVE),
        idle_timeout,
        max_idle_connections: idle_limit.unwrap_or(defaults.max_idle_connections),
    }
}

/// A client talks to one host, so the lower of the two limits applies. A negative limit allows no idle connection.
fn read_idle_connection_limit(block: &mut Block) -> Option<usize> {
    let total = block.number::<i64>("max_idle_conns");
    let per_host = block.number::<i64>("max_idle_conns_per_host");
    if block.flag("disable_keep_alives").unwrap_or(false) {
        return Some(0);
    }
    let lowest = [total, per_host].into_iter().flatten().filter(|limit| *limit != 0).min()?;
    Some(usize::try_from(lowest).unwrap_or(0))
}
