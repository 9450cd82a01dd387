//! What an operator does meanwhile: edits pools, runs the plugin, and breaks replicas.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Claim, Kind, Origin, PoolId};
use futures::future::join_all;

use super::{
    GRACE,
    process::Process,
    scene::{POOL_NAMES, workload, workload_of},
    world::World,
};
use crate::Feed;

pub fn edit_a_pool_or_workload(world: &World) {
    let (kind, name) = (world.any_kind(), world.one_of(&POOL_NAMES));
    if kind == Kind::Pod && world.chance(50) {
        let (workload, scale) = (workload(world.one_of(&["db", "web"])), world.chance(80).then(|| world.any_scale()));
        world.note("workload scaled", || format!("{workload} to {scale:?}"));
        match scale {
            Some(scale) => world.server().scales.insert(workload, scale),
            None => world.server().scales.remove(&workload),
        };
    } else if kind == Kind::Service && world.chance(25) {
        world.server().toggle_added_service_cidr();
    } else if world.chance(20) {
        world.server().delete_pool(&PoolId { kind, name: name.into() });
    } else {
        let pool = world.any_pool(kind, name);
        world.server().put_pool(pool);
    }
}

pub async fn break_a_replica(world: Arc<World>) {
    let place = world.dice().usize(..world.profile.replicas);
    let replica = world.replicas.lock()[place].clone();
    // Off the beat of other events, so that it falls between any two steps of theirs.
    world.lag().await;
    let longest = world.one_of(&[Duration::from_secs(1), GRACE * 2]);
    if world.chance(40) {
        for feed in Feed::ALL.into_iter().filter(|_| world.chance(60)) {
            replica.freeze(feed, GRACE * 2);
        }
    } else if world.chance(50) {
        replica.pause(longest).await;
    } else if !replica.is_dead() {
        world.note("replica crashed", || replica.name().into());
        replica.kill();
        world.stall(longest).await;
        world.replicas.lock()[place] = Process::start_replica(&world);
    }
}

/// One command of the plugin, which lists everything once and follows only the claims.
pub async fn run_the_plugin(world: Arc<World>) {
    let plugin = Process::new(&world, "plugin");
    plugin.spawn(plugin.clone().follow(Feed::Claims));
    let this = plugin.clone();
    plugin.spawn(async move {
        join_all(Feed::ALL.into_iter().filter(|feed| *feed != Feed::Claims).map(|feed| this.list(feed))).await;
        this.ledger.until_listed().await;
        command(&this).await;
        this.kill();
    });
    if world.chance(20) {
        world.stall(Duration::from_millis(20)).await;
        if world.chance(50) { plugin.pause(GRACE * 2).await } else { plugin.kill() }
    }
}

async fn command(plugin: &Process) {
    let (world, ledger) = (plugin.world(), &plugin.ledger);
    let kind = world.any_kind();
    let (address, owner) = (world.any_address(kind), world.any_owner(kind));
    let slot = ledger.index().space().get(address).cloned().unwrap_or_default();
    let (what, result) = match (world.dice().u32(..12), slot.claim().and_then(|claim| claim.owner.clone())) {
        (0 | 1, _) => {
            let reservation = Claim::new(address, world.chance(80).then_some(owner), Origin::Reserved);
            ("reserved", ledger.place(&reservation, false).await.map(drop))
        }
        (2, _) => {
            let imported = Claim {
                awaiting_owner: true,
                policy: world.any_policy(kind),
                workload: workload_of(&owner),
                ..Claim::new(address, Some(owner), Origin::Imported)
            };
            ("imported", ledger.place(&imported, false).await.map(drop))
        }
        (3 | 4, Some(from)) => ("transferred", ledger.transfer(address, &from, &owner, false).await.map(drop)),
        (5, _) => ("policy set", ledger.set_policy(address, world.any_policy(kind), false).await.map(drop)),
        // What `check --fix` does, here even where it would find nothing wrong.
        (6 | 7, _) => match (slot.stored(), slot.holders().first()) {
            (Some(stored), _) => ("leak fixed", ledger.release_version(stored).await.map(drop)),
            (None, Some(holder)) => {
                let claim = ledger.index().adoption(address, holder);
                ("gap fixed", ledger.adopt(claim).await.map_err(Into::into))
            }
            (None, None) => return,
        },
        (_, holder) => ("released", ledger.release(address, holder.as_ref(), false).await.map(drop)),
    };
    match result {
        Ok(()) => world.note(what, || format!("{address} by {}", plugin.name())),
        Err(refusal) => world.note("command refused", || format!("{address} not {what}: {refusal}")),
    }
}
