//! What every handler is given, and the check that a request is trusted.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;

use super::caller::Caller;
use super::response::ApiError;
use crate::watch::config::{HIDDEN, Task};
use crate::watch::context::Context;
use crate::watch::error::without_terraforms_words;
use crate::watch::report::CommandRecord;
use crate::watch::sharing::PlanIds;
use crate::watch::supervisor::SupervisorHandle;

/// A browser adds these headers, and a web page cannot remove them.
const BROWSER_HEADERS: [&str; 2] = ["origin", "sec-fetch-site"];

#[derive(Clone)]
pub struct ApiState {
    pub context: Arc<Context>,
    pub supervisor: SupervisorHandle,
    /// Whether connections to this listener are trusted.
    pub is_trusted: bool,
}

impl ApiState {
    /// Records a command that has been carried out.
    pub async fn record(
        &self,
        Trusted(caller): &Trusted,
        task: &Task,
        command: &str,
        element: Option<String>,
        plans: PlanIds,
    ) {
        let record = CommandRecord::given_now(command, &caller.0, &self.context.watcher_name);
        self.context
            .history
            .add_command(&task.name, &task.storage_name, CommandRecord { element, plans, ..record })
            .await;
    }
}

/// A handler that has this as an argument runs only for a trusted connection.
pub struct Trusted(pub Caller);

impl FromRequestParts<ApiState> for Trusted {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, api: &ApiState) -> Result<Self, ApiError> {
        if BROWSER_HEADERS.iter().any(|name| request.headers.contains_key(*name)) {
            return Err(ApiError::forbidden("this route does not accept requests from a browser"));
        }
        if !api.is_trusted {
            return Err(ApiError::forbidden(
                "this route accepts requests only on the watcher's socket, which the `task` commands use, or over TLS \
                 with verify_incoming. To accept them from anyone who reaches this port, set \
                 api { allow_writes = true }",
            ));
        }
        let Some(ConnectInfo(caller)) = request.extensions.get::<ConnectInfo<Caller>>() else {
            return Err(ApiError::forbidden("the caller is not known"));
        };
        Ok(Self(caller.clone()))
    }
}

/// Decides how much of an error a handler's response may show.
#[derive(Clone, Copy)]
pub struct Reader {
    is_trusted: bool,
}

impl FromRequestParts<ApiState> for Reader {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, api: &ApiState) -> Result<Self, Infallible> {
        Ok(Self { is_trusted: Trusted::from_request_parts(request, api).await.is_ok() })
    }
}

impl Reader {
    /// The error of a run, as this reader may see it.
    pub fn run_error(self, error: Option<String>) -> Option<String> {
        if self.is_trusted { error } else { error.as_deref().map(without_terraforms_words) }
    }

    /// Who has given a command is for trusted readers only.
    pub fn caller(self, name: String) -> String {
        if self.is_trusted { name } else { HIDDEN.into() }
    }

    /// An error in a configuration, which may quote a value from it.
    pub fn configuration_error(self, error: String) -> String {
        if self.is_trusted { error } else { "its configuration is not valid; the watcher's log says why".into() }
    }
}
