//! What an operator does meanwhile: edits pools, runs the plugin, and breaks replicas.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Address, Claim, Kind, Origin, Owner, Placement, PoolId, Tenure};
use cadastre_ledger::{
    assign::Mode,
    edit::{Discrepancy, Scales, place, release, set_policy, transfer},
};
use cadastre_uses::Feed;
use futures::future::join_all;
use serde_json::json;

use crate::{
    process::{Process, Replicas},
    profile::GRACE,
    scene::{POOL_NAMES, any_address, any_kind, any_owner, any_policy, any_pool, any_size, set_workload, workload_of},
    world::World,
};

pub fn edit_a_pool_or_workload(world: &World) {
    let (kind, name) = (any_kind(world), world.one_of(&POOL_NAMES));
    if kind == Kind::Pod && world.chance(50) {
        let (name, size) = (world.one_of(&["db", "web"]), world.chance(80).then(|| any_size(world)));
        world.note("workload scaled", || format!("{name} to {}", json!(size)));
        set_workload(&mut world.server().state, name, size.as_ref());
    } else if kind == Kind::Service && world.chance(25) {
        world.server().toggle_added_service_cidr();
    } else if world.chance(20) {
        world.server().delete_pool(&PoolId { kind: kind.main_use(), name: name.into() });
    } else {
        let pool = any_pool(world, kind, name);
        world.server().put_pool(pool);
    }
}

pub async fn break_a_replica(world: Arc<World>, replicas: Replicas) {
    let seat = world.dice().usize(..world.profile.replicas);
    let replica = replicas.lock()[seat].clone();
    // Off the beat of other events, so that it falls between any two steps of theirs.
    world.lag().await;
    let longest = world.one_of(&[Duration::from_secs(1), GRACE * 2]);
    if world.chance(40) {
        for feed in Feed::all().filter(|_| world.chance(60)) {
            replica.freeze(feed, GRACE * 2);
        }
    } else if world.chance(50) {
        replica.pause(longest).await;
    } else if !replica.is_dead() {
        world.note("replica crashed", || replica.name().into());
        replica.kill();
        world.stall(longest).await;
        replicas.lock()[seat] = Process::start_replica(&world);
    }
}

/// Draws the address and the owner that a command names.
pub type Target = fn(&World) -> (Address, Owner);

pub fn any_target(world: &World) -> (Address, Owner) {
    let kind = any_kind(world);
    (any_address(world, kind), any_owner(world, kind))
}

/// One command of the plugin, which lists everything once and follows only the claims.
pub async fn run_the_plugin(world: Arc<World>, target: Target) {
    let plugin = Process::new(&world, "plugin");
    plugin.spawn(plugin.clone().follow(Feed::Claims));
    let this = plugin.clone();
    plugin.spawn(async move {
        join_all(Feed::all().filter(|feed| *feed != Feed::Claims).map(|feed| this.list(feed))).await;
        this.until_listed().await;
        command(&this, target).await;
        this.kill();
    });
    if world.chance(20) {
        world.stall(Duration::from_millis(20)).await;
        if world.chance(50) { plugin.pause(GRACE * 2).await } else { plugin.kill() }
    }
}

async fn command(plugin: &Process, target: Target) {
    let (world, ledger) = (plugin.world(), &plugin.ledger);
    let (address, owner) = target(world);
    let kind = owner.kind();
    let slot = ledger.read(|index| index.space().get(address).cloned().unwrap_or_default());
    let (what, result) = match (world.dice().u32(..12), slot.claim().and_then(|claim| claim.owner.clone())) {
        (0 | 1, _) => {
            let reservation = Claim::new(address, world.chance(80).then_some(owner), Origin::Reserved);
            ("reserved", place(ledger, &reservation, Mode::Write).await.map(drop))
        }
        (2, _) => {
            let imported = Claim {
                tenure: Tenure::AwaitingOwner,
                policy: any_policy(world, kind),
                placement: Placement { workload: workload_of(&owner).map(Into::into), ..Placement::default() },
                ..Claim::new(address, Some(owner), Origin::Imported)
            };
            ("imported", place(ledger, &imported, Mode::Write).await.map(drop))
        }
        (3 | 4, Some(from)) => {
            ("transferred", transfer(ledger, address, &from, &owner, None, Mode::Write).await.map(drop))
        }
        (5, _) => ("policy set", set_policy(ledger, address, any_policy(world, kind), Mode::Write).await.map(drop)),
        // This is `check --fix`, which must be safe even where it has wrongly judged a claim to be a leak.
        (6 | 7, _) => {
            let judged =
                ledger.read(|index| Discrepancy::of(index, address, &Scales::new(), GRACE, ledger.store().now()));
            let Some(found) = judged.filter(|_| world.chance(50)).or(slot.stored().cloned().map(Discrepancy::Leak))
            else {
                return;
            };
            (
                if slot.stored().is_some() { "leak fixed" } else { "gap fixed" },
                found.mend(ledger, address).await.map(drop),
            )
        }
        (_, holder) => ("released", release(ledger, address, holder.as_ref(), Mode::Write).await.map(drop)),
    };
    match result {
        Ok(()) => world.note(what, || format!("{address} by {}", plugin.name())),
        Err(refusal) => world.note("command refused", || format!("{address} not {what}: {refusal}")),
    }
}
