//! NetBox's prefixes, IP addresses and IP ranges, in the core's terms.

use cadastre_core::{Address, Range};
use serde::Deserialize;

use crate::mark::{Author, Mark};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table {
    Prefixes,
    Addresses,
    Ranges,
}

impl Table {
    pub const fn path(self) -> &'static str {
        match self {
            Self::Prefixes => "ipam/prefixes/",
            Self::Addresses => "ipam/ip-addresses/",
            Self::Ranges => "ipam/ip-ranges/",
        }
    }

    /// NetBox lists several times as fast when it is asked for few fields.
    pub const fn fields(self) -> &'static str {
        match self {
            Self::Prefixes => "id,prefix,vrf,status,description",
            Self::Addresses => "id,address,vrf,status,description",
            Self::Ranges => "id,start_address,end_address,vrf,status,description,mark_populated",
        }
    }
}

/// The id of a VRF, or `None` for the global table.
pub type Vrf = Option<i64>;

/// What NetBox allows only once, where it enforces unique addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub table: Table,
    pub range: Range,
    pub vrf: Vrf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub id: i64,
    pub key: Key,
    pub status: String,
    pub description: String,
    /// An IP range inside which NetBox takes no IP address.
    pub is_populated: bool,
}

impl Record {
    pub fn mark(&self) -> Option<Mark> {
        Mark::read(&self.description, self.key)
    }

    /// Its mark, if that is from this cluster or from another of its name.
    pub fn mark_of(&self, us: &Author) -> Option<Mark> {
        self.mark().filter(|mark| mark.author.name == us.name)
    }
}

#[derive(Deserialize)]
pub struct Reference {
    pub id: i64,
}

#[derive(Deserialize)]
struct Choice {
    value: String,
}

/// A record of any of the tables, as the API writes it.
#[derive(Deserialize)]
pub struct Wire {
    id: i64,
    prefix: Option<String>,
    address: Option<String>,
    start_address: Option<String>,
    end_address: Option<String>,
    vrf: Option<Reference>,
    status: Option<Choice>,
    #[serde(default)]
    description: String,
    #[serde(default)]
    mark_populated: bool,
}

impl Wire {
    /// `None` for what no pool could hold, such as an IPv4 address mapped into IPv6.
    pub fn read(self, table: Table) -> Option<Record> {
        // The mask of an address is that of its subnet.
        let host = |text: Option<String>| text?.split('/').next()?.parse::<Range>().ok();
        let range = match table {
            Table::Prefixes => Address::as_stored(&self.prefix?)?.range(),
            Table::Addresses => host(self.address)?,
            Table::Ranges => {
                Range::between(host(self.start_address)?.first_ip(), host(self.end_address)?.last_ip()).ok()?
            }
        };
        Some(Record {
            id: self.id,
            key: Key { table, range, vrf: self.vrf.map(|vrf| vrf.id) },
            status: self.status.map(|status| status.value).unwrap_or_default(),
            description: self.description,
            is_populated: self.mark_populated,
        })
    }
}

/// A range as NetBox writes a prefix, with its length even if it is one address.
pub fn cidr(range: Range) -> String {
    format!("{}/{}", range.first_ip(), range.enclosing_prefix_len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_table_gives_the_addresses_that_its_record_stands_for() {
        for (table, json, range) in [
            (Table::Prefixes, json!({"id": 1, "prefix": "10.0.0.0/24"}), "10.0.0.0/24"),
            (Table::Prefixes, json!({"id": 1, "prefix": "10.0.0.7/32"}), "10.0.0.7"),
            (Table::Addresses, json!({"id": 1, "address": "10.0.0.7/24"}), "10.0.0.7"),
            (Table::Addresses, json!({"id": 1, "address": "fd00::7/64"}), "fd00::7"),
            (
                Table::Ranges,
                json!({"id": 1, "start_address": "10.0.0.7/24", "end_address": "10.0.0.9/24"}),
                "10.0.0.7-10.0.0.9",
            ),
        ] {
            assert_eq!(Wire::deserialize(json).unwrap().read(table).unwrap().key.range.to_string(), range);
        }
    }

    proptest! {
        #[test]
        fn any_record_is_read_without_a_panic(a in "[0-9a-f:./-]{0,20}", b in "(10\\.0\\.0\\.[0-9]|::[0-9]|\\PC{0,4})(/[0-9]{0,3})?") {
            for table in [Table::Prefixes, Table::Addresses, Table::Ranges] {
                let json = json!({"id": 1, "prefix": b, "address": a, "start_address": b, "end_address": a});
                Wire::deserialize(json).unwrap().read(table);
            }
        }
    }
}
