//! A TLS proxy in front of NetBox, which records requests and spoils the ones that a test picks.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail};
use axum::body::Body;
use http::{Method, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::{NetBox, exchange};
use crate::Port;
use crate::pki::{Authority, crypto_provider};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub method: Method,
    pub path: String,
}

impl Call {
    pub fn is_write(&self) -> bool {
        self.method != Method::GET
    }

    pub fn is_draw(&self) -> bool {
        self.is_write() && self.path.ends_with("/available-prefixes/")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// NetBox never gets it.
    DropRequest,
    /// NetBox carries it out, and its connection is then closed.
    DropReply,
    /// NetBox gets it only at the next [`Proxy::heal`], even if its sender has given up.
    Hold,
    /// It is answered with this status, and with its own headers in the message.
    Fail(u16),
    /// Its answer lacks that header, as behind some proxies.
    RemoveETag,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

struct Shared {
    upstream: String,
    rule: Mutex<Rule>,
    healed: watch::Sender<()>,
    calls: Mutex<Vec<Call>>,
}

pub struct Proxy {
    /// The PEM of the authority that signed its certificate.
    pub authority: String,
    shared: Arc<Shared>,
    port: Port,
    _task: JoinSet<()>,
}

impl Proxy {
    pub async fn start(netbox: &NetBox) -> Result<Self> {
        let (authority, port) = (Authority::new()?, Port::reserve()?);
        let identity = authority.issue("netbox", None, &["127.0.0.1"])?;
        let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
        let tls = rustls::ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?)?;
        let (rule, healed, calls) =
            (Mutex::new(Box::new(|_: &Call| None) as Rule), watch::Sender::default(), Mutex::default());
        let shared = Arc::new(Shared { upstream: netbox.url(), rule, healed, calls });
        let mut task = JoinSet::new();
        task.spawn(serve(TcpListener::bind(port.address()).await?, Arc::new(tls).into(), shared.clone()));
        Ok(Self { authority: authority.pem(), shared, port, _task: task })
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.port.address())
    }

    /// Takes the place of any earlier rule.
    pub fn inject(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock().unwrap_or_else(PoisonError::into_inner) = Box::new(rule);
    }

    /// Ends the rule, and lets the held requests go on.
    pub fn heal(&self) {
        self.inject(|_| None);
        self.shared.healed.send_replace(());
    }

    /// The requests that have arrived, whatever became of them.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        drop(stream.set_nodelay(true));
        let (tls, shared) = (tls.clone(), shared.clone());
        connections.spawn(async move {
            let service = service_fn(move |request| shared.clone().answer(request));
            anyhow::Ok(http1::Builder::new().serve_connection(TokioIo::new(tls.accept(stream).await?), service).await?)
        });
        while connections.try_join_next().is_some() {}
    }
}

impl Shared {
    /// An error closes the connection.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = axum::body::to_bytes(Body::new(body), usize::MAX).await?;
        let (call, mut healed) =
            (Call { method: head.method.clone(), path: head.uri.path().into() }, self.healed.subscribe());
        let fault = self.rule.lock().unwrap_or_else(PoisonError::into_inner)(&call);
        self.calls.lock().unwrap_or_else(PoisonError::into_inner).push(call);
        match fault {
            Some(Fault::DropRequest) => bail!("the request is dropped"),
            Some(Fault::Fail(code)) => {
                let message = json!({"detail": format!("{:?}", head.headers.get("authorization"))});
                return Ok(Response::builder().status(code).body(message.to_string().into())?);
            }
            Some(Fault::DropReply | Fault::Hold | Fault::RemoveETag) | None => {}
        }
        // NetBox's links to further pages then lead past the proxy, as they do behind many a real one.
        head.headers.remove(http::header::HOST);
        head.uri = format!("{}{}", self.upstream, head.uri).parse()?;
        let passed_on = tokio::spawn(async move {
            if fault == Some(Fault::Hold) {
                healed.changed().await?;
            }
            exchange(Request::from_parts(head, body.into())).await
        });
        let mut response = passed_on.await??;
        if fault == Some(Fault::DropReply) {
            bail!("the reply is dropped");
        }
        if fault == Some(Fault::RemoveETag) {
            response.headers_mut().remove(http::header::ETAG);
        }
        Ok(response.map(Body::from))
    }
}
