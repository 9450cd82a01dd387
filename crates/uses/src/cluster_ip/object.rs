//! Reading a Service and a ServiceCIDR.

use cadastre_api::keys;
use cadastre_core::{Address, Family, Kind, Live, PoolKind, Reason, Refusal, Request};
use serde::Deserialize;

use super::{demand::ServiceDemand, families::FamilyPolicy};
use crate::object::{Condition, Meta, brought, is_not_ready, or_default, plural, stored_addresses};
use crate::watched::ServiceCidr;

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

fn invalid(message: String) -> Refusal {
    Reason::Invalid.because(message)
}

impl ServiceObject {
    pub fn live(&self) -> Live {
        let live = self.metadata.live(Kind::Service, stored_addresses(self.spec.numbers()));
        // An update can add a family, or turn an ExternalName into a Service with an address.
        Live { can_gain: true, packed_labels: self.metadata.packed_labels(), ..live }
    }

    /// What a create, or an update of `stored`, needs. `None` if it needs no new address.
    pub fn request(&self, stored: Option<&Self>) -> Result<Option<(Request, ServiceDemand)>, Refusal> {
        let spec = &self.spec;
        let addressed = stored.map(|stored| &stored.spec).filter(|stored| !stored.is_external_name());
        let policy = spec.ip_family_policy.as_ref().or(addressed.and_then(|stored| stored.ip_family_policy.as_ref()));
        let family_policy = match policy.map(String::as_str) {
            None | Some("SingleStack") => FamilyPolicy::SingleStack,
            Some("PreferDualStack") => FamilyPolicy::PreferDualStack,
            Some("RequireDualStack") => FamilyPolicy::RequireDualStack,
            Some(other) => {
                return Err(invalid(format!(
                    "spec.ipFamilyPolicy {other:?} is unknown; use SingleStack, PreferDualStack or RequireDualStack"
                )));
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

        let kept = addressed.map(|stored| stored_addresses(stored.numbers())).unwrap_or_default();
        let numbers = brought("clusterIP", &spec.numbers(), false)?;
        let first_agrees = numbers.first().copied() == Address::as_stored(&spec.cluster_ip);
        if !first_agrees && kept.is_empty() {
            return Err(invalid("spec.clusterIPs must start with spec.clusterIP; set both, or neither".into()));
        }
        let family = |text: &String| match text.as_str() {
            "IPv4" => Ok(Family::V4),
            "IPv6" => Ok(Family::V6),
            _ => Err(invalid(format!("spec.ipFamilies {text:?} is unknown; use IPv4 or IPv6"))),
        };
        let demand = ServiceDemand {
            family_policy,
            families: spec.ip_families.iter().map(family).collect::<Result<_, _>>()?,
            numbers: if numbers.is_empty() { kept.clone() } else { numbers },
            kept,
            last: self.last_addresses(),
        };
        let request = self.metadata.request(PoolKind::Service)?;
        Ok(Some((Request { uid: stored.map(|stored| stored.metadata.uid.clone()), ..request }, demand)))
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
