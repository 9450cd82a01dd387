//! What becomes of a Service when a replica is up, but cannot write its claim in time.

use cadastre_core::{PoolKind, Refusal};

use crate::{
    admission::{Call, Outcome, read},
    choice,
    object::AnyObject,
    watched::Index,
};

/// A failed call leaves the Service to the guard. That would refuse a pooled one without the cause. And it cannot count,
/// so a tenant could pass its quota by asking with a time limit that is too short. Both are refused here.
pub(super) fn outcome(index: &Index, exempt_namespaces: &[String], call: &Call, refusal: Refusal) -> Outcome {
    let request = read::<AnyObject>(&call.object).and_then(|service| service.metadata.request(PoolKind::Service));
    let Ok(mut request) = request else { return Outcome::Fail(refusal) };
    let namespace = request.owner.namespace().unwrap_or_default().to_owned();
    request.namespace_labels = index.namespaces.get(&namespace).cloned().flatten().unwrap_or_default();

    let mut pools = index.layout().pools_of(PoolKind::Service);
    let is_pooled = pools.any(|pool| !pool.draining && choice::mismatch(pool, &request).is_none());
    let has_quota = index.layout().limits_of(None).quota.of(&namespace).is_some();
    if (is_pooled || has_quota) && !exempt_namespaces.contains(&namespace) {
        Outcome::Deny(refusal)
    } else {
        Outcome::Fail(refusal)
    }
}

#[cfg(test)]
mod tests {
    use cadastre_api::DefaultRangeSpec;
    use cadastre_core::Reason;
    use serde_json::json;

    use super::*;
    use crate::{
        feed::{Change, Record},
        fixture::{object, world},
    };

    #[test]
    fn only_a_service_that_the_guard_may_judge_is_left_to_it() {
        let limits = DefaultRangeSpec::read(Some(r#"{"quota": {"namespaces": {"capped": 5}}}"#)).unwrap();
        let pool = json!({"ranges": ["10.96.1.0/24"], "namespaceSelector": {"matchLabels": {"team": ""}}});
        let world =
            world().change(Change::Put(Record::DefaultRange(limits.into()))).pool(PoolKind::Service, "p", &pool);
        let world = world.namespace("pooled", &["team"]).namespace("exempt", &["team"]);
        for (namespace, is_refused) in [("pooled", true), ("capped", true), ("plain", false), ("exempt", false)] {
            let mut call = Call::default();
            call.object = object(&format!("service/{namespace}/a")).json;
            let late = Reason::Unavailable.because("late");
            let outcome = world.ledger.read(|index| outcome(index, &["exempt".into()], &call, late));
            assert_eq!(matches!(outcome, Outcome::Deny(_)), is_refused, "{namespace}");
        }
    }
}
