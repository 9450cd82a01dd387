//! How a record says whose it is. The mark is the start of its description, which NetBox can search and which needs no
//! tag or custom field to be set up:
//!
//! ```text
//! [cadastre east] drawn lb/edge #2 1b2c3d4e.9f8e7d6c
//! [cadastre east] range node/default
//! [cadastre east] in-use service/shop/web (lb/edge)
//! ```
//!
//! These are a stored format: later versions must read them.

use std::{fmt, str::FromStr};

use cadastre_core::{ClaimState, PoolId, PoolKind};

/// Every cluster's marks begin with this.
pub const OPENING: &str = "[cadastre ";
/// NetBox's limit, in characters.
const LONGEST_DESCRIPTION: usize = 200;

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

impl ClusterName {
    /// What each of the cluster's descriptions starts with.
    pub fn mark(&self) -> String {
        format!("{OPENING}{self}]")
    }

    pub fn describe_drawn(&self, Drawn { pool, number, stamp }: &Drawn) -> String {
        format!("{} drawn {} #{number} {}.{}", self.mark(), short_name(pool), stamp.cluster, stamp.pool)
    }

    pub fn describe_range(&self, of: &str) -> String {
        fitted(&format!("{} range {of}", self.mark()))
    }

    pub fn describe_claim(&self, state: ClaimState, holder: &str, pool: Option<&PoolId>) -> String {
        let pool = pool.map(|pool| format!(" ({})", short_name(pool))).unwrap_or_default();
        fitted(&format!("{} {state} {holder}{pool}", self.mark()))
    }
}

/// As the plugin names a pool.
pub fn short_name(pool: &PoolId) -> String {
    format!("{}/{}", pool.kind, pool.name)
}

/// The text as NetBox will store it. Otherwise it would differ from the record, and be written again and again.
fn fitted(text: &str) -> String {
    let mut fitted: Vec<char> = text.trim_end().chars().map(|c| if c.is_control() { '?' } else { c }).collect();
    if fitted.len() > LONGEST_DESCRIPTION {
        fitted.truncate(LONGEST_DESCRIPTION - 1);
        fitted.push('…');
    }
    fitted.into_iter().collect()
}

/// Which life of the cluster and of the pool a range was drawn in: the start of each one's UID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub cluster: String,
    pub pool: String,
}

impl Stamp {
    pub fn new(cluster_uid: &str, pool_uid: &str) -> Self {
        let start = |uid: &str| uid.chars().take(8).collect();
        Self { cluster: start(cluster_uid), pool: start(pool_uid) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drawn {
    pub pool: PoolId,
    /// Counts the pool's draws from 1. A range that the pool has taken over from an earlier life has 0.
    pub number: u32,
    pub stamp: Stamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Drawn(Drawn),
    /// A range that is written in a spec.
    Range,
    /// A node block or an address.
    Claim,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    pub cluster: ClusterName,
    pub subject: Subject,
}

impl Mark {
    /// `None` for a description that we would not have written. People may add words after a drawn range's mark.
    pub fn read(description: &str) -> Option<Self> {
        let (cluster, rest) = description.strip_prefix(OPENING)?.split_once("] ")?;
        let mut words = rest.split_whitespace();
        let subject = match words.next()? {
            "range" => Subject::Range,
            "drawn" => {
                let (kind, name) = words.next()?.split_once('/')?;
                let kind = PoolKind::ALL.into_iter().find(|known| known.to_string() == kind)?;
                let number = words.next()?.strip_prefix('#')?.parse().ok()?;
                let (cluster, pool) = words.next()?.split_once('.')?;
                Subject::Drawn(Drawn {
                    pool: PoolId { kind, name: name.into() },
                    number,
                    stamp: Stamp::new(cluster, pool),
                })
            }
            state if ClaimState::ALL.iter().any(|known| known.as_str() == state) => Subject::Claim,
            _ => return None,
        };
        Some(Self { cluster: cluster.parse().ok()?, subject })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fixture::{east, pool_id};

    #[test]
    fn the_stored_forms_are_written_and_read() {
        let drawn = Drawn { pool: pool_id(), number: 2, stamp: Stamp::new("1b2c3d4e-0000", "9f8e7d6c-0000") };
        for (written, text, subject) in [
            (
                east().describe_drawn(&drawn),
                "[cadastre east] drawn lb/edge #2 1b2c3d4e.9f8e7d6c",
                Subject::Drawn(drawn),
            ),
            (east().describe_range("node/default"), "[cadastre east] range node/default", Subject::Range),
            (
                east().describe_claim(ClaimState::InUse, "service/shop/web", Some(&pool_id())),
                "[cadastre east] in-use service/shop/web (lb/edge)",
                Subject::Claim,
            ),
        ] {
            assert_eq!(written, text);
            let mark = Some(Mark { cluster: east(), subject });
            assert_eq!(Mark::read(text), mark);
            assert_eq!(Mark::read(&format!("{text}, ticket NET-112")), mark);
        }
    }

    #[test]
    fn what_only_looks_like_a_mark_is_someone_elses() {
        for text in [
            "",
            "[cadastre east]",
            "[cadastre east] ask Team A",
            "[Cadastre east] range a",
            "[cadastre East] range a",
            "was [cadastre east] range a",
            "[cadastre east] drawn lb/edge",
        ] {
            assert_eq!(Mark::read(text), None, "{text}");
        }
    }

    #[test]
    fn the_longest_names_leave_a_drawn_mark_whole() {
        let (cluster, name): (ClusterName, _) = ("c".repeat(63).parse().unwrap(), "p".repeat(63));
        let drawn = Drawn {
            pool: PoolId { kind: PoolKind::Service, name },
            number: u32::MAX,
            stamp: Stamp::new(&"a".repeat(36), &"b".repeat(36)),
        };
        assert!(cluster.describe_drawn(&drawn).len() <= LONGEST_DESCRIPTION);
    }

    proptest! {
        #[test]
        fn no_holder_can_change_a_mark_or_break_netboxs_limits(holder in "(\\PC|[\\x00-\\x20]){0,300}") {
            let description = east().describe_claim(ClaimState::Held, &holder, None);
            prop_assert_eq!(Mark::read(&description), Some(Mark { cluster: east(), subject: Subject::Claim }));
            prop_assert!(description.chars().count() <= LONGEST_DESCRIPTION && !description.contains('\0'));
            prop_assert_eq!(description.trim(), &description);
        }

        #[test]
        fn any_description_is_read_without_a_panic(rest in "(drawn |lb/|#|\\.|\\] |\\PC){0,12}") {
            Mark::read(&format!("{OPENING}east] {rest}"));
        }
    }
}
