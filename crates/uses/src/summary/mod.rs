//! What a tenant sees. This is pure.
//!
//! Pools and claims belong to no namespace, so RBAC shows a tenant all of them or none. The replicas therefore
//! [`publish`] two kinds of summary, and the plugin builds a [`view`] from them, which is an index like any other.
//!
//! A pool's counts change with every create, so they stand once, in the pool's summary. Anyone may get that by name,
//! but may not list them, and its name is the pool's UID. A namespace's summary has the names that concern it.

pub mod publish;
pub mod view;

#[cfg(test)]
mod tests;
