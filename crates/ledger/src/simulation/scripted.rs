//! Runs with a fixed script: what the usual case costs, and races too rare for the quick seeds.

use std::{sync::Arc, time::Duration};

use cadastre_core::{
    Claim, Demand, Family, Kind, Live, LiveDetail, NodeDemand, NodeRules, Origin, Owner, PodDemand, PodFacts, PodRules,
    Policy, Pool, Request, Rules, ServiceDemand, ServiceRules,
};
use tokio::time::sleep;

use super::{
    GRACE,
    callers::give,
    history::Counts,
    process::Process,
    run::perform,
    scene::{NAMESPACE, object_for, ranges},
    world::World,
};
use crate::{Feed, Released};

const MOMENT: Duration = Duration::from_secs(1);

/// A world without faults, and one replica that knows of `pool`.
fn play<F: Future<Output = ()> + Send + 'static>(
    pool: Pool,
    script: impl FnOnce(Arc<World>, Arc<Process>) -> F + Send + 'static,
) -> Counts {
    let outcome = perform(World::new(0, None, true), async move |world| {
        world.set_calm(true);
        world.server().put_pool(pool);
        let replica = Process::start_replica(&world);
        sleep(MOMENT).await;
        script(world, replica).await;
    });
    assert_eq!(outcome.violation, None, "\n{}", outcome.history.lines.unwrap().join("\n"));
    outcome.history.counts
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

/// A Node's or a Service's create, or a pod's binding.
fn request(world: &World, kind: Kind) -> Request {
    let demand = match kind {
        Kind::Node => Demand::Node(NodeDemand::default()),
        Kind::Service => Demand::Service(ServiceDemand::default()),
        Kind::Pod => Demand::Pod(PodDemand { host: Some(world.any_host()), ..PodDemand::default() }),
    };
    Request { uid: (kind == Kind::Pod).then(|| "1".into()), ..Request::new(Owner::new(kind, NAMESPACE, "x"), demand) }
}

async fn assign_and_store(replica: &Process, request: Request) {
    let mut live = object_for(&request, "1".into());
    if request.uid.is_some() {
        replica
            .world()
            .server()
            .store("unbound", Live { detail: LiveDetail::Pod(PodFacts::default()), ..live.clone() });
    }
    give(&mut live, &replica.ledger.assign(request, false).await.unwrap(), false);
    replica.world().server().store("stored", live);
    sleep(MOMENT).await;
}

async fn assert_all_is_freed(world: &World) {
    sleep(GRACE * 2).await;
    assert_eq!(world.server().claims.values().next(), None);
}

#[test]
fn the_usual_case_is_one_write_and_no_read() {
    for kind in Kind::ALL {
        let counts = play(pool(kind), async move |world, replica| {
            assign_and_store(&replica, request(&world, kind)).await;
            // Upkeep must add nothing, however long the object lives.
            sleep(GRACE * 10).await;
        });
        assert_eq!((counts["request sent"], counts["claim created"]), (1, 1), "{kind}: {counts:?}");
    }
}

#[test]
fn a_replica_that_has_not_heard_of_a_node_pool_gives_no_address_from_its_blocks() {
    play(pool(Kind::Pod), async |world, stale| {
        for feed in Feed::ALL {
            stale.freeze(feed, Duration::from_hours(1));
        }
        world.server().delete_pool(&pool(Kind::Pod).id);
        world.server().put_pool(pool(Kind::Node));
        let fresh = Process::start_replica(&world);
        sleep(MOMENT).await;
        assign_and_store(&fresh, request(&world, Kind::Node)).await;

        let refusal = stale.ledger.assign(request(&world, Kind::Pod), false).await.unwrap_err();
        assert!(refusal.message.contains("10.9.0.1 could not be confirmed"), "{refusal}");
    });
}

#[test]
fn a_reservation_gives_no_node_a_block_among_the_services() {
    play(pool(Kind::Node), async |world, replica| {
        let request = request(&world, Kind::Node);
        let reservation = Claim::new("10.96.0.0/24".parse().unwrap(), Some(request.owner.clone()), Origin::Reserved);
        world.server().write_claim("plugin", None, &reservation).unwrap();
        sleep(MOMENT).await;
        let grant = replica.ledger.assign(request, false).await.unwrap();
        assert_eq!(grant.addresses[0].address.to_string(), "10.9.0.0/24");
    });
}

#[test]
fn only_a_stored_request_turns_a_timed_hold_into_never() {
    for is_stored in [false, true] {
        play(Pool { hold_for: Some(GRACE / 2), ..pool(Kind::Service) }, async move |world, replica| {
            let first = request(&world, Kind::Service);
            let second = Request { policy: Some(Policy::Never), ..first.clone() };
            assign_and_store(&replica, first.clone()).await;
            world.server().delete(&first.owner);
            world.server().collect_ip_addresses();
            sleep(MOMENT).await;

            if is_stored {
                assign_and_store(&replica, second).await;
                world.server().delete(&first.owner);
            } else {
                assert!(replica.ledger.assign(second, false).await.unwrap().addresses[0].reused);
            }
            sleep(GRACE * 2).await;
            assert_eq!(world.server().claims.len(), usize::from(is_stored));
        });
    }
}

#[test]
fn a_rejected_request_does_not_cancel_an_operators_release() {
    play(Pool { policy: Policy::Never, ..pool(Kind::Service) }, async |world, replica| {
        let (ledger, request) = (&replica.ledger, request(&world, Kind::Service));
        assign_and_store(&replica, request.clone()).await;
        world.server().delete(&request.owner);
        world.server().collect_ip_addresses();
        sleep(MOMENT).await;

        let address = ledger.assign(request.clone(), false).await.unwrap().addresses[0].address;
        assert!(matches!(ledger.release(address, None, false).await, Ok(Released::Requested(_))));
        ledger.assign(request, false).await.unwrap();
        assert_all_is_freed(&world).await;
    });
}

#[test]
fn a_rejected_update_earns_no_hold_from_the_services_earlier_use_of_the_address() {
    play(pool(Kind::Service), async |world, replica| {
        let create = request(&world, Kind::Service);
        assign_and_store(&replica, create.clone()).await;
        world.server().edit("service narrowed", &create.owner, |live| live.addresses.clear());
        world.server().collect_ip_addresses();
        sleep(MOMENT).await;

        let update = Request { uid: Some("1".into()), policy: Some(Policy::Never), ..create };
        replica.ledger.assign(update, false).await.unwrap();
        assert_all_is_freed(&world).await;
    });
}
