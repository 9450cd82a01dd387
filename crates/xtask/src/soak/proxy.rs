//! Stands between one replica and the API server, and spoils requests when told to.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use cadastre_testkit::Port;
use futures::StreamExt;
use http::{Method, StatusCode, header, request::Parts};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::history::{Period, now};
use super::servers::Servers;
use super::tally::Tally;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    Throttling,
    Errors,
    LostReplies,
    LateWrites,
    LaggingWatches,
}

impl Trouble {
    pub const ALL: [Self; 5] =
        [Self::Throttling, Self::Errors, Self::LostReplies, Self::LateWrites, Self::LaggingWatches];

    pub fn name(self) -> &'static str {
        match self {
            Self::Throttling => "requests answered 429",
            Self::Errors => "requests answered 500",
            Self::LostReplies => "writes carried out, but answered 500",
            Self::LateWrites => "writes answered 500, and carried out later",
            Self::LaggingWatches => "watches held up",
        }
    }
}

/// What a proxy has done to its replica's watches.
#[derive(Default)]
pub struct WatchLog {
    /// The revision of the last event on a claim that was passed on.
    pub claims_revision: AtomicU64,
    pub held_up: Mutex<Vec<Period>>,
}

struct Shared {
    /// The replica's account at each API server.
    accounts: Servers,
    /// Which of those it uses while that one is up.
    preferred: usize,
    watches: Arc<WatchLog>,
    trouble: Mutex<Option<Trouble>>,
    random: Mutex<fastrand::Rng>,
    longest_delay: Duration,
    /// Read-locked by each late write.
    late_writes: Arc<RwLock<()>>,
    tally: Tally,
}

pub struct Proxy {
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    _task: JoinSet<()>,
    _port: Port,
}

impl Proxy {
    /// Serves plain HTTP on loopback, and passes requests on as one of `accounts`.
    pub async fn start(
        accounts: Servers,
        preferred: usize,
        watches: Arc<WatchLog>,
        seed: u64,
        longest_delay: Duration,
        tally: Tally,
    ) -> Result<Self> {
        let port = Port::reserve()?;
        let kubeconfig = accounts.any().dir().join(format!("proxy-{}", port.address().port()));
        let config = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", port.address())}}],
        });
        std::fs::write(&kubeconfig, config.to_string())?;
        let shared = Arc::new(Shared {
            accounts,
            preferred,
            watches,
            trouble: Mutex::default(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            longest_delay,
            late_writes: Arc::default(),
            tally,
        });
        let listener = TcpListener::bind(port.address()).await?.tap_io(|stream| drop(stream.set_nodelay(true)));
        let router = axum::Router::new().fallback(answer).with_state(shared.clone());
        let mut task = JoinSet::new();
        task.spawn(async move { drop(axum::serve(listener, router).await) });
        Ok(Self { kubeconfig, shared, _task: task, _port: port })
    }

    pub fn set(&self, trouble: Option<Trouble>) {
        *self.shared.trouble.lock() = trouble;
    }

    pub async fn finish_late_writes(&self) {
        drop(self.shared.late_writes.write().await);
    }
}

impl Shared {
    /// Whether this request is one of the half that `trouble` hits.
    fn strikes(&self, trouble: Trouble) -> bool {
        let strikes = *self.trouble.lock() == Some(trouble) && self.random.lock().bool();
        if strikes {
            self.tally.add(trouble.name());
        }
        strikes
    }

    fn delay(&self) -> Duration {
        self.longest_delay.mul_f64(self.random.lock().f64())
    }

    async fn forward(&self, mut head: Parts, body: Bytes) -> Response {
        head.headers.remove(header::HOST);
        match self.accounts.prefer(self.preferred).1.client().send(http::Request::from_parts(head, body.into())).await {
            Ok(response) => response.map(Body::new),
            Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
        }
    }
}

fn failure(code: StatusCode, reason: &str) -> Response {
    let status = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code.as_u16(),
        "reason": reason,
        "message": "injected by the soak",
    });
    (code, [(header::RETRY_AFTER, "1")], axum::Json(status)).into_response()
}

async fn answer(State(shared): State<Arc<Shared>>, head: Parts, body: Bytes) -> Response {
    let server_error = || failure(StatusCode::INTERNAL_SERVER_ERROR, "InternalError");
    let is_write = head.method != Method::GET;
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    if shared.strikes(Trouble::Throttling) {
        failure(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests")
    } else if shared.strikes(Trouble::Errors) {
        server_error()
    } else if is_write && shared.strikes(Trouble::LostReplies) {
        shared.forward(head, body).await;
        server_error()
    } else if is_write && shared.strikes(Trouble::LateWrites) {
        let under_way = shared.late_writes.clone().read_owned().await;
        tokio::spawn(async move {
            sleep(shared.delay()).await;
            shared.forward(head, body).await;
            drop(under_way);
        });
        server_error()
    } else if is_watch {
        let is_of_claims = head.uri.path().ends_with("/ipallocations");
        shared.forward(head, body).await.map(|events| lagging(shared, events, is_of_claims))
    } else {
        shared.forward(head, body).await
    }
}

/// The last one in this piece of a watch, unless the piece ends in the middle of it.
fn last_revision(chunk: &[u8]) -> Option<u64> {
    String::from_utf8_lossy(chunk).rsplit_once(r#""resourceVersion":""#)?.1.split_once('"')?.0.parse().ok()
}

fn lagging(shared: Arc<Shared>, events: Body, is_of_claims: bool) -> Body {
    Body::from_stream(events.into_data_stream().then(move |chunk| {
        let delay = shared.strikes(Trouble::LaggingWatches).then(|| shared.delay());
        let watches = Arc::clone(&shared.watches);
        async move {
            if let Some(delay) = delay {
                watches
                    .held_up
                    .lock()
                    .push(Period { from: now(), until: now().saturating_add_unsigned(delay.as_secs() + 1) });
                sleep(delay).await;
            }
            if is_of_claims && let Some(revision) = chunk.as_deref().ok().and_then(last_revision) {
                watches.claims_revision.store(revision, Ordering::Relaxed);
            }
            chunk
        }
    }))
}
