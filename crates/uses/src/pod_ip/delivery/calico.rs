//! Calico's IPAM takes the addresses of a pod's main interface from an annotation.

use cadastre_core::{Delivery, Reason, Refusal, Source};
use cadastre_ledger::plan::Need;
use serde_json::Value;

use super::{Annotation, Given};
use crate::object::Meta;

const ADDRESSES: &str = "cni.projectcalico.org/ipAddrs";
const ADDRESSES_WITHOUT_IPAM: &str = "cni.projectcalico.org/ipAddrsNoIpam";

pub(super) fn annotation(given: &[&Given]) -> Annotation {
    (ADDRESSES, given.iter().map(|given| given.pick.address.to_string()).collect::<Value>().to_string())
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct OwnSettings {
    bypasses_ipam: bool,
}

impl OwnSettings {
    pub fn read(pod: &Meta) -> Self {
        Self { bypasses_ipam: pod.annotations.get(ADDRESSES_WITHOUT_IPAM).is_some_and(|value| !value.is_empty()) }
    }

    pub fn objection(&self) -> Option<String> {
        self.bypasses_ipam.then(|| {
            format!(
                "it delivers through {ADDRESSES}, and Calico starts no pod that also has {ADDRESSES_WITHOUT_IPAM}; remove that annotation"
            )
        })
    }
}

/// Judges the target of a live migration, which needs the addresses of a pod that still runs. It returns a warning.
///
/// Before 3.32, Calico gives no address to two pods. Since then it answers each request of a virtual machine with the
/// first address that the machine has, so one address can work and two cannot.
pub fn check_migration(ways: &[Vec<Need>]) -> Result<Option<String>, Refusal> {
    let mut both = ways.iter().map(|way| {
        let only_calicos = way.iter().filter(|need| need.sources.iter().all(|source| is_calicos(source)));
        let mut sources = only_calicos.filter_map(|need| need.sources.first());
        sources.next().zip(sources.next())
    });
    if let Some((first, second)) = both.next().flatten().filter(|_| both.all(|both| both.is_some())) {
        return Err(Reason::Invalid.because(format!(
            "the pod is the target of a live migration, and Calico cannot give it both of its machine's addresses, from {first} and {second}; stop and start the machine instead, or give it one address"
        )));
    }
    let source = ways.iter().flatten().flat_map(|need| &need.sources).find(|source| is_calicos(source));
    Ok(source.map(|source| {
        format!(
            "{source} delivers to Calico, which starts the target of a live migration only from version 3.32 on, and with kubeVirtVMAddressPersistence enabled"
        )
    }))
}

fn is_calicos(source: &Source) -> bool {
    source.pool.as_ref().and_then(|pool| pool.pod_rules()).is_some_and(|rules| rules.delivery == Delivery::Calico)
}
