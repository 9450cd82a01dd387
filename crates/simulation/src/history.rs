//! What happened in a run, for a person to read.

use std::collections::BTreeMap;

use cadastre_core::Claim;
use tokio::time::Instant;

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
    format!("{address} for {}: {origin:?} {policy} {tenure:?} {handout:?} uid={owner_uid:?}{wish}", claim.holder())
}
