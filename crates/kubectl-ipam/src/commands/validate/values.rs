//! The pools in the chart's values. The other values are for `helm lint` to check.

use std::sync::LazyLock;

use cadastre_api::DefaultRangeSpec;
use cadastre_core::{PoolId, PoolKind, list};
use serde_json::{Value, json};

use super::Judge;
use crate::{
    files::{Cursor, Document},
    names,
    schema::{conform, spec_of},
};

static CHART: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../../../charts/cadastre/values.schema.json")).unwrap_or_default()
});

const KINDS: [(&str, PoolKind); 4] = [
    ("node", PoolKind::Node),
    ("service", PoolKind::Service),
    ("pod", PoolKind::Pod),
    ("loadBalancer", PoolKind::LoadBalancer),
];

impl Judge {
    /// Each of `files` overrides those before it.
    pub(super) fn judge_values(&mut self, files: &[&Cursor]) {
        self.has_values = !files.is_empty();
        let mut merged = json!({});
        for file in files {
            self.check_outline(file);
            json_patch::merge(&mut merged, file.value);
        }
        for (key, kind) in KINDS {
            // The chart makes nothing of an empty spec.
            for (name, spec) in
                merged["pools"][key].as_object().into_iter().flatten().filter(|(_, spec)| **spec != json!({}))
            {
                let mut parts: Vec<Cursor> = files.iter().map(|file| file.get("pools").get(key).get(name)).collect();
                parts.retain(|part| !part.value.is_null());
                // Only a spec that one file has in full has lines to name.
                let whole = Document::named(&list(parts.iter().map(Cursor::place)), spec.clone());
                let at =
                    parts.iter().rfind(|part| parts.len() == 1 || part.value == spec).cloned().unwrap_or(whole.root());
                at.checked(&mut self.problems, names::new_pool_name(name));
                if spec["growFrom"].is_array() && merged["netbox"]["url"].as_str().is_none_or(str::is_empty) {
                    self.warnings
                        .push(format!("{}: {name} has growFrom, and draws nothing without netbox.url", at.place()));
                }
                self.judge_pool(PoolId { kind, name: name.clone() }, &at);
            }
        }
    }

    /// A pool under a mistyped key would otherwise pass unseen.
    fn check_outline(&mut self, file: &Cursor) {
        let pools = file.get("pools");
        for (at, schema) in [(file, &*CHART), (&pools, &CHART["properties"]["pools"])] {
            let known = || list(schema["properties"].as_object().into_iter().flat_map(serde_json::Map::keys));
            for (_, stray) in at.fields().filter(|(field, _)| schema["properties"].get(field).is_none()) {
                stray.blame(&mut self.problems, format!("the chart has no such value; use one of {}", known()));
            }
        }
        for at in [file.clone(), pools.clone()].into_iter().chain(KINDS.map(|(key, _)| pools.get(key))) {
            if !at.value.is_object() && !at.value.is_null() {
                at.blame(&mut self.problems, "it must be a set of fields, as in a manifest or the chart's values");
            }
        }
        let (at, of_pool) = (file.get("services").get("defaultRange"), &spec_of("ServiceIPPool")["properties"]);
        let fields = ["lockReleasePolicy", "maxHold", "quota"].map(|field| (field.to_owned(), of_pool[field].clone()));
        let spec = conform(
            &at,
            &json!({"type": "object", "properties": serde_json::Map::from_iter(fields)}),
            &mut self.problems,
        );
        if spec.is_object() {
            at.checked(&mut self.problems, DefaultRangeSpec::read(Some(&spec.to_string())));
        }
    }
}
