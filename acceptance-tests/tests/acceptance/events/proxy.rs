//! A proxy that edits real Consul's traffic, to stand for its later and Enterprise versions.

use std::sync::Arc;

use acceptance_tests::consul::Consul;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// Serves until it is dropped.
pub struct Proxy {
    pub address: String,
    /// The body of each transaction.
    pub transactions: Arc<Mutex<Vec<Value>>>,
    _runtime: tokio::runtime::Runtime,
}

/// `edit` gets each list of instances. If it shortens one, the answer is marked as filtered. `ns` is taken out of URLs.
pub fn proxy(consul: &Consul, edit: impl Fn(&mut Vec<Value>) + Clone + Send + Sync + 'static) -> Proxy {
    refusing_proxy(consul, edit, |_| false)
}

/// Answers 403 for each path for which `is_denied` is true.
pub fn refusing_proxy(
    consul: &Consul,
    edit: impl Fn(&mut Vec<Value>) + Clone + Send + Sync + 'static,
    is_denied: impl Fn(&str) -> bool + Clone + Send + Sync + 'static,
) -> Proxy {
    let (runtime, upstream) = (tokio::runtime::Runtime::new().unwrap(), consul.address.clone());
    let (client, transactions) =
        (reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(), Arc::default());
    let seen: Arc<Mutex<Vec<Value>>> = Arc::clone(&transactions);
    let forward = async move |method: Method, uri: Uri, body: Bytes| {
        if is_denied(uri.path()) {
            return (axum::http::StatusCode::FORBIDDEN, HeaderMap::new(), Bytes::from("Permission denied"));
        }
        if uri.path() == "/v1/txn" {
            seen.lock().push(serde_json::from_slice(&body).unwrap());
        }
        let url = format!("http://{upstream}{}", uri.to_string().replace("ns=default", ""));
        let answer = client.request(method, url).body(body).send().await.unwrap();
        let (status, mut headers) = (answer.status(), HeaderMap::new());
        headers.extend(
            answer.headers().get("x-consul-index").map(|index| ("x-consul-index".try_into().unwrap(), index.clone()))
                as Option<(axum::http::HeaderName, _)>,
        );
        let mut body = answer.bytes().await.unwrap();
        if uri.path().starts_with("/v1/health/service/") {
            let mut instances: Vec<Value> = serde_json::from_slice(&body).unwrap();
            let before = instances.len();
            edit(&mut instances);
            if instances.len() < before {
                headers.insert("x-consul-results-filtered-by-acls", "true".try_into().unwrap());
            }
            body = json!(instances).to_string().into();
        }
        (status, headers, body)
    };
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(forward)).await });
    Proxy { address, transactions, _runtime: runtime }
}
