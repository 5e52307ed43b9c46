//! Sends requests to Vault with the current token, which is unwrapped first if necessary.

use std::time::Duration;

use reqwest::header::HeaderValue;
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::sync::Mutex;
use url::Url;

use super::connection::Connection;
use crate::clients::http::{HttpVersion, client_builder};
use crate::clients::settings::Settings;
use crate::text::with_causes;

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 2;
/// How much of an error message from Vault is shown.
const MAX_MESSAGE_WORDS: usize = 60;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("vault: {0}")]
    Settings(String),
    #[error(
        "Vault did not answer: {0}. Check the address, which needs http:// without TLS, and the TLS settings of the vault block"
    )]
    NoAnswer(String),
    #[error("Vault answered {status} to {path}: {message}{}", advice(*.status))]
    Answered { path: String, status: u16, message: String },
    #[error("Vault refused {0}. No token is set; give token in the vault block, or VAULT_TOKEN")]
    NoToken(String),
    #[error("Vault has no secret at {0}; check the path, and that its version is not deleted")]
    NoSecret(String),
}

fn advice(status: u16) -> &'static str {
    match status {
        403 => ". The token has expired, or its policy lacks that path",
        503 => ". Try again when Vault is unsealed",
        _ => "",
    }
}

pub struct Client {
    http: reqwest::Client,
    base_url: Url,
    settings: Settings,
    unwrap_token: bool,
    /// A wrapping token can be used only once, so the result of unwrapping it is kept.
    last_unwrapped: Mutex<Option<UnwrappedToken>>,
}

struct UnwrappedToken {
    wrapping_token: String,
    token: String,
}

/// A standby server redirects its clients to the active one. A redirect away from TLS would expose the token.
fn redirect_policy(attempt: Attempt<'_>) -> Action {
    let used_tls = attempt.previous().iter().any(|url| url.scheme() == "https");
    let drops_tls = used_tls && attempt.url().scheme() != "https";
    if drops_tls || attempt.previous().len() > MAX_REDIRECTS { attempt.stop() } else { attempt.follow() }
}

impl Client {
    pub fn new(connection: &Connection) -> Result<Self, Error> {
        let settings = &connection.settings;
        let (builder, base_url) = client_builder(settings, &connection.transport, HttpVersion::Either)
            .map_err(|error| Error::Settings(with_causes(&*error)))?;
        let builder = builder.redirect(Policy::custom(redirect_policy));
        Ok(Self {
            http: builder.build().map_err(|error| Error::Settings(with_causes(&error)))?,
            base_url,
            unwrap_token: settings.flag("unwrap_token").map_err(Error::Settings)?.unwrap_or(false),
            settings: settings.clone(),
            last_unwrapped: Mutex::default(),
        })
    }

    /// Builds a request for `path`, which is below `/v1`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut url = self.base_url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path.split('/'));
        }
        let request = self.http.request(method, url).timeout(TIMEOUT).header("x-vault-request", "true");
        match self.settings.text("namespace") {
            Some(namespace) => request.header("x-vault-namespace", namespace),
            None => request,
        }
    }

    /// Returns an empty string if no token is set. That can work, because an agent in front of Vault adds its own.
    pub async fn token(&self) -> Result<String, Error> {
        let configured = match self.settings.file_text("vault_agent_token_file").map_err(Error::Settings)? {
            Some(text) => text,
            None => self.settings.text("token").unwrap_or_default().to_string(),
        };
        // An agent writes a wrapping token as JSON.
        let as_json: Value = serde_json::from_str(&configured).unwrap_or_default();
        if let Some(wrapping_token) = as_json["token"].as_str() {
            self.unwrap(wrapping_token).await
        } else if self.unwrap_token {
            self.unwrap(&configured).await
        } else {
            Ok(configured)
        }
    }

    async fn unwrap(&self, wrapping_token: &str) -> Result<String, Error> {
        // The lock is held during the request, so that two callers cannot both spend the wrapping token.
        let mut last_unwrapped = self.last_unwrapped.lock().await;
        if let Some(last) = last_unwrapped.as_ref()
            && last.wrapping_token == wrapping_token
        {
            return Ok(last.token.clone());
        }
        let request = self.request(Method::POST, "sys/wrapping/unwrap");
        let answer = self.send_with_token(wrapping_token, request).await?;
        let Some(token) = answer["auth"]["client_token"].as_str() else {
            return Err(Error::Settings("the token does not wrap another token; remove unwrap_token".into()));
        };
        *last_unwrapped = Some(UnwrappedToken { wrapping_token: wrapping_token.into(), token: token.into() });
        Ok(token.into())
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Value, Error> {
        let token = self.token().await?;
        self.send_with_token(&token, request).await
    }

    pub async fn send_with_token(&self, token: &str, mut request: RequestBuilder) -> Result<Value, Error> {
        if !token.is_empty() {
            let mut header = HeaderValue::try_from(token.trim()).map_err(|_| {
                Error::Settings("the token contains an invalid character, such as a line break; check its value".into())
            })?;
            header.set_sensitive(true);
            request = request.header("x-vault-token", header);
        }
        let response = request.send().await.map_err(|error| self.no_answer(error))?;
        let status = response.status();
        let path = api_path(response.url()).to_string();
        let body = response.bytes().await.map_err(|error| self.no_answer(error))?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if status.is_success() {
            return Ok(answer);
        }
        match status.as_u16() {
            403 if token.is_empty() => Err(Error::NoToken(path)),
            status => Err(Error::Answered { path, status, message: error_message(&answer) }),
        }
    }

    fn no_answer(&self, error: reqwest::Error) -> Error {
        let cause = with_causes(&error.without_url());
        Error::NoAnswer(format!("{cause} ({})", self.base_url))
    }
}

/// Returns the part of the URL's path after `/v1/`, which is how users write it.
fn api_path(url: &Url) -> &str {
    match url.path().split_once("/v1/") {
        Some((_, path)) => path,
        None => url.path(),
    }
}

/// Joins the errors in Vault's answer into one line of limited length.
fn error_message(answer: &Value) -> String {
    let errors = answer["errors"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let words: Vec<&str> = errors.flat_map(str::split_whitespace).take(MAX_MESSAGE_WORDS).collect();
    words.join(" ")
}
