//! Why a pool gives less than its author may expect.

use std::sync::Arc;

use super::{Layout, Source};
use crate::{Family, Kind, Pool, PoolId, RangeSet, list};

impl Layout {
    /// What the author of a pool should know, though it does not stop the pool from working.
    pub fn remarks(&self, pool: &Pool) -> Vec<String> {
        let mut remarks = Vec::new();
        let mut skipped = |what: String, ranges: &RangeSet, by: &PoolId| {
            let shared = pool.ranges.intersection(ranges);
            if !shared.is_empty() {
                remarks.push(format!("{shared} is also in {what}, so {by} gives no block there"));
            }
        };
        if pool.id.kind == Kind::Node {
            for cidr in &self.service_cidrs {
                skipped(format!("ServiceCIDR {}", cidr.name), &cidr.cidrs.iter().copied().collect(), &pool.id);
            }
        }
        for other in
            self.respected_pools().filter(|other| (other.id.kind == Kind::Node) != (pool.id.kind == Kind::Node))
        {
            skipped(other.id.to_string(), &other.ranges, if pool.id.kind == Kind::Node { &pool.id } else { &other.id });
        }
        let binds_it =
            |other: &&Arc<Pool>| other.id != pool.id && (other.id.kind != Kind::Node || pool.id.kind == Kind::Node);
        for other in self.respected_pools().filter(binds_it) {
            let shared = pool.ranges.intersection(&other.exclude).without(&pool.exclude);
            remarks.extend((!shared.is_empty()).then(|| format!("{shared} is excluded by {}", other.id)));
        }
        remarks.extend(self.unready_cidr_under(pool));
        let families = self.service_families();
        if pool.id.kind == Kind::Service && !families.is_empty() {
            let foreign =
                Family::BOTH.into_iter().filter(|family| pool.ranges.has_family(*family) && !families.contains(family));
            remarks
                .extend(foreign.map(|family| {
                    format!("the cluster has no {family} Services, so its {family} ranges are not used")
                }));
        }
        remarks
    }

    /// Says so, if a Service pool lies in a ServiceCIDR that can no longer be drawn on.
    pub fn unready_cidr_under(&self, pool: &Pool) -> Option<String> {
        let unusable = (pool.id.kind == Kind::Service).then(|| pool.ranges.without(&self.service_space))?;
        let mut unready = self.service_cidrs.iter().filter(|cidr| !cidr.ready);
        unready.find_map(|cidr| {
            let range = cidr.cidrs.iter().find(|range| range.hosts().is_some_and(|hosts| unusable.overlaps(hosts)))?;
            Some(format!(
                "ServiceCIDR {} ({range}) is being deleted or is not ready, so it gives nothing new",
                cidr.name
            ))
        })
    }

    /// Why a source has no capacity at all.
    pub fn why_empty(&self, source: &Source) -> String {
        let Some(pool) = &source.pool else {
            let cidrs = self.service_ranges(|cidr| cidr.made_for.is_none());
            let in_the_way = self.host_pools().filter(|pool| {
                cidrs.of_family(source.family).any(|cidr| pool.ranges.overlaps(cidr) || pool.exclude.overlaps(cidr))
            });
            return match list(in_the_way.map(|pool| &pool.id)) {
                pools if pools.is_empty() => "no ServiceCIDR is ready".into(),
                pools => format!("all of it is in, or excluded by, {pools}"),
            };
        };
        let remarks = self.remarks(pool).join(", and ");
        if remarks.is_empty() { "none of its ranges is usable".into() } else { remarks }
    }
}
