//! End-to-end tests against real Kubernetes. They are one binary, so that it is linked once.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![allow(clippy::float_cmp, reason = "Prometheus gives whole counts as floats")]

mod admission;
mod certificates;
mod chart;
mod demo;
mod fixtures;
mod nodes;
mod plugin;
mod pods;
mod pools;
mod real_nodes;
mod services;
mod serving;
mod soak;
mod stored;
mod testkit;
