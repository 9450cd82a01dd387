//! Judges every revision of the stored Nodes, Services and pods.
//!
//! It uses none of Cadastre's crates and never reads a claim. It follows etcd rather than the API
//! server, so it sees all kinds in one order, and misses nothing while the API server is down.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde_json::Value;

use super::Kind;
use super::objects::{BALANCER_IPS, BALANCER_TOKENS, PART, SHARING_KEY};
use crate::etcd::Entry;

/// One address that one object gained or lost.
pub struct Change {
    pub kind: Kind,
    /// As claims and the history name it, such as `pod/shop/db-0`.
    pub owner: String,
    pub uid: String,
    pub address: IpNet,
    pub is_gain: bool,
    /// The object's `creationTimestamp`, if this is its first version.
    pub born: Option<i64>,
}

struct Holder {
    owner: String,
    uid: String,
    addresses: Vec<IpNet>,
    since: u64,
    created: Option<i64>,
    terms: Option<Terms>,
}

impl Holder {
    /// The addresses that it has and `other` lacks. An object with another UID lacks them all.
    fn beyond(&self, other: Option<&Self>, kind: Kind, is_gain: bool) -> Vec<Change> {
        let has_too = |address| other.is_some_and(|other| other.uid == self.uid && other.addresses.contains(address));
        let born = self.created.filter(|_| other.is_none_or(|other| other.uid != self.uid));
        let change =
            |&address| Change { kind, owner: self.owner.clone(), uid: self.uid.clone(), address, is_gain, born };
        self.addresses.iter().filter(|address| !has_too(*address)).map(change).collect()
    }
}

/// On which a Service shares its load-balancer addresses.
struct Terms {
    namespace_and_key: (Value, String),
    /// Each with its protocol.
    ports: Vec<(Value, Value)>,
}

impl Terms {
    fn of(service: &Value) -> Option<Self> {
        let key = service["metadata"]["annotations"][SHARING_KEY].as_str()?;
        let ports = service["spec"]["ports"].as_array().into_iter().flatten();
        Some(Self {
            namespace_and_key: (service["metadata"]["namespace"].clone(), key.into()),
            ports: ports.map(|port| (port["protocol"].clone(), port["port"].clone())).collect(),
        })
    }

    fn go_with(&self, other: &Self) -> bool {
        self.namespace_and_key == other.namespace_and_key && !self.ports.iter().any(|port| other.ports.contains(port))
    }
}

#[derive(Default)]
pub struct Checker {
    /// By key in etcd. A Service is two holders.
    holders: BTreeMap<(String, Kind), Holder>,
    /// How many times an object of each kind gained addresses. Those of the wide parts are not churn, and do not count.
    grants: [u64; Kind::ALL.len()],
    /// How many of those gained addresses that another had.
    joins: u64,
    revision: u64,
}

/// An address or a block.
pub fn parse(text: &str) -> Result<IpNet> {
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).with_context(|| format!("{text:?} is no address"))
}

pub fn addresses(kind: Kind, object: &Value) -> Result<Vec<IpNet>> {
    let texts = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let texts = match kind {
        Kind::Node => texts(&object["spec"]["podCIDRs"]),
        Kind::Service => texts(&object["spec"]["clusterIPs"]),
        Kind::Pod => {
            let annotation = object["metadata"]["annotations"]["ipam.cadastre.dev/addresses"].as_str();
            let entries: Vec<Value> = serde_json::from_str(annotation.unwrap_or("[]"))?;
            // The prefix length there is the subnet's.
            entries
                .iter()
                .map(|entry| entry["address"].as_str().and_then(|text| text.split('/').next()).into())
                .collect()
        }
        Kind::Balancer => return Ok((&given(object)? | &shown(object)?).into_iter().collect()),
    };
    texts.iter().map(|text| parse(text.as_str().unwrap_or_default())).collect()
}

/// The load-balancer addresses that Cadastre has written on the Service.
pub fn given(service: &Value) -> Result<BTreeSet<IpNet>> {
    let annotations = &service["metadata"]["annotations"];
    let is_ours = service["spec"]["type"] == "LoadBalancer" && annotations[BALANCER_TOKENS].is_string();
    annotations[BALANCER_IPS]
        .as_str()
        .filter(|_| is_ours)
        .into_iter()
        .flat_map(|list| list.split(','))
        .map(parse)
        .collect()
}

/// Those in its status.
pub fn shown(service: &Value) -> Result<BTreeSet<IpNet>> {
    let ingress = service["status"]["loadBalancer"]["ingress"].as_array().into_iter().flatten();
    ingress.map(|entry| parse(entry["ip"].as_str().unwrap_or_default())).collect()
}

/// Each with the name of the owner that is stored under this key.
fn kinds_at(key: &str) -> impl Iterator<Item = (Kind, String)> {
    let prefixes = ["/registry/minions/", "/registry/services/specs/", "/registry/pods/", "/registry/services/specs/"];
    Kind::ALL.into_iter().zip(prefixes).filter_map(|(kind, prefix)| Some((kind, kind.owner(key.strip_prefix(prefix)?))))
}

impl Checker {
    /// Takes in one write, and fails if it gives an address or a shared port twice, or renumbers an object.
    pub fn apply(&mut self, revision: u64, Entry { key, value }: &Entry) -> Result<Vec<Change>> {
        self.revision = revision;
        let mut changes = Vec::new();
        for (kind, owner) in kinds_at(key) {
            let place = (key.clone(), kind);
            let before = self.holders.remove(&place);
            let after =
                (!value.is_empty()).then(|| self.judge(kind, owner, key, value, before.as_ref())).transpose()?;
            changes.extend(before.iter().flat_map(|before| before.beyond(after.as_ref(), kind, false)));
            changes.extend(after.iter().flat_map(|after| after.beyond(before.as_ref(), kind, true)));
            self.holders.extend(after.map(|after| (place, after)));
        }
        Ok(changes)
    }

    fn judge(&mut self, kind: Kind, owner: String, key: &str, value: &[u8], before: Option<&Holder>) -> Result<Holder> {
        let revision = self.revision;
        let object: Value = serde_json::from_slice(value).with_context(|| format!("cannot read {key}"))?;
        let addresses = addresses(kind, &object).with_context(|| format!("cannot read {key}"))?;
        let terms = Terms::of(&object).filter(|_| kind == Kind::Balancer);
        let uid = object["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
        let created = super::history::time(&object["metadata"]["creationTimestamp"]).ok();
        let mut holder = Holder { owner, uid, addresses, since: revision, created, terms };
        let has_no_use_for_them =
            object["spec"]["type"] == if kind == Kind::Balancer { "ClusterIP" } else { "ExternalName" };
        match before.filter(|before| before.uid == holder.uid && !before.addresses.is_empty()) {
            Some(before) if before.addresses == holder.addresses => holder.since = before.since,
            Some(before) => ensure!(
                has_no_use_for_them,
                "renumbered: at revision {revision}, {key} went from {:?} to {:?}",
                before.addresses,
                holder.addresses
            ),
            None if object["metadata"]["labels"][PART].is_string() => {}
            None => self.grants[kind as usize] += u64::from(!holder.addresses.is_empty()),
        }
        let mut is_shared = false;
        for ((other_key, _), other) in &self.holders {
            let may_share =
                holder.terms.as_ref().zip(other.terms.as_ref()).is_some_and(|(ours, theirs)| ours.go_with(theirs));
            for (ours, theirs) in
                holder.addresses.iter().flat_map(|ours| other.addresses.iter().map(move |it| (ours, it)))
            {
                if may_share {
                    is_shared |= ours == theirs;
                } else if ours.contains(theirs) || theirs.contains(ours) {
                    bail!(
                        "duplicate: at revision {revision}, {key} got {ours}, while {other_key} had had {theirs} since revision {}",
                        other.since
                    );
                }
            }
        }
        self.joins += u64::from(is_shared && holder.since == revision);
        Ok(holder)
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn grants(&self, kind: Kind) -> u64 {
        self.grants[kind as usize]
    }

    pub fn joins(&self) -> u64 {
        self.joins
    }

    pub fn addresses_of(&self, kind: Kind, owner: &str) -> &[IpNet] {
        let found = self.holders.iter().find(|((_, its_kind), holder)| *its_kind == kind && holder.owner == owner);
        found.map_or(&[], |(_, holder)| &holder.addresses)
    }

    pub fn has(&self, owner: &str, address: IpNet) -> bool {
        self.holders.values().any(|holder| holder.owner == owner && holder.addresses.contains(&address))
    }

    pub fn in_use(&self) -> BTreeSet<IpNet> {
        self.holders.values().flat_map(|holder| &holder.addresses).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn entry(key: &str, object: &Value) -> Entry {
        Entry { key: format!("/registry/{key}"), value: object.to_string().into() }
    }

    fn node(name: &str, block: &str) -> Entry {
        entry(&format!("minions/{name}"), &json!({"spec": {"podCIDRs": [block]}}))
    }

    fn service(name: &str, ips: &[&str]) -> Entry {
        entry(&format!("services/specs/a/{name}"), &json!({"spec": {"clusterIPs": ips}}))
    }

    fn pod(name: &str, address: &str) -> Entry {
        let annotations = json!({"ipam.cadastre.dev/addresses": json!([{"address": address}]).to_string()});
        entry(&format!("pods/a/{name}"), &json!({"metadata": {"annotations": annotations}}))
    }

    /// `path` is NAMESPACE/NAME.
    fn balancer(path: &str, address: &str, key: Option<&str>, port: u16) -> Entry {
        let annotations = json!({BALANCER_IPS: address, BALANCER_TOKENS: "t", SHARING_KEY: key});
        let metadata = json!({"namespace": path.split('/').next(), "annotations": annotations});
        let spec = json!({"type": "LoadBalancer", "ports": [{"port": port}]});
        entry(&format!("services/specs/{path}"), &json!({"metadata": metadata, "spec": spec}))
    }

    fn gone(Entry { key, .. }: Entry) -> Entry {
        Entry { key, value: Vec::new() }
    }

    fn judge<const N: usize>(history: [Entry; N]) -> Result<Checker> {
        let mut checker = Checker::default();
        (1..).zip(history).try_for_each(|(revision, entry)| checker.apply(revision, &entry).map(drop))?;
        Ok(checker)
    }

    fn verdict<const N: usize>(history: [Entry; N]) -> String {
        judge(history).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn every_kind_of_overlap_is_a_duplicate() {
        for pair in [
            [node("a", "10.0.0.0/24"), node("b", "10.0.0.0/24")],
            [node("a", "10.0.0.0/24"), node("b", "10.0.0.64/26")],
            [node("a", "10.0.0.64/26"), node("b", "10.0.0.0/24")],
            [service("a", &["10.1.0.1", "fd00::1"]), service("b", &["10.1.0.2", "fd00:0::1"])],
            [pod("a", "10.2.0.1/24"), pod("b", "10.2.0.1/24")],
            [node("a", "10.0.0.0/24"), pod("b", "10.0.0.9/16")],
        ] {
            let verdict = verdict(pair);
            assert!(verdict.starts_with("duplicate: at revision 2"), "{verdict}");
        }
    }

    #[test]
    fn a_load_balancer_address_is_shared_only_by_one_key_in_one_namespace_on_other_ports() {
        let on = |path, key, port| balancer(path, "192.0.2.1", key, port);
        let (first, second) = (|| on("a/first", Some("red"), 80), || on("a/second", Some("red"), 81));
        assert_eq!(judge([first(), second(), second()]).unwrap().joins(), 1);
        let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}});
        for last in [
            on("a/second", Some("red"), 80),
            on("a/third", Some("blue"), 82),
            on("a/third", None, 82),
            on("b/third", Some("red"), 82),
            entry("services/specs/a/third", &status),
            service("third", &["192.0.2.1"]),
        ] {
            let verdict = verdict([first(), second(), last]);
            assert!(verdict.starts_with("duplicate: at revision 3"), "{verdict}");
        }
        assert!(verdict([first(), balancer("a/first", "192.0.2.2", Some("red"), 80)]).starts_with("renumbered"));
    }

    #[test]
    fn a_duplicate_counts_even_for_one_revision() {
        let [first, second] = ["a", "b"].map(|name| move || pod(name, "10.2.0.1/24"));
        assert!(verdict([first(), second(), gone(first())]).starts_with("duplicate"));
        assert_eq!(verdict([first(), gone(first()), second()]), "");
    }

    #[test]
    fn a_changed_or_lost_address_is_a_renumbering() {
        assert!(verdict([node("a", "10.0.0.0/24"), node("a", "10.0.1.0/24")]).starts_with("renumbered"));
        assert!(verdict([service("a", &["10.1.0.1"]), service("a", &[])]).starts_with("renumbered"));
    }

    #[test]
    fn each_gain_and_loss_is_reported_once() {
        let mut checker = Checker::default();
        let mut apply = |entry| {
            let changes = checker.apply(1, &entry).unwrap();
            changes.iter().map(|it| format!("{} {} {}", it.owner, it.address, it.is_gain)).collect::<Vec<_>>()
        };
        assert_eq!(apply(pod("b", "10.2.0.1/24")), ["pod/a/b 10.2.0.1/32 true"]);
        assert_eq!(apply(pod("b", "10.2.0.1/24")), [""; 0]);
        assert_eq!(apply(gone(pod("b", "10.2.0.1/24"))), ["pod/a/b 10.2.0.1/32 false"]);
    }

    #[test]
    fn only_a_gain_counts_as_work() {
        let external = entry("services/specs/a/a", &json!({"spec": {"type": "ExternalName"}}));
        let checker = judge([
            service("a", &["10.1.0.1"]),
            service("a", &["10.1.0.1"]),
            external,
            service("b", &["10.1.0.1"]),
            pod("a", "10.2.0.1/24"),
            pod("b", "10.2.0.2/24"),
        ]);
        assert_eq!(checker.unwrap().grants, [0, 2, 2, 0]);
    }
}
