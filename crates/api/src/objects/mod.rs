//! Kubernetes' own objects, with only the fields that allocation reads.
//!
//! These are never written back: answers are patches, so fields that we do not know survive.

mod node;
mod pod;
mod service;
mod workload;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use cadastre_core::{Address, Demand, Kind, Labels, Live, LiveDetail, Owner, Policy, Reason, Refusal, Request};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
pub use node::NodeObject;
pub use pod::{AssignedAddress, MOST_REQUEST_BYTES, PodObject, parse_request};
use serde::{Deserialize, Deserializer};
pub use service::{ServiceCidrObject, ServiceObject};
pub use workload::read_scale;

use crate::keys;

/// A manifest may say `labels:` and nothing more, which is null.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub generate_name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    #[serde(deserialize_with = "or_default")]
    pub labels: Labels,
    #[serde(deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: String,
    kind: String,
    name: String,
    controller: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

fn is_not_ready(conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status != "True")
}

/// Any object, for when only its metadata matters.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AnyObject {
    pub metadata: Meta,
}

impl Meta {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    fn owner(&self, kind: Kind) -> Owner {
        Owner::new(kind, &self.namespace, &self.name)
    }

    fn packed_labels(&self) -> String {
        self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
    }

    fn pools(&self) -> Vec<String> {
        let names = self.annotation(keys::POOL).into_iter().flat_map(|names| names.split(','));
        names.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
    }

    fn policy(&self, kind: Kind) -> Result<Option<Policy>, Refusal> {
        let Some(text) = self.annotation(keys::RELEASE_POLICY).filter(|_| kind != Kind::Node) else { return Ok(None) };
        match text.parse().map_err(|error: String| bad_annotation(keys::RELEASE_POLICY, &error))? {
            Policy::WithWorkload if kind != Kind::Pod => {
                Err(bad_annotation(keys::RELEASE_POLICY, "WithWorkload is for pods; use OnDelete or Never"))
            }
            policy => Ok(Some(policy)),
        }
    }

    fn live(&self, kind: Kind, addresses: Vec<Address>, detail: LiveDetail) -> Live {
        Live {
            owner: self.owner(kind),
            uid: self.uid.clone(),
            addresses,
            tokens: self.annotation(keys::CLAIM_TOKENS).unwrap_or_default().into(),
            policy: self.policy(kind).ok().flatten(),
            deleted: self.deletion_timestamp.as_ref().map(|time| time.0.as_second()),
            detail,
        }
    }

    /// The request of an object being created. The ledger adds the namespace's labels.
    fn request(&self, kind: Kind, demand: Demand) -> Result<Request, Refusal> {
        // A claim must name its owner, and the API server would refuse such a name anyway.
        let owner = self.owner(kind);
        if owner.to_string().parse::<Owner>().as_ref() != Ok(&owner) {
            return Err(Reason::Invalid.because(format!(
                "metadata.name {:?} is invalid; use lower-case letters, digits, '-' and '.', and start and end with a letter or digit",
                self.name
            )));
        }
        Ok(Request {
            labels: self.labels.clone(),
            pools: self.pools(),
            policy: self.policy(kind)?,
            ..Request::new(owner, demand)
        })
    }
}

fn bad_annotation(key: &str, problem: &str) -> Refusal {
    Reason::Invalid.because(format!("annotation {key}: {problem}"))
}

/// Kubernetes keeps a singular field beside each list, and older clients set only that.
fn plural<'a>(one: &'a str, many: &'a [String]) -> Vec<&'a str> {
    let texts = if many.is_empty() { vec![one] } else { many.iter().map(String::as_str).collect() };
    texts.into_iter().filter(|text| !text.is_empty()).collect()
}

fn stored_addresses<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<Address> {
    texts.into_iter().filter_map(Address::as_stored).collect()
}

/// The addresses that a create or update brings in `field`.
fn brought(field: &str, texts: &[&str], blocks: bool) -> Result<Vec<Address>, Refusal> {
    let example = if blocks { "a CIDR such as 10.244.3.0/24" } else { "an IP address such as 10.96.1.5" };
    let read = |text: &&str| {
        let address = Address::as_stored(text).filter(|address| address.is_block() == blocks);
        address.ok_or_else(|| {
            Reason::Invalid.because(format!("spec.{field} {text:?} is invalid; write {example}, or leave it out"))
        })
    };
    let addresses: Vec<Address> = texts.iter().map(read).collect::<Result<_, _>>()?;
    match addresses[..] {
        [] | [_] => Ok(addresses),
        [first, second] if first.family() != second.family() => Ok(addresses),
        _ => Err(Reason::Invalid
            .because(format!("spec.{field}s takes at most one entry for each family; remove the extra ones"))),
    }
}
