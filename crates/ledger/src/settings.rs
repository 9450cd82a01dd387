use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a claim's version must stand before every request that was given the address is
    /// taken to be over. The API server abandons a request after 34 s.
    pub grace: Duration,
    /// How long an address stays out of use after its pod vanished from a NotReady node.
    pub quarantine: Duration,
    pub most_pending_per_requester: usize,
    /// Node blocks are ours to assign, so one that appears by itself is another allocator's work.
    pub assigns_node_blocks: bool,
    /// For tokens and cursors. It must differ between processes.
    pub seed: u64,
    #[cfg(test)]
    pub(crate) without: Option<Safeguard>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(90),
            quarantine: Duration::from_mins(5),
            most_pending_per_requester: 256,
            assigns_node_blocks: false,
            seed: fastrand::u64(..),
            #[cfg(test)]
            without: None,
        }
    }
}

/// The steps that the promises rest on. The simulation takes each out in turn, to show that it
/// would notice. Outside tests they cannot be taken out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Safeguard {
    WatchBarrier,
    Renewal,
    HandedOutOnce,
    Grace,
    LiveRead,
    TakeoverRead,
    NodeFence,
    WaitForWitness,
}

impl Settings {
    #[cfg(test)]
    pub(crate) fn keeps(&self, safeguard: Safeguard) -> bool {
        self.without != Some(safeguard)
    }

    #[cfg(not(test))]
    #[expect(clippy::unused_self, reason = "only tests can take a safeguard out")]
    pub(crate) const fn keeps(&self, _: Safeguard) -> bool {
        true
    }
}
