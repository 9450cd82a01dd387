//! What a create or an update asks of us. This is pure.
//!
//! Several fields can name an address, and we write some of them ourselves. So in an update it is what has changed that
//! asks. A field that was dropped asks for nothing, which is how an address survives `kubectl replace`.

use std::collections::BTreeSet;

use cadastre_api::keys;
use cadastre_core::{Address, Family, Reason, Refusal, Terms, list};
use serde_json::Value;

use super::{
    delivery, marks,
    object::{BalancerObject, LONGEST_KEY},
};
use crate::object::bad_annotation;

const FIELD: &str = "spec.loadBalancerIP";

pub struct Edit {
    pub new: BalancerObject,
    /// `None` for a create.
    pub old: Option<BalancerObject>,
    /// The stored annotations that a field manager owns, and that are therefore not ours.
    managed: BTreeSet<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// This request sets or changes it.
    New,
    /// A user wrote it earlier.
    Users,
    /// We wrote it earlier.
    Ours,
}

/// One field that names addresses.
struct Ask {
    field: &'static str,
    entries: Vec<String>,
    standing: Standing,
}

impl Ask {
    fn addresses(&self) -> impl Iterator<Item = Address> {
        self.entries.iter().filter_map(|entry| delivery::address(entry))
    }

    fn of(&self, family: Family) -> Option<Address> {
        self.addresses().find(|address| address.family() == family)
    }

    fn invalid(&self, problem: &str) -> Refusal {
        let prefix = if self.field == FIELD { "" } else { "annotation " };
        Reason::Invalid.because(format!("{prefix}{}: {problem}", self.field))
    }

    fn check(&self, families: &[Family]) -> Result<(), Refusal> {
        if let Some(entry) = self.entries.iter().find(|entry| delivery::address(entry).is_none()) {
            let example =
                delivery::written(self.field, &["192.0.2.7".parse().ok()].into_iter().flatten().collect::<Vec<_>>());
            return Err(
                self.invalid(&format!("{entry:?} is not an IP address; write it as {example}, or leave it out"))
            );
        }
        if let Some(address) = self.addresses().find(|address| !families.contains(&address.family())) {
            return Err(self.invalid(&format!(
                "{address} is {}, and the Service has only {}; leave it out, or change the Service's ipFamilyPolicy or ipFamilies",
                address.family(),
                list(families)
            )));
        }
        if self.addresses().any(|address| self.of(address.family()) != Some(address)) {
            return Err(self.invalid("a Service has one address for each family; remove the extra ones"));
        }
        Ok(())
    }
}

/// The addresses that a Service names.
pub struct Numbers(Vec<Ask>);

impl Numbers {
    /// As if this request had written them all.
    pub fn into_new(self) -> Self {
        Self(self.0.into_iter().map(|ask| Ask { standing: Standing::New, ..ask }).collect())
    }

    /// What this very request asks for.
    pub fn new_one(&self, family: Family) -> Option<Address> {
        self.0.iter().filter(|ask| ask.standing == Standing::New).find_map(|ask| ask.of(family))
    }

    /// What a user asked for earlier, and in which field.
    pub fn earlier_one(&self, family: Family) -> Option<(&'static str, Address)> {
        self.0.iter().filter(|ask| ask.standing == Standing::Users).find_map(|ask| Some((ask.field, ask.of(family)?)))
    }

    pub fn all_new(&self) -> impl Iterator<Item = Address> {
        self.0.iter().filter(|ask| ask.standing == Standing::New).flat_map(Ask::addresses)
    }

    pub fn all(&self) -> impl Iterator<Item = Address> {
        self.0.iter().flat_map(Ask::addresses)
    }

    pub fn has_new(&self) -> bool {
        self.0.iter().any(|ask| ask.standing == Standing::New)
    }

    /// That is how kube-vip is asked to get the address from DHCP.
    pub fn has_unspecified(&self) -> bool {
        self.all().any(|address| address.ip().is_unspecified())
    }

    /// Refuses what cannot be read, and fields that disagree. We would have to write over one of them, and its author
    /// would put it back.
    pub fn check(&self, families: &[Family]) -> Result<(), Refusal> {
        for new in self.0.iter().filter(|ask| ask.standing == Standing::New) {
            new.check(families)?;
            for other in self.0.iter().filter(|other| other.standing != Standing::Ours) {
                let mut pairs = families.iter().filter_map(|family| new.of(*family).zip(other.of(*family)));
                if let Some((this, that)) = pairs.find(|(this, that)| this != that) {
                    return Err(new.invalid(&format!(
                        "it asks for {this}, and {} for {that}; make them agree, or remove one",
                        other.field
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Edit {
    /// `old_json` is what `old` was read from.
    pub fn new(new: BalancerObject, old: Option<BalancerObject>, old_json: &Value) -> Self {
        let managers = || old_json["metadata"]["managedFields"].as_array().into_iter().flatten();
        let is_managed = |key: &&str| {
            managers().any(|entry| !entry["fieldsV1"]["f:metadata"]["f:annotations"][format!("f:{key}")].is_null())
        };
        Self { new, old, managed: marks::writable_keys().filter(is_managed).collect() }
    }

    /// The stored Service, if it is of type `LoadBalancer` already.
    fn old_balancer(&self) -> Option<&BalancerObject> {
        self.old.as_ref().filter(|old| old.is_load_balancer())
    }

    /// What we gave the stored Service.
    pub fn had(&self) -> Vec<Address> {
        self.old.as_ref().map(BalancerObject::assigned).unwrap_or_default()
    }

    /// What the stored Service's status shows. The status in a request is not stored.
    pub fn shown(&self) -> Vec<Address> {
        self.old_balancer().map(BalancerObject::ingress).unwrap_or_default()
    }

    fn is_unchanged(&self, key: &str) -> bool {
        self.old_balancer().is_some_and(|old| old.metadata.annotation(key) == self.new.metadata.annotation(key))
    }

    /// Whether the annotation is as we wrote it.
    pub fn is_our_mark(&self, key: &str) -> bool {
        self.is_unchanged(key) && !self.managed.contains(key) && !self.had().is_empty()
    }

    pub fn numbers(&self) -> Numbers {
        let annotations = delivery::all_address_keys().filter_map(|key| {
            let entries = delivery::entries(key, self.new.metadata.annotation(key)?);
            let earlier = if self.is_our_mark(key) { Standing::Ours } else { Standing::Users };
            Some(Ask { field: key, entries, standing: if self.is_unchanged(key) { earlier } else { Standing::New } })
        });
        let field = self.new.load_balancer_ip().map(|text| {
            let is_unchanged = self.old_balancer().is_some_and(|old| old.load_balancer_ip() == Some(text));
            Ask {
                field: FIELD,
                entries: vec![text.into()],
                standing: if is_unchanged { Standing::Users } else { Standing::New },
            }
        });
        Numbers(annotations.chain(field).collect())
    }

    pub fn sets_load_balancer_ip(&self) -> bool {
        self.numbers().0.iter().any(|ask| ask.field == FIELD && ask.standing == Standing::New)
    }

    pub fn new_external_ips(&self) -> BTreeSet<Address> {
        let old: BTreeSet<Address> = self.old.iter().flat_map(BalancerObject::external_ips).collect();
        self.new.external_ips().filter(|address| !old.contains(address)).collect()
    }

    /// The annotations that give a sharing key, without our copy of one that the user has since changed or removed.
    fn sharing_keys(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let is_the_users = |key| key == keys::SHARING_KEY || self.managed.contains(key);
        let was_stored = |key| self.old.as_ref().is_some_and(|old| old.metadata.annotation(key).is_some());
        let had_an_original = delivery::all_sharing_keys().any(|key| is_the_users(key) && was_stored(key));
        let was_copied = move |key| had_an_original && key != keys::SHARING_KEY && self.is_our_mark(key);
        let given = delivery::all_sharing_keys().filter(move |key| !was_copied(key));
        given.filter_map(|key| Some((key, self.new.metadata.annotation(key)?)))
    }

    pub fn sharing_key(&self) -> Option<&str> {
        self.sharing_keys().next().map(|(_, key)| key)
    }

    /// This can be so though no field manager owns the annotation, as when a webhook has added it.
    pub fn takes_its_key_from(&self, annotation: &str) -> bool {
        self.sharing_keys().next().is_some_and(|(first, _)| first == annotation)
    }

    pub fn terms(&self) -> Result<Option<Terms>, Refusal> {
        let Some((annotation, key)) = self.sharing_keys().next() else { return Ok(None) };
        if key.len() > LONGEST_KEY {
            return Err(bad_annotation(
                annotation,
                &format!("a sharing key has at most {LONGEST_KEY} bytes; shorten it"),
            ));
        }
        if let Some((other, _)) = self.sharing_keys().find(|(_, other)| *other != key) {
            return Err(bad_annotation(
                annotation,
                &format!("{other} has another key; make them agree, or remove one"),
            ));
        }
        Ok(Some(Terms { key: key.into(), ports: self.new.ports() }))
    }

    /// Whether the change could get in the way of others on the same address.
    pub fn concerns_sharers(&self) -> bool {
        self.old_balancer().is_none_or(|old| {
            let takes_more =
                !old.ports().includes(&self.new.ports()) || old.local_backends() != self.new.local_backends();
            old.sharing_key() != self.sharing_key() || (self.sharing_key().is_some() && takes_more)
        })
    }

    pub fn names_other_pools(&self) -> bool {
        self.old_balancer().is_none_or(|old| old.pools() != self.new.pools() && !self.new.pools().is_empty())
    }

    pub fn new_metallb_pool(&self) -> Option<&str> {
        self.new.metallb_pool().filter(|name| self.old_balancer().is_none_or(|old| old.metallb_pool() != Some(name)))
    }

    pub fn new_calico_pools(&self) -> Vec<String> {
        let changed = delivery::CALICO_POOLS.into_iter().filter(|key| !self.is_unchanged(key));
        let lists =
            changed.filter_map(|key| serde_json::from_str::<Vec<String>>(self.new.metadata.annotation(key)?).ok());
        lists.flatten().collect()
    }

    pub fn gains_the_label(&self) -> bool {
        let has_it = |service: &BalancerObject| service.metadata.labels.contains_key(keys::LOAD_BALANCER_DELIVERY);
        has_it(&self.new) && !self.old_balancer().is_some_and(has_it)
    }

    /// Whether its author wants anything of us. Otherwise the update must pass, even if we cannot serve the Service.
    pub fn asks_for_something(&self, families: &[Family]) -> bool {
        let Some(old) = self.old_balancer() else { return true };
        self.numbers().has_new()
            || self.names_other_pools()
            || self.new_metallb_pool().is_some()
            || !self.new_calico_pools().is_empty()
            || !old.external_ips().eq(self.new.external_ips())
            || families.iter().any(|family| !old.families().contains(family))
            || (self.concerns_sharers() && !self.had().is_empty())
    }
}
