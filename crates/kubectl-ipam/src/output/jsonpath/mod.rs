//! kubectl's dialect of `-o jsonpath`.
//!
//! jsonpath-rust parses and evaluates paths as RFC 9535 writes them. kubectl spells some paths differently, and puts
//! them into templates, so this module respells the paths and expands the templates.

mod path;
mod scan;
mod script;

#[cfg(test)]
mod tests;

pub use path::Path;
pub(super) use scan::split;
pub use script::Script;
