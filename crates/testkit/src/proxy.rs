//! A proxy in front of the API server, which records requests and spoils the ones that a test picks.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{Port, User, eventually};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Write,
}

/// One request, in Kubernetes' terms.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub verb: Verb,
    /// The plural, such as `pods`. It is empty for discovery.
    pub resource: String,
    /// It is empty for a request on a whole collection.
    pub name: String,
    /// The page size of a list.
    pub limit: Option<u32>,
    /// The resource version that a watch goes on from.
    pub version: Option<u64>,
}

impl Call {
    pub fn is(&self, verb: Verb, resource: &str) -> bool {
        self.verb == verb && self.resource == resource
    }

    fn read(method: &Method, uri: &http::Uri) -> Self {
        let segments: Vec<&str> = uri.path().split('/').skip(1).collect();
        let (resource, name) = match segments[..] {
            ["api", _, ref rest @ ..] | ["apis", _, _, ref rest @ ..] => match *rest {
                ["namespaces", _, resource] | [resource] => (resource, ""),
                ["namespaces", _, resource, name, ..] | [resource, name, ..] => (resource, name),
                [] => ("", ""),
            },
            _ => ("", ""),
        };
        let parameter = |key: &str| uri.query()?.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='));
        let verb = if method != Method::GET {
            Verb::Write
        } else if parameter("watch") == Some("true") {
            Verb::Watch
        } else if name.is_empty() && !resource.is_empty() {
            Verb::List
        } else {
            Verb::Get
        };
        let limit = parameter("limit").and_then(|limit| limit.parse().ok());
        let version = parameter("resourceVersion").and_then(|version| version.parse().ok());
        Self { verb, resource: resource.to_owned(), name: name.to_owned(), limit, version }
    }
}

/// What happens to a request. Only [`Fault::Cut`] also affects one that has been passed on already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is passed on after this long.
    Delay(Duration),
    /// It is passed on only once the fault is over.
    Hold,
    /// It is answered with this status.
    Fail(u16),
    /// Its connection is closed, with no answer or in the middle of one.
    Cut,
    /// A watch is told that its resource version is too old, with the error event 410 Gone.
    Expire,
}

struct Rule {
    fault: Fault,
    applies_to: Box<dyn Fn(&Call) -> bool + Send + Sync>,
}

struct Shared {
    upstream: kube::Client,
    rule: watch::Sender<Option<Rule>>,
    calls: Mutex<Vec<Call>>,
}

/// Serves plain HTTP on loopback, and passes requests on under one identity.
pub struct Proxy {
    kubeconfig: PathBuf,
    shared: Arc<Shared>,
    _task: JoinSet<()>,
    _port: Port,
}

impl Proxy {
    pub async fn start(user: &User) -> Result<Self> {
        let port = Port::reserve()?;
        let kubeconfig = user.endpoint.write_kubeconfig(&format!("http://{}", port.address()), &json!({}))?;
        let shared =
            Arc::new(Shared { upstream: user.client(), rule: watch::Sender::new(None), calls: Mutex::default() });
        let mut task = JoinSet::new();
        task.spawn(serve(TcpListener::bind(port.address()).await?, Arc::clone(&shared)));
        Ok(Self { kubeconfig, shared, _task: task, _port: port })
    }

    /// A kubeconfig that leads here.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Gives `fault` to the requests that it applies to, and ends any earlier fault.
    pub fn inject(&self, fault: Fault, applies_to: impl Fn(&Call) -> bool + Send + Sync + 'static) {
        self.shared.rule.send_replace(Some(Rule { fault, applies_to: Box::new(applies_to) }));
    }

    /// Ends the fault.
    pub fn heal(&self) {
        self.shared.rule.send_replace(None);
    }

    /// The requests that have arrived, whatever became of them.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Empties [`Self::calls`].
    pub fn forget_calls(&self) {
        self.shared.calls.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Waits until [`Self::calls`] has such a request.
    pub async fn until_called(&self, verb: Verb, resource: &str) -> Result<()> {
        eventually(&format!("the proxy has had a {verb:?} of {resource}"), async || {
            ensure!(self.calls().iter().any(|call| call.is(verb, resource)), "it has had none");
            Ok(())
        })
        .await
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        drop(stream.set_nodelay(true));
        let shared = Arc::clone(&shared);
        let service = service_fn(move |request| Arc::clone(&shared).answer(request));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        while connections.try_join_next().is_some() {}
    }
}

fn fault_for(rule: Option<&Rule>, call: &Call) -> Option<Fault> {
    rule.filter(|rule| (rule.applies_to)(call)).map(|rule| rule.fault)
}

fn failure(code: u16, reason: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": "the test's proxy has failed this request",
    })
}

impl Shared {
    /// An error closes the connection.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let body = axum::body::to_bytes(Body::new(body), usize::MAX).await?;
        let call = Call::read(&head.method, &head.uri);
        let fault = fault_for(self.rule.borrow().as_ref(), &call);
        self.calls.lock().unwrap_or_else(PoisonError::into_inner).push(call.clone());
        match fault {
            None => {}
            Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
            Some(Fault::Hold) => self.until_fault(&call, |fault| fault != Some(Fault::Hold)).await,
            Some(Fault::Fail(code)) => {
                return Ok((StatusCode::from_u16(code)?, axum::Json(failure(code, ""))).into_response());
            }
            Some(Fault::Cut) => bail!("the connection is cut"),
            Some(Fault::Expire) => {
                return Ok(format!("{}\n", json!({"type": "ERROR", "object": failure(410, "Expired")})).into_response());
            }
        }
        head.headers.remove(http::header::HOST);
        let response = self.upstream.send(Request::from_parts(head, body.into())).await?;
        Ok(response.map(|body| self.until_cut(call, Body::new(body))))
    }

    async fn until_fault(&self, call: &Call, is_wanted: impl Fn(Option<Fault>) -> bool) {
        drop(self.rule.subscribe().wait_for(|rule| is_wanted(fault_for(rule.as_ref(), call))).await);
    }

    /// Passes `body` on, and fails in the middle of it if a cut comes first.
    fn until_cut(self: Arc<Self>, call: Call, body: Body) -> Body {
        let state = (self, call, body.into_data_stream());
        Body::from_stream(stream::try_unfold(state, async |(shared, call, mut chunks)| {
            let chunk = tokio::select! {
                biased;
                () = shared.until_fault(&call, |fault| fault == Some(Fault::Cut)) => bail!("the connection is cut"),
                chunk = chunks.next() => chunk.transpose()?,
            };
            Ok(chunk.map(|chunk| (chunk, (shared, call, chunks))))
        }))
    }
}
