use cadastre_core::{Address, Demand, Host, Kind, Live, LiveDetail, NodeDemand, NodeFacts, Refusal, Request};
use serde::Deserialize;

use super::{Condition, Meta, brought, is_not_ready, or_default, plural, stored_addresses};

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

    pub fn host(&self) -> Host {
        Host { name: self.metadata.name.clone(), internal_ips: self.ips(&["InternalIP"]) }
    }

    pub fn live(&self) -> Live {
        let facts = NodeFacts {
            labels: self.metadata.labels.clone(),
            internal_ips: self.host().internal_ips,
            own_ips: self.own_ips(),
            not_ready: is_not_ready(&self.status.conditions),
            cordoned: self.spec.unschedulable,
        };
        self.metadata.live(Kind::Node, stored_addresses(self.blocks()), LiveDetail::Node(facts))
    }

    pub fn request(&self) -> Result<Request, Refusal> {
        let demand = NodeDemand { brought: brought("podCIDR", &self.blocks(), true)?, own_ips: self.own_ips() };
        self.metadata.request(Kind::Node, Demand::Node(demand))
    }

    pub fn brings_blocks(&self) -> bool {
        !self.blocks().is_empty()
    }
}
