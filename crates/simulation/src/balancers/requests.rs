//! How the API server handles the create or the update of a Service, with a replica's answer or without one.

use std::{sync::Arc, time::Duration};

use cadastre_api::keys;
use cadastre_core::{Address, BalancerFacts, Kind, Live, Owner, PoolKind, Reason};
use cadastre_ledger::StoreError;
use cadastre_uses::feed::read_live;
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{checks, metallb};
use crate::{
    callers::{Caller, meets_a_bypasser, reaches_storage, review},
    world::World,
};

/// As long as the real store waits.
const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Update {
    /// For the history, once it is stored.
    pub what: &'static str,
    /// A merge patch.
    pub patch: Value,
    pub asks_to_move: bool,
}

pub async fn create(caller: &Caller, owner: &Owner, service: Value) {
    let (world, began) = (&caller.world, Instant::now());
    let Some(mut service) = admit(caller, owner, service, None).await else { return };
    if !reaches_storage(world, owner, began).await
        || world.server().state.objects.contains_key(owner)
        || meets_a_bypasser(world, owner, &service)
    {
        return;
    }
    let is_unheard = service["spec"]["clusterIP"].is_null();
    if is_unheard {
        give_a_cluster_ip(world, owner, &mut service);
    }
    service["metadata"]["uid"] = json!(world.server().next_revision().to_string());
    store(world, if is_unheard { "created in an outage" } else { "balancer created" }, service);
}

/// An update lands only on the version that admission saw. Otherwise it is admitted again, until its time is up.
pub async fn update(caller: &Caller, owner: &Owner, update: &Update) -> Result<(), StoreError> {
    let (world, began) = (&caller.world, Instant::now());
    loop {
        let Some(old) = world.server().state.objects.get(owner).cloned() else { return Ok(()) };
        let mut service = Value::clone(&old.json);
        json_patch::merge(&mut service, &update.patch);
        let admitted = admit(caller, owner, service, Some(&old.json)).await;
        let mut service = admitted.ok_or_else(|| StoreError::Refused("it is denied".into()))?;
        if !reaches_storage(world, owner, began).await || meets_a_bypasser(world, owner, &service) {
            return Err(StoreError::Uncertain("it is rejected or abandoned".into()));
        }
        match world
            .server()
            .state
            .objects
            .get(owner)
            .map(|now| (now.live.uid == old.live.uid, now.version() == old.version()))
        {
            Some((true, true)) => {}
            Some((true, false)) => continue,
            _ => return Ok(()),
        }
        drop_what_no_longer_applies(&mut service);
        if service != *old.json {
            if !update.asks_to_move {
                checks::is_not_renumbered(&mut world.server().checker, owner, &facts(&old.json), &facts(&service));
            }
            store(world, update.what, service);
            world.server().collect_ip_addresses();
        }
        return Ok(());
    }
}

/// The controller's patch. Once sent, it goes on whatever becomes of its sender.
pub async fn patch_through_admission(
    world: &Arc<World>,
    owner: &Owner,
    patch: &Value,
) -> Result<Option<Live>, StoreError> {
    let caller = Caller { world: world.clone(), replicas: world.webhook.get().unwrap().upgrade().unwrap() };
    let (owner, (reply, replied)) = (owner.clone(), oneshot::channel());
    let patch = Update { what: "served later", patch: patch.clone(), asks_to_move: false };
    world.scheduler.spawn(async move {
        caller.world.lag().await;
        let result = update(&caller, &owner.in_use(PoolKind::Service), &patch).await;
        let result = result.map(|()| caller.world.server().state.object(&owner).map(|now| now.read_as(&owner)));
        if !caller.world.has_mishap() {
            reply.send(result).ok();
        }
    });
    let reply = timeout(TIMEOUT, replied).await.ok().and_then(Result::ok);
    reply.unwrap_or_else(|| Err(StoreError::Uncertain("no reply".into())))
}

/// As the API server's own allocator does.
pub fn give_a_cluster_ip(world: &World, owner: &Owner, service: &mut Value) {
    let mut server = world.server();
    let is_free = |address: &Address| !server.state.ip_addresses.contains(address);
    let mut all = (1..=u8::MAX).map(|host| format!("10.96.255.{host}").parse().unwrap());
    let address = all.find(is_free).unwrap();
    server.checker.bypassed.insert((owner.clone(), address));
    service["spec"]["clusterIP"] = json!(address.to_string());
    service["spec"]["clusterIPs"] = json!([address.to_string()]);
}

/// The hook fails open, and the guard then decides.
async fn admit(caller: &Caller, owner: &Owner, service: Value, old: Option<&Value>) -> Option<Value> {
    let world = &caller.world;
    let is_cut_off = !world.is_calm() && world.chance(world.profile.bypasses);
    match if is_cut_off { None } else { caller.ask(owner, review("Service", &service, old)).await } {
        Some(Ok(mut admitted)) => {
            admitted["metadata"].as_object_mut().unwrap().remove("selfLink");
            Some(admitted)
        }
        Some(Err(refusal)) if refusal.reason != Reason::Unavailable => {
            if refusal.reason == Reason::CannotShare {
                world.server().history.count("sharing refused");
            }
            None
        }
        _ => passes_the_guard(&service, old.unwrap_or(&Value::Null)).then_some(service),
    }
}

/// The chart's rules for load balancers, if every address were a pool's. It also refuses a change of families, for
/// which the simulated server has no allocator.
fn passes_the_guard(new: &Value, old: &Value) -> bool {
    let (is_balancer, was_balancer) = (new["spec"]["type"] == "LoadBalancer", old["spec"]["type"] == "LoadBalancer");
    let annotation = |service: &Value, key: &str| service["metadata"]["annotations"][key].clone();
    let numbers = |it: &Value| {
        [
            annotation(it, keys::LOAD_BALANCER_IPS),
            annotation(it, metallb::ADDRESSES),
            it["spec"]["loadBalancerIP"].clone(),
        ]
    };
    let names_one =
        numbers(new).iter().zip(numbers(old)).any(|(now, was)| !now.is_null() && (!was_balancer || *now != was));
    let alters_ours = was_balancer && {
        let (now, was) = (facts(new), facts(old));
        let loses_one = now.assigned.is_empty() && !was.assigned.iter().all(|address| was.ingress.contains(address));
        let alters_sharing = now.sharing_key != was.sharing_key || !was.ports.includes(&now.ports);
        loses_one
            || (was.sharing_key.is_some() && alters_sharing && !(was.assigned.is_empty() && was.ingress.is_empty()))
    };
    new["spec"]["ipFamilyPolicy"] == old["spec"]["ipFamilyPolicy"] && !(is_balancer && (names_one || alters_ours))
}

fn facts(service: &Value) -> BalancerFacts {
    read_live(PoolKind::LoadBalancer, &service.to_string()).unwrap().balancer().unwrap().clone()
}

/// What the API server does after admission.
fn drop_what_no_longer_applies(service: &mut Value) {
    if service["spec"]["type"] != "LoadBalancer" {
        service.as_object_mut().unwrap().remove("status");
    }
    if service["spec"]["ipFamilyPolicy"] == "SingleStack" {
        service["spec"]["clusterIPs"].as_array_mut().unwrap().truncate(1);
    }
}

fn store(world: &World, what: &'static str, service: Value) {
    let mut server = world.server();
    let stored = server.store(what, Kind::Service, service);
    if checks::shares_an_address(&server.state, &stored) {
        server.history.count("stored on a shared address");
    }
}
