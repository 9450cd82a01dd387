//! Reading how a Service is reached from outside the cluster.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use cadastre_api::keys;
use cadastre_core::{Address, Balancer, BalancerFacts, Family, Live, LiveDetail, PoolKind, Ports, Refusal, Request};
use serde::Deserialize;

use super::{delivery, marks};
use crate::object::{MOST_ADDRESSES, Meta, or_default, plural, stored_addresses};

/// A sharing key is stored on the claim.
pub(super) const LONGEST_KEY: usize = 253;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BalancerObject {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    r#type: String,
    #[serde(rename = "clusterIP", deserialize_with = "or_default")]
    cluster_ip: String,
    #[serde(rename = "clusterIPs", deserialize_with = "or_default")]
    cluster_ips: Vec<String>,
    #[serde(rename = "loadBalancerIP", deserialize_with = "or_default")]
    load_balancer_ip: String,
    load_balancer_class: Option<String>,
    #[serde(rename = "externalIPs", deserialize_with = "or_default")]
    external_ips: Vec<String>,
    external_traffic_policy: Option<String>,
    ip_family_policy: Option<String>,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<Port>,
    #[serde(deserialize_with = "or_default")]
    selector: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Port {
    protocol: Option<String>,
    port: i64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "or_default")]
    load_balancer: BalancerStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct BalancerStatus {
    #[serde(deserialize_with = "or_default")]
    ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Ingress {
    ip: String,
    hostname: String,
}

fn bounded<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<Address> {
    stored_addresses(texts).into_iter().filter(|address| !address.is_block()).collect()
}

impl BalancerObject {
    pub fn is_load_balancer(&self) -> bool {
        self.spec.r#type == "LoadBalancer"
    }

    fn listed(&self, key: &str) -> Vec<Address> {
        bounded(self.metadata.annotation(key).unwrap_or_default().split(',').map(str::trim))
    }

    /// What we gave it. Admission removes a token that is not its own, so without one the annotation is only a wish.
    pub(super) fn assigned(&self) -> Vec<Address> {
        let is_ours = self.is_load_balancer() && self.metadata.annotation(keys::LOAD_BALANCER_TOKENS).is_some();
        let mut assigned = if is_ours { self.listed(keys::LOAD_BALANCER_IPS) } else { Vec::new() };
        assigned.truncate(Family::BOTH.len());
        assigned
    }

    pub(super) fn previous(&self) -> Vec<Address> {
        self.listed(keys::LOAD_BALANCER_PREVIOUS_IPS)
    }

    pub(super) fn ingress(&self) -> Vec<Address> {
        bounded(self.status.load_balancer.ingress.iter().map(|ingress| ingress.ip.as_str()))
    }

    pub(super) fn has_hostname(&self) -> bool {
        self.status.load_balancer.ingress.iter().any(|ingress| ingress.ip.is_empty() && !ingress.hostname.is_empty())
    }

    /// All of them, however many there are.
    pub(super) fn external_ips(&self) -> impl Iterator<Item = Address> {
        self.spec.external_ips.iter().filter_map(|text| delivery::address(text))
    }

    /// Whether it lists more addresses than the index keeps.
    pub(super) fn lists_too_many(&self) -> bool {
        self.spec.external_ips.len().max(self.status.load_balancer.ingress.len()) > MOST_ADDRESSES
    }

    pub(super) fn prefers_dual_stack(&self) -> bool {
        self.spec.ip_family_policy.as_deref() == Some("PreferDualStack")
    }

    pub(super) fn load_balancer_ip(&self) -> Option<&str> {
        Some(self.spec.load_balancer_ip.trim()).filter(|text| !text.is_empty())
    }

    /// The families of a stored Service.
    pub(super) fn families(&self) -> Vec<Family> {
        let cluster_ips = bounded(plural(&self.spec.cluster_ip, &self.spec.cluster_ips));
        cluster_ips.into_iter().filter(|_| self.is_load_balancer()).map(Address::family).collect()
    }

    pub(super) fn ports(&self) -> Ports {
        let ports = self.spec.ports.iter();
        Ports::new(ports.filter_map(|it| Some((it.protocol.as_deref().unwrap_or("TCP"), it.port.try_into().ok()?))))
    }

    pub(super) fn sharing_key(&self) -> Option<&str> {
        let key = delivery::all_sharing_keys().find_map(|key| self.metadata.annotation(key));
        key.filter(|key| key.len() <= LONGEST_KEY && self.is_load_balancer())
    }

    pub(super) fn has_selector(&self) -> bool {
        !self.spec.selector.is_empty()
    }

    pub(super) fn local_backends(&self) -> Option<u64> {
        let is_local = self.spec.external_traffic_policy.as_deref() == Some("Local");
        is_local.then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.spec.selector))
    }

    /// The pools that its annotation names, each once.
    pub(super) fn pools(&self) -> Vec<String> {
        self.metadata.names_in(keys::LOAD_BALANCER_POOL).map(Into::into).collect()
    }

    pub(super) fn metallb_pool(&self) -> Option<&str> {
        delivery::METALLB_POOL.into_iter().find_map(|key| self.metadata.annotation(key))
    }

    /// Enough of its request to tell which pools match.
    pub(super) fn request_for_matching(&self) -> Request {
        let owner = self.metadata.owner(PoolKind::LoadBalancer.owner_kind());
        Request {
            labels: self.metadata.labels.clone(),
            class: self.spec.load_balancer_class.clone(),
            pools: self.pools(),
            ..Request::new(PoolKind::LoadBalancer, &owner)
        }
    }

    /// Refuses a name or a release policy that cannot be used.
    pub(super) fn completed(&self, request: Request) -> Result<Request, Refusal> {
        Ok(Request { policy: self.metadata.request(PoolKind::LoadBalancer)?.policy, ..request })
    }

    pub fn live(&self) -> Live {
        let (assigned, ingress) = (self.assigned(), self.ingress());
        let external_ips: Vec<Address> = self.external_ips().take(MOST_ADDRESSES).collect();
        let mut addresses: Vec<Address> = Vec::new();
        for address in [&assigned, &ingress, &external_ips].into_iter().flatten() {
            addresses.extend((!addresses.contains(address)).then_some(*address));
        }
        let is_marked = |balancer: &Balancer| !assigned.is_empty() && marks::are_on(self, *balancer, &assigned);
        let facts = BalancerFacts {
            version: self.metadata.resource_version.clone(),
            families: self.families(),
            class: self.spec.load_balancer_class.clone(),
            is_marked_for: Balancer::ALL.into_iter().filter(is_marked).collect(),
            names_pools: self.metadata.annotation(keys::LOAD_BALANCER_POOL).is_some(),
            asks_by_number: self.load_balancer_ip().is_some()
                || delivery::all_address_keys().any(|key| self.metadata.annotation(key).is_some()),
            lists_too_many: self.lists_too_many(),
            previous: self.previous(),
            has_hostname: self.has_hostname(),
            ports: self.ports(),
            sharing_key: self.sharing_key().map(Into::into),
            local_backends: self.local_backends(),
            assigned,
            ingress,
            external_ips,
        };
        Live {
            // Any update may ask for an address.
            can_gain: true,
            packed_labels: self.metadata.packed_labels(),
            detail: LiveDetail::Balancer(facts.into()),
            ..self.metadata.live(PoolKind::LoadBalancer, addresses)
        }
    }
}
