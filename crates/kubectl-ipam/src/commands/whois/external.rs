//! The Services that are reached from outside on an address.

use std::collections::BTreeSet;

use cadastre_core::{Address, MOST_SHARERS, list};
use cadastre_uses::{Anomaly, Index, load_balancer::sightings};
use serde_json::Value;

use crate::{
    entry::Entry,
    exposure::Exposure,
    output::{self, Line, Table},
};

/// A tenant can put one address on any number of Services. All that share one under a key are within this.
const MOST_SHOWN: usize = MOST_SHARERS;

pub struct Services<'a>(Vec<(&'a Entry, &'a Exposure)>);

impl<'a> Services<'a> {
    pub fn among(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        Self(entries.into_iter().filter_map(|entry| Some((entry, entry.exposure.as_ref()?))).collect())
    }

    pub fn on(entries: &'a [Entry], address: Address) -> Self {
        Self::among(entries.iter().filter(|entry| entry.claim.address == address))
    }

    fn shown(&self) -> &[(&'a Entry, &'a Exposure)] {
        &self.0[..self.0.len().min(MOST_SHOWN)]
    }

    fn rest(&self) -> Option<String> {
        (self.0.len() > MOST_SHOWN).then(|| format!("and {} more", self.0.len() - MOST_SHOWN))
    }

    pub fn names(&self) -> String {
        list(self.shown().iter().map(|(entry, _)| entry.claim.holder()).chain(self.rest()))
    }

    /// What `check` would say of them on this address.
    pub fn faults(&self, index: &Index) -> Vec<String> {
        let (mut faults, mut pairs) = (Vec::new(), BTreeSet::new());
        for (entry, _) in self.shown() {
            let Some(service) = entry.claim.owner.as_ref().and_then(|owner| index.live(owner)) else { continue };
            let address = [entry.claim.address];
            let clash = sightings::port_clash(index, service, &address).filter(|clash| match clash {
                Anomaly::PortClash { service, other, .. } => {
                    pairs.insert(BTreeSet::from([service.clone(), other.clone()]))
                }
                _ => true,
            });
            let found = clash.into_iter().chain(sightings::overlap(index, service, &address));
            faults.extend(found.map(|fault| format!("{fault}; see `kubectl ipam check`")));
        }
        faults
    }

    pub fn lines(&self) -> Vec<Line> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let mut table = Table::new(&["ADDRESS", "SERVICE", "VIA", "PORTS", "SHARING-KEY"], true);
        for (entry, exposure) in self.shown() {
            table.push([
                Line::plain(entry.claim.address),
                entry.claim.holder().into(),
                exposure.ways().into(),
                Line::plain(&exposure.ports),
                Line::or_none(exposure.sharing_key.as_ref()),
            ]);
        }
        output::section(
            "Reached from outside",
            table.take_lines().into_iter().chain(self.rest().map(Into::into)).collect(),
        )
    }

    pub fn to_json(&self) -> Value {
        let write = |(entry, exposure): &(&Entry, &Exposure)| {
            let mut object = exposure.to_json();
            object["owner"] = entry.claim.holder().into();
            object["address"] = entry.claim.address.to_string().into();
            object
        };
        self.0.iter().map(write).collect()
    }
}
