//! One stretch of time for which one holder had one address.

use cadastre_core::{Address, ClaimState, PoolKind, Shared, Text, UnixTime};
use serde::{Deserialize, Serialize};

/// When something happened, as closely as that is known. It is small, since a replica may keep one for every pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment {
    earliest: u32,
    latest: u32,
}

impl Moment {
    pub fn at(time: UnixTime) -> Self {
        Self::between(time, time)
    }

    /// Two clocks may disagree about the order, and then `earliest` wins.
    pub fn between(earliest: UnixTime, latest: UnixTime) -> Self {
        let narrow = |time: UnixTime| u32::try_from(time.max(0)).unwrap_or(u32::MAX);
        Self { earliest: narrow(earliest), latest: narrow(latest.max(earliest)) }
    }

    pub fn earliest(self) -> UnixTime {
        self.earliest.into()
    }

    pub fn latest(self) -> UnixTime {
        self.latest.into()
    }

    /// An event may be stored in one second and seen in the next.
    pub fn is_exact(self) -> bool {
        self.latest - self.earliest <= 1
    }

    pub fn not_before(self, time: UnixTime) -> Self {
        Self::between(self.earliest().max(time), self.latest())
    }
}

/// Both ends belong to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period {
    pub from: UnixTime,
    pub until: UnixTime,
}

impl Period {
    pub const ALWAYS: Self = Self { from: UnixTime::MIN, until: UnixTime::MAX };

    pub fn at(time: UnixTime) -> Self {
        Self { from: time, until: time }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from <= other.until && other.from <= self.until
    }
}

/// The first comes from a live object, and the others from a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum State {
    InUse,
    /// A claim says that a pod has the address from another IPAM.
    Found,
    /// A claim keeps the address for its holder. This goes on while that holder uses it.
    Held,
    Reserved,
}

impl State {
    pub fn as_shown(self) -> ClaimState {
        match self {
            Self::InUse | Self::Found => ClaimState::InUse,
            Self::Held => ClaimState::Held,
            Self::Reserved => ClaimState::Reserved,
        }
    }
}

/// What the address is to its holder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// It is reserved for no one.
    Unstated,
    /// It is what pools of this kind give, whoever gave it.
    For(PoolKind),
    /// A pod's status shows it, and it is not a floating IP.
    OrdinaryPod,
    /// A Service has it only in its `externalIPs`, where a tenant can write anything.
    Listed,
    /// It is a node's own address.
    NodeAddress,
}

/// What many rows have in common. An empty text means that there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Details {
    pub pool: String,
    /// The user who asked.
    pub by: String,
    /// As `KIND/NAME`, in the holder's namespace.
    pub workload: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub address: Address,
    /// An owner, or else a workload or a group, as the plugin writes them. It is empty in a reservation for no one.
    pub holder: Text,
    /// Empty unless the address was in use.
    pub uid: Text,
    pub state: State,
    pub role: Role,
    pub from: Moment,
    /// `None` while the row is open.
    pub until: Option<Moment>,
    /// Empty unless the holder is a pod.
    pub node: Text,
    pub details: Shared<Details>,
}

impl Row {
    /// What tells an open row from the others. A later row with this key replaces it.
    pub fn key(&self) -> (Address, &str, &str, State, Role) {
        (self.address, &self.holder, &self.uid, self.state, self.role)
    }

    /// Empty for a node, and for what no namespace has.
    pub fn namespace(&self) -> &str {
        let mut parts = self.holder.split('/');
        parts.nth(1).filter(|_| parts.next().is_some()).unwrap_or_default()
    }

    /// All the time that it may have lasted.
    pub fn period(&self) -> Period {
        Period { from: self.from.earliest(), until: self.until.map_or(UnixTime::MAX, Moment::latest) }
    }

    pub fn is_exact(&self) -> bool {
        self.state != State::Found && self.from.is_exact() && self.until.is_none_or(Moment::is_exact)
    }

    /// Roughly its size before compression. Tenants' shares are measured in this, so that long names gain nothing.
    pub(crate) fn weight(&self) -> usize {
        let Details { pool, by, workload } = &*self.details;
        32 + [&*self.holder, &self.uid, &self.node, pool, by, workload].map(str::len).iter().sum::<usize>()
    }

    pub(crate) fn closed(self, when: Moment) -> Self {
        Self { until: Some(when.not_before(self.from.earliest())), ..self }
    }
}
