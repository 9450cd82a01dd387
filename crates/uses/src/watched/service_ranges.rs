//! The cluster's ServiceCIDRs.

use std::collections::BTreeMap;

use cadastre_core::{Address, Family, PoolKind, Range, RangeSet, Territory};

/// The ServiceCIDR that the API server makes from its flags. Its families are the cluster's.
pub const DEFAULT_NAME: &str = "kubernetes";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceCidr {
    pub name: String,
    pub cidrs: Vec<Range>,
    /// It is ready and not terminating.
    pub ready: bool,
    /// The Service pool that we made it for.
    pub made_for: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ServiceRanges {
    pub(crate) by_name: BTreeMap<String, ServiceCidr>,
}

impl ServiceRanges {
    pub fn cidrs(&self) -> impl Iterator<Item = &ServiceCidr> {
        self.by_name.values()
    }

    /// Every address that the API server accepts as a ClusterIP.
    pub fn space(&self) -> RangeSet {
        self.cidrs().filter(|cidr| cidr.ready).flat_map(|cidr| &cidr.cidrs).filter_map(|cidr| cidr.hosts()).collect()
    }

    /// The ranges of the ServiceCIDRs that we did not make.
    pub fn unmanaged(&self) -> impl Iterator<Item = Range> {
        self.cidrs().filter(|cidr| cidr.made_for.is_none()).flat_map(|cidr| cidr.cidrs.iter().copied())
    }

    /// The same, without those that are not ready.
    pub fn ready_unmanaged(&self) -> RangeSet {
        let ready = self.cidrs().filter(|cidr| cidr.ready && cidr.made_for.is_none());
        ready.flat_map(|cidr| cidr.cidrs.iter().copied()).collect()
    }

    pub(crate) fn default_ranges(&self) -> &[Range] {
        let default = self.by_name.get(DEFAULT_NAME).or_else(|| self.cidrs().find(|cidr| cidr.made_for.is_none()));
        default.map_or(&[], |cidr| &cidr.cidrs)
    }

    /// The API server makes this range as it first starts, and it cannot be edited. So every replica knows of it.
    pub(crate) fn first_range(&self) -> Option<Range> {
        self.by_name.get(DEFAULT_NAME)?.cidrs.first().copied()
    }

    /// The ClusterIP of `default/kubernetes`.
    pub(crate) fn api_server_address(&self) -> Option<Address> {
        Some(self.default_ranges().first()?.hosts()?.first_ip().into())
    }

    /// The families that Services can have, with the primary one first.
    pub fn families(&self) -> Vec<Family> {
        self.default_ranges().iter().map(|cidr| cidr.family()).collect()
    }

    pub(crate) fn territories(&self) -> Vec<Territory> {
        let territory = |cidr: &ServiceCidr| Territory {
            kind: PoolKind::Service,
            name: format!("ServiceCIDR {}", cidr.name),
            ranges: cidr.cidrs.iter().copied().collect(),
            is_ours: cidr.made_for.is_some(),
        };
        self.cidrs().map(territory).collect()
    }
}
