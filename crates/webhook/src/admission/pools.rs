//! Pool creates and edits: the checks that need more than the one object.

use cadastre_api::PoolRecord;
use cadastre_core::{Kind, Reason, Refusal};

use super::review::Call;
use crate::context::Context;

pub fn validate(context: &Context, call: &mut Call) -> Result<(), Refusal> {
    let kind = Kind::ALL.into_iter().find(|kind| kind.pool_kind() == call.kind.kind);
    let kind = kind.ok_or_else(|| Reason::Invalid.because(format!("{:?} is not a kind of pool", call.kind.kind)))?;
    // Even a broken pool must take a label, or lose its finalizer.
    if call.operation == "UPDATE" && call.object["spec"] == call.old_object["spec"] {
        return Ok(());
    }
    let new = PoolRecord::read(kind, &call.object).pool;
    let old = call.old_object.is_object().then(|| PoolRecord::read(kind, &call.old_object).pool);
    call.warnings = context.ledger.index().review_pool(&new, old.as_ref())?;
    Ok(())
}
