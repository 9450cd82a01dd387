//! The ways of finding a node without going through all of them.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use cadastre_core::{Address, Live, Owner, PoolKind, Range, RangeSet};

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    by_ip: BTreeSet<(Address, Owner)>,
    /// The addresses in `by_ip`, as runs.
    ips: RangeSet,
    /// A label is kept as its hash, so whoever finds a node here must still check its labels.
    by_label: BTreeSet<(u64, Owner)>,
    blockless: BTreeSet<Owner>,
}

fn hash(key: &str, value: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((key, value))
}

impl Nodes {
    pub fn blockless(&self) -> &BTreeSet<Owner> {
        &self.blockless
    }

    /// Every node's own addresses.
    pub fn ips(&self) -> &RangeSet {
        &self.ips
    }

    /// The nodes that have an address of their own in `range`, each with that address.
    pub fn at<R: Into<Range>>(&self, range: R) -> impl Iterator<Item = &(Address, Owner)> + use<'_, R> {
        let range = range.into();
        let from_there = self.by_ip.range((range.first_ip().into(), Owner::first_of(PoolKind::Node))..);
        from_there.take_while(move |(ip, _)| range.contains(*ip))
    }

    pub(crate) fn labelled(&self, key: &str, value: &str) -> impl Iterator<Item = &Owner> + use<'_> {
        let wanted = hash(key, value);
        let from_there = self.by_label.range((wanted, Owner::first_of(PoolKind::Node))..);
        from_there.take_while(move |(label, _)| *label == wanted).map(|(_, node)| node)
    }

    /// Returns the addresses that the node has gained or lost.
    pub(super) fn replace(&mut self, node: &Owner, old: Option<&Live>, new: Option<&Live>) -> Vec<Address> {
        self.blockless.remove(node);
        self.blockless.extend(new.filter(|new| new.addresses.is_empty()).map(|_| node.clone()));
        let [old, new] = [old, new].map(|live| live.and_then(Live::node));
        for (key, value) in old.iter().flat_map(|old| &old.labels) {
            self.by_label.remove(&(hash(key, value), node.clone()));
        }
        self.by_label
            .extend(new.iter().flat_map(|new| &new.labels).map(|(key, value)| (hash(key, value), node.clone())));

        let [old, new] =
            [old, new].map(|facts| facts.iter().flat_map(|facts| &facts.own_ips).copied().collect::<BTreeSet<_>>());
        for ip in old.difference(&new) {
            self.by_ip.remove(&(*ip, node.clone()));
            if self.at(*ip).next().is_none() {
                self.ips.remove(*ip);
            }
        }
        self.by_ip.extend(new.iter().map(|ip| (*ip, node.clone())));
        self.ips.extend(new.iter().copied());
        old.symmetric_difference(&new).copied().collect()
    }
}
