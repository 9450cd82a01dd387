//! Reading a Node.

use cadastre_api::keys;
use cadastre_core::{Address, Live, LiveDetail, NodeFacts, PoolKind, Refusal, Request};
use serde::Deserialize;

use super::demand::NodeDemand;
use crate::object::{Condition, Meta, brought, is_not_ready, or_default, plural, stored_addresses};

/// Feature discovery can give a node hundreds of labels, and pools may select by any of them.
const MOST_LABELS: usize = 1024;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDR")]
    pod_cidr: String,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    unschedulable: bool,
    #[serde(deserialize_with = "or_default")]
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAddress {
    r#type: String,
    address: String,
}

impl NodeObject {
    fn blocks(&self) -> Vec<&str> {
        // Where the two fields disagree, the API server keeps the singular one.
        let Spec { pod_cidr, pod_cidrs, .. } = &self.spec;
        plural(pod_cidr, if pod_cidr.is_empty() || pod_cidrs.first() == Some(pod_cidr) { pod_cidrs } else { &[] })
    }

    fn ips(&self, types: &[&str]) -> Vec<Address> {
        let listed = self.status.addresses.iter().filter(|address| types.contains(&address.r#type.as_str()));
        stored_addresses(listed.map(|address| address.address.as_str()))
            .into_iter()
            .filter(|ip| !ip.is_block())
            .collect()
    }

    fn own_ips(&self) -> Vec<Address> {
        self.ips(&["InternalIP", "ExternalIP"])
    }

    pub(super) fn facts(&self) -> NodeFacts {
        let (ours, others): (Vec<_>, Vec<_>) =
            self.metadata.labels.iter().partition(|(key, _)| key.contains(keys::GROUP));
        NodeFacts {
            labels: ours
                .into_iter()
                .chain(others)
                .take(MOST_LABELS)
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            internal_ips: self.ips(&["InternalIP"]),
            own_ips: self.own_ips(),
            not_ready: is_not_ready(&self.status.conditions),
            cordoned: self.spec.unschedulable,
            tainted: self.spec.taints.iter().any(|taint| taint.key == keys::NO_BLOCK),
        }
    }

    pub fn live(&self) -> Live {
        Live {
            detail: LiveDetail::Node(self.facts().into()),
            ..self.metadata.live(PoolKind::Node, stored_addresses(self.blocks()))
        }
    }

    pub fn request(&self) -> Result<(Request, NodeDemand), Refusal> {
        let demand = NodeDemand { brought: brought("podCIDR", &self.blocks(), true)?, own_ips: self.own_ips() };
        Ok((self.metadata.request(PoolKind::Node)?, demand))
    }

    pub fn brings_blocks(&self) -> bool {
        !self.blocks().is_empty()
    }
}
