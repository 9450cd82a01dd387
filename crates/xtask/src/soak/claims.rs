//! Follows the claims in etcd, and judges what becomes of those that must stay.
//!
//! Like the checker, it uses none of Cadastre's crates.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;

use super::Kind;
use super::checker::{Change, parse};
use crate::etcd::Entry;

const PREFIX: &str = "/registry/ipam.cadastre.dev/ipallocations/";

/// The `spec` of an IPAllocation.
#[derive(Clone, Debug)]
pub struct Claim(Value);

impl Claim {
    /// Its owner, and those that share with it.
    fn owners(&self) -> impl Iterator<Item = &str> {
        let sharers = self.0["sharers"].as_array().into_iter().flatten();
        std::iter::once(&self.0).chain(sharers).filter_map(|holder| holder["owner"].as_str())
    }

    pub fn names(&self, owner: &str) -> bool {
        self.owners().any(|name| name == owner)
    }

    /// Whether it records that its owner has the address. Only then is a hold promised.
    pub fn is_confirmed(&self) -> bool {
        self.0["ownerSeen"] == true && self.held_since().is_none()
    }

    /// In seconds since 1970.
    pub fn held_since(&self) -> Option<i64> {
        Some(self.0["heldSince"].as_str()?.parse::<Timestamp>().ok()?.as_second())
    }

    pub fn workload(&self) -> Option<&str> {
        self.0["workload"]["name"].as_str()
    }

    /// Whether it would stay for ever, and no operator has asked for its release yet.
    pub fn needs_releasing(&self) -> bool {
        let is_never = self.0["releasePolicy"] == "Never" && self.0["ownerSeen"] == true;
        (is_never || self.is_set_aside()) && self.0["releaseRequested"] != true
    }

    fn is_set_aside(&self) -> bool {
        self.0["origin"] == "Reserved" || self.0["awaitingOwner"] == true
    }
}

/// That an address waits for one owner: the claim stays, no one else gets the address, and the owner gets no other.
pub struct Promise {
    pub kind: Kind,
    pub owner: String,
    /// When a timed hold may end, in seconds since 1970.
    pub until: Option<i64>,
}

#[derive(Default)]
pub struct Claims {
    /// By key in etcd.
    stored: BTreeMap<String, (IpNet, Claim)>,
    promises: BTreeMap<IpNet, Promise>,
    /// The addresses that a claim could ever have kept without a live owner.
    ever_kept: BTreeSet<IpNet>,
    revision: u64,
}

impl Claims {
    /// Takes in one write, and fails if it takes a claim from a live owner, or from one to whom it is promised.
    ///
    /// `has` says whether a live owner has an address at this revision.
    pub fn apply(&mut self, revision: u64, entry: &Entry, now: i64, has: impl Fn(&str, IpNet) -> bool) -> Result<()> {
        if !entry.key.starts_with(PREFIX) {
            return Ok(());
        }
        self.revision = revision;
        let before = self.stored.remove(&entry.key);
        if !entry.value.is_empty() {
            let mut object: Value =
                serde_json::from_slice(&entry.value).with_context(|| format!("cannot read {}", entry.key))?;
            let address = parse(object["spec"]["address"].as_str().unwrap_or_default())?;
            let claim = Claim(object["spec"].take());
            if claim.0["ownerSeen"] == true || claim.is_set_aside() {
                self.ever_kept.insert(address);
            }
            self.stored.insert(entry.key.clone(), (address, claim));
        }
        let Some((address, before)) = before else { return Ok(()) };
        let after = self.stored.get(&entry.key).map(|(_, claim)| claim);
        for owner in before.owners().filter(|owner| !after.is_some_and(|after| after.names(owner))) {
            let what = || {
                format!("at revision {revision}, the claim of {owner} on {address} went from {before:?} to {after:?}")
            };
            ensure!(!has(owner, address), "taken from a live object: {}", what());
            ensure!(
                self.in_force(now).all(|(it, promise)| it != address || promise.owner != owner),
                "hold lost: {}",
                what()
            );
        }
        Ok(())
    }

    /// Fails if an object has gained an address against a promise.
    pub fn judge(&self, revision: u64, change: &Change, now: i64) -> Result<()> {
        let Change { kind, owner, address: gained, is_gain, .. } = change;
        for (address, promise) in self.in_force(now).filter(|_| *is_gain) {
            let is_for_it = promise.owner == *owner && promise.kind == *kind;
            if is_for_it && address != *gained {
                bail!("not given back: at revision {revision}, {owner} got {gained}, while {address} waited for it");
            }
            if !is_for_it && (address.contains(gained) || gained.contains(&address)) {
                bail!(
                    "given away: at revision {revision}, {owner} got {gained}, while {address} waited for {}",
                    promise.owner
                );
            }
        }
        Ok(())
    }

    fn in_force(&self, now: i64) -> impl Iterator<Item = (IpNet, &Promise)> {
        let promises = self.promises.iter().map(|(address, promise)| (*address, promise));
        promises.filter(move |(_, promise)| promise.until.is_none_or(|until| now < until))
    }

    /// Holds Cadastre to this from now on, if the claim is there to back it.
    pub fn promise(&mut self, address: IpNet, promise: Promise) -> Option<()> {
        self.of(&promise.owner, address)?;
        self.promises.insert(address, promise);
        Some(())
    }

    /// Ends a promise, and says whether it was still in force.
    pub fn withdraw(&mut self, address: IpNet, now: i64) -> bool {
        let was_in_force = self.in_force(now).any(|(promised, _)| promised == address);
        self.promises.remove(&address);
        was_in_force
    }

    pub fn withdraw_all(&mut self) {
        self.promises.clear();
    }

    /// The claim on this address, if it is this owner's.
    pub fn of(&self, owner: &str, address: IpNet) -> Option<&Claim> {
        self.stored.values().find(|(it, claim)| *it == address && claim.names(owner)).map(|(_, claim)| claim)
    }

    pub fn all(&self) -> Vec<(IpNet, Claim)> {
        self.stored.values().cloned().collect()
    }

    pub fn ever_kept(&self) -> &BTreeSet<IpNet> {
        &self.ever_kept
    }

    /// That of the last write to a claim.
    pub fn revision(&self) -> u64 {
        self.revision
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ADDRESS: &str = "10.0.0.0/24";
    const HOLD_ENDS: i64 = 100;

    /// With no owners, the claim is deleted.
    fn write(claims: &mut Claims, owners: &[&str], now: i64, live: &str) -> String {
        let sharers: Vec<_> = owners.iter().skip(1).map(|owner| json!({"owner": owner})).collect();
        let claim = |owner| json!({"spec": {"address": ADDRESS, "owner": owner, "sharers": sharers}}).to_string();
        let entry = Entry { key: format!("{PREFIX}it"), value: owners.first().map(claim).unwrap_or_default().into() };
        verdict(claims.apply(1, &entry, now, |owner, _| owner == live))
    }

    fn verdict(result: Result<()>) -> String {
        result.err().map(|error| error.to_string().split(':').next().unwrap().to_owned()).unwrap_or_default()
    }

    fn held_for_a() -> Claims {
        let mut claims = Claims::default();
        write(&mut claims, &["a"], 0, "");
        let promise = Promise { kind: Kind::Node, owner: "a".into(), until: Some(HOLD_ENDS) };
        claims.promise(parse(ADDRESS).unwrap(), promise).unwrap();
        claims
    }

    #[test]
    fn a_live_owner_or_sharer_keeps_its_claim() {
        for (after, live, expected) in [
            (&[][..], "a", "taken from a live object"),
            (&["c"], "a", "taken from a live object"),
            (&["a"], "b", "taken from a live object"),
            (&["b"], "b", ""),
            (&[], "c", ""),
        ] {
            let mut claims = Claims::default();
            write(&mut claims, &["a", "b"], 0, live);
            assert_eq!(write(&mut claims, after, 0, live), expected, "{after:?} while {live} lives");
        }
    }

    #[test]
    fn a_hold_stays_until_it_ends_or_is_withdrawn() {
        assert_eq!(write(&mut held_for_a(), &[], HOLD_ENDS - 1, ""), "hold lost");
        assert_eq!(write(&mut held_for_a(), &["b"], HOLD_ENDS - 1, ""), "hold lost");
        assert_eq!(write(&mut held_for_a(), &[], HOLD_ENDS, ""), "");
        let mut claims = held_for_a();
        assert!(claims.withdraw(parse(ADDRESS).unwrap(), 0));
        assert_eq!(write(&mut claims, &[], 0, ""), "");
    }

    #[test]
    fn a_held_address_goes_to_its_owner_alone() {
        for (owner, address, now, expected) in [
            ("a", ADDRESS, 0, ""),
            ("a", "10.0.1.0/24", 0, "not given back"),
            ("a", "10.0.1.0/24", HOLD_ENDS, ""),
            ("b", ADDRESS, 0, "given away"),
            ("b", "10.0.0.64/26", 0, "given away"),
            ("b", ADDRESS, HOLD_ENDS, ""),
            ("b", "10.0.1.0/24", 0, ""),
        ] {
            let address = parse(address).unwrap();
            let gain = Change {
                kind: Kind::Node,
                owner: owner.into(),
                uid: String::new(),
                address,
                is_gain: true,
                born: None,
            };
            assert_eq!(verdict(held_for_a().judge(1, &gain, now)), expected, "{owner} got {address} at {now}");
        }
    }
}
