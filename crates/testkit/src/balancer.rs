//! Spreads webhook calls over replicas.
//!
//! The API server sends every call down one HTTP/2 connection, so spreading connections would
//! leave all replicas but one idle. This ends TLS with the replicas' own certificate and passes
//! each request on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::{Context, Result};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{StatusCode, Uri, header::CONTENT_TYPE};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::{NAMESPACE, Port, Replica, User};

pub(crate) struct Balancer {
    _task: JoinSet<()>,
    _port: Port,
}

struct Backends {
    clients: Vec<(kube::Client, Arc<AtomicBool>)>,
    turn: AtomicUsize,
}

impl Balancer {
    pub async fn start(port: Port, admin: &User, replicas: &[Replica]) -> Result<Self> {
        let mut clients = Vec::new();
        for replica in replicas {
            let mut config = kube::Config::new(format!("https://{}", replica.address()).parse()?);
            // The API server checks the certificate, since we present the same one.
            config.accept_invalid_certs = true;
            config.root_cert = Some(Vec::new());
            config.default_retry = false;
            clients.push((config.try_into()?, Arc::clone(&replica.in_rotation)));
        }
        let router = axum::Router::new()
            .fallback(forward)
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::new(Backends { clients, turn: AtomicUsize::new(0) }));
        let listener = TcpListener::bind(port.address()).await?;
        let client = admin.client();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            let last_config = Arc::default();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, client.clone(), Arc::clone(&last_config), router.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { _task: task, _port: port })
    }
}

async fn serve(
    stream: TcpStream,
    client: kube::Client,
    last_config: Arc<Mutex<Option<Arc<rustls::ServerConfig>>>>,
    router: axum::Router,
) -> Result<()> {
    stream.set_nodelay(true)?;
    let config = match tls_config(client).await {
        Ok(config) => Arc::clone(last_config.lock().await.insert(Arc::new(config))),
        // A second API server may call while the one that we read from is down.
        Err(error) => {
            last_config.lock().await.clone().ok_or(error).inspect_err(|error| eprintln!("balancer: {error:#}"))?
        }
    };
    let stream = tokio_rustls::TlsAcceptor::from(config).accept(stream).await?;
    hyper_util::server::conn::auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .await
        .map_err(anyhow::Error::from_boxed)
}

/// Read for each connection, so that a rotation is followed.
async fn tls_config(client: kube::Client) -> Result<rustls::ServerConfig> {
    let path = format!("/api/v1/namespaces/{NAMESPACE}/secrets?labelSelector=owner!%3Dhelm");
    let list: serde_json::Value = client.request(http::Request::get(path).body(Vec::new())?).await?;
    let secrets = list["items"].as_array().into_iter().flatten();
    let (chain, key) = secrets
        .map(|secret| &secret["data"])
        .find_map(|data| data["tls.crt"].as_str().zip(data["tls.key"].as_str()))
        .context("no Secret has tls.crt and tls.key")?;
    let chain = CertificateDer::pem_slice_iter(&BASE64_STANDARD.decode(chain)?).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(&BASE64_STANDARD.decode(key)?)?;
    let mut config = rustls::ServerConfig::builder_with_provider(crate::pki::crypto_provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

async fn forward(
    State(backends): State<Arc<Backends>>,
    uri: Uri,
    body: Bytes,
) -> Result<axum::response::Response, (StatusCode, String)> {
    let in_rotation = backends.clients.iter().filter(|(_, ready)| ready.load(Ordering::Relaxed));
    let ready: Vec<_> = in_rotation.map(|(client, _)| client).collect();
    let turn = backends.turn.fetch_add(1, Ordering::Relaxed);
    let mut failure = "no replica is ready".to_owned();
    for offset in 0..ready.len() {
        match call(ready[(turn + offset) % ready.len()], &uri, body.clone()).await {
            Ok(response) => return Ok(response),
            Err(error) => {
                failure = format!("{error:#}");
                // A call that may have reached a replica is lost, as it is behind a Service.
                if !was_refused(&error) {
                    break;
                }
            }
        }
    }
    Err((StatusCode::BAD_GATEWAY, failure))
}

async fn call(client: &kube::Client, uri: &Uri, body: Bytes) -> Result<axum::response::Response> {
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let request = http::Request::post(path).header(CONTENT_TYPE, "application/json").body(body.into())?;
    let (head, body) = client.send(request).await?.into_parts();
    Ok(http::Response::from_parts(head, body.collect_bytes().await?.into()))
}

fn was_refused(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    causes.any(|cause| cause.kind() == std::io::ErrorKind::ConnectionRefused)
}
