//! Which connections may stay open.
//!
//! A full table makes room instead of refusing: otherwise whoever filled it would lock the API server out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

/// From accept to the end of the first request's headers, handshake included.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s, so that it closes first and never sends into a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Clone, Copy)]
struct Activity {
    requests_in_progress: usize,
    ever_used: bool,
    since: Instant,
}

struct Connection {
    peer: IpAddr,
    activity: Mutex<Activity>,
    evicted: Notify,
}

type Table = Arc<Mutex<Vec<Arc<Connection>>>>;

pub struct Connections {
    limit: usize,
    open: Table,
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, open: Table::default() }
    }

    pub fn admit(&self, peer: IpAddr) -> Slot {
        let mut open = self.open.lock();
        if open.len() >= self.limit
            && let Some(index) = least_deserving(&open)
        {
            open.swap_remove(index).evicted.notify_one();
        }
        let activity = Activity { requests_in_progress: 0, ever_used: false, since: Instant::now() };
        let connection = Arc::new(Connection { peer, activity: Mutex::new(activity), evicted: Notify::new() });
        open.push(connection.clone());
        Slot { connection, open: self.open.clone() }
    }
}

fn least_deserving(open: &[Arc<Connection>]) -> Option<usize> {
    let mut per_peer = HashMap::<IpAddr, usize>::new();
    for connection in open {
        *per_peer.entry(connection.peer).or_default() += 1;
    }
    let ranked = open.iter().enumerate().min_by_key(|(_, connection)| {
        let Activity { requests_in_progress, ever_used, since } = *connection.activity.lock();
        (Reverse(per_peer.get(&connection.peer)), requests_in_progress > 0, ever_used, since)
    });
    ranked.map(|(index, _)| index)
}

/// One connection's place in the table, given up on drop.
pub struct Slot {
    connection: Arc<Connection>,
    open: Table,
}

impl Slot {
    pub fn begin_request(&self) -> Busy {
        let mut activity = self.connection.activity.lock();
        activity.requests_in_progress += 1;
        activity.ever_used = true;
        activity.since = Instant::now();
        Busy(self.connection.clone())
    }

    /// Completes when the connection has been silent too long, or must make room. Only whole requests count as
    /// activity, so trickling bytes buys no time.
    pub async fn revoked(&self) {
        while self.deadline() > Instant::now() {
            if timeout_at(self.deadline(), self.connection.evicted.notified()).await.is_ok() {
                return;
            }
        }
    }

    fn deadline(&self) -> Instant {
        let activity = self.connection.activity.lock();
        activity.since + if activity.ever_used { IDLE_TIMEOUT } else { FIRST_REQUEST_TIMEOUT }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.open.lock().retain(|other| !Arc::ptr_eq(other, &self.connection));
    }
}

/// A request in progress.
pub struct Busy(Arc<Connection>);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.requests_in_progress -= 1;
        activity.since = Instant::now();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn is_revoked(slot: &Slot) -> bool {
        slot.revoked().now_or_never().is_some()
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
