//! Planning several requests in a row without writing anything.

use std::sync::Arc;

use cadastre_core::{Live, Request};

use super::claim::give;
use crate::{ledger::Ledger, plan::Pick, store::Store, uses::Uses};

/// Changes this process's index as if the request had been given its picks and `object` had been stored with them, so
/// that the next plan comes after it.
///
/// The index no longer agrees with the store afterwards, so this is only for a process that writes nothing.
pub fn suppose_given<U: Uses>(ledger: &Ledger<U>, request: &Request, picks: &[Pick], object: Live) {
    let (token, now) = (ledger.fresh_token(), ledger.store().now());
    let addresses = picks.iter().map(|pick| pick.address).collect();
    let holder = Arc::new(Live { owner: request.owner.clone(), addresses, ..object });
    for pick in picks {
        let transition = give(ledger, request, &token, pick);
        let renewed = pick.reused().map(|old| transition.applied_to(&old.claim));
        if let Some(claim) = renewed.or_else(|| transition.first_claim().cloned()) {
            ledger.update(|index| index.suppose(claim, &holder, now));
        }
    }
}
