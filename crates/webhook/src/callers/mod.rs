//! Who may call the hooks: the API server, and no one else.
//!
//! An API server shows no certificate unless it is given flags, so it is known by the address that its calls come from.
//! That may be its own, a tunnel device's on its node, or that of an agent that relays for it, and each CNI has its own
//! way. So no address is refused for what it looks like. A call from a new one waits while [`inquire`] finds out
//! whether the API server uses it, and is refused if nothing shows that.
//!
//! # Assumptions
//!
//! Tenants cannot send from an address that the API server uses. Nothing that they can write is consulted, such as the
//! status of their own pods.

mod inquiry;
mod probe;

use std::{collections::HashMap, net::IpAddr, sync::atomic::Ordering, time::Duration};

use axum::http::{HeaderMap, HeaderValue, header::CONNECTION};
use cadastre_core::{Address, RangeSet};
pub use inquiry::inquire;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use crate::server::{self, Peer};

/// How long a call from a new address waits. It must leave time to serve that call.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// A flood from ever new addresses must not fill the memory.
const MOST_STRANGERS: usize = 4096;
/// Probes can take a while to meet the same path again, and a tunnel device keeps its address.
const TRUST_IN_A_PROBE: Duration = Duration::from_mins(10);

pub struct Callers {
    /// `None` if the handshake has checked the caller's certificate.
    allowed: Option<RangeSet>,
    known: watch::Sender<Known>,
    strangers: Mutex<HashMap<IpAddr, Stranger>>,
    has_work: Notify,
    /// What the probe that is under way carries.
    secret: Mutex<Option<String>>,
}

#[derive(Default)]
struct Known {
    /// Until when each address counts as the API server's.
    addresses: HashMap<IpAddr, Instant>,
    /// Until then anyone is answered, since no probe can come back.
    open_until: Option<Instant>,
}

impl Known {
    fn has(&self, ip: IpAddr) -> bool {
        self.addresses.get(&ip).is_some_and(|until| Instant::now() < *until)
    }

    fn admits(&self, ip: IpAddr) -> bool {
        self.has(ip) || self.open_until.is_some_and(|until| Instant::now() < until)
    }
}

#[derive(Clone, Copy)]
struct Stranger {
    called: Instant,
    looked_up: Option<Instant>,
}

/// Whether the API server is passing on a user's request, as it does for `pods/proxy` and `services/proxy`. It names the
/// original path on an ordinary one. One that asks for an upgrade goes on as it came, and no admission call does that.
pub fn is_proxied(headers: &HeaderMap) -> bool {
    let asks_for_an_upgrade =
        |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).to_lowercase().contains("upgrade");
    headers.contains_key("x-forwarded-uri") || headers.get_all(CONNECTION).iter().any(asks_for_an_upgrade)
}

impl Callers {
    pub fn new(options: &server::Options) -> Self {
        let allowed = (!options.checks_certificates()).then(|| options.allow_from.iter().copied().collect());
        let (known, strangers, has_work, secret) = Default::default();
        Self { allowed, known, strangers, has_work, secret }
    }

    /// Whether to answer this peer. It takes at most half of `time_allowed` to find out.
    pub async fn accept(&self, peer: &Peer, time_allowed: Duration) -> bool {
        let is_allowed = self.allowed.as_ref().is_none_or(|allowed| allowed.contains(Address::from(peer.ip)));
        if is_allowed || peer.is_local || peer.was_accepted.load(Ordering::Relaxed) {
            return true;
        }
        let mut known = self.known.subscribe();
        if !known.borrow().admits(peer.ip) {
            self.note_stranger(peer.ip);
        }
        let admitted = known.wait_for(|known| known.admits(peer.ip));
        let Ok(Ok(known)) = timeout(LONGEST_WAIT.min(time_allowed / 2), admitted).await else { return false };
        peer.was_accepted.fetch_or(known.has(peer.ip), Ordering::Relaxed);
        true
    }

    /// Trusts the sender of a probe that carries the secret of our own, which only the API server can know.
    pub fn note_probe(&self, ip: IpAddr, carried: &str) {
        if self.secret.lock().as_deref() == Some(carried) {
            self.trust(ip, TRUST_IN_A_PROBE, "it brought our probe back");
        }
    }

    /// Answers anyone for a moment. This is for a rollout from or to version 0.1.0, whose replicas answer anyone too.
    fn open(&self, how_long: Duration) {
        self.known.send_modify(|known| known.open_until = Some(Instant::now() + how_long));
        self.strangers.lock().clear();
    }

    fn note_stranger(&self, ip: IpAddr) {
        let (mut strangers, now) = (self.strangers.lock(), Instant::now());
        if strangers.len() >= MOST_STRANGERS {
            let oldest = strangers.iter().min_by_key(|(_, stranger)| stranger.called).map(|(ip, _)| *ip);
            strangers.remove(&oldest.unwrap_or(ip));
        }
        strangers.entry(ip).or_insert(Stranger { called: now, looked_up: None }).called = now;
        self.has_work.notify_one();
    }

    /// Of the addresses that have a call waiting, the one that was looked up longest ago, and when that was. One that
    /// never was goes first, so those that call in vain again and again cannot keep the API server waiting.
    fn next_stranger(&self) -> Option<(IpAddr, Option<Instant>)> {
        let strangers = self.strangers.lock();
        let waiting = strangers.iter().filter(|(_, stranger)| stranger.called.elapsed() < LONGEST_WAIT);
        waiting.map(|(ip, stranger)| (*ip, stranger.looked_up)).min_by_key(|(_, looked_up)| *looked_up)
    }

    fn note_looked_up(&self, ip: IpAddr) {
        self.strangers.lock().entry(ip).and_modify(|stranger| stranger.looked_up = Some(Instant::now()));
    }

    fn trust(&self, ip: IpAddr, how_long: Duration, why: &str) {
        let now = Instant::now();
        self.known.send_modify(|known| {
            known.addresses.retain(|_, until| now < *until);
            let until = known.addresses.entry(ip).or_insert(now);
            *until = (now + how_long).max(*until);
        });
        if self.strangers.lock().remove(&ip).is_some() {
            tracing::debug!(%ip, why, "accepted a caller");
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::options::Options;

    const MINUTE: Duration = Duration::from_mins(1);

    fn callers(flags: &[&str]) -> Callers {
        Callers::new(&Options::parse_from([&["ipam-webhook"], flags].concat()).server)
    }

    fn peer(ip: &str) -> Peer {
        Peer { ip: ip.parse().unwrap(), is_local: false, was_accepted: std::sync::Arc::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stranger_is_accepted_only_by_a_range_or_a_certificate() {
        for (flags, expected) in [
            (&[][..], false),
            (&["--allow-from=10.1.0.0/16"], false),
            (&["--allow-from=10.1.0.0/16,10.2.0.0/16"], true),
            (&["--client-ca-file=ca.crt"], true),
        ] {
            assert_eq!(callers(flags).accept(&peer("10.2.0.7"), MINUTE).await, expected, "{flags:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn trust_in_an_address_ends_but_not_for_a_connection_that_had_it() {
        let (callers, first) = (callers(&[]), peer("10.2.0.7"));
        let learn = async { callers.trust(callers.next_stranger().unwrap().0, MINUTE, "a test") };
        assert!(tokio::join!(biased; callers.accept(&first, MINUTE), learn).0);
        tokio::time::sleep(MINUTE).await;
        assert!(callers.accept(&first, MINUTE).await);
        assert!(!callers.accept(&peer("10.2.0.7"), MINUTE).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_gains_nothing_from_having_called_while_anyone_was_answered() {
        let (callers, tenant) = (callers(&[]), peer("10.2.0.7"));
        callers.open(MINUTE);
        assert!(callers.accept(&tenant, MINUTE).await);
        tokio::time::sleep(MINUTE).await;
        assert!(!callers.accept(&tenant, MINUTE).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_address_is_looked_up_before_those_that_keep_calling() {
        let callers = callers(&[]);
        for ip in (0..5000u32).map(|number| IpAddr::from(number.to_be_bytes())) {
            callers.note_stranger(ip);
            callers.note_looked_up(ip);
        }
        let new = peer("10.2.0.7").ip;
        callers.note_stranger(new);
        assert_eq!((callers.next_stranger(), callers.strangers.lock().len()), (Some((new, None)), MOST_STRANGERS));
    }
}
