//! How a record says whose it is. The mark is its description, which NetBox can search and which needs no tag or custom
//! field to be set up:
//!
//! ```text
//! [cadastre east] drawn lb/edge #2 9f8e7d6c [c3e1.1b2c3d4e]
//! [cadastre east] range node/default [07aa.1b2c3d4e]
//! [cadastre east] in-use service/shop/web (lb/edge) [5d90.1b2c3d4e]
//! ```
//!
//! The last word has the record's *seal* and the cluster's *stamp*. These are a stored format: later versions must read
//! them.

use std::{fmt, hash::Hasher, str::FromStr};

use cadastre_core::{ClaimState, PoolId, PoolKind};

use crate::record::Key;

/// Every cluster's marks begin with this.
pub const OPENING: &str = "[cadastre ";
/// NetBox's limit, in characters.
const LONGEST_DESCRIPTION: usize = 200;
/// In place of the seal of a prefix that is being drawn, and so is not known yet.
const NOT_SEALED: &str = "new";

/// It is in lower case, since NetBox's search ignores case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterName(String);

impl FromStr for ClusterName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_.".contains(c);
        let is_valid = (1..=63).contains(&text.len()) && text.chars().all(is_allowed);
        is_valid.then(|| Self(text.into())).ok_or("use up to 63 lower-case letters, digits, '-', '_' and '.'")
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Tells a cluster or a pool from an earlier one of the same name.
pub fn stamp(uid: &str) -> String {
    uid.chars().take(8).collect()
}

/// Ties a mark to one prefix or address in one VRF. So a record that someone has cloned, or has edited to mean other
/// addresses, is no longer taken for ours.
fn seal(Key { range, vrf, .. }: Key) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(format!("{} {} {}", range.first_ip(), range.last_ip(), vrf.unwrap_or(0)).as_bytes());
    let hash = hasher.finish();
    format!("{:04x}", (hash ^ (hash >> 16) ^ (hash >> 32) ^ (hash >> 48)) & 0xffff)
}

/// The cluster that wrote a mark.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    pub name: ClusterName,
    pub stamp: String,
}

impl Author {
    /// What the descriptions of every cluster of this name start with.
    pub fn opening(&self) -> String {
        format!("{OPENING}{}]", self.name)
    }

    /// What this cluster's own descriptions end with.
    pub fn closing(&self) -> String {
        format!(".{}]", self.stamp)
    }

    /// The text as NetBox will store it. Otherwise it would differ from the record, and be written again and again.
    fn describe(&self, about: &str, seal: &str) -> String {
        let end = format!(" [{seal}{}", self.closing());
        let start = format!("{} {about}", self.opening());
        let mut start: Vec<char> = start.chars().map(|c| if c.is_control() { '?' } else { c }).collect();
        let room = LONGEST_DESCRIPTION - end.chars().count();
        if start.len() > room {
            start.truncate(room - 1);
            start.push('…');
        }
        String::from_iter(start) + &end
    }

    /// `key` is `None` in the request that draws it.
    pub fn describe_drawn(&self, drawn: &Drawn, key: Option<Key>) -> String {
        let about = format!("drawn {} #{} {}", short_name(&drawn.pool), drawn.number, drawn.pool_stamp);
        self.describe(&about, &key.map_or(NOT_SEALED.into(), seal))
    }

    pub fn describe_range(&self, of: &str, key: Key) -> String {
        self.describe(&format!("range {of}"), &seal(key))
    }

    pub fn describe_claim(&self, state: ClaimState, holder: &str, pool: Option<&PoolId>, key: Key) -> String {
        let pool = pool.map(|pool| format!(" ({})", short_name(pool))).unwrap_or_default();
        self.describe(&format!("{state} {holder}{pool}"), &seal(key))
    }
}

/// As the plugin names a pool.
pub fn short_name(pool: &PoolId) -> String {
    format!("{}/{}", pool.kind, pool.name)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drawn {
    pub pool: PoolId,
    /// Counts the pool's draws from 1. A range that the pool has taken over from an earlier one has 0.
    pub number: u32,
    pub pool_stamp: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Drawn(Drawn),
    /// A range that is written in the spec of this pool or ServiceCIDR.
    Range(String),
    /// A node block or an address.
    Claim,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub author: Author,
    pub subject: Subject,
    /// Only a prefix that has just been drawn is not.
    pub is_sealed: bool,
}

impl Mark {
    /// `None` for a description that no cluster would have written on this record.
    pub fn read(description: &str, key: Key) -> Option<Self> {
        let (name, rest) = description.strip_prefix(OPENING)?.split_once("] ")?;
        let (about, end) = rest.strip_suffix(']')?.rsplit_once(" [")?;
        let (its_seal, stamp) = end.split_once('.')?;
        let subject = match about.split_whitespace().collect::<Vec<_>>()[..] {
            ["range", of] => Subject::Range(of.into()),
            ["drawn", pool, number, pool_stamp] => {
                let (kind, name) = pool.split_once('/')?;
                let kind = PoolKind::ALL.into_iter().find(|known| known.to_string() == kind)?;
                let (pool, number) = (PoolId { kind, name: name.into() }, number.strip_prefix('#')?.parse().ok()?);
                Subject::Drawn(Drawn { pool, number, pool_stamp: pool_stamp.into() })
            }
            [state, ..] if ClaimState::ALL.iter().any(|known| known.as_str() == state) => Subject::Claim,
            _ => return None,
        };
        let (author, is_sealed) = (Author { name: name.parse().ok()?, stamp: stamp.into() }, its_seal == seal(key));
        let is_new = its_seal == NOT_SEALED && matches!(subject, Subject::Drawn(_));
        (is_sealed || is_new).then_some(Self { author, subject, is_sealed })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        fixture::{east, key, pool_id},
        record::Table,
    };

    #[test]
    fn the_stored_forms_are_written_and_read_on_their_own_record_only() {
        let (own, drawn) = (
            key(Table::Prefixes, "10.0.0.0/24"),
            Drawn { pool: pool_id(), number: 2, pool_stamp: stamp("9f8e7d6c-0000") },
        );
        for (written, about, subject) in [
            (east().describe_drawn(&drawn, Some(own)), "drawn lb/edge #2 9f8e7d6c", Subject::Drawn(drawn)),
            (east().describe_range("node/default", own), "range node/default", Subject::Range("node/default".into())),
            (
                east().describe_claim(ClaimState::InUse, "node/a", Some(&pool_id()), own),
                "in-use node/a (lb/edge)",
                Subject::Claim,
            ),
        ] {
            assert_eq!(written, format!("[cadastre east] {about} [1ad2.cccccccc]"));
            assert_eq!(Mark::read(&written, own), Some(Mark { author: east(), subject, is_sealed: true }));
            for other in
                [key(Table::Prefixes, "10.0.0.0/23"), key(Table::Prefixes, "10.0.1.0/24"), Key { vrf: Some(1), ..own }]
            {
                assert_eq!(Mark::read(&written, other), None);
            }
            for edited in [
                format!("{written} NET-112"),
                format!("was {written}"),
                written.to_uppercase(),
                written.replace("1ad2", ""),
            ] {
                assert_eq!(Mark::read(&edited, own), None, "{edited}");
            }
        }
        assert!(!Mark::read("[cadastre east] drawn lb/edge #2 9f8e7d6c [new.cccccccc]", own).unwrap().is_sealed);
        assert_eq!(Mark::read("[cadastre east] range lb/edge [new.cccccccc]", own), None);
    }

    #[test]
    fn the_longest_names_leave_a_drawn_mark_whole() {
        let (author, own) =
            (Author { name: "c".repeat(63).parse().unwrap(), ..east() }, key(Table::Prefixes, "fd00::/64"));
        let pool = PoolId { kind: PoolKind::Service, name: "p".repeat(63) };
        let drawn = Drawn { pool, number: u32::MAX, pool_stamp: stamp(&"b".repeat(36)) };
        assert_eq!(Mark::read(&author.describe_drawn(&drawn, Some(own)), own).unwrap().subject, Subject::Drawn(drawn));
    }

    proptest! {
        #[test]
        fn no_holder_can_change_a_mark_or_break_netboxs_limits(holder in "(\\PC|[\\x00-\\x20]| \\[){0,300}") {
            let own = key(Table::Addresses, "10.0.0.1");
            let description = east().describe_claim(ClaimState::Held, &holder, None, own);
            prop_assert_eq!(Mark::read(&description, own), Some(Mark { author: east(), subject: Subject::Claim, is_sealed: true }));
            prop_assert!(description.chars().count() <= LONGEST_DESCRIPTION && !description.contains('\0'));
        }

        #[test]
        fn any_description_is_read_without_a_panic(rest in "(drawn |lb/|#|\\.|\\] | \\[new|\\PC){0,12}\\]?") {
            Mark::read(&format!("{OPENING}east] {rest}"), key(Table::Prefixes, "10.0.0.0/24"));
        }
    }
}
