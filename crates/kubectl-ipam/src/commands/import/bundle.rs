//! The ServiceCIDRs, pools and claims that the files describe. Reading them needs no cluster.

use std::{collections::BTreeSet, fmt::Display};

use cadastre_api::{IPAllocationSpec, PoolRecord, keys};
use cadastre_core::{Address, Claim, Family, Owner, Pool, PoolId, PoolKind, Range, RangeError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{drawn, service_cidrs::NewServiceCidr, their_pools::Offer};
use crate::{
    files::{Cursor, Place, Problems},
    manifest::{self, distinct, family_field},
    names,
    schema::{MARKS, check_top_level, conform, spec_of},
};

#[derive(Debug)]
pub struct NewPool {
    pub place: Place,
    pub object: Value,
    pub pool: Pool,
}

#[derive(Debug, Default)]
pub struct Bundle {
    pub service_cidrs: Vec<NewServiceCidr>,
    pub pools: Vec<NewPool>,
    pub offers: Vec<Offer>,
    pub claims: Vec<(Place, Claim)>,
    pub history: super::history::Pages,
    /// The kinds of the objects that stay with a load balancer.
    pub passed_over: BTreeSet<String>,
    pub problems: Problems,
    /// What was mended on the way in.
    pub warnings: Vec<String>,
    /// The `delivery` of pools that come from Galaxy.
    pub galaxy_delivery: &'static str,
    /// Their `network`.
    pub galaxy_network: Option<String>,
    /// Only pools are read, and each keeps its spec as it is written.
    pub is_declared: bool,
}

impl Bundle {
    pub fn is_empty(&self) -> bool {
        self.service_cidrs.len() + self.pools.len() + self.offers.len() + self.claims.len() + self.problems.count() == 0
            && self.history.is_empty()
    }

    /// The checked spec of one of our own objects.
    fn own_spec(&mut self, at: &Cursor) -> Value {
        if at.value["apiVersion"] != keys::API_VERSION {
            at.get("apiVersion").blame(&mut self.problems, format!("it must be {}", keys::API_VERSION));
        }
        self.spec(at, spec_of(at.get("kind").text()))
    }

    pub fn spec(&mut self, at: &Cursor, schema: &Value) -> Value {
        check_top_level(at, &mut self.problems);
        conform(&at.get("spec"), schema, &mut self.problems)
    }

    pub fn range(&mut self, at: &Cursor) -> Option<Range> {
        at.checked(&mut self.problems, at.value.as_str()?.parse::<Range>())
    }

    pub fn warn(&mut self, at: &Cursor, message: impl Display) {
        let colon = if at.path().is_empty() { "" } else { ": " };
        self.warnings.push(format!("{}: {}{colon}{message}", at.place(), at.path()));
    }

    /// For the format of a program that ignores the host bits of a CIDR.
    pub fn network(&mut self, at: &Cursor) -> Option<Range> {
        let Err(RangeError::HostBits { network, .. }) = at.value.as_str()?.parse::<Range>() else {
            return self.range(at);
        };
        self.warn(at, format!("{} has host bits set, and is read as {network}", at.value));
        network.parse().ok()
    }

    pub fn ranges(&mut self, at: &Cursor) -> Vec<Range> {
        at.items().filter_map(|item| self.range(&item)).collect()
    }

    pub fn address(&mut self, at: &Cursor) -> Option<Address> {
        at.checked(&mut self.problems, at.value.as_str()?.parse::<Address>())
    }

    pub fn read_pool(&mut self, at: &Cursor, kind: PoolKind) {
        let before = self.problems.count();
        let (written, mut spec) = (at.get("spec"), self.own_spec(at));
        let (as_written, position) = (spec.clone(), self.pools.len());
        // People type more spellings of a range than the CRD takes.
        for field in ["ranges", "exclude", "nodeSubnets"] {
            if spec[field].is_array() {
                spec[field] = distinct(self.ranges(&written.get(field))).into();
            }
        }
        for field in Family::BOTH.map(family_field) {
            if spec[field]["cidrs"].is_array() {
                let size = u8::deserialize(&spec[field]["blockSize"]).unwrap_or(u8::MAX);
                let cidrs = self.ranges(&written.get(field).get("cidrs"));
                spec[field]["cidrs"] = distinct(cidrs.into_iter().map(|cidr| manifest::node_range(cidr, size))).into();
            }
        }
        if kind == PoolKind::Pod {
            spec["subnet"] = self.range(&written.get("subnet")).map(manifest::cidr).into();
            spec["gateway"] = self.address(&written.get("gateway")).map(|gateway| gateway.to_string()).into();
        }
        if spec["ranges"] == json!([]) && spec["growFrom"].is_null() && self.problems.count() == before {
            written.get("ranges").blame(&mut self.problems, "it is empty; list a range");
        }
        self.add_named_pool(at, kind, spec, before);
        // To an apply, another spelling of a range is another entry.
        if let Some(new) = self.pools.get_mut(position).filter(|_| self.is_declared) {
            new.object["spec"] = as_written;
        }
    }

    /// The checked name, labels and annotations.
    pub fn metadata(&mut self, at: &Cursor, check_name: fn(&str) -> Result<String, String>) -> Value {
        let (written, name) = (at.get("metadata"), at.get("metadata").get("name"));
        let named = match name.value {
            Value::String(name) => check_name(name),
            Value::Null => Err("it is missing; give it a name".into()),
            other => Err(format!("it reads as {other}, not as text; quote it")),
        };
        let mut metadata = json!({"name": name.checked(&mut self.problems, named)});
        for field in ["labels", "annotations"] {
            metadata[field] = conform(&written.get(field), &MARKS, &mut self.problems);
        }
        metadata
    }

    pub fn add_named_pool(&mut self, at: &Cursor, kind: PoolKind, spec: Value, problems_before: usize) {
        let metadata = self.metadata(at, names::new_pool_name);
        let mut object =
            manifest::pool(&PoolId { kind, name: metadata["name"].as_str().unwrap_or_default().into() }, spec);
        object["metadata"] = metadata;
        let mut object = manifest::portable(&object);
        let entries = at.get("status").get("netbox").get("ranges");
        let ranges: Vec<Range> = entries.items().filter_map(|entry| self.range(&entry.get("prefix"))).collect();
        drawn::add(&mut object, &ranges);
        if self.problems.count() == problems_before {
            self.add_pool(at, kind, object);
        }
    }

    pub fn add_pool(&mut self, at: &Cursor, kind: PoolKind, object: Value) {
        let pool = PoolRecord::read(kind, &object).pool;
        let Some(fault) = &pool.fault else { return self.pools.push(NewPool { place: at.place(), object, pool }) };
        // Each fault starts with its field.
        for fault in fault.trim_start_matches("spec.").split("; spec.") {
            let field = fault.split(':').next().unwrap_or_default();
            self.problems.add(at.get("spec").get(field).place(), format!("{}: spec.{fault}", pool.id));
        }
    }

    pub fn read_claim(&mut self, at: &Cursor) {
        let before = self.problems.count();
        let (written, spec) = (at.get("spec"), self.own_spec(at));
        let (address, owner) = (self.address(&written.get("address")), written.get("owner"));
        if let Some(text) = owner.value.as_str() {
            owner.checked(&mut self.problems, text.parse::<Owner>());
        }
        // The name may be left out. One that spells another address shows an edit half done.
        let name = at.get("metadata").get("name");
        if let Some((named, address)) = Address::from_object_name(name.text()).zip(address).filter(|(a, b)| a != b) {
            name.blame(&mut self.problems, format!("it says {named}, and spec.address {address}; correct one of them"));
        }
        if self.problems.count() == before {
            let claim =
                IPAllocationSpec::deserialize(spec).map_err(|error| error.to_string()).and_then(Claim::try_from);
            if let Some(claim) = written.checked(&mut self.problems, claim) {
                self.add_claim(at, claim);
            }
        }
    }

    pub fn add_claim(&mut self, at: &Cursor, claim: Claim) {
        let claim = manifest::portable_claim(claim);
        if claim.tenure.is_imported() && claim.kind().is_none() {
            at.blame(&mut self.problems, "this claim is for no one; name its owner, or remove origin to reserve it");
        } else {
            self.claims.push((at.place(), claim));
        }
    }
}
