//! The claims that belong together, filed so that no question has to go through all of them.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_core::{Address, Claim, Family, Origin, Placement, Policy, Tenure, Text, Workload};

use super::slot::Slot;

/// A set of claims among which addresses can pass.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Circle {
    /// The claims of a workload, and those of the workloads that it is the top owner of.
    Workload(Text),
    /// A workload's addresses that can stand in for one another: of one family, and at one position.
    Alike(Text, Family, u8),
    /// The addresses that a workload has on one host, if it has a member on each.
    Post { workload: Text, host: Text },
    /// The claims of the interchangeable owners that name the controller with this UID, whatever lies above it.
    Controlled { uid: Text, namespace: Text },
    /// A group in one namespace. An imported claim may name none, and is filed under the empty one.
    Group { name: Text, namespace: Text },
    /// A group in every namespace, for the pools that allow that.
    SharedGroup(Text),
    /// The claims that one namespace has under one sharing key.
    Sharers { key: Text, namespace: Text },
}

impl Circle {
    pub fn workload(workload: &Workload) -> Self {
        Self::Workload(workload.to_string().into())
    }

    pub fn post((workload, host): (&Workload, &str)) -> Self {
        Self::Post { workload: workload.to_string().into(), host: host.into() }
    }

    pub fn controlled(placement: &Placement) -> Option<Self> {
        let (workload, controller) = placement.interchangeable_workload().zip(placement.controller.as_deref())?;
        Some(Self::Controlled { uid: controller.uid.as_str().into(), namespace: workload.namespace.as_str().into() })
    }

    pub fn group(name: &str, namespace: Option<&str>) -> Self {
        Self::Group { name: name.into(), namespace: namespace.unwrap_or_default().into() }
    }

    pub fn sharers(key: &str, namespace: Option<&str>) -> Self {
        Self::Sharers { key: key.into(), namespace: namespace.unwrap_or_default().into() }
    }

    pub fn alike(workload: &Workload, family: Family, position: u8) -> Self {
        Self::Alike(workload.to_string().into(), family, position)
    }

    fn all_of(claim: &Claim) -> impl Iterator<Item = Self> {
        let workloads = claim.placement.workload.iter().flat_map(|workload| {
            [Self::workload(workload), Self::alike(workload, claim.address.family(), claim.position)]
        });
        let groups = claim.placement.group.iter();
        let sharers = claim.sharing.iter().map(|sharing| Self::sharers(&sharing.key, claim.namespace()));
        workloads
            .chain(claim.placement.top.as_deref().map(Self::workload))
            .chain(claim.placement.post().map(Self::post))
            .chain(Self::controlled(&claim.placement))
            .chain(sharers)
            .chain(groups.flat_map(|name| [Self::group(name, claim.namespace()), Self::SharedGroup(name.clone())]))
    }
}

/// What a claim is to the others in its circle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// A live object has the address.
    Running,
    /// Its owner has the address, and is being deleted.
    Terminating,
    /// No one has the address, but a request for it may still land.
    Unsettled,
    /// Its owner ran under another IPAM, and only a read can tell whether it still does.
    Foreign,
    /// It is held, and may pass to another owner.
    Spare,
    /// It is held for one owner only, or is about to be freed.
    Idle,
}

impl Standing {
    pub const OCCUPIED: &[Self] = &[Self::Running, Self::Terminating];
    pub const ANY: &[Self] =
        &[Self::Running, Self::Terminating, Self::Unsettled, Self::Foreign, Self::Spare, Self::Idle];
    pub const VACANT: &[Self] = &[Self::Unsettled, Self::Foreign, Self::Spare, Self::Idle];

    pub fn of(slot: &Slot, claim: &Claim) -> Self {
        match claim.tenure {
            _ if slot.rightful_holder().is_some_and(|owner| owner.deleted.is_some()) => Self::Terminating,
            _ if !slot.holders().is_empty() => Self::Running,
            _ if !claim.is_at_rest() => Self::Unsettled,
            _ if claim.release_requested || claim.origin == Origin::Reserved => Self::Idle,
            Tenure::Foreign => Self::Foreign,
            Tenure::AwaitingOwner => Self::Spare,
            Tenure::Unconfirmed => Self::Idle,
            _ if claim.policy == Policy::OnDelete => Self::Idle,
            Tenure::Confirmed | Tenure::Held { .. } | Tenure::Quarantined { .. } => Self::Spare,
        }
    }
}

/// No set is empty. Most circles have one standing only, and an emptied set would keep its memory.
#[derive(Clone, Debug, Default)]
pub(super) struct Circles(BTreeMap<(Circle, Standing), BTreeSet<Address>>);

impl Circles {
    pub fn insert(&mut self, slot: &Slot, claim: &Claim) {
        for circle in Circle::all_of(claim) {
            self.0.entry((circle, Standing::of(slot, claim))).or_default().insert(claim.address);
        }
    }

    pub fn remove(&mut self, slot: &Slot, claim: &Claim) {
        for key in Circle::all_of(claim).map(|circle| (circle, Standing::of(slot, claim))) {
            if self.0.get_mut(&key).is_some_and(|set| set.remove(&claim.address) && set.is_empty()) {
                self.0.remove(&key);
            }
        }
    }

    pub fn sets(
        &self,
        circle: &Circle,
        standings: &'static [Standing],
    ) -> impl Iterator<Item = &BTreeSet<Address>> + use<'_> {
        let circle = circle.clone();
        standings.iter().filter_map(move |standing| self.0.get(&(circle.clone(), *standing)))
    }
}
