//! The listeners: handshakes, limits on connections, and the drain at shutdown.

mod client_auth;
mod connections;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context;
use axum_server::{Handle, Server};
use cadastre_core::Range;
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::{sleep, timeout};

use crate::tls::Tls;
use client_auth::{ClientCas, Handshaker};
use connections::Connections;
pub use connections::Peer;

const BACKLOG: u32 = 4096;
const MAX_HEADER_BYTES: u16 = 32 * 1024;
const MAX_STREAMS: u32 = 250;
/// Only kubelets and metrics scrapers have business on the plain port.
const MAX_PLAIN_CONNECTIONS: usize = 128;
/// Failed handshakes are how a wrong CA shows, but anyone can cause them, so they must not flood the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);
/// The API server does not retry a POST on a connection that we closed just as it was sent. So a drain first leaves
/// clients this long to close their connections themselves, as every answer of an unready replica asks them to.
const LINGER: Duration = Duration::from_secs(1);
/// No API server waits longer than this for a webhook.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "server")]
#[command(next_help_heading = "Connections")]
pub struct Options {
    /// Accept only clients with a certificate from a CA in this PEM file, which is reloaded when it changes
    #[arg(long, value_name = "FILE")]
    client_ca_file: Option<PathBuf>,

    /// Accept only client certificates with one of these common names
    #[arg(long, value_name = "NAMES", value_delimiter = ',', requires = "client_ca_file")]
    client_names: Vec<String>,

    /// Answer calls from these ranges too, beside those that are known to come from the API server
    #[arg(long, value_name = "RANGES", value_delimiter = ',')]
    pub allow_from: Vec<Range>,

    /// Open connections allowed; one more closes the idlest of the address that has the most
    #[arg(long, value_name = "COUNT", default_value = "1024")]
    max_connections: NonZeroUsize,
}

impl Options {
    pub fn checks_certificates(&self) -> bool {
        self.client_ca_file.is_some()
    }
}

/// Listens on `address`. `[::]` means every address of both families, also where the kernel has no IPv6.
pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listen = |socket: TcpSocket, address| {
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() };
    let listener = match socket {
        Ok(socket) => listen(socket, address),
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpSocket::new_v4().and_then(|socket| listen(socket, (Ipv4Addr::UNSPECIFIED, address.port()).into()))
        }
        Err(error) => Err(error),
    };
    listener.with_context(|| format!("cannot listen on {address}"))
}

/// Serves `app` until `shutdown` completes, then finishes the requests in progress.
pub async fn serve(
    listener: TcpListener,
    tls: Tls,
    options: &Options,
    app: axum::Router,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    raise_open_file_limit();
    let client_cas = ClientCas::load(tls, options.client_ca_file.clone())?;
    let connections = Connections::new(options.max_connections.get());
    let handshaker = Handshaker::new(client_cas.config(), connections, &options.client_names);
    let handle = Handle::new();
    let server = server(listener).acceptor(handshaker).handle(handle.clone());
    // Dropping the server closes only the port. Its own graceful shutdown would not linger.
    tokio::select! {
        result = server.serve(app.into_make_service()) => result?,
        () = client_cas.keep_fresh() => {}
        () = shutdown => {}
    }
    tracing::info!(connections = handle.connection_count(), "closed the port");
    let _ = timeout(LINGER, all_closed(&handle)).await;
    handle.graceful_shutdown(None);
    if timeout(DRAIN_TIMEOUT, all_closed(&handle)).await.is_err() {
        tracing::warn!("gave up on connections that did not finish");
    }
    Ok(())
}

/// Serves `app` in plain HTTP, under the same kinds of limit, for as long as the process lives.
pub async fn serve_plain(listener: TcpListener, app: axum::Router) {
    let server = server(listener).acceptor(Connections::new(MAX_PLAIN_CONNECTIONS));
    if let Err(error) = server.serve(app.into_make_service()).await {
        tracing::error!(%error, "cannot serve probes and metrics");
    }
}

fn server(listener: TcpListener) -> Server<SocketAddr> {
    let last_warning = Mutex::new(None::<Instant>);
    let mut server = Server::<SocketAddr>::from_listener(listener).accept_error_handler(move |peer, error| {
        let mut last_warning = last_warning.lock();
        if last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
            *last_warning = Some(Instant::now());
            if let Some(peer) = peer {
                tracing::warn!(%peer, %error, "TLS handshake failed");
            } else {
                tracing::warn!(%error, "cannot accept a connection");
            }
        }
    });
    server.http_builder().http1().max_buf_size(MAX_HEADER_BYTES.into());
    server.http_builder().http2().max_header_list_size(MAX_HEADER_BYTES.into()).max_concurrent_streams(MAX_STREAMS);
    server
}

async fn all_closed(handle: &Handle<SocketAddr>) {
    while handle.connection_count() > 0 {
        sleep(Duration::from_millis(10)).await;
    }
}

/// Container runtimes may set a soft limit of 1024, which clients could fill before our own limit applies.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}
