//! The annotations that make each CNI use a pod's addresses, and what each CNI cannot do.
//!
//! Each CNI's file follows that CNI's source, at the version that `docs/reference/deliveries.md` names.

mod calico;
mod galaxy;
mod kube_ovn;
mod multus;
mod ways;

#[cfg(test)]
mod tests;
#[cfg(test)]
mod ways_tests;

use cadastre_api::keys;
use cadastre_core::{Delivery, PodRules, Pool, Reason, Refusal, Source};
use cadastre_ledger::plan::{Need, Pick};
use serde_json::json;

pub(super) use self::{calico::check_migration, ways::ways};
use super::object::AssignedAddress;
use crate::object::Meta;

/// A pod's annotation, as its key and its value.
type Annotation = (&'static str, String);

struct Given<'a> {
    pick: &'a Pick,
    pool: &'a Pool,
    rules: &'a PodRules,
}

impl Given<'_> {
    fn entry(&self) -> AssignedAddress {
        let address = self.pick.address;
        let prefix_len = self.rules.subnet.map_or(address.prefix_len(), cadastre_core::Range::enclosing_prefix_len);
        AssignedAddress {
            address: format!("{address}/{prefix_len}"),
            gateway: self.rules.gateway.map(|gateway| gateway.to_string()),
            vlan: self.rules.vlan,
            shared: self.pick.reused().is_some_and(|stored| !stored.claim.shares().is_empty()),
        }
    }
}

fn unreadable(key: &str, problem: impl std::fmt::Display) -> Refusal {
    Reason::Invalid.because(format!("annotation {key} cannot be read, so the address cannot be added to it: {problem}"))
}

/// Refuses at create what would otherwise leave the pod Pending.
pub fn check_annotations(pod: &Meta) -> Result<(), Refusal> {
    multus::networks(pod)?;
    galaxy::args(pod).map(drop)
}

/// Every annotation that a pod with these addresses needs.
pub fn annotations(pod: &Meta, picks: &[Pick]) -> Result<Vec<(&'static str, String)>, Refusal> {
    let given = picks.iter().filter_map(|pick| {
        let pool = pick.pool.as_ref()?;
        Some(Given { pick, pool, rules: pool.pod_rules()? })
    });
    let given: Vec<Given> = given.collect();
    let mut annotations =
        vec![(keys::ADDRESSES, json!(given.iter().map(Given::entry).collect::<Vec<_>>()).to_string())];
    for delivery in [Delivery::Calico, Delivery::KubeOvn, Delivery::Multus, Delivery::Galaxy] {
        let its: Vec<&Given> = given.iter().filter(|given| given.rules.delivery == delivery).collect();
        match delivery {
            _ if its.is_empty() => {}
            Delivery::Native => {}
            Delivery::Calico => annotations.push(calico::annotation(&its)),
            Delivery::KubeOvn => annotations.extend(kube_ovn::annotations(&its)),
            Delivery::Multus => annotations.push(multus::annotation(pod, &its)?),
            Delivery::Galaxy => annotations.extend(galaxy::annotations(pod, &its)?),
        }
    }
    Ok(annotations)
}

/// What a pod's own annotations tell the CNIs, as far as that can rule a pool out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct OwnSettings {
    calico: calico::OwnSettings,
    kube_ovn: kube_ovn::OwnSettings,
    galaxy: galaxy::OwnSettings,
}

impl OwnSettings {
    pub fn read(pod: &Meta) -> Result<Self, Refusal> {
        check_annotations(pod)?;
        Ok(Self {
            calico: calico::OwnSettings::read(pod),
            kube_ovn: kube_ovn::OwnSettings::read(pod),
            galaxy: galaxy::OwnSettings::read(&multus::networks(pod)?),
        })
    }

    /// Takes out the sources whose addresses the pod could not run on, and refuses if a need has no other. It returns
    /// warnings.
    pub(super) fn drop_unfit(&self, needs: &mut Vec<Need>) -> Result<Vec<String>, Refusal> {
        let about = |source: &Source, why: &dyn Fn(&Pool) -> Option<String>| {
            why(source.pool.as_ref()?).map(|why| format!("{source} cannot serve the pod: {why}"))
        };
        // A pool that can serve no one must not stop the pods that would have an address without it.
        let in_vain = |need: &Need| {
            let each = need.sources.iter().map(|source| about(source, &why_undeliverable));
            each.collect::<Option<Vec<_>>>()?.into_iter().next().filter(|_| need.within.is_none())
        };
        let mut warnings = Vec::new();
        if needs.iter().any(|need| in_vain(need).is_none()) {
            warnings.extend(needs.iter().filter_map(in_vain));
            needs.retain(|need| in_vain(need).is_none());
        }
        let objection = |source: &&Source| about(source, &|pool| self.objection(pool));
        for need in needs {
            let first = need.sources.iter().find_map(objection);
            need.sources.retain(|source| objection(source).is_none());
            if let Some(message) = first.filter(|_| need.sources.is_empty()) {
                return Err(Reason::Invalid.because(message));
            }
        }
        Ok(warnings)
    }

    /// Why the pod could not run on an address of this pool, worded to follow the pool's name and a colon.
    fn objection(&self, pool: &Pool) -> Option<String> {
        let rules = pool.pod_rules()?;
        why_undeliverable(pool).or_else(|| match rules.delivery {
            Delivery::Native | Delivery::Multus => None,
            Delivery::Calico => self.calico.objection(),
            Delivery::KubeOvn => self.kube_ovn.objection(rules),
            Delivery::Galaxy => self.galaxy.objection(rules),
        })
    }
}

/// Why no pod at all could run on an address of this pool, worded like an objection.
pub fn why_undeliverable(pool: &Pool) -> Option<String> {
    match pool.pod_rules()?.delivery {
        Delivery::Native | Delivery::Calico | Delivery::KubeOvn => None,
        Delivery::Multus => multus::why_undeliverable(pool),
        Delivery::Galaxy => galaxy::why_undeliverable(pool),
    }
}

/// Why the pool's `network` has no effect, if it has one. Such a pool still works.
pub fn why_network_is_ignored(pool: &Pool) -> Option<String> {
    let rules = pool.pod_rules()?;
    let network = rules.network.as_ref()?;
    match rules.delivery {
        Delivery::Native | Delivery::Calico => {
            Some(format!("the delivery {} does not use its network {network}; remove that field", rules.delivery))
        }
        Delivery::KubeOvn | Delivery::Galaxy if rules.main_network().is_none() => Some(format!(
            "its network {network:?} is not a plain name, so the delivery {} does not use it; write the name alone",
            rules.delivery
        )),
        Delivery::KubeOvn | Delivery::Galaxy | Delivery::Multus => None,
    }
}

/// What the author of a pool should know about its delivery.
pub fn remarks(pool: &Pool) -> Vec<String> {
    why_undeliverable(pool).into_iter().chain(why_network_is_ignored(pool)).collect()
}
