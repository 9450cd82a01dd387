//! One module for each subcommand.

pub mod assign;
pub mod check;
pub mod create;
pub mod delete;
pub mod describe;
pub mod explain;
pub mod export;
pub mod history;
pub mod import;
pub mod list;
mod outcome;
pub mod pools;
pub mod ranges;
pub mod reference;
pub mod release;
pub mod report;
pub mod reserve;
pub mod set_policy;
pub mod switch;
pub mod transfer;
pub mod validate;
pub mod version;
pub mod whois;

pub use outcome::Outcome;
