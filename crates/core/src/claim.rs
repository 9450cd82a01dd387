//! One entry of the ledger.

use std::{fmt, str::FromStr};

use crate::{Address, Kind, Live, Owner, UnixTime, Workload};

/// What becomes of an address when its owner is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Policy {
    #[default]
    OnDelete,
    WithWorkload,
    Never,
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::OnDelete, Self::WithWorkload, Self::Never]
            .into_iter()
            .find(|policy| policy.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                format!("release policy {text:?} is unknown; use OnDelete, WithWorkload (pods only) or Never")
            })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OnDelete => "OnDelete",
            Self::WithWorkload => "WithWorkload",
            Self::Never => "Never",
        })
    }
}

/// How a claim came to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// Written by an operator. It outlives every use, until an operator releases it.
    #[default]
    Reserved,
    Assigned,
    /// Found on a live object.
    Adopted,
    /// Found on a node that we had seen waiting, while it was ours to assign.
    OtherAllocator,
    Imported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClaimState {
    Pending,
    InUse,
    Held,
    Reserved,
}

impl ClaimState {
    pub const ALL: [Self; 4] = [Self::Pending, Self::InUse, Self::Held, Self::Reserved];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::InUse => "in-use",
            Self::Held => "held",
            Self::Reserved => "reserved",
        }
    }
}

impl fmt::Display for ClaimState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts, each a field of the stored object")]
pub struct Claim {
    pub address: Address,
    pub pool: Option<String>,
    pub owner: Option<Owner>,
    pub policy: Policy,
    pub origin: Origin,
    /// Marks the last request that was given the address, until that request is known to be over.
    pub token: Option<String>,
    /// Requests before the one that `token` marks may still be stored.
    pub reissued: bool,
    /// The owner's UID. While there is a token, its request can land on this object only.
    pub owner_uid: Option<String>,
    pub requester: Option<String>,
    /// An owner really had the address. A rejected create never sets this, and never clears it.
    pub owner_seen: bool,
    /// Imported or transferred: kept, whatever the policy, until its owner has come.
    pub awaiting_owner: bool,
    /// Its owner ran on it under another IPAM when it was imported. No watch of ours shows that pod.
    pub foreign_pod: bool,
    pub held_since: Option<UnixTime>,
    /// Its pod vanished from a NotReady node, where it may still be running.
    pub quarantined: bool,
    /// An operator has asked the webhook to free it as soon as that is safe.
    pub release_requested: bool,
    pub node: Option<String>,
    pub workload: Option<Workload>,
    pub group: Option<String>,
    /// How many addresses of its family come before it on its pod.
    pub position: u8,
    pub updated: Option<UnixTime>,
    pub note: Option<String>,
}

impl Claim {
    pub fn new(address: Address, owner: Option<Owner>, origin: Origin) -> Self {
        Self {
            address,
            pool: None,
            owner,
            policy: Policy::OnDelete,
            origin,
            token: None,
            reissued: false,
            owner_uid: None,
            requester: None,
            owner_seen: false,
            awaiting_owner: false,
            foreign_pod: false,
            held_since: None,
            quarantined: false,
            release_requested: false,
            node: None,
            workload: None,
            group: None,
            position: 0,
            updated: None,
            note: None,
        }
    }

    /// The kind of owner it is for, unless it is reserved for no one.
    pub fn kind(&self) -> Option<Kind> {
        let for_pods = self.workload.is_some() || self.group.is_some();
        self.owner.as_ref().map(Owner::kind).or(for_pods.then_some(Kind::Pod))
    }

    pub fn namespace(&self) -> Option<&str> {
        let of_workload = self.workload.as_ref().map(|workload| workload.namespace.as_str());
        self.owner.as_ref().and_then(Owner::namespace).or(of_workload)
    }

    /// An operator put it here for its owner, which overrides the choice of pool.
    pub fn is_granted(&self) -> bool {
        self.origin == Origin::Reserved || self.awaiting_owner
    }

    /// Whether `pod` is the one that ran on the address under another IPAM, and still does.
    pub fn is_on_foreign_pod(&self, pod: &Live) -> bool {
        self.foreign_pod && pod.is_foreign_pod() && self.owner_uid.as_ref().is_none_or(|uid| *uid == pod.uid)
    }

    /// No request that was given the address can still be stored, by the claim's own account.
    pub fn is_at_rest(&self) -> bool {
        self.token.is_none() && !self.reissued
    }

    /// The state, given whether the owner exists and has the address.
    pub fn state(&self, owner_has_it: bool) -> ClaimState {
        match self.origin {
            _ if owner_has_it => ClaimState::InUse,
            Origin::Reserved => ClaimState::Reserved,
            _ if self.owner_seen || self.awaiting_owner => ClaimState::Held,
            _ => ClaimState::Pending,
        }
    }

    /// Whom it is for, for messages.
    pub fn holder(&self) -> String {
        match (&self.owner, &self.workload, &self.group) {
            (Some(owner), _, _) => owner.to_string(),
            (None, _, Some(group)) => format!("group {group}"),
            (None, Some(workload), None) => workload.to_string(),
            (None, None, None) => "no one".into(),
        }
    }
}
