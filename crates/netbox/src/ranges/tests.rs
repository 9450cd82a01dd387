use cadastre_core::PoolKind;
use cadastre_uses::growth::why_not_added;
use serde_json::{Value, json};

use super::{
    holdings::Holder,
    need::passed_thresholds,
    others::{
        Others,
        Provenance::{self, Missing, Written},
    },
    returns::{Standing, standing},
};
use crate::{
    fixture::*,
    mark::{Author, Drawn},
    record::{Key, Record, Table},
    trouble::Reason,
};

/// Who drew a prefix.
#[derive(Clone, Copy, Debug, PartialEq)]
enum By {
    /// The pool, which has not sealed it yet.
    JustNow,
    ThePool,
    AnEarlierPool,
    ANamesake,
}

fn growing() -> Value {
    json!({"growFrom": [{"netboxPrefix": "10.0.0.0/16", "prefixLength": 30, "whenUsedOver": 0.5}]})
}

fn drawn(id: i64, prefix: &str, number: u32, by: By) -> Record {
    let author = if by == By::ANamesake { namesake() } else { east() };
    let pool_stamp = if matches!(by, By::JustNow | By::ThePool) { "pppppppp" } else { "00000000" }.into();
    let sealed_to = (by != By::JustNow).then(|| key(Table::Prefixes, prefix));
    record(
        id,
        Table::Prefixes,
        prefix,
        &author.describe_drawn(&Drawn { pool: pool_id(), number, pool_stamp }, sealed_to),
    )
}

/// What becomes of each prefix, in words.
fn verdicts(in_status: &Value, in_netbox: Vec<Record>) -> String {
    let pool = pool(PoolKind::LoadBalancer, &growing(), &json!({"ranges": in_status}));
    let holdings = Holder { author: &east(), pool: &pool }.holdings(&survey(in_netbox));
    let confirmed = holdings.confirmed.iter().map(|(it, _)| format!("keep {}", it.id));
    let marked = holdings.to_mark.iter().map(|(it, number)| format!("mark {} as #{number}", it.id));
    let surplus = holdings.surplus.iter().map(|it| format!("delete {}", it.id));
    let missing = holdings.missing.iter().map(|_| "lost".into());
    let troubles = holdings.troubles.iter().map(|trouble| trouble.reason.to_string());
    let next = format!("next #{}", holdings.last_number + 1);
    cadastre_core::list(confirmed.chain(marked).chain(surplus).chain(missing).chain(troubles).chain([next]))
}

#[test]
fn a_prefix_is_deleted_only_if_it_is_a_second_answer_to_one_draw() {
    use By::*;
    let (a, b, far) = ("10.0.0.0/30", "10.0.0.4/30", "10.9.0.0/30");
    let (none, has_a) = (json!([]), json!([{"prefix": a, "id": 1, "number": 1, "stamp": "cccccccc.pppppppp"}]));
    let (own, unmarked) = (drawn(1, a, 1, ThePool), |id| record(id, Table::Prefixes, a, "Team A"));
    let edited = |id, key| Record { id, key, ..own.clone() };
    for (case, in_status, in_netbox, expected) in [
        ("a lost reply", &none, vec![drawn(1, a, 1, JustNow)], "mark 1 as #1, next #2"),
        ("a crash after sealing", &none, vec![own.clone()], "keep 1, next #2"),
        (
            "two answers",
            &none,
            vec![drawn(2, a, 1, JustNow), drawn(1, b, 1, JustNow)],
            "mark 1 as #1, delete 2, next #2",
        ),
        ("a late answer", &has_a, vec![own.clone(), drawn(2, b, 1, JustNow)], "keep 1, delete 2, next #2"),
        ("a restored etcd", &has_a, vec![own.clone(), drawn(2, b, 2, ThePool)], "keep 1, keep 2, next #3"),
        ("two inherited", &none, vec![drawn(1, a, 0, ThePool), drawn(2, b, 0, ThePool)], "keep 1, keep 2, next #1"),
        (
            "a rebuilt cluster",
            &none,
            vec![drawn(1, a, 1, ANamesake), drawn(2, b, 1, ANamesake)],
            "mark 1 as #0, mark 2 as #0, next #1",
        ),
        ("a pool made again", &none, vec![drawn(1, a, 1, AnEarlierPool)], "mark 1 as #0, next #1"),
        ("one with another parent", &none, vec![drawn(1, far, 1, AnEarlierPool)], "next #1"),
        ("an import", &json!([{"prefix": far}]), vec![drawn(1, far, 1, ANamesake)], "mark 1 as #0, next #1"),
        ("a stale copy's mark", &has_a, vec![drawn(1, a, 0, AnEarlierPool)], "mark 1 as #1, next #2"),
        ("a twin", &has_a, vec![drawn(1, a, 0, ANamesake)], "NameInUse, next #2"),
        ("a deletion", &has_a, vec![], "lost, RangeMissing, next #2"),
        ("a new description", &has_a, vec![unmarked(1)], "RangeMissing, next #2"),
        ("a successor", &has_a, vec![unmarked(7)], "lost, RangeMissing, next #2"),
        ("a prefix made again", &has_a, vec![drawn(7, a, 1, ThePool)], "keep 7, next #2"),
        ("a clone", &has_a, vec![own.clone(), edited(2, key(Table::Prefixes, b))], "keep 1, next #2"),
        ("a wider prefix", &has_a, vec![edited(1, key(Table::Prefixes, "10.0.0.0/29"))], "lost, RangeMissing, next #2"),
        ("another VRF", &has_a, vec![edited(1, Key { vrf: Some(1), ..own.key })], "lost, RangeMissing, next #2"),
        (
            "a similar name",
            &none,
            vec![record(1, Table::Prefixes, a, &own.description.replace("east", "east-2"))],
            "next #1",
        ),
    ] {
        assert_eq!(verdicts(in_status, in_netbox), expected, "{case}");
    }
}

#[test]
fn a_record_takes_addresses_unless_it_only_describes_the_pool() {
    let west = Author { name: "west".parse().unwrap(), ..namesake() };
    let of = |table, addresses| record(1, table, addresses, "");
    let of_west = |addresses| {
        record(1, Table::Prefixes, addresses, &west.describe_range("lb/a", key(Table::Prefixes, addresses)))
    };
    let seven = of(Table::Addresses, "10.0.0.7");
    let held_by = |author: &Author| Record {
        description: author.describe_claim(cadastre_core::ClaimState::Held, "pod/a/b", None, seven.key),
        ..seven.clone()
    };
    let container = |record| Record { status: "container".into(), ..record };
    for (record, provenance, recorded, is_a_conflict) in [
        (seven.clone(), Written, "10.0.0.7", false),
        (Record { key: Key { vrf: Some(1), ..seven.key }, ..seven.clone() }, Written, "", false),
        (held_by(&east()), Written, "", false),
        (held_by(&west), Written, "10.0.0.7", false),
        (of(Table::Ranges, "10.0.0.200-10.0.1.9"), Written, "10.0.0.200-10.0.0.255", false),
        (of(Table::Ranges, "10.0.0.1-10.0.0.254"), Written, "", false),
        (of(Table::Ranges, "10.0.0.1-10.0.3.254"), Provenance::Drawn, "10.0.0.1-10.0.0.255", false),
        (of(Table::Prefixes, "10.0.0.64/26"), Written, "10.0.0.64/26", false),
        (container(of(Table::Prefixes, "10.0.0.64/26")), Written, "", false),
        (of(Table::Prefixes, "10.0.0.0/24"), Written, "", false),
        (of(Table::Prefixes, "10.0.0.0/24"), Missing, "10.0.0.0/24", false),
        (of(Table::Prefixes, "10.0.0.0/16"), Missing, "", false),
        (container(of_west("10.0.0.64/26")), Written, "10.0.0.64/26", true),
        (of_west("10.0.0.0/23"), Written, "", true),
        (of_west("10.0.0.0/23"), Missing, "10.0.0.0/24", true),
    ] {
        let others = Others::in_ranges(&[(range("10.0.0.0/24"), provenance)], &survey(vec![record.clone()]));
        let has_conflict = others.troubles.iter().any(|trouble| trouble.reason == Reason::Conflict);
        assert_eq!((others.recorded, has_conflict), (ranges(recorded), is_a_conflict), "{record:?}");
    }
}

#[test]
fn too_many_records_close_more_addresses_and_never_fewer() {
    let every_other = (0..5000).map(|n| record(n, Table::Addresses, &format!("10.0.{}.{}", n / 128, n % 128 * 2), ""));
    let survey = survey(every_other.collect());
    let others = Others::in_ranges(&[(range("10.0.0.0/16"), Written)], &survey);
    assert_eq!((others.recorded.iter().count(), others.troubles.len()), (4096, 1));
    assert!(survey.others.iter().all(|record| others.recorded.contains(record.key.range)));
}

#[test]
fn a_pool_needs_a_range_only_if_it_is_open_and_past_its_threshold() {
    let with = |field: &str, value: Value| {
        let mut spec = growing();
        spec[field] = value;
        spec
    };
    let has_one = json!({"ranges": [{"prefix": "10.0.0.0/30"}]});
    let others_have_three = json!({"ranges": [{"prefix": "10.0.0.0/30"}], "recordedByOthers": ["10.0.0.1-10.0.0.3"]});
    for (case, spec, status, used, is_needed) in [
        ("no range", growing(), json!({}), 0, true),
        ("a range of its own", with("ranges", json!(["10.5.0.0/30"])), json!({}), 0, false),
        ("at the threshold", growing(), has_one.clone(), 2, false),
        ("past it", growing(), has_one.clone(), 3, true),
        ("filled by others", growing(), others_have_three, 0, true),
        ("disabled", with("disabled", true.into()), has_one.clone(), 4, false),
        ("its range excluded", with("exclude", json!(["10.0.0.0/30"])), has_one, 0, true),
        ("a range that is never given", growing(), json!({"ranges": [{"prefix": "127.0.0.0/30"}]}), 0, false),
    ] {
        let pool = pool(PoolKind::LoadBalancer, &spec, &status);
        let index = index(vec![pool.clone()], (0..used).map(|n| reservation(&format!("10.0.0.{n}"))).collect());
        assert_eq!(!passed_thresholds(&index, &pool).is_empty(), is_needed, "{case}");
    }
}

#[test]
fn a_range_in_which_another_pool_leaves_nothing_is_not_added() {
    let edge = pool(PoolKind::LoadBalancer, &growing(), &json!({}));
    let other = pool(PoolKind::Service, &json!({"ranges": ["10.5.0.0/24"], "exclude": ["10.0.0.0/29"]}), &json!({}));
    let index = index(vec![edge.clone(), other], Vec::new());
    let why = |drawn| why_not_added(&index, &edge.pool, range(drawn));
    assert_eq!(why("10.0.0.4/30").as_deref(), Some("it lies in excluded or special addresses"));
    assert_eq!(why("10.0.0.8/30"), None);
}

#[test]
fn a_node_pool_keeps_a_family_that_it_no_longer_draws() {
    let spec = json!({"ipv6": {"cidrs": ["fd00::/56"], "blockSize": 64}});
    let pool = pool(PoolKind::Node, &spec, &json!({"ranges": [{"prefix": "10.0.0.0/22"}]})).pool;
    assert_eq!((pool.ranges, pool.fault), (ranges("10.0.0.0/22 fd00::/56"), None));
}

#[test]
fn a_range_is_returnable_only_once_its_pool_is_gone_and_it_is_empty() {
    let its_pool = || pool(PoolKind::LoadBalancer, &growing(), &json!({}));
    let with_own = |ranges: &str| pool(PoolKind::LoadBalancer, &json!({"ranges": [ranges]}), &json!({}));
    for (by, pools, claims, expected) in [
        (By::ThePool, vec![its_pool()], vec![], Standing::WithItsPool),
        (By::ThePool, vec![with_own("10.5.0.0/30")], vec![], Standing::WithItsPool),
        (By::ThePool, vec![], vec![reservation("10.0.0.1")], Standing::Occupied),
        (By::ThePool, vec![], vec![reservation("10.0.0.9")], Standing::Returnable),
        (By::AnEarlierPool, vec![its_pool()], vec![], Standing::WithItsPool),
        (By::AnEarlierPool, vec![with_own("10.0.0.2")], vec![], Standing::Occupied),
        (By::AnEarlierPool, vec![with_own("10.5.0.0/30")], vec![], Standing::Returnable),
        (By::ANamesake, vec![], vec![], Standing::AwaitingItsPool),
    ] {
        let survey = survey(vec![drawn(1, "10.0.0.0/30", 1, by)]);
        assert_eq!(standing(&index(pools, claims), &east(), &survey.drawn[0]), expected, "{by:?}");
    }
}
