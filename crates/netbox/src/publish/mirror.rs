//! Our own records as we last saw them, and the bulk requests that make them what is wanted.

use std::{collections::BTreeMap, time::Duration};

use cadastre_core::PoolId;
use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::wanted::{Entry, Wanted};
use crate::{
    client::{Failure, NetBox, Request},
    record::{Key, Record, Table, Wire},
    trouble::{MEND_A_REJECTION, Reason, Trouble},
};

/// NetBox checks and saves the records of a request one by one, and this many take it some seconds.
const BATCH_SIZE: usize = 250;
/// A record that NetBox has rejected is tried again after this long, in case its rules have changed.
const REJECTION_LASTS: Duration = Duration::from_mins(10);

/// The records of one bulk request. They are all of one table.
#[derive(Debug, PartialEq, Eq)]
pub enum Batch {
    Delete(Vec<Record>),
    Update(Vec<(Record, Entry)>),
    Create(Vec<(Key, Entry)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Delete,
    Update,
    Create,
}

#[derive(Default)]
pub struct Mirror {
    /// There is more than one record for a key if two copies created it at once. The oldest counts.
    records: BTreeMap<(Key, i64), Record>,
    rejected: BTreeMap<(Key, Verb), (Instant, String)>,
    is_in_doubt: bool,
}

impl Mirror {
    pub fn reset(&mut self, records: impl IntoIterator<Item = Record>) {
        self.records = records.into_iter().map(|record| ((record.key, record.id), record)).collect();
        let is_created = |key: Key| self.records.range((key, i64::MIN)..=(key, i64::MAX)).next().is_some();
        // A record that another copy created first was no rejection.
        self.rejected.retain(|(key, verb), (when, _)| {
            when.elapsed() < REJECTION_LASTS && !(*verb == Verb::Create && is_created(*key))
        });
        self.is_in_doubt = false;
    }

    /// Whether someone else has been seen to write our records, so that they must be read again.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt
    }

    fn first_at(&self, key: Key) -> Option<&Record> {
        self.records.range((key, i64::MIN)..=(key, i64::MAX)).next().map(|(_, record)| record)
    }

    pub fn has(&self, key: Key) -> bool {
        self.first_at(key).is_some()
    }

    /// `None` once there is nothing to write. Deletions go first, since they may make room for the rest.
    pub fn next_batch(&self, wanted: &Wanted, is_occupied: impl Fn(Key) -> bool) -> Option<Batch> {
        let may = |verb, key| !self.rejected.contains_key(&(key, verb));
        let is_surplus =
            |record: &&Record| !wanted.contains_key(&record.key) || self.first_at(record.key) != Some(*record);
        let surplus = self.records.values().filter(is_surplus).filter(|record| may(Verb::Delete, record.key));
        let outdated = wanted.iter().filter_map(|(key, entry)| {
            let record = self.first_at(*key).filter(|_| may(Verb::Update, *key))?;
            (record.status != entry.status || record.description != entry.description).then_some((record, entry))
        });
        let lacking =
            wanted.iter().filter(|(key, _)| !self.has(**key) && may(Verb::Create, **key) && !is_occupied(**key));
        let deletions = first_batch(surplus.cloned(), |record| record.key);
        let updates = || first_batch(outdated.map(|(old, new)| (old.clone(), new.clone())), |(old, _)| old.key);
        let creations = || first_batch(lacking.map(|(key, new)| (*key, new.clone())), |(key, _)| *key);
        deletions.map(Batch::Delete).or_else(|| updates().map(Batch::Update)).or_else(|| creations().map(Batch::Create))
    }

    pub fn rejections(&self, wanted: &Wanted) -> BTreeMap<Option<PoolId>, Trouble> {
        let mut rejections = BTreeMap::new();
        for ((key, verb), (_, why)) in &self.rejected {
            let (entry, verb) = match (verb, wanted.get(key)) {
                (Verb::Create, Some(entry)) => (Some(entry), "create"),
                (Verb::Update, Some(entry)) => (Some(entry), "update"),
                (Verb::Delete, None) if self.has(*key) => (None, "delete"),
                _ => continue,
            };
            let message = format!("NetBox will not {verb} the record of {} ({why}); {MEND_A_REJECTION}", key.range);
            rejections.entry(entry.and_then(|entry| entry.pool.clone())).or_insert(Reason::Rejected.because(message));
        }
        rejections
    }

    /// After an error, the mirror must be read again.
    pub async fn send(&mut self, netbox: &NetBox, batch: Batch) -> Result<(), Failure> {
        let (verb, method, items): (_, _, Vec<(Key, Value)>) = match &batch {
            Batch::Delete(records) => {
                (Verb::Delete, Method::DELETE, records.iter().map(|it| (it.key, json!({"id": it.id}))).collect())
            }
            Batch::Update(pairs) => {
                let patch = |(old, new): &(Record, Entry)| {
                    (old.key, json!({"id": old.id, "status": new.status, "description": new.description}))
                };
                (Verb::Update, Method::PATCH, pairs.iter().map(patch).collect())
            }
            Batch::Create(pairs) => {
                (Verb::Create, Method::POST, pairs.iter().map(|(key, new)| (*key, new.to_json(*key))).collect())
            }
        };
        let Some(table) = items.first().map(|(key, _)| key.table) else { return Ok(()) };
        let ids: Vec<(Key, i64)> = items.iter().filter_map(|(key, body)| Some((*key, body["id"].as_i64()?))).collect();
        if !self.are_unchanged(netbox, table, &ids).await? {
            self.is_in_doubt = true;
            return Ok(());
        }
        let body = items.iter().map(|(_, body)| body.clone()).collect();
        let reply = match netbox.send(Request::new(method, table.path()).with_body(body)).await {
            Ok(reply) => reply,
            // Another copy may have got in between, which NetBox can answer as if a right were lacking.
            Err(failure)
                if !failure.may_land && self.are_unchanged(netbox, table, &ids).await.is_ok_and(|same| !same) =>
            {
                self.is_in_doubt = true;
                return Ok(());
            }
            Err(failure) => return self.note_objections(verb, &items, failure),
        };
        tracing::info!(?verb, ?table, count = items.len(), "wrote records");
        for id in &ids {
            self.records.remove(id);
        }
        let stored = if verb == Verb::Delete { Vec::new() } else { reply.json::<Vec<Wire>>()? };
        let stored = stored.into_iter().filter_map(|wire| wire.read(table));
        self.records.extend(stored.map(|record| ((record.key, record.id), record)));
        // A plugin of NetBox may store something else than it was sent, and must not be asked in a loop.
        for (key, body) in items.iter().filter(|_| verb != Verb::Delete) {
            if !self
                .first_at(*key)
                .is_some_and(|it| body["status"] == it.status && body["description"] == it.description)
            {
                self.rejected.insert((*key, verb), (Instant::now(), "it stores something else".into()));
            }
        }
        Ok(())
    }

    /// Someone may have made a record their own since we read it. A bulk request can have no precondition.
    async fn are_unchanged(&self, netbox: &NetBox, table: Table, ids: &[(Key, i64)]) -> Result<bool, Failure> {
        if ids.is_empty() {
            return Ok(true);
        }
        let now = netbox.list(table, ids.iter().map(|(_, id)| ("id", id.to_string())).collect()).await?;
        Ok(now.len() == ids.len()
            && now.iter().all(|record| self.records.get(&(record.key, record.id)) == Some(record)))
    }

    /// NetBox undoes a whole request for one bad record, so the next leaves those out that it names.
    fn note_objections(&mut self, verb: Verb, items: &[(Key, Value)], failure: Failure) -> Result<(), Failure> {
        let objections = failure.objections(if verb == Verb::Create { "index" } else { "id" });
        let item_of = |named: i64| match verb {
            Verb::Create => items.get(usize::try_from(named).ok()?),
            Verb::Update | Verb::Delete => items.iter().find(|(_, body)| body["id"] == named),
        };
        let named: Vec<_> = objections.into_iter().filter_map(|(named, why)| Some((item_of(named)?.0, why))).collect();
        if named.is_empty() || failure.is(StatusCode::FORBIDDEN) && named.len() == items.len() {
            return Err(failure);
        }
        self.rejected.extend(named.into_iter().map(|(key, why)| ((key, verb), (Instant::now(), why))));
        self.is_in_doubt = true;
        Ok(())
    }
}

/// The first items that are of one table, if there are any. They come sorted by table.
fn first_batch<T>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> Key) -> Option<Vec<T>> {
    let mut items = items.peekable();
    let table = key(items.peek()?).table;
    Some(items.take_while(|item| key(item).table == table).take(BATCH_SIZE).collect())
}
