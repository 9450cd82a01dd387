use cadastre_core::PoolKind;
use serde_json::{Value, json};

use super::{
    holdings::Holdings,
    need::passed_thresholds,
    others::Others,
    returns::{Standing, standing},
    stamp_of,
};
use crate::{
    fixture::*,
    record::{Record, Table},
    trouble::Reason,
};

const OWN: &str = "cccccccc.pppppppp";
const EARLIER_POOL: &str = "cccccccc.00000000";
const OTHER_CLUSTER: &str = "00000000.00000000";

fn growing() -> Value {
    json!({"growFrom": [{"netboxPrefix": "10.0.0.0/16", "prefixLength": 30, "whenUsedOver": 0.5}]})
}

fn mark(number: u32, stamp: &str) -> String {
    format!("[cadastre east] drawn lb/edge #{number} {stamp}")
}

fn drawn(id: i64, prefix: &str, number: u32, stamp: &str) -> Record {
    record(id, Table::Prefixes, prefix, &mark(number, stamp))
}

/// What becomes of each prefix, in words.
fn verdicts(in_status: &Value, in_netbox: Vec<Record>) -> String {
    let pool = pool(PoolKind::LoadBalancer, &growing(), &json!({"ranges": in_status}));
    let holdings = Holdings::of(&pool, &east(), &stamp_of(CLUSTER_UID, &pool), &survey(in_netbox));
    let confirmed = holdings.confirmed.iter().map(|(it, _)| format!("keep {}", it.id));
    let taken = holdings.to_take_over.iter().map(|(it, mark)| format!("mark {} as #{}", it.id, mark.number));
    let surplus = holdings.surplus.iter().map(|it| format!("delete {}", it.id));
    let missing = holdings.missing.iter().map(|range| format!("lost {range}"));
    let troubles = holdings.troubles.iter().map(|trouble| trouble.reason.to_string());
    let next = format!("next #{}", holdings.last_number + 1);
    cadastre_core::list(confirmed.chain(taken).chain(surplus).chain(missing).chain(troubles).chain([next]))
}

#[test]
fn a_prefix_is_deleted_only_if_it_is_a_second_answer_to_one_draw() {
    let (a, b) = ("10.0.0.0/30", "10.0.0.4/30");
    let (none, has_a) = (json!([]), json!([{"prefix": a, "id": 1, "mark": mark(1, OWN)}]));
    let unmarked = |id| record(id, Table::Prefixes, a, "Team A");
    for (case, in_status, in_netbox, expected) in [
        ("a lost reply", &none, vec![drawn(1, a, 1, OWN)], "keep 1, next #2"),
        ("two answers", &none, vec![drawn(2, a, 1, OWN), drawn(1, b, 1, OWN)], "keep 1, delete 2, next #2"),
        ("a late answer", &has_a, vec![drawn(1, a, 1, OWN), drawn(2, b, 1, OWN)], "keep 1, delete 2, next #2"),
        ("a restored etcd", &has_a, vec![drawn(1, a, 1, OWN), drawn(2, b, 2, OWN)], "keep 1, keep 2, next #3"),
        ("two inherited", &none, vec![drawn(1, a, 0, OWN), drawn(2, b, 0, OWN)], "keep 1, keep 2, next #1"),
        (
            "a rebuilt cluster",
            &none,
            vec![drawn(1, a, 1, OTHER_CLUSTER), drawn(2, b, 1, OTHER_CLUSTER)],
            "mark 1 as #0, mark 2 as #0, next #1",
        ),
        ("a pool made again", &none, vec![drawn(1, a, 1, EARLIER_POOL)], "mark 1 as #0, next #1"),
        ("one with another parent", &none, vec![drawn(1, "10.9.0.0/30", 1, EARLIER_POOL)], "next #1"),
        (
            "an import",
            &json!([{"prefix": "10.9.0.0/30"}]),
            vec![drawn(1, "10.9.0.0/30", 1, OTHER_CLUSTER)],
            "mark 1 as #0, next #1",
        ),
        ("a stale copy's mark", &has_a, vec![drawn(1, a, 0, EARLIER_POOL)], "mark 1 as #1, next #2"),
        ("a twin", &has_a, vec![drawn(1, a, 0, OTHER_CLUSTER)], "NameInUse, next #2"),
        ("a deletion", &has_a, vec![], "lost 10.0.0.0/30, RangeMissing, next #2"),
        ("a new description", &has_a, vec![unmarked(1)], "RangeMissing, next #2"),
        ("a successor", &has_a, vec![unmarked(7)], "lost 10.0.0.0/30, RangeMissing, next #2"),
        ("a prefix made again", &has_a, vec![drawn(7, a, 1, OWN)], "keep 7, next #2"),
        (
            "a similar name",
            &none,
            vec![record(1, Table::Prefixes, a, &mark(1, OWN).replace("east", "east-2"))],
            "next #1",
        ),
    ] {
        assert_eq!(verdicts(in_status, in_netbox), expected, "{case}");
    }
}

#[test]
fn a_record_takes_addresses_unless_it_only_describes_the_pool() {
    let own = [range("10.0.0.0/24")];
    let of = |table, addresses| record(1, table, addresses, "");
    let of_west = |addresses| record(1, Table::Prefixes, addresses, "[cadastre west] range lb/a");
    let container = |record| Record { status: "container".into(), ..record };
    let mut in_a_vrf = of(Table::Addresses, "10.0.0.7");
    in_a_vrf.key.vrf = Some(1);
    for (record, is_missing, recorded, is_a_conflict) in [
        (of(Table::Addresses, "10.0.0.7"), false, "10.0.0.7", false),
        (in_a_vrf, false, "", false),
        (record(1, Table::Addresses, "10.0.0.7", "[cadastre east] held pod/a/b"), false, "", false),
        (record(1, Table::Addresses, "10.0.0.7", "[cadastre west] held pod/a/b"), false, "10.0.0.7", false),
        (of(Table::Ranges, "10.0.0.200-10.0.1.9"), false, "10.0.0.200-10.0.0.255", false),
        (of(Table::Ranges, "10.0.0.1-10.0.0.254"), false, "", false),
        (of(Table::Prefixes, "10.0.0.64/26"), false, "10.0.0.64/26", false),
        (container(of(Table::Prefixes, "10.0.0.64/26")), false, "", false),
        (of(Table::Prefixes, "10.0.0.0/24"), false, "", false),
        (of(Table::Prefixes, "10.0.0.0/24"), true, "10.0.0.0/24", false),
        (of(Table::Prefixes, "10.0.0.0/16"), true, "", false),
        (container(of_west("10.0.0.64/26")), false, "10.0.0.64/26", true),
        (of_west("10.0.0.0/23"), false, "", true),
        (of_west("10.0.0.0/23"), true, "10.0.0.0/24", true),
    ] {
        let others = Others::in_ranges(&own, &own[..is_missing.into()], &survey(vec![record.clone()]));
        let has_conflict = others.troubles.iter().any(|trouble| trouble.reason == Reason::Conflict);
        assert_eq!((others.recorded, has_conflict), (ranges(recorded), is_a_conflict), "{record:?}");
    }
}

#[test]
fn too_many_records_close_more_addresses_and_never_fewer() {
    let every_other = (0..5000).map(|n| record(n, Table::Addresses, &format!("10.0.{}.{}", n / 128, n % 128 * 2), ""));
    let survey = survey(every_other.collect());
    let others = Others::in_ranges(&[range("10.0.0.0/16")], &[], &survey);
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
fn a_range_is_returnable_only_once_its_pool_is_gone_and_it_is_empty() {
    let its_pool = || pool(PoolKind::LoadBalancer, &growing(), &json!({}));
    let with_own = |ranges: &str| pool(PoolKind::LoadBalancer, &json!({"ranges": [ranges]}), &json!({}));
    for (stamp, pools, claims, expected) in [
        (OWN, vec![its_pool()], vec![], Standing::WithItsPool),
        (OWN, vec![with_own("10.5.0.0/30")], vec![], Standing::WithItsPool),
        (OWN, vec![], vec![reservation("10.0.0.1")], Standing::Occupied),
        (OWN, vec![], vec![reservation("10.0.0.9")], Standing::Returnable),
        (EARLIER_POOL, vec![its_pool()], vec![], Standing::WithItsPool),
        (EARLIER_POOL, vec![with_own("10.0.0.2")], vec![], Standing::Occupied),
        (EARLIER_POOL, vec![with_own("10.5.0.0/30")], vec![], Standing::Returnable),
        (OTHER_CLUSTER, vec![], vec![], Standing::AwaitingItsPool),
    ] {
        let record = drawn(1, "10.0.0.0/30", 1, stamp);
        assert_eq!(
            standing(&index(pools, claims), CLUSTER_UID, &record, &record.drawn(&east()).unwrap()),
            expected,
            "{stamp}"
        );
    }
}
