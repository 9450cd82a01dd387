//! Pools that the plugin has edited away from what their tool declares.

use cadastre_core::list;

use super::finding::{Finding, Severity::Warning};
use crate::{
    declared::{Tool, drift},
    session::Session,
};

const MOST_NAMED: usize = 5;

pub fn findings(session: &Session) -> Vec<Finding> {
    let standing = session.pool_objects.iter().filter(|(_, pool)| pool["metadata"]["deletionTimestamp"].is_null());
    let drifted = standing.filter_map(|(id, pool)| {
        let tool = Tool::of(pool)?;
        let fields = Some(drift(pool, &tool)).filter(|fields| !fields.is_empty())?;
        let more = fields.len().checked_sub(MOST_NAMED + 1).map(|more| format!(", and {} more", more + 1));
        let (Tool { name, source, way_back, .. }, named) = (tool, list(fields.iter().take(MOST_NAMED)));
        Some(Warning.finding(
            "PoolDrift",
            format!("{id} is managed by {name}, but the plugin has set {named}{}", more.unwrap_or_default()),
            format!("to keep that, add it to the {source} and roll that out; then, or to undo it, run `{way_back}`, which refuses to cut off an address in use"),
        ))
    });
    drifted.collect()
}
