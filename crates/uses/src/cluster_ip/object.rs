//! Reading a Service and a ServiceCIDR.

use cadastre_api::keys;
use cadastre_core::{Address, Family, Live, PoolKind, Refusal, Request};
use serde::Deserialize;

use super::{
    demand::ServiceDemand,
    families::{FamilyPolicy, families},
};
use crate::object::{Condition, Meta, bad_field, brought, is_not_ready, or_default, plural, stored_addresses};
use crate::watched::ServiceCidr;

/// A Service's name is one DNS label.
const LONGEST_NAME: usize = 63;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceObject {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: String,
    #[serde(rename = "clusterIP", deserialize_with = "or_default")]
    cluster_ip: String,
    #[serde(rename = "clusterIPs", deserialize_with = "or_default")]
    cluster_ips: Vec<String>,
    ip_families: Vec<String>,
    ip_family_policy: Option<String>,
}

impl Spec {
    fn is_external_name(&self) -> bool {
        self.r#type == "ExternalName"
    }

    fn numbers(&self) -> Vec<&str> {
        plural(&self.cluster_ip, &self.cluster_ips)
    }

    fn has_no_address(&self) -> bool {
        self.is_external_name() || self.cluster_ip == "None" || self.numbers() == ["None"]
    }
}

impl ServiceObject {
    pub fn live(&self) -> Live {
        let live = self.metadata.live(PoolKind::Service, stored_addresses(self.spec.numbers()));
        // An update can add a family, or turn an ExternalName into a Service with an address.
        Live { can_gain: true, packed_labels: self.metadata.packed_labels(), ..live }
    }

    /// What a create, or an update of `stored`, needs. `None` if it needs no new address.
    pub fn request(&self, stored: Option<&Self>) -> Result<Option<(Request, ServiceDemand)>, Refusal> {
        self.demand(stored)?.map(|demand| Ok((self.owners_request(stored)?, demand))).transpose()
    }

    /// The part of the request that the metadata decides.
    pub(super) fn owners_request(&self, stored: Option<&Self>) -> Result<Request, Refusal> {
        // The API server would refuse the name only after we had tied up an address under it. Whether a name may
        // start with a digit depends on a feature gate, so that is left to it.
        let name = &self.metadata.name;
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        if name.len() > LONGEST_NAME || !name.chars().all(is_allowed) {
            return Err(self.metadata.bad_name(&format!("at most {LONGEST_NAME} lower-case letters, digits and '-'")));
        }
        let request = self.metadata.request(PoolKind::Service)?;
        Ok(Request { uid: stored.map(|stored| stored.metadata.uid.as_str().into()), ..request })
    }

    /// `clusterIPs` as they are spelled, with what the API server fills in from `stored` for a client that omits it.
    pub(super) fn cluster_ips<'a>(&'a self, stored: Option<&'a Self>) -> Vec<&'a str> {
        let stored = stored.map(|stored| &stored.spec).filter(|stored| !stored.is_external_name());
        let written = self.spec.numbers();
        if written.is_empty() { stored.map(Spec::numbers).unwrap_or_default() } else { written }
    }

    /// Whether it was edited from another version than `stored`, so that the API server will refuse it with 409.
    pub(crate) fn conflicts_with(&self, stored: &Self) -> bool {
        let version = |service: &Self| service.metadata.resource_version.parse::<u64>().ok().filter(|read| *read != 0);
        version(self).zip(version(stored)).is_some_and(|(edited, current)| edited != current)
    }

    /// The part of the request that the spec decides.
    pub(super) fn demand(&self, stored: Option<&Self>) -> Result<Option<ServiceDemand>, Refusal> {
        let spec = &self.spec;
        let addressed = stored.map(|stored| &stored.spec).filter(|stored| !stored.is_external_name());
        let policy = spec.ip_family_policy.as_ref().or(addressed.and_then(|stored| stored.ip_family_policy.as_ref()));
        let family_policy = match policy.map(String::as_str) {
            None | Some("SingleStack") => FamilyPolicy::SingleStack,
            Some("PreferDualStack") => FamilyPolicy::PreferDualStack,
            Some("RequireDualStack") => FamilyPolicy::RequireDualStack,
            Some(other) => {
                let problem = format!("{other:?} is unknown; use SingleStack, PreferDualStack or RequireDualStack");
                return Err(bad_field("spec.ipFamilyPolicy", &problem));
            }
        };
        // The API server leaves a PreferDualStack Service single until one of these fields changes.
        let gains_a_family = |stored: &Spec| {
            let asks = spec.r#type != stored.r#type
                || policy != stored.ip_family_policy.as_ref()
                || spec.cluster_ips.len() > 1
                || spec.ip_families.len() > 1;
            !stored.has_no_address()
                && stored.numbers().len() == 1
                && family_policy != FamilyPolicy::SingleStack
                && asks
        };
        if spec.has_no_address() || !addressed.is_none_or(gains_a_family) {
            return Ok(None);
        }

        let texts = self.cluster_ips(stored);
        let numbers = brought("clusterIP", &texts, false)?;
        // The API server compares the texts, so another spelling of the same address will not do.
        let first = texts.first().copied().unwrap_or_default();
        match addressed.and_then(|stored| stored.numbers().first().copied()) {
            Some(had) if first != had || !["", had].contains(&spec.cluster_ip.as_str()) => {
                let problem = format!("must keep {had} as its first address; create the Service again to change that");
                return Err(bad_field("spec.clusterIPs", &problem));
            }
            None if first != spec.cluster_ip => {
                return Err(bad_field("spec.clusterIPs", "must start with spec.clusterIP; set both, or neither"));
            }
            _ => {}
        }
        let family = |text: &String| match text.as_str() {
            "IPv4" => Ok(Family::V4),
            "IPv6" => Ok(Family::V6),
            _ => Err(bad_field("spec.ipFamilies", &format!("{text:?} is unknown; use IPv4 or IPv6"))),
        };
        Ok(Some(ServiceDemand {
            family_policy,
            families: spec.ip_families.iter().map(family).collect::<Result<_, _>>()?,
            numbers,
            kept: addressed.map(|stored| stored_addresses(stored.numbers())).unwrap_or_default(),
            last: self.last_addresses(),
        }))
    }

    /// The families that it has once it is stored, in a cluster that has these.
    pub(crate) fn families(&self, stored: Option<&Self>, cluster: &[Family]) -> Result<Vec<Family>, Refusal> {
        if let Some(demand) = self.demand(stored)? {
            return families(demand.family_policy, &demand.numbers, &demand.families, cluster, &[]);
        }
        // An update to a single stack still lists both addresses at this point.
        let most = if self.spec.ip_family_policy.as_deref() == Some("SingleStack") { 1 } else { Family::BOTH.len() };
        let kept = stored.map(|stored| stored_addresses(stored.spec.numbers())).unwrap_or_default();
        Ok(kept.into_iter().take(most).map(Address::family).collect())
    }

    /// Only a hint, so whatever cannot be read is passed over.
    fn last_addresses(&self) -> Vec<Address> {
        let text = self.metadata.annotation(keys::LAST_ADDRESSES).unwrap_or_default();
        let addresses = stored_addresses(text.split([',', ' ', '[', ']', '"']).take(16));
        addresses.into_iter().filter(|address| !address.is_block()).collect()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceCidrObject {
    pub metadata: Meta,
    spec: CidrSpec,
    status: CidrStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct CidrSpec {
    cidrs: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct CidrStatus {
    conditions: Vec<Condition>,
}

impl ServiceCidrObject {
    pub fn read(&self) -> ServiceCidr {
        ServiceCidr {
            name: self.metadata.name.clone(),
            cidrs: stored_addresses(self.spec.cidrs.iter().map(String::as_str))
                .into_iter()
                .map(Address::range)
                .collect(),
            // As for the API server, one without conditions is ready.
            ready: self.metadata.deletion_timestamp.is_none() && !is_not_ready(&self.status.conditions),
            made_for: self.metadata.labels.get(keys::MADE_FOR_POOL).cloned(),
        }
    }
}
