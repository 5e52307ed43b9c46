//! The environment variables of one run. Templates are filled anew for each run, so a rotated secret is picked up.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::root_module::{self, ProviderSetting};
use super::secrets::{SecretMask, secrets_in_vault_response, secrets_of_task};
use crate::clients::consul::{self, Client, Scope};
use crate::clients::vault::Vault;
use crate::watch::config::{NO_VAULT_MESSAGE, Task};
use crate::watch::error::Error;
use crate::watch::template::{self, FetchedValues, RenderError, ValueSource};

/// How many values one template may read. Each value can name the next, so without a limit rendering might never end.
const MAX_VALUES_PER_TEMPLATE: usize = 100;
pub const DEBUG_LOG_FILE: &str = "terraform.debug.log";
pub const PLUGIN_CACHE_VARIABLE: &str = "TF_PLUGIN_CACHE_DIR";

pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// The value of the Terraform variable [`root_module::SETTINGS_VARIABLE`].
    pub provider_settings: String,
    secret_mask: SecretMask,
}

impl Environment {
    pub async fn new(task: &Task, sources: &TemplateSources, folder: &Path) -> Result<Self, Error> {
        // All templates share these, so each value is fetched only once.
        let mut fetched = FetchedValues::new();
        let mut settings = Vec::new();
        for setting in root_module::provider_blocks(task).strings {
            settings.push(sources.fill_template(task, &setting, &mut fetched).await?);
        }
        let mut task_env = BTreeMap::new();
        for provider in &task.providers {
            for (name, text) in &provider.environment {
                let setting = ProviderSetting { provider: &provider.name, name, text };
                task_env.insert(name.clone(), sources.fill_template(task, &setting, &mut fetched).await?);
            }
        }

        let mut variables = consul_variables(&sources.consul);
        let mut vault_token = None;
        let uses_vault = task.providers.iter().any(|provider| provider.uses_vault);
        if uses_vault && let Some(vault) = &sources.vault {
            vault_token = Some(vault.token().await?);
        } else if task.driver.persist_log {
            // Terraform writes this log itself, so secrets cannot be hidden in it. A task that uses Vault gets none.
            variables.insert("TF_LOG".into(), "INFO".into());
            variables.insert("TF_LOG_PATH".into(), folder.join(DEBUG_LOG_FILE).display().to_string());
        }

        let filled_texts: Vec<_> = settings.iter().chain(task_env.values()).cloned().collect();
        let secret_mask = new_secret_mask(task, filled_texts, &fetched, &sources.consul, vault_token);
        variables.extend(task_env);
        let mut environment =
            Self { variables, provider_settings: root_module::settings_value(&settings), secret_mask };
        if environment.variable(PLUGIN_CACHE_VARIABLE).is_some() {
            // Without this, the first `init` of each task writes a provider anew, while other tasks are running it.
            environment.variables.insert("TF_PLUGIN_CACHE_MAY_BREAK_DEPENDENCY_LOCK_FILE".into(), "1".into());
        }
        Ok(environment)
    }

    /// A variable as Terraform will see it.
    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    pub fn hide_secrets(&self, text: &str) -> String {
        self.secret_mask.hide(text)
    }
}

/// The possible secrets are the texts that providers are given, the values that their templates fetched, and the
/// watcher's own credentials. The certain secrets are the values from Vault that appear in one of those texts, and the
/// task's own.
fn new_secret_mask(
    task: &Task,
    filled_texts: Vec<String>,
    fetched: &FetchedValues,
    consul: &Client,
    vault_token: Option<String>,
) -> SecretMask {
    let mut used_vault_secrets: Vec<_> = fetched.values().flat_map(secrets_in_vault_response).collect();
    used_vault_secrets.retain(|secret| filled_texts.iter().any(|text| text.contains(secret)));

    let mut possible_secrets = filled_texts;
    for value in fetched.values() {
        match value.as_str() {
            Some(text) => possible_secrets.push(text.into()),
            None => possible_secrets.extend(secrets_in_vault_response(value)),
        }
    }
    for name in ["token", "http_auth"] {
        if let Some(credential) = consul.settings().text(name) {
            possible_secrets.push(credential.into());
        }
    }
    possible_secrets.extend(vault_token);
    let own_secrets = secrets_of_task(task);
    possible_secrets.extend(own_secrets.clone());
    SecretMask::new(&possible_secrets, [used_vault_secrets, own_secrets].concat())
}

/// The watcher's Consul settings as environment variables, for the state backend and for providers.
fn consul_variables(client: &Client) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for setting in consul::SETTINGS.iter() {
        let Some(variable) = setting.variables.last() else { continue };
        let Some(value) = client.settings().text(setting.name) else { continue };
        // Terraform runs in another folder, where a relative path would be wrong.
        let is_path = setting.name.ends_with("_file") || setting.name.ends_with("_path");
        let value = match std::path::absolute(value) {
            Ok(path) if is_path => path.display().to_string(),
            _ => value.to_string(),
        };
        variables.insert(variable.to_string(), value);
    }
    variables
}

/// The clients from which templates get their values.
#[derive(Clone)]
pub struct TemplateSources {
    pub consul: Client,
    pub vault: Option<Arc<Vault>>,
}

impl TemplateSources {
    /// Renders one text by itself. The error continues a sentence that starts with `setting`.
    pub async fn fill(&self, setting: &str, text: &str) -> Result<String, String> {
        self.render(None, setting, text, &mut FetchedValues::new()).await
    }

    async fn fill_template(
        &self,
        task: &Task,
        setting: &ProviderSetting<'_>,
        fetched: &mut FetchedValues,
    ) -> Result<String, Error> {
        let rendered = self.render(Some(&task.name), setting.name, setting.text, fetched).await;
        rendered.map_err(|problem| Error::Template {
            provider: setting.provider.into(),
            setting: setting.name.into(),
            problem,
        })
    }

    /// Each time that the template needs a value that is not in `fetched`, this fetches the value and renders the text
    /// again.
    async fn render(
        &self,
        task: Option<&str>,
        setting: &str,
        text: &str,
        fetched: &mut FetchedValues,
    ) -> Result<String, String> {
        for _ in 0..=MAX_VALUES_PER_TEMPLATE {
            let source = match template::render(text, fetched) {
                Ok(text) if text.contains('\0') => {
                    return Err("gives a NUL byte, which no variable can hold".into());
                }
                Ok(text) => return Ok(text),
                Err(RenderError::Failed(problem)) => return Err(problem),
                Err(RenderError::NeedsValue(source)) => source,
            };
            let value = self.fetch(&source).await.map_err(|error| format!("cannot be filled: {error}"))?;
            if let ValueSource::Variable(name) = &source
                && value.is_null()
                && !text.contains("envOrDefault")
            {
                tracing::warn!(task, "{setting} names the variable {name}, which is not set");
            }
            fetched.insert(source, value);
        }
        Err(format!("reads more than {MAX_VALUES_PER_TEMPLATE} values"))
    }

    /// Returns null for an environment variable or a key that does not exist.
    async fn fetch(&self, source: &ValueSource) -> Result<Value, Error> {
        match source {
            ValueSource::Variable(name) => Ok(json!(std::env::var(name).ok())),
            ValueSource::Key { path, .. } if !consul::is_addressable(path) => Ok(Value::Null),
            ValueSource::Key { path, datacenter } => {
                let scope = Scope { datacenter: datacenter.clone(), ..Scope::default() };
                let recurse = false;
                let mut pairs = self.consul.read(&scope, path, recurse).await.map_err(Error::consul("read its key"))?;
                match pairs.pop() {
                    Some(pair) => Ok(String::from_utf8_lossy(&pair.value).into()),
                    None => Ok(Value::Null),
                }
            }
            ValueSource::Secret(request) => {
                let Some(vault) = &self.vault else { return Err(Error::Config(NO_VAULT_MESSAGE.into())) };
                Ok(vault.secret(request).await?)
            }
        }
    }
}
