//! `task ui`: serves a page on loopback, and passes its requests on to the watcher as any `task` command would.
//!
//! | file | what it does |
//! | --- | --- |
//! | `access` | lets only the browser that has opened the link read or drive the page |
//! | `relay` | the few routes of the watcher that the page may use |
//! | `page/` | the page, which is built into the program as it is |

mod access;
mod relay;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::routing::{get, post};
use axum::{Router, middleware};
use tokio::net::TcpListener;

use self::access::Access;
use super::client::Client;
use crate::cli::output::{Outcome, print};

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// Each file's path, type and text.
const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/actions.js", SCRIPT, include_str!("page/actions.js")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/attention.js", SCRIPT, include_str!("page/attention.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/elements.js", SCRIPT, include_str!("page/elements.js")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/overview.js", SCRIPT, include_str!("page/overview.js")),
    ("/plan.js", SCRIPT, include_str!("page/plan.js")),
    ("/run.js", SCRIPT, include_str!("page/run.js")),
    ("/task.js", SCRIPT, include_str!("page/task.js")),
    ("/timeline.js", SCRIPT, include_str!("page/timeline.js")),
    ("/words.js", SCRIPT, include_str!("page/words.js")),
];

/// Serves until the program is ended.
pub async fn serve(client: Client, address: SocketAddr) -> Outcome {
    if !address.ip().is_loopback() {
        return Err("-listen must be a loopback address, such as 127.0.0.1:8559, because the page has no TLS. From \
                    another machine, forward that port with ssh"
            .into());
    }
    client.get(&["health"]).await?;
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| format!("cannot listen on {address}: {error}; give another -listen"))?;

    let (access, link_token) = Access::new();
    let link = format!("http://{}/#token={link_token}", listener.local_addr()?);
    print(&format!(
        "Open this link. It works once, and that browser keeps the page until you press Ctrl-C here.\n\n  {link}\n"
    ))?;
    Ok(axum::serve(listener, router(client, Arc::new(access))).await?)
}

fn router(client: Client, access: Arc<Access>) -> Router {
    let mut router = Router::new()
        .route("/api/{*path}", get(relay::read).post(relay::operate))
        .with_state(Arc::new(client))
        .route_layer(middleware::from_fn_with_state(access.clone(), access::require_session))
        .route("/session", post(access::open_session).with_state(access));
    for (path, content_type, text) in FILES {
        router = router.route(path, get(async || ([("content-type", *content_type)], *text)));
    }
    router.layer(middleware::from_fn(access::keep_other_sites_out))
}
