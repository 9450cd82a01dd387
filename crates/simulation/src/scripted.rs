//! Runs with a fixed script: what the usual case costs, and races too rare for the quick seeds.

use std::{sync::Arc, time::Duration};

use cadastre_api::keys;
use cadastre_core::{
    BalancerRules, Claim, Family, Kind, NodeRules, Origin, Owner, PodRules, Policy, Pool, Reason, Rules, ServiceRules,
};
use cadastre_ledger::{
    ClaimsWatch, Safeguard,
    assign::Mode,
    edit::{Released, release},
};
use cadastre_uses::Feed;
use futures::future::{join, join_all};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    api_server::NAMESPACE,
    callers::{put_to, review},
    checker::Promise,
    history::Counts,
    process::Process,
    profile::{GRACE, Weakness},
    run::{Outcome, perform},
    scene::{manifest, ranges},
    world::World,
};

const MOMENT: Duration = Duration::from_secs(1);

/// A world without faults, and one replica that knows of `pool`.
fn play<F: Future<Output = ()> + Send + 'static>(
    pool: Pool,
    script: impl FnOnce(Arc<World>, Arc<Process>) -> F + Send + 'static,
) -> Counts {
    let outcome = play_with(None, pool, script);
    assert_eq!(outcome.violation, None, "\n{}", outcome.history.lines.unwrap().join("\n"));
    outcome.history.counts
}

fn play_with<F: Future<Output = ()> + Send + 'static>(
    weakness: Option<Weakness>,
    pool: Pool,
    script: impl FnOnce(Arc<World>, Arc<Process>) -> F + Send + 'static,
) -> Outcome {
    perform(World::new(0, weakness, true), async move |world| {
        world.set_calm(true);
        world.server().put_pool(pool);
        let replica = Process::start_replica(&world);
        sleep(MOMENT).await;
        script(world, replica).await;
    })
}

/// The checker must object to the script without the safeguard, and only then.
fn assert_caught<F: Future<Output = ()> + Send + 'static>(
    safeguard: Safeguard,
    promise: Promise,
    script: impl FnOnce(Arc<World>, Arc<Process>) -> F + Copy + Send + 'static,
) {
    play(pool(Kind::Pod), script);
    let outcome = play_with(Some(Weakness::Without(safeguard)), pool(Kind::Pod), script);
    let broken = outcome.violation.map(|violation| violation.promise);
    assert_eq!(broken, Some(promise), "\n{}", outcome.history.lines.unwrap().join("\n"));
}

/// The pools for nodes and for pods overlap.
fn pool(kind: Kind) -> Pool {
    let (range, rules) = match kind {
        Kind::Node => {
            ("10.9.0.0/24", Rules::Node(NodeRules { block_sizes: vec![(Family::V4, 24)], ..NodeRules::default() }))
        }
        Kind::Service => ("10.96.0.2", Rules::Service(ServiceRules::default())),
        Kind::Pod => ("10.9.0.1", Rules::Pod(PodRules { subnet: "10.9.0.0/24".parse().ok(), ..PodRules::default() })),
    };
    Pool::new("only", ranges(&[range]), rules)
}

fn owner(kind: Kind) -> Owner {
    Owner::new(kind, NAMESPACE, "x")
}

/// The object that a create sends. A pod comes with its node, so it is given its address at once.
fn object(kind: Kind, policy: Option<Policy>) -> Value {
    let mut object = manifest(&owner(kind));
    object["spec"]["nodeName"] = json!("n0");
    if let Some(policy) = policy {
        object["metadata"]["annotations"] = json!({keys::RELEASE_POLICY: policy.to_string()});
    }
    object
}

fn create(kind: Kind, policy: Option<Policy>) -> Value {
    review(&format!("{kind:?}"), &object(kind, policy), None)
}

async fn admit_and_store(replica: &Process, kind: Kind, policy: Option<Policy>) {
    let mut object = put_to(replica, create(kind, policy)).await.unwrap();
    object["metadata"]["uid"] = json!("1");
    replica.world().server().store("stored", kind, object);
    sleep(MOMENT).await;
}

async fn store_and_bind_a_pod(world: &World, replica: &Process, policy: Option<Policy>) {
    let mut pod = object(Kind::Pod, policy);
    (pod["metadata"]["uid"], pod["spec"]["nodeName"]) = (json!("1"), json!(""));
    world.server().store("host", Kind::Node, manifest(&Owner::node("n0")));
    world.server().store("unbound", Kind::Pod, pod);
    sleep(MOMENT).await;
    let binding = review("Binding", &json!({"metadata": {"name": "x"}, "target": {"name": "n0"}}), None);
    let patch = json!({"metadata": put_to(replica, binding).await.unwrap()["metadata"], "spec": {"nodeName": "n0"}});
    assert_eq!(world.server().patch("bound", &owner(Kind::Pod), &patch).unwrap().unwrap().addresses.len(), 1);
}

async fn delete_the_service(world: &World) {
    world.server().delete(&owner(Kind::Service));
    world.server().collect_ip_addresses();
    sleep(MOMENT).await;
}

async fn assert_all_is_freed(world: &World) {
    sleep(GRACE * 2).await;
    assert_eq!(world.server().state.claims.values().next(), None);
}

#[test]
fn the_usual_create_is_one_write_and_no_read() {
    for kind in [Kind::Node, Kind::Service] {
        let counts = play(pool(kind), async move |_, replica| {
            admit_and_store(&replica, kind, None).await;
            // Upkeep must add nothing, however long the object lives.
            sleep(GRACE * 10).await;
        });
        assert_eq!((counts["request sent"], counts["claim created"]), (1, 1), "{kind}: {counts:?}");
    }
}

#[test]
fn the_usual_binding_is_a_read_of_its_pod_and_one_write() {
    let counts = play(pool(Kind::Pod), async |world, replica| {
        store_and_bind_a_pod(&world, &replica, None).await;
        sleep(GRACE * 10).await;
    });
    assert_eq!((counts["request sent"], counts["claim created"]), (2, 1), "{counts:?}");
}

#[test]
fn a_replica_that_has_not_heard_of_a_node_pool_gives_no_address_from_its_blocks() {
    play(pool(Kind::Pod), async |world, stale| {
        for feed in Feed::all() {
            stale.freeze(feed, Duration::from_hours(1));
        }
        world.server().delete_pool(&pool(Kind::Pod).id);
        world.server().put_pool(pool(Kind::Node));
        let fresh = Process::start_replica(&world);
        sleep(MOMENT).await;
        admit_and_store(&fresh, Kind::Node, None).await;

        let refusal = put_to(&stale, create(Kind::Pod, None)).await.unwrap_err();
        assert!(refusal.message.contains("10.9.0.1 could not be confirmed"), "{refusal}");
    });
}

#[test]
fn with_a_broken_watch_a_pod_gets_its_address_unless_that_lies_in_a_block_of_any_size() {
    for block in [None, Some("10.9.0.1/32"), Some("10.9.0.0/24"), Some("0.0.0.0/0")] {
        play(pool(Kind::Pod), async move |world, replica| {
            replica.freeze(Feed::Claims, Duration::from_hours(1));
            replica.ledger.note_claims_watch(ClaimsWatch::Broken);
            if let Some(block) = block {
                let reservation = Claim::new(block.parse().unwrap(), None, Origin::Reserved);
                world.server().write_claim("plugin", None, &reservation).unwrap();
            }
            let began = Instant::now();
            let refusal = put_to(&replica, create(Kind::Pod, None)).await.err();
            assert_eq!(refusal.map(|refusal| refusal.reason), block.map(|_| Reason::Exhausted), "{block:?}");
            assert!(began.elapsed() < MOMENT, "{block:?}");
        });
    }
}

#[test]
fn an_address_is_given_inside_a_block_without_the_reads_that_stand_in_for_a_broken_watch() {
    assert_caught(Safeguard::BlockReads, Promise::NoDuplicate, async |world, stale| {
        for feed in Feed::all() {
            stale.freeze(feed, Duration::from_hours(1));
        }
        stale.ledger.note_claims_watch(ClaimsWatch::Broken);
        world.server().delete_pool(&pool(Kind::Pod).id);
        world.server().put_pool(pool(Kind::Node));
        let fresh = Process::start_replica(&world);
        sleep(MOMENT).await;
        admit_and_store(&fresh, Kind::Node, None).await;
        if let Ok(mut pod) = put_to(&stale, create(Kind::Pod, None)).await {
            pod["metadata"]["uid"] = json!("2");
            world.server().store("stored", Kind::Pod, pod);
        }
    });
}

#[test]
fn a_hold_is_lost_without_the_wait_for_a_witness() {
    assert_caught(Safeguard::WaitForWitness, Promise::HoldsAreKept, async |world, replica| {
        world.server().checker.pools_stand_still = true;
        replica.freeze(Feed::Owners(Kind::Pod), Duration::from_hours(1));
        store_and_bind_a_pod(&world, &replica, Some(Policy::Never)).await;
        world.server().delete(&owner(Kind::Pod));
        // This has upkeep look again, now that the pod is gone.
        replica.list(Feed::Claims).await;
        sleep(GRACE / 2).await;
    });
}

#[test]
fn one_namespaces_burst_does_not_hold_up_anothers_reads() {
    play(Pool { ranges: ranges(&["10.9.0.1-10.9.0.250"]), ..pool(Kind::Pod) }, async |world, replica| {
        replica.freeze(Feed::Claims, Duration::from_hours(1));
        replica.ledger.note_claims_watch(ClaimsWatch::Broken);
        let create_in = async |namespace: &str, number: usize| {
            let mut pod = manifest(&Owner::new(Kind::Pod, namespace, &format!("p{number}")));
            pod["spec"]["nodeName"] = json!("n0");
            let mut review = review("Pod", &pod, None);
            review["userInfo"]["username"] = json!(format!("user-{number}"));
            put_to(&replica, review).await
        };
        let quiet = async {
            sleep(MOMENT / 10).await;
            let began = Instant::now();
            create_in("quiet", 0).await.unwrap();
            began.elapsed()
        };
        let (_, took) = join(join_all((0..100).map(|number| create_in("noisy", number))), quiet).await;
        assert!(world.server().state.claims.len() > 50, "the burst got as far as its reads");
        assert!(took < MOMENT / 5, "{took:?} of simulated time");
    });
}

#[test]
fn a_node_does_not_wait_long_for_a_watch_that_has_long_been_broken() {
    play(pool(Kind::Node), async |_, replica| {
        replica.freeze(Feed::Claims, Duration::from_hours(1));
        replica.ledger.note_claims_watch(ClaimsWatch::Broken);
        sleep(MOMENT * 6).await;
        let began = Instant::now();
        assert_eq!(put_to(&replica, create(Kind::Node, None)).await.unwrap()["spec"]["podCIDR"], Value::Null);
        assert!(began.elapsed() < MOMENT * 2);
    });
}

#[test]
fn a_transferred_address_is_not_passed_over_for_a_holder_that_is_gone() {
    play(Pool { ranges: ranges(&["10.96.0.2-10.96.0.9"]), ..pool(Kind::Service) }, async |world, replica| {
        let (services, heir) = (Feed::Owners(Kind::Service), Owner::new(Kind::Service, NAMESPACE, "heir"));
        admit_and_store(&replica, Kind::Service, None).await;
        replica.freeze(services, Duration::from_hours(1));
        delete_the_service(&world).await;
        let first = world.server().state.claims.values().next().unwrap().clone();
        let transferred = Claim::new(first.claim.address, Some(heir.clone()), Origin::Reserved);
        world.server().write_claim("plugin", Some(first.revision), &transferred).unwrap();
        sleep(MOMENT).await;

        let create = || put_to(&replica, review("Service", &manifest(&heir), None));
        assert_eq!(create().await.unwrap_err().reason, Reason::Unavailable);
        replica.list(services).await;
        assert_eq!(create().await.unwrap()["spec"]["clusterIP"], first.claim.address.to_string());
    });
}

#[test]
fn a_reservation_gives_no_node_a_block_among_the_services() {
    play(pool(Kind::Node), async |world, replica| {
        let reservation = Claim::new("10.96.0.0/24".parse().unwrap(), Some(owner(Kind::Node)), Origin::Reserved);
        world.server().write_claim("plugin", None, &reservation).unwrap();
        sleep(MOMENT).await;
        assert_eq!(put_to(&replica, create(Kind::Node, None)).await.unwrap()["spec"]["podCIDR"], "10.9.0.0/24");
    });
}

#[test]
fn only_a_stored_request_turns_a_timed_hold_into_never() {
    for is_stored in [false, true] {
        play(Pool { hold_for: Some(GRACE / 2), ..pool(Kind::Service) }, async move |world, replica| {
            admit_and_store(&replica, Kind::Service, None).await;
            delete_the_service(&world).await;
            if is_stored {
                admit_and_store(&replica, Kind::Service, Some(Policy::Never)).await;
                delete_the_service(&world).await;
            } else {
                put_to(&replica, create(Kind::Service, Some(Policy::Never))).await.unwrap();
                assert_eq!(world.server().history.counts["renew"], 1);
            }
            sleep(GRACE * 2).await;
            assert_eq!(world.server().state.claims.len(), usize::from(is_stored));
        });
    }
}

#[test]
fn a_rejected_request_does_not_cancel_an_operators_release() {
    play(Pool { policy: Policy::Never, ..pool(Kind::Service) }, async |world, replica| {
        admit_and_store(&replica, Kind::Service, None).await;
        delete_the_service(&world).await;

        put_to(&replica, create(Kind::Service, None)).await.unwrap();
        let released = release(&replica.ledger, "10.96.0.2".parse().unwrap(), None, Mode::Write).await;
        assert!(matches!(released, Ok(Released::Requested(_))));
        put_to(&replica, create(Kind::Service, None)).await.unwrap();
        assert_all_is_freed(&world).await;
    });
}

#[test]
fn a_rejected_update_earns_no_hold_from_the_services_earlier_use_of_the_address() {
    play(pool(Kind::Service), async |world, replica| {
        admit_and_store(&replica, Kind::Service, None).await;
        let narrowed = json!({"spec": {"type": "ExternalName", "clusterIP": null, "clusterIPs": null}});
        world.server().patch("service narrowed", &owner(Kind::Service), &narrowed).unwrap();
        world.server().collect_ip_addresses();
        sleep(MOMENT).await;

        let stored = world.server().state.objects[&owner(Kind::Service)].json.clone();
        let update = review("Service", &object(Kind::Service, Some(Policy::Never)), Some(&stored));
        assert_eq!(put_to(&replica, update).await.unwrap()["spec"]["clusterIP"], "10.96.0.2");
        assert_all_is_freed(&world).await;
    });
}

/// Stores a Service that shares under the key `red`.
async fn store_a_sharer(replica: &Process, name: &str, port: u16) -> Value {
    let mut service = manifest(&Owner::new(Kind::Service, NAMESPACE, name));
    service["metadata"]["annotations"] = json!({keys::SHARING_KEY: "red"});
    service["spec"] = json!({"type": "LoadBalancer", "ports": [{"port": port}]});
    let mut service = put_to(replica, review("Service", &service, None)).await.unwrap();
    service["metadata"]["uid"] = json!(name);
    service["metadata"].as_object_mut().unwrap().remove("selfLink");
    let stored = replica.world().server().store("stored", Kind::Service, service);
    sleep(MOMENT).await;
    Value::clone(&stored.json)
}

#[test]
fn a_sharer_keeps_its_key_though_the_claims_watch_is_behind_or_its_annotations_are_gone() {
    let pool = Pool::new("only", ranges(&["192.0.2.1"]), Rules::LoadBalancer(BalancerRules::default()));
    play(pool, async |world, stale| {
        let fresh = Process::start_replica(&world);
        sleep(MOMENT).await;
        let first = store_a_sharer(&fresh, "first", 80).await;
        stale.freeze(Feed::Claims, Duration::from_hours(1));
        store_a_sharer(&fresh, "second", 81).await;

        let mut bare = first.clone();
        bare["metadata"]["annotations"] = json!({keys::SHARING_KEY: "red"});
        bare["status"] = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        for (replica, stored) in [(stale, first), (fresh, bare)] {
            let mut edited = stored.clone();
            edited["metadata"]["annotations"][keys::SHARING_KEY] = json!("blue");
            let refusal = put_to(&replica, review("Service", &edited, Some(&stored))).await.unwrap_err();
            assert!(refusal.message.contains("192.0.2.1"), "{refusal}");
        }
    });
}
