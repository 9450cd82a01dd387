//! Warnings about writes. The plugin's own review and the webhook's often say the same, and each is printed once.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use super::{streams::warn, words::abridged};

/// An import can have one for each of thousands of claims.
const MOST_SHOWN: usize = 20;
/// The API server may cut a warning to this many characters, so only these can be compared.
const COMPARED: usize = 256;

static SEEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

fn seen() -> MutexGuard<'static, BTreeSet<String>> {
    SEEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn warn_once(message: impl AsRef<str>) {
    let (message, mut seen) = (message.as_ref(), seen());
    if seen.insert(message.chars().take(COMPARED).collect()) && seen.len() <= MOST_SHOWN {
        warn(abridged(message));
    }
}

/// Says how many warnings were not shown, if any. It is called once, as the command ends.
pub fn count_unshown_warnings() {
    let unshown = seen().len().saturating_sub(MOST_SHOWN);
    if unshown > 0 {
        warn(format!("and {unshown} more"));
    }
}
