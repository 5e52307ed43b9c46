//! The API's listeners: a port, with or without TLS, and a socket that only the watcher's user can open.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::routes::router;
use super::state::ApiState;
use super::{port, tls};
use crate::watch::config::Api;
use crate::watch::context::Context;
use crate::watch::error::Error;
use crate::watch::supervisor::SupervisorHandle;

/// The running API. It stops when this is dropped.
pub struct Server {
    /// The address of the port.
    pub address: SocketAddr,
    _listeners: JoinSet<std::io::Result<()>>,
}

/// Starts the API. It binds before it returns, so that a port that is in use is an error at start-up.
pub async fn serve(settings: &Api, context: Arc<Context>, supervisor: SupervisorHandle) -> Result<Server, Error> {
    let listen_error = |cause: String| Error::Listen { address: settings.address.to_string(), cause };
    let tls_acceptor = match &settings.tls {
        Some(tls) => Some(tls::new_acceptor(tls).map_err(|error| listen_error(format!("tls: {error}")))?),
        None => None,
    };
    let tcp = TcpListener::bind(settings.address)
        .await
        .map_err(|error| listen_error(format!("{error}; set another `port`")))?;

    let mut listeners = JoinSet::new();
    let socket_state = ApiState { context, supervisor, is_trusted: true };
    #[cfg(unix)]
    match bind_private_socket(&settings.socket).await {
        Ok(socket) => {
            let service = router(socket_state.clone()).into_make_service_with_connect_info::<super::caller::Caller>();
            listeners.spawn(axum::serve(socket, service).into_future());
        }
        Err(error) => tracing::warn!(
            "the `task` commands cannot reach this watcher: {error}. Set another `socket` in the api block"
        ),
    }

    let scheme = if tls_acceptor.is_some() { "https" } else { "http" };
    let address = tcp.local_addr().unwrap_or(settings.address);
    tracing::info!("the status API is at {scheme}://{address}");

    let verifies_clients = settings.tls.as_ref().is_some_and(|tls| !tls.client_authorities.is_empty());
    let mut port_router = router(ApiState { is_trusted: settings.allow_writes || verifies_clients, ..socket_state });
    // With TLS, the certificate keeps out a page that has another name.
    if address.ip().is_loopback() && tls_acceptor.is_none() {
        port_router = port_router.layer(axum::middleware::from_fn(port::refuse_other_hosts));
    }
    listeners.spawn(port::serve(tcp, tls_acceptor, port_router));
    Ok(Server { address, _listeners: listeners })
}

#[cfg(unix)]
async fn bind_private_socket(path: &std::path::Path) -> Result<tokio::net::UnixListener, Error> {
    use std::fs;
    use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
    use std::path::Path;

    use tokio::net::{UnixSocket, UnixStream};

    const BACKLOG: u32 = 64;

    if UnixStream::connect(path).await.is_ok() {
        return Err(Error::Listen {
            address: path.display().to_string(),
            cause: "another watcher listens there".into(),
        });
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(Error::file(folder))?;
    let has_stale_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
    if has_stale_socket {
        fs::remove_file(path).map_err(Error::file(path))?;
    }

    // Nobody can connect before `listen`, and by then the socket is private.
    let socket = UnixSocket::new_stream().map_err(Error::file(path))?;
    socket.bind(path).map_err(Error::file(path))?;
    fs::set_permissions(path, PermissionsExt::from_mode(0o600)).map_err(Error::file(path))?;
    socket.listen(BACKLOG).map_err(Error::file(path))
}
