//! The policy against pinning an address of our pools with a CNI's own annotation.
//!
//! A CNI gives a pod whatever its annotation says, and knows nothing of our claims. The chart sends only the writes
//! here that name an address, and leaves out the CNIs' own.

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Address, Layout, PoolKind, Range, RangeSet, Reason, Refusal};

use super::cni_annotations::{Annotations, addresses_in, is_a_status};
use crate::{
    admission::{Call, Hook, Route, read},
    pod_ip::PodObject,
    watched::Ledger,
};

pub struct PinningHook;

#[async_trait]
impl Hook for PinningHook {
    /// It takes a Pod or a Binding, and reads only what they have in common.
    fn route(&self) -> Route {
        Route { name: "pinning", path: "/validate/pods", kind: None, operations: &["CREATE", "UPDATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        let stored: PodObject = if call.old_object.is_null() { PodObject::default() } else { read(&call.old_object)? };
        let layout = ledger.read(|index| index.layout().clone());
        check(&layout, &read(&call.object)?, &stored.metadata.annotations)
    }
}

/// What an annotation named `before` stays allowed, so that the policy blocks no update of a pod that is older than it.
pub(super) fn check(layout: &Layout, pod: &PodObject, before: &Annotations) -> Result<(), Refusal> {
    // The chart's policy lets no one else write these.
    let own: RangeSet = pod.assigned().into_iter().map(Range::from).collect();
    let named = |key: &str, value: &str| addresses_in(key, value).into_iter().map(Range::from).collect::<RangeSet>();
    let new = pod.metadata.annotations.iter().map(|(key, value)| {
        (key, named(key, value).without(&own).without(&named(key, before.get(key).map_or("", String::as_str))))
    });
    let new: Vec<(&String, RangeSet)> = new.filter(|(_, addresses)| !addresses.is_empty()).collect();
    let all: RangeSet = new.iter().flat_map(|(_, addresses)| addresses.iter()).collect();
    // An operator excludes an address in order to use it by other means.
    let trespass = layout.address_pools().find_map(|pool| {
        let address = pool.ranges.without(&pool.exclude).intersection(&all).iter().next()?.first_ip();
        let (key, _) = new.iter().find(|(_, addresses)| addresses.contains(Address::from(address)))?;
        Some((&pool.id, key, address))
    });
    let Some((pool, key, address)) = trespass else { return Ok(()) };
    let advice = if is_a_status(key) {
        "only the CNI may report that; remove the annotation, or if this is the CNI, add its group to the chart's pods.pinning.cniGroups".into()
    } else if pool.kind == PoolKind::Pod {
        format!(
            "only Cadastre gives those; remove it, and ask with the label {}=true and the annotation {}: [[\"{address}\"]]",
            keys::FLOATING_IP,
            keys::REQUEST
        )
    } else {
        "those are for Services; name another address".into()
    };
    Err(Reason::Reserved.because(format!("annotation {key} names {address}, an address of {pool}, and {advice}")))
}
