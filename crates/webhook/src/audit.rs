//! One JSON line on standard output for each change to the ledger, whatever the log level.

use std::io::Write;

use cadastre_core::Claim;
use cadastre_ledger::Action;
use serde_json::json;

pub fn write(action: Action, claim: &Claim) {
    if action == Action::Conflict {
        return;
    }
    let line = json!({
        "audit": action.as_str(),
        "time": jiff::Timestamp::now().to_string(),
        "address": claim.address.to_string(),
        "pool": claim.pool,
        "owner": claim.owner.as_ref().map(ToString::to_string),
        "requester": claim.requester.as_deref().unwrap_or("cadastre"),
    });
    // A closed pipe must not stop admission. One write keeps the line whole beside the log.
    std::io::stdout().write_all(format!("{line}\n").as_bytes()).ok();
}
