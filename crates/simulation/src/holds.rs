//! Judges holds: none is lost that a replica could know of, and none rests on a rejected request.

use std::collections::BTreeMap;

use cadastre_core::{Address, Claim, Live, Origin, Owner, Policy, Text};
use tokio::time::Instant;

use cadastre_ledger::Stored;

use crate::profile::GRACE;

/// What has really happened under one claim, from its creation.
#[derive(Default)]
struct Story {
    written: Option<Instant>,
    was_used: bool,
    /// A request made it hold for longer, and no object has used it since.
    is_prolonged: bool,
    tenure: Option<Tenure>,
}

/// One object's time on the address.
struct Tenure {
    uid: Text,
    tokens: Text,
    /// The object, its pool and its claim said `Never` throughout, and no operator has stepped in.
    is_for_ever: bool,
    /// When each replica's watch first showed it.
    shown: BTreeMap<String, Instant>,
}

#[derive(Default)]
pub struct Holds {
    stories: BTreeMap<Address, Story>,
    ever_had: Vec<(Owner, Address)>,
}

fn carries(tokens: &str, claim: &Claim) -> bool {
    tokens.split(',').any(|token| claim.handout.token() == Some(token))
}

impl Holds {
    pub fn written(&mut self, by_an_operator: bool, old: Option<&Stored>, new: &Claim) {
        let Some(Stored { claim: old, .. }) = old else {
            self.stories.insert(new.address, Story { written: Some(Instant::now()), ..Story::default() });
            return;
        };
        // A hold stays a true one when it passes to a sibling.
        let was_used = self.owner_has_had(old);
        let story = self.stories.entry(new.address).or_default();
        let is_handout = new.handout.token().is_some() && new.handout.token() != old.handout.token();
        let holds_longer =
            (new.tenure.was_used() && new.policy > old.policy) || (old.release_requested && !new.release_requested);
        story.written = Some(Instant::now());
        // An operator may keep what they like.
        story.was_used |= was_used || (by_an_operator && new.policy != old.policy);
        story.is_prolonged |= is_handout && holds_longer;
        story.tenure.take_if(|_| by_an_operator);
    }

    /// With a claim or without. A watch that lags may show it on the address after a namesake has asked for that.
    pub fn has(&mut self, address: Address, live: &Live) {
        if !self.ever_had.iter().any(|(owner, had)| *had == address && *owner == live.owner) {
            self.ever_had.push((live.owner.clone(), address));
        }
    }

    pub fn in_use(&mut self, address: Address, live: &Live, is_for_ever: bool) {
        self.has(address, live);
        let story = self.stories.entry(address).or_default();
        (story.was_used, story.is_prolonged) = (true, false);
        // An earlier tenure's weaker policy may still be on its way to the claim.
        let was_for_ever = story.tenure.as_ref().is_none_or(|tenure| tenure.is_for_ever);
        story.tenure.take_if(|tenure| tenure.uid != live.uid);
        let tenure = story.tenure.get_or_insert_with(|| Tenure {
            uid: live.uid.clone(),
            tokens: live.tokens.clone(),
            is_for_ever: was_for_ever,
            shown: BTreeMap::new(),
        });
        tenure.is_for_ever &= is_for_ever && tenure.tokens == live.tokens;
    }

    pub fn shown(&mut self, replica: &str, live: &Live) {
        for address in &live.addresses {
            let tenure = self.stories.get_mut(address).and_then(|story| story.tenure.as_mut());
            if let Some(tenure) = tenure.filter(|tenure| tenure.uid == live.uid && tenure.tokens == live.tokens) {
                tenure.shown.entry(replica.into()).or_insert_with(Instant::now);
            }
        }
    }

    /// Whether `replica` is wrong to ask now for the deletion of this, the claim's current version.
    pub fn forbids_freeing(&self, replica: &str, claim: &Claim) -> bool {
        let story = &self.stories[&claim.address];
        let is_recent = |moment: Option<&Instant>| moment.is_some_and(|moment| moment.elapsed() < GRACE);
        // It cannot know of an owner that its watch skipped, or kept back for the whole grace.
        let is_earned = story.tenure.as_ref().filter(|tenure| tenure.is_for_ever).is_some_and(|tenure| {
            let could_know = is_recent(tenure.shown.get(replica)) || is_recent(story.written.as_ref());
            claim.policy == Policy::Never && (claim.tenure.was_used() || (carries(&tenure.tokens, claim) && could_know))
        });
        let is_awaited = claim.tenure.is_imported() && !self.owner_has_had(claim);
        (claim.origin == Origin::Reserved || is_awaited || is_earned) && !claim.release_requested
    }

    pub fn is_earned(&self, claim: &Claim) -> bool {
        let story = &self.stories[&claim.address];
        (story.was_used || self.owner_has_had(claim) || claim.origin != Origin::Assigned) && !story.is_prolonged
    }

    fn owner_has_had(&self, claim: &Claim) -> bool {
        self.ever_had.iter().any(|(owner, address)| {
            *address == claim.address && claim.owner.as_ref().is_some_and(|it| it.is_same_object(owner))
        })
    }
}
