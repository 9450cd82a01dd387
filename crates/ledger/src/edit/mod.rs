//! An operator's changes to claims. In a dry run, each checks the same things and writes nothing.
//!
//! # Guarantees
//!
//! Each is safe beside running replicas, and none takes an address from a live object.
//!
//! # Assumptions
//!
//! The index may be as old as the process, and nothing is assumed about how long a claim has stood. So only a claim at
//! rest is freed or passed on here. On any other, an operator's wish is recorded for a replica to carry out.
//!
//! # Races that they close
//!
//! A claim is read before its owner, and written under the version that was read. An owner that takes the address
//! before the second read is seen. One that takes it later has changed the version, so the write fails.

mod discrepancy;
mod held;
mod place;
mod retry;

#[cfg(test)]
mod tests;

pub use discrepancy::{Discrepancy, Repair, Scales};
pub use held::{Released, release, set_policy, transfer};
pub use place::{Placed, check_placing, place};
