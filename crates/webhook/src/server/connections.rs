//! Which connections may stay open.
//!
//! A full table makes room instead of refusing: otherwise whoever filled it would lock the API server out.
//! axum-server has no limit on connections, and no timeout for idle ones.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Shutdown};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::{Router, http::Request, response::Response};
use axum_server::accept::Accept;
use futures::future::{FutureExt, Ready, ready};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tower::{ServiceExt, service_fn, util::BoxCloneService};

/// From accept to the end of the handshake, or without TLS to the end of the first request's headers.
const OPENING_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s, so that it closes first and never sends into a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);

/// The other end of a connection. Each request has it as an extension.
#[derive(Clone)]
pub struct Peer {
    pub ip: IpAddr,
    /// It is on this very machine, or in this pod.
    pub is_local: bool,
    /// A call on this connection has been accepted. An address can change hands, but a connection cannot.
    pub was_accepted: Arc<AtomicBool>,
}

/// How far a connection has come. One at an earlier stage is evicted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Opening,
    /// The handshake is over, and no request has come. The API server opens more connections than a burst turns out to
    /// need, and keeps the rest for later.
    Spare,
    Used,
}

#[derive(Clone, Copy)]
struct Activity {
    requests_in_progress: usize,
    stage: Stage,
    since: Instant,
}

pub(super) struct Connection {
    peer: IpAddr,
    activity: Mutex<Activity>,
    evicted: Notify,
}

impl Connection {
    pub fn note_handshake(&self) {
        self.activity.lock().stage = Stage::Spare;
    }

    /// Completes when the connection has been silent too long, must make room, or is over. Only whole requests count
    /// as activity, so trickling bytes buys no time.
    async fn revoked(&self) {
        while self.deadline() > Instant::now() {
            if timeout_at(self.deadline(), self.evicted.notified()).await.is_ok() {
                return;
            }
        }
    }

    fn deadline(&self) -> Instant {
        let activity = self.activity.lock();
        activity.since + if activity.stage == Stage::Opening { OPENING_TIMEOUT } else { IDLE_TIMEOUT }
    }
}

pub(super) type CountedApp = BoxCloneService<Request<Incoming>, Response, Infallible>;
type Table = Arc<Mutex<Vec<Arc<Connection>>>>;

#[derive(Clone)]
pub struct Connections {
    limit: usize,
    open: Table,
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Table::default() }
    }

    /// Gives `stream` a slot, closes it when that is revoked, and wraps `app` to count the stream's requests.
    pub(super) fn supervise(&self, stream: &TcpStream, app: Router) -> io::Result<(CountedApp, Arc<Connection>)> {
        stream.set_nodelay(true)?;
        // axum-server owns the stream and cannot be told to close it, so we keep a second handle to the socket.
        let socket = std::net::TcpStream::from(stream.as_fd().try_clone_to_owned()?);
        let [ip, own_ip] = [stream.peer_addr()?, stream.local_addr()?].map(|address| address.ip().to_canonical());
        let peer = Peer { ip, is_local: ip == own_ip, was_accepted: Arc::default() };
        let slot = Arc::new(self.admit(ip));
        let connection = slot.connection.clone();
        let watched = connection.clone();
        tokio::spawn(async move {
            watched.revoked().await;
            socket.shutdown(Shutdown::Both)
        });
        let counted = BoxCloneService::new(service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer.clone());
            let busy = slot.begin_request();
            app.clone().oneshot(request).inspect(move |_| drop(busy))
        }));
        Ok((counted, connection))
    }

    fn admit(&self, peer: IpAddr) -> Slot {
        let mut open = self.open.lock();
        if open.len() >= self.limit
            && let Some(index) = least_deserving(&open)
        {
            open.swap_remove(index).evicted.notify_one();
        }
        let activity = Activity { requests_in_progress: 0, stage: Stage::Opening, since: Instant::now() };
        let connection = Arc::new(Connection { peer, activity: Mutex::new(activity), evicted: Notify::new() });
        open.push(connection.clone());
        Slot { connection, open: self.open.clone() }
    }
}

impl Accept<TcpStream, Router> for Connections {
    type Stream = TcpStream;
    type Service = CountedApp;
    type Future = Ready<io::Result<(TcpStream, CountedApp)>>;

    fn accept(&self, stream: TcpStream, app: Router) -> Self::Future {
        ready(self.supervise(&stream, app).map(|(app, _)| (stream, app)))
    }
}

fn least_deserving(open: &[Arc<Connection>]) -> Option<usize> {
    let mut per_peer = HashMap::<IpAddr, usize>::new();
    for connection in open {
        *per_peer.entry(connection.peer).or_default() += 1;
    }
    let ranked = open.iter().enumerate().min_by_key(|(_, connection)| {
        let Activity { requests_in_progress, stage, since } = *connection.activity.lock();
        (Reverse(per_peer.get(&connection.peer)), requests_in_progress > 0, stage, since)
    });
    ranked.map(|(index, _)| index)
}

/// One connection's place in the table, given up on drop.
struct Slot {
    connection: Arc<Connection>,
    open: Table,
}

impl Slot {
    fn begin_request(&self) -> Busy {
        let mut activity = self.connection.activity.lock();
        activity.requests_in_progress += 1;
        activity.stage = Stage::Used;
        activity.since = Instant::now();
        Busy(self.connection.clone())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.open.lock().retain(|other| !Arc::ptr_eq(other, &self.connection));
        self.connection.evicted.notify_one();
    }
}

/// A request in progress.
struct Busy(Arc<Connection>);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.requests_in_progress -= 1;
        activity.since = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_revoked(slot: &Slot) -> bool {
        slot.connection.revoked().now_or_never().is_some()
    }

    #[tokio::test]
    async fn a_flood_from_one_address_displaces_only_its_own_connections() {
        let connections = Connections::new(4);
        let api_server = connections.admit([10, 0, 0, 1].into());
        let flood: Vec<_> = (0..20).map(|_| connections.admit([10, 0, 0, 2].into())).collect();
        assert!(!is_revoked(&api_server));
        assert_eq!(flood.iter().filter(|slot| !is_revoked(slot)).count(), 3);
    }

    #[tokio::test]
    async fn a_connection_that_never_asked_goes_before_an_idle_one_and_that_before_a_busy_one() {
        let connections = Connections::new(3);
        let admit = || connections.admit([10, 0, 0, 1].into());
        let (busy, idle, silent) = (admit(), admit(), admit());
        let _request = busy.begin_request();
        drop(idle.begin_request());
        let fourth = admit();
        assert_eq!([&busy, &idle, &silent].map(is_revoked), [false, false, true]);
        let _request = fourth.begin_request();
        let _fifth = admit();
        assert_eq!([&busy, &idle, &fourth].map(is_revoked), [false, true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_spare_connection_outlasts_the_90_seconds_for_which_the_api_server_keeps_it() {
        let connections = Connections::new(2);
        let [opening, spare] = [(); 2].map(|()| connections.admit([10, 0, 0, 1].into()));
        spare.connection.note_handshake();
        for (wait, expected) in [(9, [false, false]), (2, [true, false]), (80, [true, false]), (30, [true, true])] {
            tokio::time::sleep(Duration::from_secs(wait)).await;
            assert_eq!([&opening, &spare].map(is_revoked), expected);
        }
    }

    #[tokio::test]
    async fn a_closed_connection_frees_its_place() {
        let connections = Connections::new(2);
        let first = connections.admit([10, 0, 0, 1].into());
        for _ in 0..5 {
            drop(connections.admit([10, 0, 0, 1].into()));
        }
        assert!(!is_revoked(&first));
    }
}
