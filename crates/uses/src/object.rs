//! What the readers of Kubernetes' own objects share. They read only the fields that allocation needs.
//!
//! These types are never written back: answers are patches, so the fields that we do not know survive. A tenant can
//! put hundreds of kilobytes into an object, so whatever the index keeps of one has a bound.

use std::collections::{BTreeMap, BTreeSet};

use cadastre_api::keys;
use cadastre_core::{Address, Kind, Labels, Live, Owner, Policy, PoolKind, Reason, Refusal, Request, Text};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer};

/// Beyond this an object's labels count as unknown, which never frees or refuses anything.
const MOST_LABEL_BYTES: usize = 16 * 1024;
/// We write at most two tokens, of sixteen digits each.
const MOST_TOKEN_BYTES: usize = 64;
/// The most addresses that are kept from any one list in an object.
pub(crate) const MOST_ADDRESSES: usize = 256;

/// A manifest may say `labels:` and nothing more, which is null.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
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
    pub(crate) owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    r#type: String,
    status: String,
}

pub(crate) fn is_not_ready(conditions: &[Condition]) -> bool {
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

    pub(crate) fn owner(&self, kind: Kind) -> Owner {
        Owner::new(kind, &self.namespace, &self.name)
    }

    /// The labels, unless they are too many to keep.
    pub fn bounded_labels(&self) -> Option<&Labels> {
        let bytes: usize = self.labels.iter().map(|(key, value)| key.len() + value.len() + 2).sum();
        (bytes <= MOST_LABEL_BYTES).then_some(&self.labels)
    }

    pub(crate) fn packed_labels(&self) -> Option<Text> {
        Some(
            self.bounded_labels()?
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect::<Vec<_>>()
                .join(",")
                .into(),
        )
    }

    /// The pools that its annotation names, each once.
    pub(crate) fn pools(&self) -> impl Iterator<Item = &str> {
        self.names_in(keys::POOL)
    }

    pub(crate) fn names_in(&self, key: &str) -> impl Iterator<Item = &str> {
        let (names, mut seen) = (self.annotation(key).unwrap_or_default().split(','), BTreeSet::new());
        names.map(str::trim).filter(move |name| !name.is_empty() && seen.insert(*name))
    }

    pub(crate) fn policy(&self, kind: Kind) -> Result<Option<Policy>, Refusal> {
        let Some(text) = self.annotation(keys::RELEASE_POLICY).filter(|_| kind != Kind::Node) else { return Ok(None) };
        match text.parse().map_err(|error: String| bad_annotation(keys::RELEASE_POLICY, &error))? {
            Policy::WithWorkload if kind != Kind::Pod => {
                Err(bad_annotation(keys::RELEASE_POLICY, "WithWorkload is for pods; use OnDelete or Never"))
            }
            policy => Ok(Some(policy)),
        }
    }

    pub(crate) fn live(&self, its_use: PoolKind, addresses: Vec<Address>) -> Live {
        let kind = its_use.owner_kind();
        // Ours come last, so a user's own text in front of them is what gets cut.
        let tokens = self.annotation(crate::all::of(its_use).token_annotation()).unwrap_or_default();
        Live {
            tokens: tokens[tokens.ceil_char_boundary(tokens.len().saturating_sub(MOST_TOKEN_BYTES))..].into(),
            policy: self.policy(kind).ok().flatten(),
            created: self.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second()),
            deleted: self.deletion_timestamp.as_ref().map(|time| time.0.as_second()),
            ..Live::new(self.owner(kind).in_use(its_use), &self.uid, addresses)
        }
    }

    /// The request of an object being created. The ledger adds the namespace's labels.
    pub(crate) fn request(&self, use_of: PoolKind) -> Result<Request, Refusal> {
        // A claim must name its owner, and the API server would refuse such a name anyway.
        let owner = self.owner(use_of.owner_kind());
        if owner.to_string().parse::<Owner>().as_ref() != Ok(&owner) {
            return Err(self.bad_name("lower-case letters, digits, '-' and '.'"));
        }
        Ok(Request {
            labels: self.labels.clone(),
            pools: self.pools().map(Into::into).collect(),
            policy: self.policy(owner.kind())?,
            ..Request::new(use_of, &owner)
        })
    }

    pub(crate) fn bad_name(&self, allowed: &str) -> Refusal {
        let name = &self.name;
        bad_field(
            "metadata.name",
            &format!("{name:?} is invalid; use {allowed}, and start and end with a letter or digit"),
        )
    }
}

/// A fault for which the API server refuses the object too. `problem` is worded to follow the field's name.
pub(crate) fn bad_field(field: &'static str, problem: &str) -> Refusal {
    Reason::Invalid.because(format!("{field} {problem}")).of_field(field)
}

pub(crate) fn bad_annotation(key: &str, problem: &str) -> Refusal {
    Reason::Invalid.because(format!("annotation {key}: {problem}"))
}

/// Kubernetes keeps a singular field beside each list, and older clients set only that.
pub(crate) fn plural<'a>(one: &'a str, many: &'a [String]) -> Vec<&'a str> {
    if many.is_empty() && !one.is_empty() { vec![one] } else { many.iter().map(String::as_str).collect() }
}

pub(crate) fn stored_addresses<'a>(texts: impl IntoIterator<Item = &'a str>) -> Vec<Address> {
    texts.into_iter().filter_map(Address::as_stored).take(MOST_ADDRESSES).collect()
}

/// The addresses that a create or update brings in `field`.
pub(crate) fn brought(field: &str, texts: &[&str], blocks: bool) -> Result<Vec<Address>, Refusal> {
    let (list, example) = if blocks {
        ("spec.podCIDRs", "a CIDR such as 10.244.3.0/24")
    } else {
        ("spec.clusterIPs", "an IP address such as 10.96.1.5")
    };
    let read = |text: &&str| {
        let address = Address::as_stored(text).filter(|address| address.is_block() == blocks);
        address.ok_or_else(|| {
            Reason::Invalid
                .because(format!("spec.{field} {text:?} is invalid; write {example}, or leave it out"))
                .of_field(list)
        })
    };
    let addresses: Vec<Address> = texts.iter().map(read).collect::<Result<_, _>>()?;
    match addresses[..] {
        [] | [_] => Ok(addresses),
        [first, second] if first.family() != second.family() => Ok(addresses),
        _ => Err(bad_field(list, "takes at most one entry for each family; remove the extra ones")),
    }
}
