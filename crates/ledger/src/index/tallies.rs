//! Running counts of the claims in each source, and of each namespace's claims there.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_core::{Address, Claim, ClaimState, Origin, Policy, SourceId};

use super::slot::Slot;

/// Reservations are an operator's word, so they are in none of the counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// In use, pending and held.
    pub total: usize,
    pub pending: BTreeSet<Address>,
    pub held: BTreeSet<Address>,
    pub reserved: BTreeSet<Address>,
    /// In use by an owner that is being deleted.
    pub terminating: BTreeSet<Address>,
    /// How many are in use or pending under each policy, and may be held for ever afterwards.
    for_ever_under: [usize; 3],
    /// How many are held under each policy, leaving out those that an operator has placed.
    held_under: [usize; 3],
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Add,
    Remove,
}

impl Step {
    fn count(self, count: &mut usize) {
        match self {
            Self::Add => *count += 1,
            Self::Remove => *count -= 1,
        }
    }

    fn file(self, set: &mut BTreeSet<Address>, address: Address) {
        match self {
            Self::Add => set.insert(address),
            Self::Remove => set.remove(&address),
        };
    }
}

impl Tally {
    pub fn in_use(&self) -> usize {
        self.total - self.pending.len() - self.held.len()
    }

    /// How many are held for another reason than that the pool's own policy says so: an annotation, or a timed hold.
    pub fn held_beyond(&self, of_pool: Policy) -> usize {
        self.held_under[Policy::OnDelete as usize] + beyond(self.held_under, of_pool)
    }

    /// How many are not held yet, and may be held for ever because an annotation asks for more than the pool's policy.
    pub fn promised_beyond(&self, of_pool: Policy) -> usize {
        beyond(self.for_ever_under, of_pool)
    }

    fn change(&mut self, step: Step, slot: &Slot, claim: &Claim) {
        let (address, state) = (claim.address, slot.state());
        if slot.rightful_holder().is_some_and(|owner| owner.deleted.is_some()) {
            step.file(&mut self.terminating, address);
        }
        if claim.origin == Origin::Reserved {
            return step.file(&mut self.reserved, address);
        }
        step.count(&mut self.total);
        if state == ClaimState::Pending {
            step.file(&mut self.pending, address);
        }
        if state == ClaimState::Held {
            step.file(&mut self.held, address);
            if !claim.is_granted() {
                step.count(&mut self.held_under[claim.policy as usize]);
            }
        } else if claim.may_be_held_for_ever() {
            step.count(&mut self.for_ever_under[claim.policy as usize]);
        }
    }
}

fn beyond(by_policy: [usize; 3], policy: Policy) -> usize {
    by_policy.iter().skip(policy as usize + 1).sum()
}

type BySource = BTreeMap<SourceId, Tally>;

#[derive(Clone, Debug, Default)]
pub struct Tallies {
    of_all: BySource,
    of_namespaces: BTreeMap<String, BySource>,
    /// A reservation may be for no one, and may span several sources.
    reservations: BTreeSet<Address>,
}

fn change_in(tallies: &mut BySource, id: &SourceId, step: Step, slot: &Slot, claim: &Claim) {
    let tally = tallies.entry(id.clone()).or_default();
    tally.change(step, slot, claim);
    if tally.total == 0 && tally.reserved.is_empty() {
        tallies.remove(id);
    }
}

impl Tallies {
    pub fn of_source(&self, id: &SourceId) -> Option<&Tally> {
        self.of_all.get(id)
    }

    pub fn of(&self, namespace: &str, id: &SourceId) -> Option<&Tally> {
        self.of_namespaces.get(namespace)?.get(id)
    }

    pub fn of_namespace(&self, namespace: &str) -> impl Iterator<Item = (&SourceId, &Tally)> + use<'_> {
        self.of_namespaces.get(namespace).into_iter().flatten()
    }

    /// The namespaces that have any claim.
    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.of_namespaces.keys()
    }

    pub fn reservations(&self) -> &BTreeSet<Address> {
        &self.reservations
    }

    pub(super) fn change(&mut self, step: Step, slot: &Slot, claim: &Claim) {
        if claim.origin == Origin::Reserved {
            step.file(&mut self.reservations, claim.address);
        }
        let Some(id) = claim.source_id() else { return };
        change_in(&mut self.of_all, &id, step, slot, claim);
        let Some(namespace) = claim.namespace() else { return };
        let tallies = self.of_namespaces.entry(namespace.into()).or_default();
        change_in(tallies, &id, step, slot, claim);
        if tallies.is_empty() {
            self.of_namespaces.remove(namespace);
        }
    }
}
