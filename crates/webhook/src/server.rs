//! The listeners: handshakes, limits on connections, and the drain at shutdown.

mod client_auth;
mod connections;

use std::future::ready;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use axum::http::{HeaderValue, Request, Version, header};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use crate::tls::Tls;
use client_auth::Handshaker;
use connections::{Connections, Slot};

const BACKLOG: u32 = 4096;
const MAX_HEADER_BYTES: u16 = 32 * 1024;
const MAX_STREAMS: u32 = 250;
/// Only kubelets and metrics scrapers have business on the plain port.
const MAX_PLAIN_CONNECTIONS: usize = 128;
const CLIENT_CA_RELOAD: Duration = Duration::from_secs(5);
/// The API server does not retry a POST on a connection that we closed just as it was sent. So a drain first spends
/// this long asking clients, in each answer, to close their connections themselves.
const LINGER: Duration = Duration::from_secs(1);
/// No API server waits longer than this for a webhook.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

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

    /// Open connections allowed; one more closes the idlest of the address that has the most
    #[arg(long, value_name = "COUNT", default_value = "1024")]
    max_connections: NonZeroUsize,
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
    let mut handshaker = Handshaker::new(tls, options)?;
    let connections = Connections::new(options.max_connections.get());
    let draining = watch::Sender::new(false);
    let mut tasks = JoinSet::new();
    let mut reload = interval(CLIENT_CA_RELOAD);
    let mut shutdown = pin!(shutdown);
    loop {
        tokio::select! {
            () = &mut shutdown => break,
            _ = reload.tick() => handshaker.reload(),
            Some(_) = tasks.join_next() => {}
            (stream, peer) = accept(&listener) => {
                let (slot, handshaker) = (connections.admit(peer.ip()), handshaker.clone());
                let handshake = async move { handshaker.accept(stream, peer).await };
                tasks.spawn(attend(handshake, peer, slot, app.clone(), draining.subscribe()));
            }
        }
    }
    drop(listener);
    tracing::info!(connections = tasks.len(), "closed the port");
    draining.send_replace(true);
    if timeout(DRAIN_TIMEOUT, tasks.join_all()).await.is_err() {
        tracing::warn!("gave up on connections that did not finish");
    }
    Ok(())
}

/// Serves `app` in plain HTTP, under the same kinds of limit, for as long as the process lives.
pub async fn serve_plain(listener: TcpListener, app: axum::Router) {
    let connections = Connections::new(MAX_PLAIN_CONNECTIONS);
    let never_draining = watch::Sender::new(false);
    loop {
        let (stream, peer) = accept(&listener).await;
        let slot = connections.admit(peer.ip());
        tokio::spawn(attend(ready(Some(stream)), peer, slot, app.clone(), never_draining.subscribe()));
    }
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// Container runtimes may set a soft limit of 1024, which clients could fill before our own limit applies.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// Serves one connection for as long as it keeps its slot.
async fn attend(
    handshake: impl Future<Output = Option<impl Stream>>,
    peer: SocketAddr,
    slot: Slot,
    app: axum::Router,
    draining: watch::Receiver<bool>,
) {
    tokio::select! {
        () = converse(handshake, peer, app, &slot, draining) => {}
        () = slot.revoked() => tracing::debug!(%peer, "closed an idle or surplus connection"),
    }
}

async fn converse(
    handshake: impl Future<Output = Option<impl Stream>>,
    peer: SocketAddr,
    app: axum::Router,
    slot: &Slot,
    draining: watch::Receiver<bool>,
) {
    let Some(stream) = handshake.await else { return };
    let app = TowerToHyperService::new(app);
    let service = service_fn(|request: Request<Incoming>| {
        let (busy, draining, version) = (slot.begin_request(), draining.clone(), request.version());
        let answer = app.call(request);
        async move {
            let answer = answer.await;
            drop(busy);
            answer.map(|mut response| {
                if *draining.borrow() && version < Version::HTTP_2 {
                    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_HEADER_BYTES.into());
    builder.http2().max_header_list_size(MAX_HEADER_BYTES.into()).max_concurrent_streams(MAX_STREAMS);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let lingered = async {
        let _ = draining.clone().wait_for(|draining| *draining).await;
        sleep(LINGER).await;
    };
    let ended = tokio::select! {
        ended = connection.as_mut() => ended,
        () = lingered => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%peer, error, "connection failed");
    }
}
