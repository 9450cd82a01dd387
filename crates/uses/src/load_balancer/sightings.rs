//! Every address by which a Service is reached from outside, in a pool or not, and what is wrong with those.

use std::{collections::BTreeSet, sync::Arc};

use cadastre_core::{Address, Live, Owner, PoolKind, Range};

use crate::{anomaly::Anomaly, watched::Index};

/// A tenant can put one address on any number of Services, so one look at a Service compares it with this many.
const MOST_COMPARED: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Sightings(BTreeSet<(Address, Owner)>);

impl Sightings {
    /// In numerical order.
    pub fn all(&self) -> impl Iterator<Item = &(Address, Owner)> {
        self.0.iter()
    }

    pub fn at<R: Into<Range>>(&self, range: R) -> impl Iterator<Item = &(Address, Owner)> + use<'_, R> {
        let range = range.into();
        let from_there = self.0.range((range.first_ip().into(), Owner::first_of(PoolKind::LoadBalancer))..);
        from_there.take_while(move |(address, _)| range.contains(*address))
    }

    pub(crate) fn replace(&mut self, old: Option<&Live>, new: Option<&Live>) {
        fn of(live: Option<&Live>) -> impl Iterator<Item = (Address, Owner)> {
            let services = live.into_iter().filter(|live| live.balancer().is_some());
            services.flat_map(|live| live.addresses.iter().map(|address| (*address, live.owner.clone())))
        }
        for sighting in of(old) {
            self.0.remove(&sighting);
        }
        self.0.extend(of(new));
    }
}

/// At most one of each kind, so that one Service cannot bring about a flood of events.
pub(super) fn anomalies(index: &Index, service: &Live) -> Vec<Anomaly> {
    let all = &service.addresses;
    let too_many = service.balancer().filter(|facts| facts.lists_too_many);
    let too_many = too_many.map(|_| Anomaly::TooManyExternal { service: service.owner.clone() });
    [port_clash(index, service, all), overlap(index, service, all), other_ingress(service), too_many]
        .into_iter()
        .flatten()
        .collect()
}

/// The first Service that takes one of its ports on one of these addresses.
pub fn port_clash(index: &Index, service: &Live, addresses: &[Address]) -> Option<Anomaly> {
    let ports = &service.balancer()?.ports;
    let neighbours = addresses.iter().flat_map(|address| index.uses.sightings.at(*address));
    neighbours.filter(|(_, other)| *other != service.owner).take(MOST_COMPARED).find_map(|(address, other)| {
        let port = ports.clash_with(&index.live(other)?.balancer()?.ports)?;
        Some(Anomaly::PortClash { service: service.owner.clone(), other: other.clone(), address: *address, port })
    })
}

/// The first of these addresses that another object has in another use.
pub fn overlap(index: &Index, service: &Live, addresses: &[Address]) -> Option<Anomaly> {
    let is_another = |holder: &&Arc<Live>| holder.balancer().is_none() && !holder.owner.is_same_object(&service.owner);
    addresses.iter().find_map(|address| {
        let mut around = index.space().overlapping(*address);
        let holder = around.find_map(|(at, slot)| Some((slot.holders().iter().find(is_another)?.owner.clone(), at)))?;
        Some(Anomaly::ExternalOverlap { service: service.owner.clone(), address: *address, holder })
    })
}

fn other_ingress(service: &Live) -> Option<Anomaly> {
    let facts = service.balancer().filter(|facts| !facts.assigned.is_empty())?;
    let is_right = facts.ingress.iter().all(|address| facts.assigned.contains(address));
    (!is_right).then(|| Anomaly::OtherIngress {
        service: service.owner.clone(),
        assigned: facts.assigned.clone(),
        shown: facts.ingress.clone(),
    })
}
