//! Serves the port, which anyone on the network may reach. Its clients must not use up the files that tasks need.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::{ConnectInfo, Request};
use axum::http::header::HOST;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Url};

use super::caller::Caller;
use super::response::ApiError;

/// One more connection closes the oldest, so that a probe gets through however many are idle.
const MAX_CONNECTIONS: usize = 128;
/// How long a client has for its TLS handshake, and for the head of each request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Never returns. Dropping the future closes all connections.
pub async fn serve(mut listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) -> io::Result<()> {
    let mut connections: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
    loop {
        let (stream, address) = Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front();
        }
        let connection = tokio::spawn(serve_connection(stream, address, tls.clone(), router.clone()));
        connections.push_back(AbortOnDropHandle::new(connection));
        // This lets the oldest connection close, and the newest be served, before the next is accepted.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, address: SocketAddr, tls: Option<TlsAcceptor>, router: Router) {
    let Some(tls) = tls else { return serve_requests(stream, Caller::at_address(address), router).await };
    let Ok(Ok(stream)) = timeout(IDLE_TIMEOUT, tls.accept(stream)).await else { return };
    let (_, session) = stream.get_ref();
    let caller = match session.peer_certificates() {
        Some([certificate, ..]) => Caller::with_certificate(certificate),
        _ => Caller::at_address(address),
    };
    serve_requests(stream, caller, router).await;
}

async fn serve_requests(stream: impl AsyncRead + AsyncWrite + Unpin, caller: Caller, router: Router) {
    let router = router.layer(Extension(ConnectInfo(caller)));
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    // An error here is the client's, and ends only its own connection.
    _ = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await;
}

/// A web page can point its own name at the loopback address, and then read the port. Its requests still have that name.
pub async fn refuse_other_hosts(request: Request, next: Next) -> Response {
    let host = request.headers().get(HOST).map(|host| host.to_str().unwrap_or_default());
    if host.is_none_or(names_this_machine) {
        return next.run(request).await;
    }
    let message = "the port is on loopback, so the Host header must be localhost or an IP address";
    ApiError::forbidden(message).into_response()
}

fn names_this_machine(host_and_port: &str) -> bool {
    let Ok(url) = Url::parse(&format!("http://{host_and_port}")) else { return false };
    match url.host() {
        Some(Host::Domain(name)) => {
            name == "localhost" || hostname::get().is_ok_and(|own_name| own_name.eq_ignore_ascii_case(name))
        }
        Some(Host::Ipv4(_) | Host::Ipv6(_)) => true,
        None => false,
    }
}
