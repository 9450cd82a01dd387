//! Keeps the rules of the outage guard current, on the object that the API servers read them from.
//!
//! Every replica writes the same text for the same cluster, so they need no leader. One whose watches lag may write
//! older rules, and each corrects what differs from its own view until all agree.

use std::{collections::BTreeMap, time::Duration};

use cadastre_api::keys;
use cadastre_cluster::bounded;
use cadastre_ledger::Changed;
use cadastre_uses::{
    Ledger,
    cluster_ip::guard::{Guard, GuardRules, installed_at},
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{
    ResourceExt,
    api::{Api, Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::mpsc::UnboundedReceiver, time::sleep};
use tracing::Instrument;

use crate::wake;

/// A pool's status and a replica's start wait for the guard, and must not wait long.
const TIMEOUT: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// However fast holds come and go, a replica writes no more than this.
const BYTES_PER_SECOND: u32 = 100_000;
/// Lets our own watches deliver what another writer has acted on.
const SETTLING: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(2);

/// How long to leave the rules alone after a write of this size.
pub fn pause_after(bytes: usize) -> Duration {
    Duration::from_secs(bytes as u64) / BYTES_PER_SECOND
}

/// What the guard would do in an outage, as far as this replica knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// The chart does not use it, or its object is missing.
    #[default]
    Off,
    Guarding,
    /// It cannot express the pools, and refuses every Service.
    Refusing,
    /// Its rules could not be written.
    Stale,
}

pub struct GuardKeeper {
    api: Api<ServiceAccount>,
    /// It is locked for a whole round, so that this replica's writes keep their order.
    state: tokio::sync::Mutex<State>,
    standing: Mutex<Standing>,
}

#[derive(Default)]
struct State {
    changes: Option<UnboundedReceiver<Changed>>,
    guard: Guard,
    /// `None` if they must be worked out again.
    rules: Option<GuardRules>,
    was_rolling_out: bool,
    stored: Stored,
}

#[derive(Default)]
enum Stored {
    #[default]
    Unknown,
    Missing,
    Annotations(BTreeMap<String, String>),
}

impl GuardKeeper {
    pub fn new(client: &kube::Client, namespace: &str) -> Self {
        let (state, standing) = Default::default();
        Self { api: Api::namespaced(client.clone(), namespace), state, standing }
    }

    pub fn standing(&self) -> Standing {
        *self.standing.lock()
    }

    /// Follows the ledger and the object. Never returns. While `is_current` is false, it leaves the rules to others.
    pub async fn run(&self, ledger: &Ledger, is_current: impl Fn() -> bool) {
        let mut edits = wake::changes(self.api.clone(), keys::GUARD_NAME).ready_chunks(64);
        let mut updates = ledger.updates();
        loop {
            let written = if is_current() { self.bring_up_to_date(ledger).await } else { 0 };
            let is_failing = self.standing() == Standing::Stale;
            sleep(pause_after(written).max(if is_failing { RETRY } else { SHORTEST_PAUSE })).await;
            tokio::select! {
                biased;
                _ = edits.next() => {
                    self.state.lock().await.stored = Stored::Unknown;
                    tokio::time::timeout(SETTLING, updates.changed()).await.ok();
                }
                _ = updates.changed() => {}
                () = sleep(RETRY) => {}
            }
        }
    }

    /// Writes the rules if they differ from the index, and returns how many bytes that took. It only logs a failure.
    pub async fn bring_up_to_date(&self, ledger: &Ledger) -> usize {
        let mut state = self.state.lock().await;
        let round = bounded(TIMEOUT, self.round(ledger, &mut state)).instrument(tracing::info_span!("guard")).await;
        let standing = match (&round, &state.stored, &state.rules) {
            (Err(_), ..) => Standing::Stale,
            (_, Stored::Annotations(stored), Some(rules))
                if stored.get(keys::ON_OUTAGE).is_some_and(|mode| mode == "guard") =>
            {
                if rules.fallback.is_some() {
                    Standing::Refusing
                } else {
                    Standing::Guarding
                }
            }
            _ => Standing::Off,
        };
        if std::mem::replace(&mut *self.standing.lock(), standing) != standing {
            match (&round, state.rules.as_ref().and_then(|rules| rules.fallback.as_ref())) {
                (Err(error), _) => tracing::warn!(%error, "cannot write the rules of the outage guard"),
                (_, Some(why)) => tracing::warn!(why, "the outage guard would refuse every Service"),
                _ => {}
            }
        }
        round.unwrap_or_else(|_| {
            state.stored = Stored::Unknown;
            0
        })
    }

    async fn round(&self, ledger: &Ledger, state: &mut State) -> kube::Result<usize> {
        let receiver = state.changes.get_or_insert_with(|| ledger.changes());
        let changes: Vec<Changed> = std::iter::from_fn(|| receiver.try_recv().ok()).collect();
        if ledger.read(|index| state.guard.follow(index, &changes)) {
            state.rules = None;
        }
        if matches!(state.stored, Stored::Unknown) {
            let account = self.api.get_opt(keys::GUARD_NAME).await?;
            let installed = account.as_ref().and_then(|account| installed_at(&account.metadata));
            if installed != state.guard.installed() {
                (state.guard, state.rules) = (ledger.read(|index| Guard::of(index, installed)), None);
            }
            state.stored =
                account.map_or(Stored::Missing, |account| Stored::Annotations(account.annotations().clone()));
        }
        let Stored::Annotations(stored) = &mut state.stored else { return Ok(0) };

        let now = jiff::Timestamp::now().as_second();
        let is_rolling_out = state.guard.is_rolling_out(now);
        if std::mem::replace(&mut state.was_rolling_out, is_rolling_out) != is_rolling_out {
            state.rules = None;
        }
        let rules = state.rules.get_or_insert_with(|| ledger.read(|index| state.guard.rules(index, now)));
        if rules.are_in(stored) {
            return Ok(0);
        }
        let params = PatchParams { field_manager: Some(keys::OWN_NAME.into()), ..PatchParams::default() };
        let patch = Patch::Merge(json!({"metadata": {"annotations": rules.annotations}}));
        *stored = self.api.patch(keys::GUARD_NAME, &params, &patch).await?.annotations().clone();
        Ok(rules.size())
    }
}
