//! The process as go-plugin expects it: cookie, handshake line, health service, shutdown.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use base64::prelude::*;
use futures::{Stream, StreamExt, future, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::Connected;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::prelude::*;

use super::rpc::{Service, proto::provider_server::ProviderServer};
use super::{Provider, Registry, tls};

mod controller {
    tonic::include_proto!("plugin");
}

const COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const MAX_MESSAGE: usize = 256 << 20;

pub fn started_by_terraform() -> bool {
    env::var("TF_PLUGIN_MAGIC_COOKIE").is_ok_and(|cookie| cookie == COOKIE)
}

/// Serves until Terraform asks for a shutdown or dies.
pub async fn serve<P: Provider>(registry: Registry<P>) -> Result<(), Box<dyn Error>> {
    if env::var("PLUGIN_PROTOCOL_VERSIONS").is_ok_and(|versions| !versions.split(',').any(|version| version == "6")) {
        return Err("this provider speaks plugin protocol 6, which needs Terraform 1.0 or later".into());
    }
    start_logging();
    // Ctrl-C reaches the whole process group. Terraform answers it with StopProvider, so the signal is ignored.
    tokio::spawn(async { while tokio::signal::ctrl_c().await.is_ok() {} });

    #[cfg(unix)]
    {
        // A socket's path has about 100 bytes, which a deep TMPDIR can exceed.
        let parent = Some(env::temp_dir()).filter(|dir| dir.as_os_str().len() < 70).unwrap_or_else(|| "/tmp".into());
        let folder = tempfile::Builder::new().prefix("sluice").tempdir_in(parent)?;
        let socket = folder.path().join("plugin");
        let listener = tokio::net::UnixListener::bind(&socket)?;
        let connections = stream::poll_fn(move |cx| listener.poll_accept(cx).map(|new| Some(new.map(|new| new.0))));
        // CI runners send SIGTERM to the group as well; Terraform treats it as an interrupt.
        let _terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        announce(registry, &format!("unix|{}", socket.display()), connections).await
    }
    #[cfg(not(unix))]
    {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let address = format!("tcp|{}", listener.local_addr()?);
        let connections = stream::poll_fn(move |cx| listener.poll_accept(cx).map(|new| Some(new.map(|new| new.0))));
        announce(registry, &address, connections).await
    }
}

async fn announce<P: Provider, C>(
    registry: Registry<P>,
    address: &str,
    connections: impl Stream<Item = io::Result<C>>,
) -> Result<(), Box<dyn Error>>
where
    C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let Ok(client_certificate) = env::var("PLUGIN_CLIENT_CERT") else {
        println!("1|6|{address}|grpc|");
        return run(registry, connections).await;
    };
    let (config, certificate) = tls::pinned_to(&client_certificate)?;
    println!("1|6|{address}|grpc|{}", BASE64_STANDARD_NO_PAD.encode(certificate));
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let secured = connections
        .map(|connection| async { acceptor.accept(connection?).await })
        .buffer_unordered(16)
        .filter(|connection| future::ready(connection.is_ok()));
    run(registry, secured).await
}

async fn run<P: Provider, C>(
    registry: Registry<P>,
    connections: impl Stream<Item = io::Result<C>>,
) -> Result<(), Box<dyn Error>>
where
    C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_service_status("plugin", tonic_health::ServingStatus::Serving).await;
    let provider = ProviderServer::new(Arc::new(Service::new(registry)))
        .max_decoding_message_size(MAX_MESSAGE)
        .max_encoding_message_size(MAX_MESSAGE);
    let shutdown = CancellationToken::new();
    let server = tonic::transport::Server::builder()
        .add_service(health)
        .add_service(provider)
        .add_service(controller::grpc_controller_server::GrpcControllerServer::new(shutdown.clone()))
        .serve_with_incoming_shutdown(connections, shutdown.cancelled());
    let lingering = async {
        shutdown.cancelled().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! {
        outcome = server => outcome?,
        () = lingering => {}
        () = orphaned() => {}
    }
    Ok(())
}

#[tonic::async_trait]
impl controller::grpc_controller_server::GrpcController for CancellationToken {
    async fn shutdown(
        &self,
        _: tonic::Request<controller::Empty>,
    ) -> Result<tonic::Response<controller::Empty>, tonic::Status> {
        self.cancel();
        Ok(tonic::Response::new(controller::Empty {}))
    }
}

/// A provider that outlived a killed Terraform must not keep writing beside the next apply. Calls in flight end
/// with their connection; this ends the process too.
async fn orphaned() {
    #[cfg(unix)]
    {
        let parent = std::os::unix::process::parent_id();
        while std::os::unix::process::parent_id() == parent {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
    #[cfg(not(unix))]
    future::pending::<()>().await;
}

/// Logs only this crate's own lines: libraries log requests, which may hold secrets.
fn start_logging() {
    let setting = ["TF_LOG_PROVIDER", "TF_LOG"].iter().find_map(|name| env::var(name).ok().filter(|v| !v.is_empty()));
    // Terraform reads any level that it does not know, such as JSON, as TRACE.
    let level = setting.map_or(LevelFilter::OFF, |level| level.parse().unwrap_or(LevelFilter::TRACE));
    let filter = tracing_subscriber::filter::Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).event_format(LevelPrefix);
    tracing_subscriber::registry().with(lines).with(filter).init();
}

/// go-plugin takes a line's level from a prefix such as `[WARN]`.
struct LevelPrefix;

impl<S, N> tracing_subscriber::fmt::FormatEvent<S, N> for LevelPrefix
where
    S: tracing::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a>,
    N: for<'a> tracing_subscriber::fmt::FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &tracing_subscriber::fmt::FmtContext<'_, S, N>,
        mut line: tracing_subscriber::fmt::format::Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> std::fmt::Result {
        write!(line, "[{}] ", event.metadata().level())?;
        context.field_format().format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
