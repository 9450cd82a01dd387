//! `list --whole-pools`: every address that the chosen pools can give, whether anyone has it yet or not.

use cadastre_core::{Pool, PoolId, PoolKind, RangeSet};
use cadastre_uses::{Index, serves};

use super::namespaces::Namespaces;

pub struct Choice<'a> {
    /// All, if it is empty. `None` is the default Service range.
    pub named: Vec<Option<PoolId>>,
    pub kind: Option<PoolKind>,
    pub namespaces: &'a Namespaces<'a>,
}

#[derive(Default)]
pub struct WholePools {
    pub ranges: RangeSet,
    /// The chosen pools that also serve a namespace which was not asked for.
    pub shared: Vec<PoolId>,
}

pub fn choose(index: &Index, Choice { named, kind, namespaces }: &Choice) -> WholePools {
    let is_of_kind = |its: PoolKind| kind.is_none_or(|kind| kind == its);
    let is_named = |pool: &Pool| named.is_empty() || named.iter().flatten().any(|id| *id == pool.id);
    let mut chosen = WholePools::default();
    for pool in index.layout().pools().iter().filter(|pool| is_of_kind(pool.id.kind) && is_named(pool)) {
        if namespaces.are_limited() {
            let served = namespaces.all(index).filter(|(_, labels)| serves(pool, labels));
            let are_included: Vec<bool> = served.map(|(is_included, _)| is_included).collect();
            if !are_included.contains(&true) {
                continue;
            }
            chosen.shared.extend(are_included.contains(&false).then(|| pool.id.clone()));
        }
        pool.ranges.without(&pool.exclude).iter().for_each(|range| chosen.ranges.insert(range));
    }
    // The default range is everyone's, so a rule for some namespaces gets it only on request.
    if is_of_kind(PoolKind::Service) && (named.contains(&None) || (named.is_empty() && !namespaces.are_limited())) {
        let default_range = index.layout().sources_of(None).flat_map(|source| source.usable.iter());
        default_range.for_each(|range| chosen.ranges.insert(range));
    }
    chosen
}

#[cfg(test)]
mod tests {
    use cadastre_api::PoolRecord;
    use cadastre_uses::feed::Record;
    use serde_json::json;

    use super::*;
    use crate::{fixture::*, selector::LabelQuery};

    #[test]
    fn a_selector_chooses_the_pools_that_serve_its_namespaces() {
        let namespace = |team: &str| Record::Namespace(team.into(), Some([("team".into(), team.into())].into()));
        let pool = |team: &str, range: &str| {
            let selector = json!({"matchLabels": {"team": team}});
            let spec = json!({"ranges": [range], "exclude": ["10.1.0.0/25"], "namespaceSelector": selector});
            Record::Pool(PoolRecord::read(PoolKind::Service, &json!({"metadata": {"name": team}, "spec": spec})).into())
        };
        let pools = [pool("a", "10.1.0.0/24"), pool("b", "10.2.0.0/24"), balancer_pool("192.0.2.0/28")];
        let index = index_of([namespace("a"), namespace("b")].into_iter().chain(pools));
        for (selector, kind, ranges, shared) in [
            ("team=a", None, "10.1.0.128/25, 192.0.2.0/28", 1),
            ("team=b", Some(PoolKind::Service), "10.2.0.0/24", 0),
            ("team", Some(PoolKind::LoadBalancer), "192.0.2.0/28", 0),
            ("team=c", None, "", 0),
        ] {
            let query: LabelQuery = selector.parse().unwrap();
            let chosen =
                choose(&index, &Choice { named: vec![], kind, namespaces: &Namespaces::new(None, Some(&query)) });
            assert_eq!((chosen.ranges.to_string().as_str(), chosen.shared.len()), (ranges, shared), "{selector}");
        }
    }
}
