//! A ClusterCIDR, with the meaning that node-ipam-controller gives it. That is not always the one that its CRD states.

use std::sync::LazyLock;

use cadastre_core::{Family, PoolKind};
use serde::Deserialize;
use serde_json::{Value, json};

use super::bundle::Bundle;
use crate::{files::Cursor, manifest::family_field, names, schema::spec_of};

static SPEC: LazyLock<Value> = LazyLock::new(|| {
    json!({"type": "object", "required": ["perNodeHostBits"], "properties": {
        "perNodeHostBits": {"type": "integer", "minimum": 0, "maximum": 127},
        "ipv4": {"type": "string"},
        "ipv6": {"type": "string"},
        "nodeSelector": spec_of(PoolKind::Node.crd_kind())["properties"]["nodeSelector"],
    }})
});

pub fn read(bundle: &mut Bundle, at: &Cursor) {
    let before = bundle.problems.count();
    let (written, read) = (at.get("spec"), bundle.spec(at, &SPEC));
    let is_selector_sound = bundle.problems.count() == before && read["nodeSelector"].is_object();
    let selector = is_selector_sound.then(|| selector(bundle, &written.get("nodeSelector"))).flatten();
    let mut spec = json!({"nodeSelector": selector});
    for family in Family::BOTH {
        let field = written.get(family_field(family));
        let cidr = if field.text().is_empty() { None } else { bundle.network(&field) };
        let Some((cidr, host_bits)) = cidr.zip(u8::deserialize(&read["perNodeHostBits"]).ok()) else { continue };
        let size = family.bits().saturating_sub(host_bits);
        if cidr.family() != family {
            field.blame(&mut bundle.problems, format!("{cidr} is not {family}; move it to the other field"));
        } else if size == 0 || cidr.count_blocks(size) == 0 {
            let problem = format!("{cidr} has no room for {host_bits} host bits a node; lower perNodeHostBits");
            field.blame(&mut bundle.problems, problem);
        }
        spec[family_field(family)] = json!({"cidrs": [cidr.to_string()], "blockSize": size});
    }
    bundle.add_named_pool(at, PoolKind::Node, spec, before);
}

/// The controller puts every requirement of every term into one label selector. `None` matches every node.
fn selector(bundle: &mut Bundle, at: &Cursor) -> Option<Value> {
    let (terms, mut requirements, mut filled_terms) = (at.get("nodeSelectorTerms"), Vec::new(), 0);
    for term in terms.items() {
        let (labels, fields, before) = (term.get("matchExpressions"), term.get("matchFields"), requirements.len());
        if fields.items().next().is_some() {
            bundle.warn(&fields, "node-ipam-controller matches these against labels, and so does the pool; to select nodes by name, edit the pool");
        }
        for requirement in labels.items().chain(fields.items()).filter(|requirement| !requirement.value.is_null()) {
            check_labels(bundle, &requirement);
            let given = requirement.fields().filter(|(_, part)| !part.value.is_null());
            requirements.push(given.map(|(name, part)| (name, part.value.clone())).collect::<Value>());
        }
        filled_terms += usize::from(requirements.len() > before);
    }
    match filled_terms {
        0 => bundle.warn(at, "it has no requirement, so it matches every node in node-ipam-controller; the pool gets no selector"),
        1 => {}
        _ => bundle.warn(&terms, format!(
            "node-ipam-controller demands all {filled_terms} terms, whereas to a pool they would be alternatives, so they are joined into one"
        )),
    }
    (filled_terms > 0).then(|| json!({"nodeSelectorTerms": [{"matchExpressions": requirements}]}))
}

/// The controller refuses these too. In a pool, `NotIn` on such a label would match every node.
fn check_labels(bundle: &mut Bundle, requirement: &Cursor) {
    let key = requirement.get("key");
    key.checked(&mut bundle.problems, names::label_key(key.text()));
    for value in requirement.get("values").items() {
        value.checked(&mut bundle.problems, names::label_value(value.text()));
    }
}
