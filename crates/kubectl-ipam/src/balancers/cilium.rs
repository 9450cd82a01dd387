//! Cilium's CiliumLoadBalancerIPPool. It has no manual mode, so one that selects our label counts as manual.

use cadastre_api::keys;
use cadastre_core::{Balancer, Operator, Range, RangeSet, Requirement, Selector};
use serde_json::{Value, json};

use super::{Closed, TheirPool, range, selectors};
use crate::{
    files::{Cursor, Problems},
    manifest,
};

/// Cilium's selectors see these two as labels of every Service.
const NAMESPACE_KEY: &str = "io.kubernetes.service.namespace";
pub const NAME_KEY: &str = "io.kubernetes.service.name";

pub(super) fn read(pool: &mut TheirPool, at: &Cursor, problems: &mut Problems) {
    let spec = at.get("spec");
    let allows_ends = allows_ends(&spec.get("allowFirstLastIPs"), problems);
    // The default was No in every version that had `cidrs`, and has been Yes since 1.16.
    let reserves_ends = !allows_ends.unwrap_or(spec.value["cidrs"].is_null());
    for field in ["blocks", "cidrs"] {
        for written in spec.get(field).items().filter(|item| item.value.is_object()) {
            let Some(range) = block(&written, problems) else { continue };
            if reserves_ends && range.size() > 2 && !written.get("cidr").text().is_empty() {
                pool.reserved_ends.extend([range.first_ip(), range.last_ip()]);
            }
            pool.ranges.push(range);
        }
    }

    let is_conflict = |it: Cursor| it.value["type"] == "cilium.io/PoolConflict" && it.value["status"] == "True";
    let conflicting = at.get("status").get("conditions").items().any(is_conflict).then_some(Closed::Conflicting);
    pool.closed_because = (spec.value["disabled"] == true).then_some(Closed::Disabled).or(conflicting);

    let (mut namespaces, mut services) = (Vec::new(), Vec::new());
    for requirement in selectors::read(&spec.get("serviceSelector"), problems).requirements() {
        match requirement.parts() {
            (keys::LOAD_BALANCER_DELIVERY, Operator::Exists, _) => pool.is_manual = true,
            (keys::LOAD_BALANCER_DELIVERY, Operator::In, values) if values.contains(&Balancer::Cilium.to_string()) => {
                pool.is_manual = true;
            }
            (NAMESPACE_KEY | NAME_KEY, Operator::Exists, _) => {}
            (NAMESPACE_KEY, operator, values) => {
                namespaces.extend(Requirement::new(selectors::NAMESPACE_NAME, selectors::word(operator), values));
            }
            _ => services.push(requirement.clone()),
        }
    }
    (pool.namespaces, pool.services) = (vec![Selector::new(namespaces)], vec![Selector::new(services)]);
}

/// Without quotes, YAML reads Yes and No as true and false.
fn allows_ends(at: &Cursor, problems: &mut Problems) -> Option<bool> {
    match (at.value, at.text().to_lowercase().as_str()) {
        (Value::Null, _) => None,
        (Value::Bool(true), _) | (_, "yes") => Some(true),
        (Value::Bool(false), _) | (_, "no") => Some(false),
        _ => at.checked(problems, Err("it must be \"Yes\" or \"No\"")),
    }
}

fn block(at: &Cursor, problems: &mut Problems) -> Option<Range> {
    let [cidr, start, stop] = ["cidr", "start", "stop"].map(|field| at.get(field));
    let address = |at: &Cursor, problems: &mut Problems| {
        let single = Some(range(at, problems)?).filter(|range| range.size() == 1);
        at.checked(problems, single.map(Range::first_ip).ok_or("it must be one address; write a CIDR under cidr"))
    };
    match [&cidr, &start, &stop].map(|part| !part.text().is_empty()) {
        [true, false, false] => range(&cidr, problems),
        [true, ..] => {
            at.checked(problems, Err("Cilium ignores start and stop beside cidr; make them a block of their own"))
        }
        [false, true, false] => address(&start, problems).map(Range::from),
        [false, true, true] => {
            let (first, last) = address(&start, problems).zip(address(&stop, problems))?;
            at.checked(problems, Range::between(first, last))
        }
        [false, false, _] => {
            at.checked(problems, Err("it has neither cidr nor start; put start and stop under one dash"))
        }
    }
}

/// The selector that makes a pool manual.
pub fn manual_selector() -> Value {
    json!({"matchLabels": {keys::LOAD_BALANCER_DELIVERY: Balancer::Cilium.to_string()}})
}

pub(super) fn spec(addresses: &RangeSet) -> Value {
    let block = |range: Range| match range.prefix_len() {
        Some(_) => json!({"cidr": manifest::cidr(range)}),
        None => json!({"start": range.first_ip(), "stop": range.last_ip()}),
    };
    let blocks: Vec<_> = addresses.iter().map(block).collect();
    json!({"blocks": blocks, "allowFirstLastIPs": "Yes", "serviceSelector": manual_selector()})
}
