//! Pools that Helm, Argo CD, Flux or `kubectl apply` declares, and what the plugin's edits do to them.

mod drift;
mod tool;

#[cfg(test)]
mod tests;

pub use drift::{drift, hand_over, keep_tool_on_record};
pub use tool::Tool;

use cadastre_core::PoolId;
use serde_json::Value;

use crate::output;

pub fn warn_of_edit(id: &PoolId, object: &Value) {
    if let Some(tool) = Tool::of(object) {
        let Tool { name, run, source, way_back, .. } = &tool;
        output::warn(format!(
            "{id} is managed by {name}, whose next {run} {}; make the same change in its {source}, or undo it with `{way_back}`",
            tool.effect_on_edits()
        ));
    }
}

pub fn warn_of_deletion(id: &PoolId, object: &Value) {
    if let Some(Tool { name, run, source, .. }) = Tool::of(object) {
        output::warn(format!(
            "{id} is managed by {name}, whose next {run} creates it again once it is gone; remove it from its {source} too"
        ));
    }
}
