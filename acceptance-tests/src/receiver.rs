//! A receiver of webhooks.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::Value;

use crate::process::eventually;

#[derive(Clone)]
pub struct Received {
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

#[derive(Clone, Copy, Default)]
pub enum Answer {
    #[default]
    Accept,
    Unavailable,
    Never,
    /// For a browser, which stays where it is if it gets no content.
    EmptyPage,
}

#[derive(Default)]
struct Inbox {
    answer: Answer,
    accepted: Vec<Received>,
    unaccepted: Vec<Received>,
}

pub struct Receiver {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    inbox: Arc<Mutex<Inbox>>,
    _runtime: tokio::runtime::Runtime,
}

impl Receiver {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let inbox = Arc::<Mutex<Inbox>>::default();
        runtime.spawn(
            axum::serve(listener, axum::Router::new().fallback(receive).with_state(inbox.clone())).into_future(),
        );
        Self { url, inbox, _runtime: runtime }
    }

    pub fn answer(&self, answer: Answer) {
        self.inbox.lock().answer = answer;
    }

    /// The requests that it has accepted at `path`, the oldest first.
    pub fn accepted(&self, path: &str) -> Vec<Received> {
        self.inbox.lock().accepted.iter().filter(|request| request.path == path).cloned().collect()
    }

    pub fn unaccepted(&self) -> Vec<Received> {
        self.inbox.lock().unaccepted.clone()
    }

    /// Waits until `path` has as many messages as `expected`, and checks their `type`s.
    #[track_caller]
    pub fn await_types(&self, path: &str, expected: &[&str]) -> Vec<Received> {
        eventually(&format!("{path} has received {expected:?}"), || self.accepted(path).len() >= expected.len());
        let accepted = self.accepted(path);
        assert_eq!(Vec::from_iter(accepted.iter().map(|request| request.json()["type"].clone())), expected);
        accepted
    }
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

async fn receive(State(inbox): State<Arc<Mutex<Inbox>>>, uri: Uri, headers: HeaderMap, body: String) -> Response {
    let request = Received { path: uri.path().into(), headers, body };
    let answer = inbox.lock().answer;
    match answer {
        Answer::Accept => {
            inbox.lock().accepted.push(request);
            StatusCode::NO_CONTENT.into_response()
        }
        Answer::Unavailable => {
            inbox.lock().unaccepted.push(request);
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        }
        Answer::EmptyPage => Html("<p>").into_response(),
        Answer::Never => {
            inbox.lock().unaccepted.push(request);
            std::future::pending().await
        }
    }
}
