//! How an edit rewrites a pool while others write it too.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use backon::{BackoffBuilder, ExponentialBuilder};
use cadastre_api::PoolRecord;
use cadastre_core::{Pool, PoolId};
use cadastre_uses::review;
use serde_json::{Value, json};

pub use crate::edit_flags::{DryRun, EditFlags};
use crate::{api::pools_path, declared, output, session::Session};

/// Tries of one edit against other writers, among them the webhook with each new status.
const MOST_TRIES: usize = 40;

/// The merge patch that turns `old` into `new`.
fn difference(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else { return new.clone() };
    let gone = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| (key.clone(), difference(old.get(key).unwrap_or(&Value::Null), value)));
    Value::Object(gone.chain(changed).collect())
}

pub struct Rewritten {
    pub object: Value,
    pub has_changed: bool,
    pub warnings: Vec<String>,
}

/// Applies `edit` to the pool as it is now, and again whenever another writer comes between.
pub async fn rewrite_pool(
    session: &Session,
    id: &PoolId,
    flags: EditFlags,
    edit: impl Fn(&mut Value, &Pool) -> Result<()>,
) -> Result<Rewritten> {
    let pools = pools_path(id.kind);
    let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(5)).with_jitter();
    for pause in backoff.with_max_delay(Duration::from_millis(100)).with_max_times(MOST_TRIES).build() {
        let old = session.api.get(&pools, &id.name).await?.with_context(|| format!("{id} has just been deleted"))?;
        let (mut new, was) = (old.clone(), PoolRecord::read(id.kind, &old).pool);
        edit(&mut new, &was)?;
        if new == old {
            return Ok(Rewritten { object: old, has_changed: false, warnings: Vec::new() });
        }
        // The webhook judges this too, but only while it is up.
        let mut warnings = Vec::new();
        if new["spec"] != old["spec"] {
            warnings = review::review_pool(&session.index(), &PoolRecord::read(id.kind, &new).pool, Some(&was))?;
            declared::keep_tool_on_record(&mut new);
        }
        if !flags.sends() {
            return Ok(Rewritten { object: new, has_changed: true, warnings });
        }
        let mut patch = difference(&old, &new);
        patch["metadata"]["resourceVersion"] = json!(old["metadata"]["resourceVersion"]);
        match flags.api(&session.api).patch(&pools, &id.name, &patch, flags.is_dry_run()).await {
            Ok(object) => return Ok(Rewritten { object, has_changed: true, warnings }),
            Err(error) if error.is_conflict() => tokio::time::sleep(pause).await,
            Err(error) => return Err(error.into()),
        }
    }
    bail!("{id} was changed by others during each of {MOST_TRIES} tries; try again")
}

impl Rewritten {
    pub fn report(self, id: &PoolId, flags: EditFlags, done: &str, unchanged: &str) -> Result<()> {
        self.warnings.into_iter().for_each(output::warn_once);
        if self.has_changed {
            declared::warn_of_edit(id, &self.object);
            return flags.report_pool(id, &self.object, done);
        }
        flags.report_pool(id, &self.object, format!("unchanged: {unchanged}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_names_only_what_changed() {
        let old = json!({"spec": {"a": 1, "b": [1], "c": {"d": 1}}, "status": {}});
        let new = json!({"spec": {"a": 1, "b": [1, 2], "e": {"f": 1}}, "status": {}});
        assert_eq!(difference(&old, &new), json!({"spec": {"b": [1, 2], "c": null, "e": {"f": 1}}}));
    }
}
