//! Gives blocks to the nodes that have none: those that were there before us, were admitted during an outage, or are
//! waiting for a pool or a label.

use std::{collections::BTreeSet, time::Duration};

use cadastre_core::{Owner, Reason, Refusal};
use cadastre_ledger::{
    Changed,
    assign::Mode,
    queue::{self, Lane, Next, Reconciler},
};
use parking_lot::Mutex;

use super::serve::{Failure, serve};
use crate::{
    admission::Options,
    watched::{Index, Ledger},
};

const LONGEST_RETRY: Duration = Duration::from_secs(30);
const EVENT_RETRY: Duration = Duration::from_secs(2);
/// This is for a node that only a change to itself, a pool or its reservations can help, which wakes it anyway.
const UNTIL_SOMETHING_CHANGES: Duration = Duration::from_mins(10);

/// Serves each blockless node as soon as that is possible. Never returns.
///
/// Every replica runs this, and they race for the same nodes, which [`serve`] allows.
pub async fn run(ledger: &Ledger, options: &Options) {
    queue::run(ledger, NodeBlocks { ledger, options, short_of_room: Mutex::default() }).await;
}

struct NodeBlocks<'a> {
    ledger: &'a Ledger,
    options: &'a Options,
    /// The nodes that a freed block is worth one more try for.
    short_of_room: Mutex<BTreeSet<Owner>>,
}

impl NodeBlocks<'_> {
    fn affected_by(&self, index: &Index, change: &Changed) -> Vec<Owner> {
        let blockless = index.uses.nodes.blockless();
        match change {
            Changed::Everything | Changed::Layout => blockless.iter().cloned().collect(),
            Changed::Owner(node) => blockless.get(node).into_iter().cloned().collect(),
            Changed::Address(block) if block.is_block() => match index.space().get(*block) {
                None => std::mem::take(&mut *self.short_of_room.lock()).into_iter().collect(),
                // Each try renews the claim, so one that is not at rest would wake the node for ever.
                Some(slot) => {
                    let granted = slot.claim().filter(|claim| claim.is_granted() && claim.is_at_rest());
                    granted.and_then(|claim| blockless.get(claim.owner.as_ref()?)).into_iter().cloned().collect()
                }
            },
            Changed::Address(_) | Changed::Namespace(_) | Changed::Pool(_) | Changed::DefaultRange => Vec::new(),
        }
    }
}

impl Reconciler for NodeBlocks<'_> {
    type Key = Owner;
    const JOB: &'static str = "give a node its blocks";
    const FIRST_RETRY: Duration = Duration::from_millis(100);

    fn affected(&self, changes: &[Changed]) -> Vec<(Owner, Lane)> {
        let mut keys = Vec::new();
        for change in changes {
            // A node that has just come need not wait behind thousands that are only being tried again.
            let lane = if matches!(change, Changed::Owner(_) | Changed::Everything) { Lane::Due } else { Lane::Poll };
            keys.extend(self.ledger.read(|index| self.affected_by(index, change)).into_iter().map(|node| (node, lane)));
        }
        // Each replica has an order of its own, so that they seldom serve the same node at once.
        self.ledger.random().shuffle(&mut keys);
        keys
    }

    async fn reconcile(&self, owner: &Owner) -> Next {
        let node =
            self.ledger.read(|index| index.live(owner).filter(|node| node.can_gain && node.deleted.is_none()).cloned());
        // It is noted before the try, so that a block which is freed meanwhile is not missed.
        self.short_of_room.lock().insert(owner.clone());
        let failure =
            if node.is_some() { serve(self.ledger, self.options, owner, Mode::Write).await.err() } else { None };
        let is_hopeless = |refusal: &Refusal| matches!(refusal.reason, Reason::NoPool | Reason::WaitingForLabels);
        if !matches!(&failure, Some(Failure::NotAvailable(refusal)) if !is_hopeless(refusal)) {
            self.short_of_room.lock().remove(owner);
        }
        let cluster = self.ledger.store();
        match node.zip(failure) {
            None => Next::Done,
            Some((_, Failure::Raced)) => Next::Raced { longest: LONGEST_RETRY },
            Some((node, Failure::NotAvailable(refusal))) => {
                let wait = if is_hopeless(&refusal) { UNTIL_SOMETHING_CHANGES } else { LONGEST_RETRY };
                let is_told = cluster.warn(&node, "CIDRNotAvailable", &refusal.message).await;
                Next::After(if is_told { wait } else { EVENT_RETRY }, Lane::Slow)
            }
            Some((node, Failure::Failed(why))) => {
                cluster.warn(&node, "CIDRAssignmentFailed", &format!("{why}; Cadastre keeps trying")).await;
                Next::Retry { why, longest: LONGEST_RETRY, lane: Lane::Due }
            }
        }
    }
}
