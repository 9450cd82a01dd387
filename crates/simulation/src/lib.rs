//! The real hooks, controllers, upkeep and plugin edits, in several processes, against a simulated API server.
//!
//! A seed decides everything: the pools, the requests, the faults and the order of steps. Time is simulated, so a run
//! of many minutes takes milliseconds. `docs/development/simulation.md` says what is modelled. This crate has
//! only tests.

#![cfg(test)]

mod api_server;
mod balancers;
mod callers;
mod checker;
mod connection;
mod history;
mod holds;
mod operator;
mod process;
mod profile;
mod run;
mod scene;
mod scheduler;
mod scripted;
mod seeds;
mod state;
mod tenants;
mod workloads;
mod world;
