//! The open rows, and how each observation opens, changes or closes some. This is pure.

use std::{
    borrow::Borrow,
    collections::{HashMap, HashSet},
    hash::{Hash, Hasher},
};

use cadastre_core::Address;

use super::{
    Verb,
    observation::{Grant, Observation, Source},
};
use crate::{Details, Moment, Row, State};

/// Beyond this many changed sources, a new snapshot is cheaper than a note of each.
const MOST_CHANGED: usize = 16 * 1024;

/// Finds the claim that an address has now.
pub type Claims<'a> = &'a (dyn Fn(Address) -> Option<Grant> + Send + Sync);

/// What has happened to the rows since they were last stored.
pub struct Changes {
    /// Those that closed, and then those that opened or changed.
    pub rows: Vec<Row>,
    /// The latter are too many, and are left out.
    pub needs_snapshot: bool,
}

/// The open rows of one object, found by its name. The key of a map would take as much room again.
struct ObjectRows(Box<[Row]>);

impl ObjectRows {
    fn holder(&self) -> &str {
        self.0.first().map_or("", |row| &row.holder)
    }
}

impl Borrow<str> for ObjectRows {
    fn borrow(&self) -> &str {
        self.holder()
    }
}

impl Hash for ObjectRows {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.holder().hash(hasher);
    }
}

impl PartialEq for ObjectRows {
    fn eq(&self, other: &Self) -> bool {
        self.holder() == other.holder()
    }
}

impl Eq for ObjectRows {}

/// Its size decides how many ordinary pods a replica can follow, so whatever rows have in common is shared.
#[derive(Default)]
pub struct Tracker {
    of_objects: HashSet<ObjectRows>,
    of_claims: HashMap<Address, Row>,
    /// From the claims whose owners have not been seen with the address yet.
    grants: HashMap<Address, Grant>,
    closed: Vec<Row>,
    changed: HashSet<Source>,
}

fn source_of(row: &Row) -> Source {
    if row.state == State::InUse { Source::Object(row.holder.clone()) } else { Source::Claim(row.address) }
}

/// The first user who asked stays, since the claim's later requests are not what began this row.
fn amended(details: &Details, newer: &Details) -> Details {
    let either = |first: &String, second: &String| if first.is_empty() { second } else { first }.clone();
    Details {
        pool: either(&newer.pool, &details.pool),
        by: either(&details.by, &newer.by),
        workload: either(&newer.workload, &details.workload),
    }
}

impl Tracker {
    /// Takes in one stored batch.
    pub fn restore(&mut self, mut batch: Vec<Row>) {
        batch.sort_by_key(|row| row.until.is_none());
        for row in batch {
            let source = source_of(&row);
            let mut rows = self.take(&source);
            rows.retain(|old| old.key() != row.key());
            rows.extend(row.until.is_none().then_some(row));
            self.put(&source, rows);
        }
    }

    fn rows_of(&self, source: &Source) -> &[Row] {
        match source {
            Source::Object(holder) => self.of_objects.get(&**holder).map_or(&[], |rows| &rows.0),
            Source::Claim(address) => self.of_claims.get(address).map_or(&[], std::slice::from_ref),
        }
    }

    fn take(&mut self, source: &Source) -> Vec<Row> {
        match source {
            Source::Object(holder) => self.of_objects.take(&**holder).map(|rows| rows.0.into()).unwrap_or_default(),
            Source::Claim(address) => self.of_claims.remove(address).into_iter().collect(),
        }
    }

    fn put(&mut self, source: &Source, mut rows: Vec<Row>) {
        match source {
            Source::Object(_) if rows.is_empty() => {}
            Source::Object(_) => drop(self.of_objects.insert(ObjectRows(rows.into()))),
            Source::Claim(address) => self.of_claims.extend(rows.pop().map(|row| (*address, row))),
        }
    }

    fn note_change(&mut self, source: &Source) {
        if self.changed.len() <= MOST_CHANGED {
            self.changed.insert(source.clone());
        }
    }

    /// `verb` is `None` for an object of a list.
    pub fn observe(&mut self, observation: &Observation, verb: Option<Verb>, when: Moment, claims: Claims) {
        let source = &observation.source;
        let (mut rows, gone): (Vec<Row>, Vec<Row>) =
            self.take(source).into_iter().partition(|old| observation.rows.iter().any(|new| new.key() == old.key()));
        let mut has_changed = false;
        for new in &observation.rows {
            if let Some(old) = rows.iter_mut().find(|old| old.key() == new.key()) {
                // An object's own word on its workload is worth less than its claim's.
                let details = amended(&old.details, &new.details);
                if old.state != State::InUse && details != *old.details {
                    (old.details, has_changed) = (details.into(), true);
                }
                continue;
            }
            let from = if verb == Some(Verb::Added) { new.from } else { when.not_before(new.from.earliest()) };
            let grant = self.grant_for(new, claims);
            let details = grant.map_or_else(|| new.details.clone(), |it| amended(&new.details, &it.details).into());
            rows.push(Row { from, details, ..new.clone() });
            has_changed = true;
        }
        self.closed.extend(gone.into_iter().map(|row| row.closed(when)));
        self.put(source, rows);
        if has_changed {
            self.note_change(source);
        }
        if let Source::Claim(address) = source {
            self.grants.remove(address);
            if let Some(grant) = &observation.grant {
                // A list has every claim at once, and those can all be looked up.
                let is_awaited = self.amend_uses(*address, grant) && verb.is_some();
                self.grants.extend(is_awaited.then(|| (*address, grant.clone())));
            }
        }
    }

    fn grant_for(&mut self, row: &Row, claims: Claims) -> Option<Grant> {
        if row.state != State::InUse {
            return None;
        }
        let is_for_it = |grant: &Grant| grant.holders.contains(&row.holder);
        let waiting = self.grants.get(&row.address).is_some_and(is_for_it);
        if waiting { self.grants.remove(&row.address) } else { claims(row.address).filter(is_for_it) }
    }

    /// A claim may come after the use, as in an adoption. Returns whether one of its holders is still to come.
    fn amend_uses(&mut self, address: Address, grant: &Grant) -> bool {
        let mut is_awaited = false;
        for holder in &grant.holders {
            let source = Source::Object(holder.clone());
            let Some(place) = self.rows_of(&source).iter().position(|row| row.address == address) else {
                is_awaited = true;
                continue;
            };
            // A shared claim names only the last of its requesters.
            let by = if grant.holders.len() == 1 { grant.details.by.clone() } else { String::new() };
            let old = &self.rows_of(&source)[place].details;
            let details = amended(old, &Details { by, ..grant.details.clone() });
            if details != **old {
                let mut rows = self.take(&source);
                rows[place].details = details.into();
                self.put(&source, rows);
                self.note_change(&source);
            }
        }
        is_awaited
    }

    /// The sources that have open rows, of the claims or of the objects whose names begin with `kind`.
    pub fn sources(&self, kind: Option<&str>) -> impl Iterator<Item = Source> {
        let of_claims = self.of_claims.values().filter(move |_| kind.is_none());
        let of_kind =
            self.of_objects.iter().filter(move |rows| kind.is_some_and(|kind| rows.holder().starts_with(kind)));
        of_claims.chain(of_kind.filter_map(|rows| rows.0.first())).map(source_of)
    }

    pub fn open_rows(&self) -> Vec<&Row> {
        self.of_objects.iter().flat_map(|rows| &rows.0).chain(self.of_claims.values()).collect()
    }

    pub fn take_changes(&mut self) -> Changes {
        let (mut rows, changed) = (std::mem::take(&mut self.closed), std::mem::take(&mut self.changed));
        let needs_snapshot = changed.len() > MOST_CHANGED;
        if !needs_snapshot {
            rows.extend(changed.iter().flat_map(|source| self.rows_of(source)).cloned());
        }
        Changes { rows, needs_snapshot }
    }
}
