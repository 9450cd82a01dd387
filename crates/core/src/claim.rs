//! One entry of the ledger. `docs/concepts/claims.md` has the diagram of its states.

use std::{fmt, time::Duration};

use crate::{Address, Live, Owner, Placement, Policy, PoolKind, Share, Sharing, SourceId, Text, UnixTime};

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

/// The state that users see. It is derived from the claim and from whether its owner has the address.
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

/// Which of the requests that were given the address may still be stored by the API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Handout {
    /// None: a replica has established that they are all over.
    AtRest,
    /// Only the request that this token marks.
    Once(Text),
    /// The request that this token marks, and earlier ones that nothing marks any more.
    Again(Text),
}

impl Handout {
    pub fn token(&self) -> Option<&str> {
        match self {
            Self::AtRest => None,
            Self::Once(token) | Self::Again(token) => Some(token.as_str()).filter(|token| !token.is_empty()),
        }
    }
}

/// What the claim records of its owner's time on the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tenure {
    /// Nothing shows that an owner ever had the address, so no policy holds it. A claim that will not outlive its
    /// owner stays like this while it is in use, which saves a write.
    Unconfirmed,
    /// An owner has, or had, the address. A rejected request neither sets this nor undoes a hold.
    Confirmed,
    /// The owner was found to be gone.
    Held { since: UnixTime },
    /// The owner vanished from a host that is not ready, and may still be running there.
    Quarantined { since: UnixTime },
    /// It was imported or transferred, and is kept under any policy until its owner has come.
    AwaitingOwner,
    /// The owner had the address from another IPAM when it was imported or adopted. No watch need show that owner.
    Foreign,
}

impl Tenure {
    pub const fn was_used(self) -> bool {
        matches!(self, Self::Confirmed | Self::Held { .. } | Self::Quarantined { .. })
    }

    pub const fn is_imported(self) -> bool {
        matches!(self, Self::AwaitingOwner | Self::Foreign)
    }

    pub const fn is_quarantined(self) -> bool {
        matches!(self, Self::Quarantined { .. })
    }

    pub const fn held_since(self) -> Option<UnixTime> {
        match self {
            Self::Held { since } | Self::Quarantined { since } => Some(since),
            Self::Unconfirmed | Self::Confirmed | Self::AwaitingOwner | Self::Foreign => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub address: Address,
    pub pool: Option<Text>,
    pub owner: Option<Owner>,
    /// While a request is outstanding, it can land only on the object with this UID.
    pub owner_uid: Option<Text>,
    pub requester: Option<Text>,
    pub policy: Policy,
    pub origin: Origin,
    pub handout: Handout,
    pub tenure: Tenure,
    /// An operator has asked the webhook to free it as soon as that is safe.
    pub release_requested: bool,
    pub placement: Placement,
    /// How many addresses of its family come before it on its owner.
    pub position: u8,
    /// While it lists anyone, `owner` is only the first among them.
    pub sharing: Option<Box<Sharing>>,
    pub updated: Option<UnixTime>,
    pub note: Option<Text>,
}

impl Claim {
    pub fn new(address: Address, owner: Option<Owner>, origin: Origin) -> Self {
        Self {
            address,
            pool: None,
            owner,
            owner_uid: None,
            requester: None,
            policy: Policy::OnDelete,
            origin,
            handout: Handout::AtRest,
            tenure: Tenure::Unconfirmed,
            release_requested: false,
            placement: Placement::default(),
            position: 0,
            sharing: None,
            updated: None,
            note: None,
        }
    }

    /// The use that it is for, unless it is reserved for no one.
    pub fn kind(&self) -> Option<PoolKind> {
        let is_for_pods = self.placement.workload.is_some() || self.placement.group.is_some();
        self.owner.as_ref().map(Owner::its_use).or(is_for_pods.then_some(PoolKind::Pod))
    }

    pub fn shares(&self) -> &[Share] {
        self.sharing.as_ref().map_or(&[], |sharing| &sharing.shares)
    }

    /// Its owner, and then the others who share the address.
    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        let sharers = self.shares().iter().map(|share| &share.owner);
        self.owner.iter().chain(sharers.filter(|sharer| Some(*sharer) != self.owner.as_ref()))
    }

    pub fn is_for(&self, owner: &Owner) -> bool {
        self.owners().any(|listed| listed == owner)
    }

    /// The source that it counts in.
    pub fn source_id(&self) -> Option<SourceId> {
        Some(SourceId { kind: self.kind()?, pool: self.pool.clone().map(Into::into), family: self.address.family() })
    }

    pub fn namespace(&self) -> Option<&str> {
        let of_workload = self.placement.workload.as_deref().map(|workload| workload.namespace.as_str());
        self.owner.as_ref().and_then(Owner::namespace).or(of_workload)
    }

    /// An operator put it here for its owner, which overrides the choice of pool.
    pub fn is_granted(&self) -> bool {
        self.origin == Origin::Reserved || self.tenure.is_imported()
    }

    /// Whether the claim outlives an owner that had the address. `hold_for` is its pool's.
    pub fn is_kept(&self, hold_for: Option<Duration>) -> bool {
        self.is_granted() || self.policy != Policy::OnDelete || self.tenure.is_quarantined() || hold_for.is_some()
    }

    pub fn may_be_held_for_ever(&self) -> bool {
        self.placement.may_hold_for_ever(self.policy)
    }

    /// Whether `live` is the owner that ran on the address under another IPAM, and still does.
    pub fn is_on_foreign_owner(&self, live: &Live) -> bool {
        // An import says who has the address, though the owner may not show it. An adoption rests on what it shows.
        self.tenure == Tenure::Foreign
            && (self.origin != Origin::Adopted || live.holds(self.address))
            && live.is_foreign()
            && self.owner_uid.as_ref().is_none_or(|uid| *uid == live.uid)
    }

    /// Whether it only records that its owner was seen with an address from someone else.
    pub fn is_found(&self) -> bool {
        self.origin == Origin::Adopted && self.tenure == Tenure::Foreign
    }

    pub fn is_at_rest(&self) -> bool {
        self.handout == Handout::AtRest
    }

    /// The state while its owner does not have the address.
    pub fn idle_state(&self) -> ClaimState {
        match (self.origin, self.tenure) {
            (Origin::Reserved, _) => ClaimState::Reserved,
            (_, Tenure::Unconfirmed) => ClaimState::Pending,
            _ => ClaimState::Held,
        }
    }

    /// Whom it is for, as a table shows that.
    pub fn holder_in_one_word(&self) -> Option<String> {
        let Placement { workload, group, .. } = &self.placement;
        let workload = workload.as_ref().map(|it| format!("{}/{}/{}", it.kind.to_lowercase(), it.namespace, it.name));
        self.owner
            .as_ref()
            .map(ToString::to_string)
            .or(group.as_ref().map(|group| format!("group/{group}")))
            .or(workload)
    }

    /// Whom it is for, for messages.
    pub fn holder(&self) -> String {
        match (&self.owner, &self.placement.workload, &self.placement.group) {
            (Some(owner), _, _) => owner.to_string(),
            (None, _, Some(group)) => format!("group {group}"),
            (None, Some(workload), None) => workload.to_string(),
            (None, None, None) => "no one".into(),
        }
    }
}
