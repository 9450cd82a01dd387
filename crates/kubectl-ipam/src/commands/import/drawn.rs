//! The ranges that a pool has drawn from NetBox. They are in its status, which no create or edit writes.

use anyhow::{Context, Result};
use cadastre_api::{PoolRecord, PoolStatus};
use cadastre_core::{PoolId, Range};
use serde::Deserialize;
use serde_json::{Value, json};

use super::bundle::NewPool;
use crate::{api::pools_path, session::Session};

const MOST_TRIES: usize = 20;

pub fn of(object: &Value) -> Vec<Range> {
    PoolStatus::deserialize(&object["status"]).unwrap_or_default().drawn().collect()
}

/// Adds those that the object lacks, and returns whether there were any.
pub fn add(object: &mut Value, ranges: &[Range]) -> bool {
    let has = of(object);
    let lacking = ranges.iter().filter(|range| !has.contains(range)).map(|range| json!({"prefix": range.to_string()}));
    let mut entries = object["status"]["netbox"]["ranges"].as_array().cloned().unwrap_or_default();
    let before = entries.len();
    entries.extend(lacking);
    let has_added = entries.len() > before;
    if has_added {
        object["status"]["netbox"]["ranges"] = entries.into();
    }
    has_added
}

impl NewPool {
    /// No import takes a drawn range from a pool, so it must be judged with those that the pool has.
    pub fn keep_drawn_ranges_of(&mut self, stored: &Value) {
        if add(&mut self.object, &of(stored)) {
            self.pool = PoolRecord::read(self.pool.id.kind, &self.object).pool;
        }
    }
}

pub async fn restore(session: &Session, id: &PoolId, ranges: &[Range]) -> Result<()> {
    let (pools, mut tries) = (pools_path(id.kind), 0..MOST_TRIES);
    while !ranges.is_empty() {
        let mut object =
            session.api.get(&pools, &id.name).await?.with_context(|| format!("{id} has just been deleted"))?;
        if !add(&mut object, ranges) {
            break;
        }
        let patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}, "status": {"netbox": object["status"]["netbox"]}});
        match session.api.patch_status(&pools, &id.name, &patch).await {
            Err(error) if error.is_conflict() && tries.next().is_some() => {}
            patched => return Ok(patched.map(drop)?),
        }
    }
    Ok(())
}
