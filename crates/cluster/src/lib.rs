//! The real API server, as the ledger's store and as the watches that feed its index. It is internal to this workspace.

mod connection;
mod decode;
mod events;
mod feeds;
mod health;
mod history;
mod pages;
mod paths;
mod store;

#[cfg(test)]
mod decode_tests;

pub use connection::client_config;
pub use decode::record;
pub use feeds::{Onlooker, Position, follow, follow_and_record, list, list_and_show};
pub use health::Health;
pub use history::{HistoryPages, WatchCache};
pub use pages::{TIMEOUT, bounded, for_each_listed};
pub use paths::{collection, collection_of, crd_of};
pub use store::ApiServer;
