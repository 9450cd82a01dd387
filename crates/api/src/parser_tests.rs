//! What holds for any pool or claim that is read.

use cadastre_core::{Claim, DefaultRange, PoolKind, Range, Usage};
use cadastre_fuzzing::{damaged, ip, mutated, name, pool_spec};
use proptest::{collection::vec, prelude::*, sample::select, strategy::Union};
use serde_json::{Value, from_value, json};

use crate::{DefaultRangeSpec, FamilyUsage, IPAllocationSpec, PoolRecord};

fn pool(kind: PoolKind) -> impl Strategy<Value = (PoolKind, Value)> {
    let spec = pool_spec(kind.crd_kind());
    let sound = move |spec: Value| json!({"metadata": {"name": "p"}, "spec": spec});
    assert_eq!(PoolRecord::read(kind, &sound(spec.clone())).pool.fault, None);
    damaged(Just(spec)).prop_map(move |spec| (kind, sound(spec)))
}

fn claim() -> impl Strategy<Value = Value> {
    (ip(), name(), any::<[bool; 5]>()).prop_map(|(ip, name, flags)| {
        json!({
            "address": ip, "pool": name, "owner": format!("pod/a/{name}"), "origin": "Assigned", "releasePolicy": "Never",
            "token": "0123", "ownerUID": "1", "reissued": flags[0], "ownerSeen": flags[1], "awaitingOwner": flags[2],
            "quarantined": flags[3], "releaseRequested": flags[4], "heldSince": "2026-01-01T00:00:00Z", "position": 1,
            "workload": {"apiVersion": "apps/v1", "kind": "StatefulSet", "namespace": "a", "name": "db", "stableNames": true},
        })
    })
}

/// It is spelled as a replica writes it.
fn shared_claim() -> impl Strategy<Value = Value> {
    let ports = select(&["TCP/80", "TCP/80,UDP/5000-5010", "SCTP/65535", "all"][..]);
    let sharer = (name(), ports, 0..3usize).prop_map(|(name, ports, requests)| {
        let mut sharer = json!({"owner": format!("service/a/{name}"), "ports": ports});
        for (field, value) in [("token", json!("0123")), ("reissued", json!(true))].into_iter().take(requests) {
            sharer[field] = value;
        }
        sharer
    });
    (name(), vec(sharer, 1..4)).prop_map(|(key, sharers)| {
        json!({
            "address": "192.0.2.7", "owner": sharers[0]["owner"], "use": "LoadBalancer", "origin": "Assigned",
            "releasePolicy": "OnDelete", "sharingKey": key, "sharers": sharers,
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn a_damaged_pool_keeps_its_name_and_gives_nothing_that_it_does_not_list(
        (kind, json) in Union::new(PoolKind::ALL.map(pool)),
    ) {
        let (pool, spec) = (PoolRecord::read(kind, &json).pool, &json["spec"]);
        prop_assert_eq!((pool.id.kind, pool.id.name.as_str()), (kind, "p"));
        let lists = if kind == PoolKind::Node { vec![&spec["ipv4"]["cidrs"], &spec["ipv6"]["cidrs"]] } else { vec![&spec["ranges"]] };
        let read = |list: &Value| -> Vec<Option<Range>> {
            list.as_array().into_iter().flatten().map(|range| range.as_str()?.parse().ok()).collect()
        };
        let listed: Vec<Option<Range>> = lists.into_iter().flat_map(read).collect();
        let has_mistake = listed.contains(&None) || read(&spec["exclude"]).contains(&None);
        prop_assert!(pool.fault.is_some() || !has_mistake);
        // A pod pool that lists no ranges has its whole subnet.
        let is_whole = kind == PoolKind::Pod && listed.is_empty();
        prop_assert!(pool.fault.is_some() || is_whole || pool.ranges == listed.into_iter().flatten().collect());
        prop_assert!(pool.fault.is_none() || pool.closed_because().is_some());
    }

    #[test]
    fn a_shared_claim_keeps_its_use_its_key_and_its_sharers(json in shared_claim()) {
        let claim = Claim::try_from(from_value::<IPAllocationSpec>(json.clone())?).unwrap();
        prop_assert!(claim.owners().all(|owner| owner.its_use() == PoolKind::LoadBalancer));
        prop_assert_eq!(json!(IPAllocationSpec::from(&claim)), json);
    }

    #[test]
    fn a_claim_that_can_be_read_is_written_back_unchanged(sound in claim(), json in damaged(prop_oneof![claim(), shared_claim()])) {
        let claim = Claim::try_from(from_value::<IPAllocationSpec>(sound)?).unwrap();
        prop_assert!(claim.owner_uid.is_some() && claim.placement.workload.is_some());
        let Ok(spec) = from_value::<IPAllocationSpec>(json) else { return Ok(()) };
        match Claim::try_from(spec) {
            // A reservation has no policy to write.
            Ok(claim) if claim.origin == cadastre_core::Origin::Reserved => {}
            Ok(claim) => {
                let written: IPAllocationSpec = from_value(json!(IPAllocationSpec::from(&claim)))?;
                prop_assert_eq!(Claim::try_from(written), Ok(claim));
            }
            Err(problem) => prop_assert!(["spec.address", "spec.owner", "spec.sharers"].iter().any(|field| problem.starts_with(field))),
        }
    }
}

fn count() -> impl Strategy<Value = u128> {
    prop_oneof![any::<u128>(), select(&[0, 1, 1 << 64, u128::MAX][..])]
}

proptest! {
    #[test]
    fn fuzzed_limits_of_the_default_range_are_all_obeyed_or_refused_with_a_place(
        json in select(&["30d", "1h 30m", "18446744073709551615s", "18446744073709551615s 1000ms", "584542046091y"][..])
            .prop_flat_map(|hold| damaged(Just(json!({
                "lockReleasePolicy": true, "maxHold": hold,
                "quota": {"perNamespace": u64::MAX, "namespaces": {"shop": 5}},
            })))),
    ) {
        match DefaultRangeSpec::read(Some(&json.to_string())) {
            Ok(spec) => {
                let DefaultRange { limits, lock_policy } = (&spec).into();
                prop_assert_eq!(lock_policy, json["lockReleasePolicy"] == true);
                prop_assert_eq!(limits.max_hold.is_some(), !json["maxHold"].is_null());
                prop_assert!(
                    json["quota"].is_array() || json!(limits.quota.per_namespace) == json["quota"]["perNamespace"]
                );
                prop_assert_eq!(DefaultRangeSpec::read(Some(&json!(spec).to_string())), Ok(spec));
            }
            Err(error) => prop_assert!(error.contains("maxHold") || error.contains("column"), "{}", error),
        }
    }

    #[test]
    fn fuzzed_counts_read_back_and_are_never_guessed(
        [capacity, used, free] in [count(), count(), count()],
        harmed in mutated(count().prop_map(|count| count.to_string())),
    ) {
        let usage = Usage { capacity, used, free };
        prop_assert_eq!(FamilyUsage::from(usage).read(), Some(usage));
        if let Some(read) = (FamilyUsage { used: harmed.clone(), ..usage.into() }).read() {
            let digits = read.used.to_string();
            prop_assert_eq!(digits.trim_start_matches('0'), harmed.trim_start_matches(['+', '0']));
            prop_assert_eq!((read.capacity, read.free), (capacity, free));
        }
    }
}
