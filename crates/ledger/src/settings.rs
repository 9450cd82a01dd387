//! What an installation can choose.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a claim's version must stand before every request that was given the address is taken to be over.
    /// The API server abandons a request after 34 s.
    pub grace: Duration,
    /// How long an address stays out of use after its owner vanished from a host that is not ready.
    pub quarantine: Duration,
    pub most_pending_per_requester: usize,
    /// For tokens and cursors. It must differ between processes.
    pub seed: u64,
    /// Only the simulation sets this. No flag leads to it.
    pub without: Option<Safeguard>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(90),
            quarantine: Duration::from_mins(5),
            most_pending_per_requester: 256,
            seed: fastrand::u64(..),
            without: None,
        }
    }
}

impl Settings {
    pub(crate) fn keeps(&self, safeguard: Safeguard) -> bool {
        self.without != Some(safeguard)
    }
}

/// The steps that the promises rest on. The simulation takes each out in turn, to show that it would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    WatchBarrier,
    BlockReads,
    Renewal,
    HandedOutOnce,
    Grace,
    LiveRead,
    TakeoverRead,
    Fence,
    WaitForWitness,
    Lanes,
    FairShare,
    Recount,
    SharedPorts,
    ShareGrace,
    ShareRead,
}
