//! End-to-end tests against real Kubernetes. They are one binary, so that it is linked once.

// A test that nobody has registered is dead code, and must not go unnoticed.
#![deny(dead_code)]
#![allow(unexpected_cfgs, reason = "inventory's macro names a system that our compiler does not know")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![allow(clippy::float_cmp, reason = "Prometheus gives whole counts as floats")]
#![allow(clippy::wildcard_imports, reason = "Clippy allows them in tests, but knows only the usual harness")]

mod admission;
mod api_servers;
mod certificates;
mod chart;
mod demo;
mod fixtures;
mod harness;
mod history;
mod installs;
mod later_webhooks;
mod load_balancers;
mod metallb;
mod multus;
mod netbox;
mod nodes;
mod plugin;
mod pods;
mod pools;
mod real_nodes;
mod robustness;
mod services;
mod serving;
mod soak;
mod stored;
mod tenants;
mod testkit;

fn main() -> anyhow::Result<std::process::ExitCode> {
    harness::main()
}
