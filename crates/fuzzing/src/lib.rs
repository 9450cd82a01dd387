//! Input generators for the tests of the parsers. They share no code with the parsers.
//!
//! Random bytes seldom get past a parser's first check. So these make valid input, together with
//! what it means, and then harm it a little: [`mutated`] for text and [`damaged`] for JSON.

mod harm;
mod valid;

pub use harm::{any_json, damaged, mutated};
pub use valid::{Written, ip, name, pool_spec, range, spelled_ip};
