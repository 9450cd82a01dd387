//! `pools --watch`

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use cadastre_core::{Pool, PoolId};
use cadastre_uses::Index;
use serde_json::{Value, json};

use super::{Args, COLUMNS, Wanted, readiness, usage_json, with_status};
use crate::{
    api::pool_reference,
    output::{self, Documents, Format, Line, Table, Tone},
    session::{ADDRESS_SPACE, Session, Sight},
};

/// Lets a burst of allocations show as one change.
const SETTLE: Duration = Duration::from_millis(200);

type Objects = BTreeMap<PoolId, Value>;

/// A pool or the default Service range, at one moment.
#[derive(Clone)]
struct Item {
    /// `None` for the default range.
    pool: Option<Pool>,
    /// With the pool, this tells a change. The rows cannot, since their ages change by themselves.
    status: Value,
    object: Value,
    rows: Vec<Vec<Line>>,
}

impl Item {
    fn id(&self) -> Option<PoolId> {
        self.pool.as_ref().map(|pool| pool.id.clone())
    }

    fn deleted(mut self) -> Self {
        self.object["status"] = json!({"conditions": [{"type": "Ready", "status": "False", "reason": "Deleted"}]});
        for (cell, title) in self.rows.iter_mut().flat_map(|cells| cells.iter_mut().zip(COLUMNS)) {
            match title {
                "STATE" => *cell = Line::styled(Tone::Faint, "Deleted"),
                "USAGE" | "USED" | "FREE" => *cell = Line::styled(Tone::Faint, "-"),
                _ => {}
            }
        }
        self
    }
}

struct Watch<'a> {
    args: &'a Args,
    session: &'a Session,
    wanted: Wanted,
    objects: Objects,
    table: Table,
    documents: Option<Documents>,
}

/// Prints `first`, and then each change until the reader leaves.
pub(super) async fn run(args: &Args, session: &Session, wanted: Wanted, first: &[&Pool]) -> Result<()> {
    let (table, documents) = (args.table(session), args.listing.encoding().map(Documents::new));
    let mut watch = Watch { args, session, wanted, objects: session.pool_objects.clone(), table, documents };
    let mut objects_as_of = session.index();
    let items = watch.items(&objects_as_of, first);
    watch.print(&items)?;
    let mut known: BTreeMap<_, _> = items.into_iter().map(|item| (item.id(), item)).collect();

    let mut changes = session.ledger.updates();
    let follow = async {
        while !output::reader_has_left() && changes.changed().await.is_ok() {
            tokio::time::sleep(SETTLE).await;
            changes.mark_unchanged();
            let index = session.index();
            if !has_same_pools(&objects_as_of, &index) && watch.read_objects().await {
                objects_as_of = index.clone();
            }
            let current = watch.items(&index, &watch.wanted.pools(&index));
            let is_new = |item: &&Item| {
                known.get(&item.id()).is_none_or(|old| old.pool != item.pool || old.status != item.status)
            };
            let is_gone = |item: &&Item| item.id().is_some_and(|id| !index.uses.pools.contains_key(&id));
            let gone = known.values().filter(is_gone).cloned().map(Item::deleted);
            watch.print(&gone.chain(current.iter().filter(is_new).cloned()).collect::<Vec<_>>())?;
            known = current.into_iter().map(|item| (item.id(), item)).collect();
        }
        Ok(())
    };
    session.following(&ADDRESS_SPACE, follow).await
}

/// Every write of a pool gives it a new record, even one that changes only its labels.
fn has_same_pools(old: &Index, new: &Index) -> bool {
    old.uses.pools.values().map(Arc::as_ptr).eq(new.uses.pools.values().map(Arc::as_ptr))
}

impl Watch<'_> {
    /// Returns whether the objects are now as current as they need to be. The session reports an outage.
    async fn read_objects(&mut self) -> bool {
        if self.documents.is_none() && self.args.selector.is_none() {
            return true;
        }
        let Ok(objects) = self.session.read_pool_objects().await else { return false };
        // What is published for a namespace has no labels.
        if self.session.sight == Sight::Whole {
            self.wanted.labelled = self.args.labelled(&objects);
        }
        self.objects = objects;
        true
    }

    fn items(&self, index: &Index, pools: &[&Pool]) -> Vec<Item> {
        let Self { args, session, .. } = self;
        let item = |pool: Option<&Pool>| {
            let usage = usage_json(session, index, index.layout().sources_of(pool.map(|pool| &pool.id)));
            let object = match pool {
                Some(pool) if self.documents.is_some() => {
                    with_status(session, index, pool, self.objects.get(&pool.id)?)
                }
                Some(_) => Value::Null,
                None => json!({"defaultServiceRange": usage}),
            };
            let status = json!([usage, pool.map(|pool| readiness(index, pool).reason)]);
            Some(Item { pool: pool.cloned(), status, object, rows: args.rows(session, index, pool) })
        };
        // The default range is no object, so among objects it comes only if it is named.
        let has_default =
            self.wanted.has_default_range() && (self.documents.is_none() || !self.wanted.named.is_empty());
        pools.iter().copied().map(Some).chain(has_default.then_some(None)).filter_map(item).collect()
    }

    fn print(&mut self, items: &[Item]) -> Result<()> {
        if let Some(documents) = &mut self.documents {
            return documents.print(items.iter().map(|item| &item.object));
        }
        if self.args.listing.output == Some(Format::Name) {
            return output::print(items.iter().filter_map(Item::id).map(|id| pool_reference(&id)));
        }
        // The header waits for the first row, so that its columns are wide enough.
        if items.is_empty() {
            return Ok(());
        }
        items.iter().flat_map(|item| item.rows.clone()).for_each(|cells| self.table.push(cells));
        output::print(self.table.take_lines())
    }
}
