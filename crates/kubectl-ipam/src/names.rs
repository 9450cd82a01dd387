//! Pools, owners, addresses and durations, as people type them.

use std::{fmt, str::FromStr, time::Duration};

use cadastre_api::keys;
use cadastre_core::{Address, Kind, Owner, OwnerError, PoolId, PoolKind};

/// Reads `node`, `node-pool`, `NodeCIDRPool`, `svc`, and their plural and qualified forms.
pub fn kind(text: &str) -> Result<PoolKind, String> {
    let lower = text.trim().to_lowercase();
    let bare = lower.strip_suffix(keys::GROUP).map_or(lower.as_str(), |name| name.trim_end_matches('.'));
    match bare.strip_suffix('s').unwrap_or(bare) {
        "no" | "node" | "node-pool" | "nodecidrpool" => Ok(PoolKind::Node),
        "svc" | "service" | "service-pool" | "serviceippool" => Ok(PoolKind::Service),
        "po" | "pod" | "pod-pool" | "podippool" => Ok(PoolKind::Pod),
        "lb" | "lb-pool" | "loadbalancer" | "load-balancer" | "loadbalancerippool" => Ok(PoolKind::LoadBalancer),
        _ => Err(format!("{text:?} is not a kind; use node, service, pod or lb")),
    }
}

pub fn object_name(text: &str) -> Result<String, String> {
    match format!("node/{text}").parse::<Owner>() {
        Ok(owner) if owner.name() == text => Ok(text.into()),
        _ => Err(format!("{text:?} is not a name; use lower-case letters, digits, '-' and '.'")),
    }
}

fn is_label_word(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || "-_.".contains(c))
}

const LABEL_WORD: &str = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

pub fn label_key(text: &str) -> Result<(), String> {
    let is_domain = |prefix: &str| {
        object_name(prefix).is_ok() && prefix.split('.').all(|part| !part.is_empty() && part.trim_matches('-') == part)
    };
    let is_valid =
        text.split_once('/').map_or(is_label_word(text), |(prefix, name)| is_domain(prefix) && is_label_word(name));
    is_valid
        .then_some(())
        .ok_or_else(|| format!("{text:?} is not a label key; write NAME or DOMAIN/NAME, where NAME has {LABEL_WORD}"))
}

pub fn label_value(text: &str) -> Result<(), String> {
    (text.is_empty() || is_label_word(text))
        .then_some(())
        .ok_or_else(|| format!("{text:?} is not a label value; use {LABEL_WORD}"))
}

/// A pool's name becomes part of a label, which is what limits it.
pub fn new_pool_name(text: &str) -> Result<String, String> {
    if text.len() > 63 {
        return Err(format!("the name has {} characters, and a pool's may have 63; shorten it", text.len()));
    }
    object_name(text)
}

/// Also reads what `list -o name` prints, so that it can be piped back in.
pub fn address(text: &str) -> Result<Address, String> {
    let name = text.split_once('/').filter(|(kind, _)| kind.starts_with("ipallocation")).map_or(text, |(_, name)| name);
    Address::from_object_name(name).map_or_else(|| name.parse::<Address>().map_err(|error| error.to_string()), Ok)
}

/// `node/NAME`, or the name alone.
pub fn node(text: &str) -> Result<Owner, String> {
    match text.split_once('/') {
        Some((prefix, _)) if kind(prefix) != Ok(PoolKind::Node) => Err("only a node will do; write node/NAME".into()),
        parts => object_name(parts.map_or(text, |(_, name)| name)).map(|name| Owner::node(&name)),
    }
}

/// `24` or `/24`.
pub fn prefix_len(text: &str) -> Result<u8, String> {
    let length = text.trim().trim_start_matches('/').parse().ok().filter(|length| (1..=128).contains(length));
    length.ok_or_else(|| "write a prefix length, such as 24".into())
}

/// A Service or pod in JSON.
pub fn owner_of(kind: Kind, object: &serde_json::Value) -> Option<Owner> {
    let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
    Some(Owner::new(kind, namespace?, name?))
}

/// As for kubectl, a bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<u32>().map(|seconds| Duration::from_secs(seconds.into()));
    let parsed = parsed.or_else(|_| cadastre_api::parse_duration(text)).ok();
    parsed
        .filter(|duration| duration.as_secs() <= u32::MAX.into())
        .ok_or_else(|| "write it as 90s, 10m or 1h30m".into())
}

/// What the plugin calls the default Service range. No pool can have this name.
pub const DEFAULT_RANGE: &str = "<default>";

/// `NAME` or `KIND/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolName {
    kind: Option<PoolKind>,
    name: String,
}

impl PoolName {
    pub fn kind(&self) -> Option<PoolKind> {
        self.kind
    }

    pub fn matches(&self, id: &PoolId) -> bool {
        self.name == id.name && self.kind.is_none_or(|kind| kind == id.kind)
    }

    /// A pool that has the name goes first.
    pub fn may_be_default_range(&self) -> bool {
        self.name == DEFAULT_RANGE || (self.name == "default" && self.kind == Some(PoolKind::Service))
    }
}

impl From<&PoolId> for PoolName {
    fn from(id: &PoolId) -> Self {
        Self { kind: Some(id.kind), name: id.name.clone() }
    }
}

impl FromStr for PoolName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.split_once('/') {
            Some((prefix, name)) => Self { kind: Some(kind(prefix)?), name: object_name(name)? },
            None if text == DEFAULT_RANGE => Self { kind: None, name: text.into() },
            None => Self { kind: None, name: object_name(text)? },
        })
    }
}

impl fmt::Display for PoolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Some(kind) => write!(f, "{}/{}", kind.crd_kind().to_lowercase(), self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// An owner whose namespace may be left to `-n` or the context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerName {
    kind: Kind,
    namespace: Option<String>,
    name: String,
}

impl OwnerName {
    pub fn in_namespace(&self, default: &str) -> Owner {
        Owner::new(self.kind, self.namespace.as_deref().unwrap_or(default), &self.name)
    }
}

impl FromStr for OwnerName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lenient = || {
            let parts: Vec<&str> = text.trim().split('/').collect();
            // `lb/NAME` is a pool, and must not pass for the Service of that name.
            let its_use = kind(parts.first()?).ok().filter(|its_use| its_use.owner_kind().main_use() == *its_use)?;
            let (kind, namespace, name) = match (its_use.owner_kind(), &parts[1..]) {
                (kind, [name]) => (kind, None, name),
                (kind @ (Kind::Service | Kind::Pod), [namespace, name]) => {
                    (kind, Some(object_name(namespace).ok()?), name)
                }
                _ => return None,
            };
            Some(Self { kind, namespace, name: object_name(name).ok()? })
        };
        lenient().ok_or_else(|| text.parse::<Owner>().err().as_ref().map(OwnerError::to_string).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_pool_names_the_same_one() {
        let id = PoolId { kind: PoolKind::Service, name: "a".into() };
        for text in ["a", "svc/a", "service-pool/a", "ServiceIPPool/a", "serviceippools.ipam.cadastre.dev/a"] {
            assert!(text.parse::<PoolName>().unwrap().matches(&id), "{text}");
        }
        assert!(!"node/a".parse::<PoolName>().unwrap().matches(&id));
    }

    #[test]
    fn an_owner_takes_the_default_namespace_only_if_it_names_none() {
        let read = |text: &str| text.parse::<OwnerName>().map(|owner| owner.in_namespace("here").to_string());
        assert_eq!(read("svc/web").unwrap(), "service/here/web");
        assert_eq!(read("Pod/db/db-0").unwrap(), "pod/db/db-0");
        assert_eq!(read("node/a").unwrap(), "node/a");
        for bad in ["web", "node/a/b", "service/../x", "deployment/x", "lb/edge", ""] {
            assert!(read(bad).unwrap_err().contains("is not an owner"), "{bad}");
        }
    }

    #[test]
    fn a_claims_name_is_read_as_its_address() {
        assert_eq!(address("ipallocation.ipam.cadastre.dev/10.244.3.0-24").unwrap().to_string(), "10.244.3.0/24");
        assert!(address("10.0.0.7/24").unwrap_err().contains("host bits"));
    }
}
