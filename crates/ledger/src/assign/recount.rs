//! Holds the limits of a namespace against claims that other processes were writing at the same time.

use cadastre_core::{Refusal, Request};

use crate::{
    index::Index,
    ledger::Ledger,
    plan::Pick,
    settings::Safeguard,
    store::Stored,
    tenancy::{footprint_before, footprint_before_its_last_write, is_earned},
    uses::Uses,
};

/// Whether the claim that was just written for `pick` is within its namespace's limits, counting every earlier write.
///
/// It waits for the watch only under a quota, or where a shared source is running short.
pub(super) async fn is_within_limits<U: Uses>(
    ledger: &Ledger<U>,
    request: &Request,
    pick: &Pick,
    ours: &Stored,
) -> Result<bool, Refusal> {
    let claim = &ours.claim;
    let has_stayed = pick.reused().is_some_and(|old| old.claim.namespace() == claim.namespace());
    let is_its_own = has_stayed && ledger.read(|index| is_earned(index, claim, request));
    let is_in_doubt =
        |index: &Index<U>| footprint_before(index, ours).is_some_and(|footprint| footprint.needs_recount());
    if is_its_own || !ledger.settings.keeps(Safeguard::Recount) || !ledger.read(is_in_doubt) {
        return Ok(true);
    }
    ledger.until_delivered(ours).await?;
    Ok(ledger.read(|index| {
        let Some(mut footprint) = footprint_before(index, ours) else { return true };
        // A claim that is reused may be one that an earlier try wrote over the quota, and did not live to take back.
        if footprint.check_quota().is_err() {
            return false;
        }
        let siblings = claim.owner.iter().flat_map(|owner| index.claims_of(owner));
        let earlier_picks = siblings.filter(|(slot, other)| {
            let is_earlier = slot.stored().is_some_and(|stored| stored.revision < ours.revision);
            is_earlier && other.handout == claim.handout && other.source_id() == claim.source_id()
        });
        footprint.excuse(earlier_picks.count());
        // A renewal ties up nothing more. After a lost reply, though, a request reuses the claim that it made itself.
        let is_renewal = pick.reused().is_some_and(|old| old.claim.handout != claim.handout);
        let keeps_its_share = is_renewal || footprint.check_share().is_ok();
        (keeps_its_share && may_promise(index, request, pick, ours)) || !ledger.settings.keeps(Safeguard::FairShare)
    }))
}

/// A renewal is not excused here, since it may be the write that asks for the hold.
fn may_promise<U: Uses>(index: &Index<U>, request: &Request, pick: &Pick, ours: &Stored) -> bool {
    !pick.is_new_promise(index, request)
        || footprint_before_its_last_write(index, ours)
            .is_none_or(|footprint| footprint.check_promises(index, 1).is_ok())
}
