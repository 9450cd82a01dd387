//! What kind of run a seed makes, and the limits that all runs share.

use std::time::Duration;

use cadastre_core::Kind;
use cadastre_ledger::Safeguard;
use fastrand::Rng;

/// The shortest that the webhook accepts as safe.
pub const GRACE: Duration = Duration::from_secs(40);
/// Of `holdFor` and of a quarantine.
pub const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// Between two processes' wall clocks.
pub const LONGEST_SKEW: Duration = Duration::from_secs(20);

/// The API server abandons a request this long after it began.
pub const REQUEST_LIFETIME: Duration = Duration::from_secs(34);

/// Something taken out on purpose, which the checker must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weakness {
    Without(Safeguard),
    NoDeletePreconditions,
    /// The API server pays no heed to the resourceVersion of a binding.
    NoBindingPrecondition,
    NoUpkeep,
    NoAdoption,
    /// Every owner of a pod seems to have no owner itself.
    NoChainOfOwners,
    /// A pod's word is enough that it is the target of a migration.
    NoMigrationRead,
    /// The pods are not listed again for a new pool.
    NoListForNewRanges,
}

/// What kind of run this is. Narrow runs find races that wide ones dilute, so each seed has its own.
#[derive(Debug)]
pub struct Profile {
    pub kinds: Vec<Kind>,
    /// How many names of each kind are created and deleted.
    pub names: usize,
    pub replicas: usize,
    pub events: usize,
    /// In every thousand: delays that are long, and requests that go wrong.
    pub stalls: u32,
    pub mishaps: u32,
    /// In every hundred watches.
    pub slow_watches: u32,
    /// In every hundred events.
    pub pool_edits: u32,
    pub commands: u32,
    pub outages: u32,
    /// In every hundred Services: those that are admitted without Cadastre.
    pub bypasses: u32,
    /// How many claims there are whose owners can never be read. They are more work than upkeep can do.
    pub crowd: u8,
}

impl Profile {
    pub fn draw(random: &mut Rng) -> Self {
        let mut one_of = |options: &[u32]| options[random.usize(..options.len())];
        Self {
            stalls: one_of(&[5, 30, 100, 200]),
            mishaps: one_of(&[0, 10, 50, 150]),
            slow_watches: one_of(&[0, 20, 50]),
            pool_edits: one_of(&[0, 3, 15, 50]),
            commands: one_of(&[0, 3, 15, 50]),
            outages: one_of(&[0, 5, 20]),
            bypasses: one_of(&[0, 0, 15]),
            kinds: match random.usize(..6) {
                3 => vec![Kind::Node, Kind::Pod],
                4 => vec![Kind::Node, Kind::Service],
                5 => Kind::ALL.into(),
                one => vec![Kind::ALL[one]],
            },
            crowd: if random.u32(..25) == 0 { 160 } else { 0 },
            names: random.usize(1..=5),
            replicas: random.usize(2..=3),
            events: random.usize(30..=120),
        }
    }
}
