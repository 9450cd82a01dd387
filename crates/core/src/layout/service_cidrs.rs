//! The cluster's Service ranges, and those that must be added for a pool.

use super::Layout;
use crate::{Address, Family, Kind, Pool, Range, RangeSet};

/// The ServiceCIDR that the API server makes from its flags. Its families are the cluster's.
const DEFAULT_SERVICE_CIDR: &str = "kubernetes";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceCidr {
    pub name: String,
    pub cidrs: Vec<Range>,
    /// Ready and not terminating.
    pub ready: bool,
    /// The Service pool that we made it for.
    pub made_for: Option<String>,
}

/// A small run across a large boundary, such as 10.0.127.250-10.0.128.5, has a huge CIDR around it.
/// Each of its two parts has one that is less than twice its size.
fn split_if_straddling(run: Range) -> Vec<Range> {
    let prefix_len = run.enclosing_prefix_len();
    if run.widened_to(prefix_len).size() <= run.size().saturating_mul(4).max(256) {
        return vec![run];
    }
    let boundary = run.last & !run.family.host_mask(prefix_len + 1);
    vec![Range { last: boundary - 1, ..run }, Range { first: boundary, ..run }]
}

impl Layout {
    pub(super) fn unmanaged_cidrs(&self) -> impl Iterator<Item = Range> + '_ {
        self.service_cidrs.iter().filter(|cidr| cidr.made_for.is_none()).flat_map(|cidr| cidr.cidrs.iter().copied())
    }

    pub(super) fn service_ranges(&self, wanted: impl Fn(&ServiceCidr) -> bool) -> RangeSet {
        self.service_cidrs.iter().filter(|cidr| wanted(cidr)).flat_map(|cidr| cidr.cidrs.iter().copied()).collect()
    }

    pub(super) fn default_service_cidr(&self) -> Option<&ServiceCidr> {
        let named = self.service_cidrs.iter().find(|cidr| cidr.name == DEFAULT_SERVICE_CIDR);
        named.or_else(|| self.service_cidrs.iter().find(|cidr| cidr.made_for.is_none()))
    }

    /// The one range that every replica knows of, however stale its watches: the API server makes
    /// it as it first starts, and it cannot be edited. So no replica gives out a block in it.
    pub fn first_service_range(&self) -> Option<Range> {
        self.default_service_cidr().filter(|cidr| cidr.name == DEFAULT_SERVICE_CIDR)?.cidrs.first().copied()
    }

    /// The ClusterIP of `default/kubernetes`.
    pub fn api_server_address(&self) -> Option<Address> {
        Some(self.default_service_cidr()?.cidrs.first()?.hosts()?.first_ip().into())
    }

    /// The families that Services can have, primary first.
    pub fn service_families(&self) -> Vec<Family> {
        self.default_service_cidr().iter().flat_map(|cidr| &cidr.cidrs).map(|cidr| cidr.family).collect()
    }

    pub fn service_cidrs(&self) -> &[ServiceCidr] {
        &self.service_cidrs
    }

    /// Every address that the API server accepts as a ClusterIP.
    pub fn service_space(&self) -> &RangeSet {
        &self.service_space
    }

    /// The ServiceCIDRs that a Service pool needs made, to cover what the cluster's own do not.
    pub fn service_cidrs_needed(&self, pool: &Pool) -> Vec<Range> {
        if pool.id.kind != Kind::Service {
            return Vec::new();
        }
        let families = self.service_families();
        let uncovered = pool.ranges.without(&self.unmanaged_cidrs().collect());
        let runs = uncovered.iter().filter(|run| families.contains(&run.family)).flat_map(split_if_straddling);
        let covering = runs.filter_map(|run| {
            let widths = (0..=run.enclosing_prefix_len().min(run.family.bits() - 2)).rev();
            let mut wider = widths.take(8).map(|prefix_len| run.widened_to(prefix_len));
            wider
                .find(|cidr| cidr.hosts().is_some_and(|hosts| hosts.overlaps(run)))
                .or(Some(run.widened_to(run.family.bits() - 2)))
        });
        let mut needed: Vec<Range> = covering.collect();
        needed.sort();
        needed.dedup();
        needed
    }
}
