//! What tells one row from another, and puts the rows in order.

use cadastre_core::{Address, Owner};

use crate::entry::Entry;

pub fn key(entry: &Entry) -> (Address, Option<Owner>) {
    (entry.claim.address, entry.claim.owner.clone())
}
