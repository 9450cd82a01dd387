//! What happened in a run, for a person to read.

use std::collections::BTreeMap;

use cadastre_core::{BalancerFacts, Claim, Live, Share};
use tokio::time::Instant;

use crate::state::Object;

pub type Counts = BTreeMap<&'static str, u64>;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct History {
    pub counts: Counts,
    /// Kept only when a seed is replayed: formatting would be most of a run's time.
    pub lines: Option<Vec<String>>,
    began: Option<Instant>,
}

impl History {
    pub fn new(keeps_lines: bool) -> Self {
        Self { lines: keeps_lines.then(Vec::new), ..Self::default() }
    }

    pub fn seconds(&mut self) -> f64 {
        self.began.get_or_insert_with(Instant::now).elapsed().as_secs_f64()
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn note(&mut self, what: &'static str, detail: impl FnOnce() -> String) {
        self.count(what);
        let seconds = self.seconds();
        if let Some(lines) = &mut self.lines {
            lines.push(format!("{seconds:8.3} {what:<18} {}", detail()));
        }
    }
}

pub fn describe(claim: &Claim) -> String {
    let Claim { address, origin, policy, handout, tenure, owner_uid, release_requested, .. } = claim;
    let wish = if *release_requested { " release-requested" } else { "" };
    let share = |Share { owner, ports, handout }: &Share| format!("{owner} {ports} {handout:?}");
    let shares: Vec<String> = claim.shares().iter().map(share).collect();
    let sharing =
        claim.sharing.as_ref().map(|it| format!(" key={} [{}]", it.key, shares.join("; "))).unwrap_or_default();
    format!(
        "{address} for {}: {origin:?} {policy} {tenure:?} {handout:?} uid={owner_uid:?}{wish}{sharing}",
        claim.holder()
    )
}

pub fn describe_object(Object { live, uses, .. }: &Object) -> String {
    let from_outside = |live: &Live| {
        let BalancerFacts { assigned, ingress, ports, sharing_key, .. } = live.balancer()?;
        Some(format!(", assigned={assigned:?} status={ingress:?} {ports} key={sharing_key:?} tokens={}", live.tokens))
    };
    let from_outside = uses.iter().find_map(|live| from_outside(live)).unwrap_or_default();
    format!("{} {:?} uid={} tokens={}{from_outside}", live.owner, live.addresses, live.uid, live.tokens)
}
