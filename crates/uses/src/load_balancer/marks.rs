//! The annotations and the label that we keep on a Service.
//!
//! They are written at admission, so no field manager owns them, and no apply removes them or sees drift in them. What a
//! user wrote keeps its spelling as long as it says the same.

use cadastre_api::keys;
use cadastre_core::{Address, Balancer};
use serde_json::Value;

use super::{delivery, edit::Edit, object::BalancerObject};
use crate::document::{annotate, remove, set};

const ANNOTATIONS: &str = "/metadata/annotations";

/// The annotations that the load balancer must read, each under the keys that it may have, and with the value to write
/// if the Service lacks it.
fn for_delivery(
    service: &BalancerObject,
    balancer: Balancer,
    addresses: &[Address],
    key: Option<&str>,
) -> Vec<(&'static [&'static str], Option<String>)> {
    let present =
        |keys: &[&'static str]| keys.iter().find_map(|key| Some((*key, service.metadata.annotations.get(*key)?)));
    let (address_keys, sharing_keys) = (delivery::address_keys(balancer), delivery::sharing_keys(balancer));
    let mut marks = Vec::new();
    if let Some(first) = address_keys.first().filter(|_| !reads_the_field(service, balancer)) {
        let is_there = present(address_keys).is_some_and(|(key, text)| delivery::spells(key, text, addresses));
        marks.push((address_keys, (!is_there).then(|| delivery::written(first, addresses))));
    }
    if let Some(key) = key.filter(|_| !sharing_keys.is_empty()) {
        let is_there = present(sharing_keys).is_some_and(|(_, text)| text == key);
        marks.push((sharing_keys, (!is_there).then(|| key.into())));
    }
    marks
}

/// MetalLB fails on a Service that has both `spec.loadBalancerIP` and its annotation.
pub fn reads_the_field(service: &BalancerObject, balancer: Balancer) -> bool {
    balancer == Balancer::MetalLb && service.load_balancer_ip().is_some()
}

fn label_for(balancer: Balancer) -> Option<String> {
    (balancer == Balancer::Cilium).then(|| balancer.to_string())
}

/// Whether a stored Service has all that the load balancer needs to serve these addresses.
pub fn are_on(service: &BalancerObject, balancer: Balancer, addresses: &[Address]) -> bool {
    for_delivery(service, balancer, addresses, service.sharing_key()).iter().all(|(_, missing)| missing.is_none())
        && service.metadata.labels.get(keys::LOAD_BALANCER_DELIVERY) == label_for(balancer).as_ref()
}

/// Records the addresses on the Service. Without a `balancer` their pool is gone, and what it had us write stays.
pub fn write(object: &mut Value, edit: &Edit, addresses: &[Address], balancer: Option<Balancer>) {
    let (new, key) = (&edit.new, keys::LOAD_BALANCER_IPS);
    if !new.metadata.annotations.get(key).is_some_and(|text| delivery::spells(key, text, addresses)) {
        annotate(object, key, delivery::written(key, addresses));
    }
    // An address that the load balancer chose by itself is not ours to write over, so it does not become a previous one.
    let given_up = [edit.had(), edit.old.iter().flat_map(BalancerObject::previous).collect()].concat();
    let is_left =
        |address: &Address| !addresses.contains(address) && (edit.had() != addresses || given_up.contains(address));
    let previous: Vec<Address> = edit.shown().into_iter().filter(is_left).collect();
    if previous.is_empty() {
        remove(object, ANNOTATIONS, keys::LOAD_BALANCER_PREVIOUS_IPS);
    } else {
        annotate(object, keys::LOAD_BALANCER_PREVIOUS_IPS, delivery::written(key, &previous));
    }

    let Some(balancer) = balancer else { return };
    let wanted = for_delivery(new, balancer, addresses, edit.sharing_key());
    let is_wanted = |key: &&str| {
        *key == keys::LOAD_BALANCER_IPS
            || wanted.iter().any(|(keys, _)| keys.contains(key))
            || edit.takes_its_key_from(key)
    };
    let is_in_the_way = |key: &str| reads_the_field(new, balancer) && delivery::address_keys(balancer).contains(&key);
    for unwanted in writable_keys().filter(|key| !is_wanted(key) && (edit.is_our_mark(key) || is_in_the_way(key))) {
        remove(object, ANNOTATIONS, unwanted);
    }
    // One that another hides today would ask for an address that is no longer the Service's, once that other is dropped.
    let names_another = |key: &&str| {
        let entries = delivery::entries(key, new.metadata.annotation(key).unwrap_or_default());
        entries.iter().any(|entry| delivery::address(entry).is_some_and(|address| !addresses.contains(&address)))
    };
    for stale in delivery::all_address_keys().filter(|key| *key != keys::LOAD_BALANCER_IPS).filter(names_another) {
        remove(object, ANNOTATIONS, stale);
    }
    for (key, value) in wanted.into_iter().filter_map(|(keys, missing)| keys.first().zip(missing)) {
        annotate(object, key, value);
    }
    match label_for(balancer) {
        Some(value) => set(object, &["metadata", "labels", keys::LOAD_BALANCER_DELIVERY], value),
        None => drop(remove(object, "/metadata/labels", keys::LOAD_BALANCER_DELIVERY)),
    }
}

/// Takes away all that we wrote, from a Service that gives up its addresses.
pub fn clear(object: &mut Value, edit: &Edit) {
    let always_ours = [keys::LOAD_BALANCER_TOKENS, keys::LOAD_BALANCER_PREVIOUS_IPS];
    for key in writable_keys().filter(|key| edit.is_our_mark(key)).chain(always_ours) {
        remove(object, ANNOTATIONS, key);
    }
    remove(object, "/metadata/labels", keys::LOAD_BALANCER_DELIVERY);
}

/// The annotations that either we or a user may have written.
pub fn writable_keys() -> impl Iterator<Item = &'static str> {
    delivery::all_address_keys().chain(delivery::all_sharing_keys().filter(|key| *key != keys::SHARING_KEY))
}
