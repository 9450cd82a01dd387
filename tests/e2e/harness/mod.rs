//! Runs the tests, with the command line and the output of `cargo test`.
//!
//! Rust's own harness cannot run one group of tests in turn while others run beside it, so this one takes its place.
//! Tests enter the [`registry`]. The [`runner`] divides the selected ones into batches: all the scenarios of one
//! set-up, or one stand-alone test. Each batch runs in a [`worker`] process, which owns the control plane. A failure
//! ends that process and its control plane, and a new worker takes the rest of the batch.

mod checks;
pub mod registry;
mod runner;
mod worker;

use std::process::ExitCode;

use anyhow::Result;
pub(crate) use registry::{scenarios, stand_alone};

pub fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first() {
        Some((first, names)) if first == worker::FLAG => Ok(worker::main(names)),
        _ => runner::main(),
    }
}
