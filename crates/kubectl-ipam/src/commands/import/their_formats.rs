//! Checks MetalLB's and Cilium's pools as they are written. [`super::their_pools`] makes ours of them.

use std::sync::LazyLock;

use cadastre_core::{PoolKind, list};
use serde_json::{Value, json};

use super::{bundle::Bundle, their_pools::Offer};
use crate::{
    balancers::{self, Keeper},
    files::Cursor,
    names,
    schema::spec_of,
};

/// The groups of objects that are kept in one file with those pools, and that say nothing of who gets an address.
const THEIR_GROUPS: [&str; 3] = ["metallb.io", "frrk8s.metallb.io", "cilium.io"];

/// MetalLB's priorities are subtracted from this, since its lowest goes first and our highest.
const TOP_PRIORITY: i64 = 1_000_000;

fn selector() -> &'static Value {
    &spec_of(PoolKind::LoadBalancer.crd_kind())["properties"]["serviceSelector"]
}

static METALLB: LazyLock<Value> = LazyLock::new(|| {
    let (texts, flag) = (json!({"type": "array", "items": {"type": "string"}}), json!({"type": "boolean"}));
    let selectors = json!({"type": "array", "items": selector()});
    json!({"type": "object", "required": ["addresses"], "properties": {
        "addresses": texts, "autoAssign": flag, "avoidBuggyIPs": flag,
        "serviceAllocation": {"type": "object", "properties": {
            "priority": {"type": "integer", "minimum": 0},
            "namespaces": texts, "namespaceSelectors": selectors, "serviceSelectors": selectors,
        }},
    }})
});

fn cilium_schema(spec: &Value) -> Value {
    let text = json!({"type": "string"});
    let block = json!({"type": "object", "properties": {"cidr": text, "start": text, "stop": text}});
    let blocks = json!({"type": "array", "items": block});
    let yes_or_no = if spec["allowFirstLastIPs"].is_boolean() { "boolean" } else { "string" };
    json!({"type": "object", "properties": {
        "blocks": blocks, "cidrs": blocks, "allowFirstLastIPs": {"type": yes_or_no},
        "disabled": {"type": "boolean"}, "serviceSelector": selector(),
    }})
}

pub fn read(bundle: &mut Bundle, at: &Cursor, keeper: Keeper) {
    let (before, spec) = (bundle.problems.count(), at.get("spec"));
    if !keeper.api_versions().contains(&at.get("apiVersion").text()) {
        at.get("apiVersion").blame(&mut bundle.problems, format!("it must be {}", list(keeper.api_versions())));
    }
    let field = if keeper == Keeper::MetalLb {
        bundle.spec(at, &METALLB);
        "addresses"
    } else {
        bundle.spec(at, &cilium_schema(spec.value));
        "blocks"
    };
    bundle.metadata(at, names::object_name);
    if bundle.problems.count() > before {
        return;
    }
    let pool = keeper.read(at, &mut bundle.problems);
    if bundle.problems.count() > before {
        return;
    }
    if pool.ranges.is_empty() {
        return spec.get(field).blame(&mut bundle.problems, "it is empty; list a range, or remove this pool");
    }
    let mut doubts = Vec::new();
    let has_a_cidr = spec.get("blocks").items().any(|block| block.value["cidr"].is_string());
    let leaves_it_open = spec.value["allowFirstLastIPs"].is_null() && spec.value["cidrs"].is_null();
    if at.value["apiVersion"] == "cilium.io/v2alpha1" && has_a_cidr && leaves_it_open {
        doubts.push("the first and last address of each CIDR are given, as by Cilium 1.16 and later; for 1.15, set allowFirstLastIPs to \"No\"".into());
    }
    let priority = priority(&spec.value["serviceAllocation"], &mut doubts);
    bundle.offers.push(Offer { place: at.place(), pool, priority, doubts });
}

/// MetalLB tries the pools that have a `serviceAllocation` first: by rising priority, and then those that have none.
/// The result depends on no other pool, so that pools can be imported one at a time.
fn priority(allocation: &Value, doubts: &mut Vec<String>) -> Option<i64> {
    const LAST_KEPT: i64 = TOP_PRIORITY - 2;
    match allocation.as_object()?.get("priority").and_then(Value::as_i64) {
        None | Some(0) => Some(1),
        Some(theirs) => {
            doubts.extend((theirs > LAST_KEPT).then(|| format!("its priority {theirs} counts as {LAST_KEPT}")));
            Some(TOP_PRIORITY - theirs.min(LAST_KEPT))
        }
    }
}

/// Whether it is an object of a load balancer's that needs no importing, such as an L2Advertisement.
pub fn stays_theirs(at: &Cursor) -> bool {
    let (version, kind) = (at.get("apiVersion").text(), at.get("kind").text());
    let group = version.split_once('/').map_or("", |(group, _)| group);
    // A pool of a kind that we cannot read, misspelled or outdated, must not be lost without an error.
    let is_a_pool = ["addresses", "blocks", "cidrs"].iter().any(|field| !at.value["spec"][field].is_null());
    (THEIR_GROUPS.contains(&group) && !is_a_pool) || (kind == Keeper::Calico.kind() && balancers::is_exported(at))
}
