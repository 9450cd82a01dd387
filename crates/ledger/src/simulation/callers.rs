//! Users, kubelets and the scheduler, as the ledger meets them through admission.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Demand, Family, FamilyPolicy, Kind, Live, LiveDetail, Owner, PodDemand, Request, ServiceDemand};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{api_server::Object, process::Process, scene::object_for, world::World};
use crate::Grant;

/// The API server abandons a request this long after it began.
pub const REQUEST_LIFETIME: Duration = Duration::from_secs(34);
/// The longest timeout that a webhook can be configured with.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);

/// Creates, changes or deletes one object, whether or not that makes sense just now.
pub async fn act(world: Arc<World>) {
    let owner = world.any_owner(world.any_kind());
    let stored = world.server().objects.get(&owner).cloned();
    match (stored, world.dice().u32(..100)) {
        (None, _) | (Some(_), ..10) => create(&world, &owner).await,
        (Some(pod), ..80) if owner.kind() == Kind::Pod && pod.live.can_still_gain() => bind(&world, &pod.live).await,
        (Some(service), ..45) if owner.kind() == Kind::Service => update_service(&world, service).await,
        (Some(_), ..25 | 92..) => touch(&world, &owner),
        (Some(_), _) => {
            world.server().delete(&owner);
            if world.chance(30) {
                create(&world, &owner).await;
            }
        }
    }
    if owner.kind() == Kind::Service {
        world.lag().await;
        world.server().collect_ip_addresses();
    }
}

/// Asks any replica that looks ready. `None` if it refuses, or does not answer.
async fn admit(world: &World, request: Request, dry_run: bool) -> Option<Grant> {
    let request = Request { requester: Some("user".into()), ..request };
    let serving: Vec<_> = world.replicas.lock().iter().filter(|replica| replica.is_serving()).cloned().collect();
    let replica = world.dice().choice(serving)?;
    let (answer, answered) = oneshot::channel();
    let this = replica.clone();
    replica.spawn(async move {
        let (world, owner) = (this.world(), request.owner.clone());
        world.lag().await;
        let deadline = if world.has_mishap() { world.up_to(Duration::from_millis(20)) } else { WEBHOOK_TIMEOUT };
        match timeout(deadline, this.ledger.assign(request, dry_run)).await {
            Ok(Ok(grant)) => {
                note_grant(&this, &owner, &grant);
                answer.send(grant).ok();
            }
            Ok(Err(refusal)) => world.note("refused", || format!("{owner} by {}: {}", this.name(), refusal.reason)),
            Err(_) => world.note("cancelled", || format!("{owner} in {}", this.name())),
        }
    });
    timeout(WEBHOOK_TIMEOUT, answered).await.ok()?.ok()
}

pub fn note_grant(replica: &Process, owner: &Owner, grant: &Grant) {
    replica.world().note("granted", || {
        let addresses: Vec<_> = grant.addresses.iter().map(|assigned| assigned.address).collect();
        format!("{owner} {addresses:?} token={:.4}, by {}", grant.token, replica.name())
    });
}

/// The rest of a request, after admission. False if it is rejected or abandoned.
async fn reaches_storage(world: &World, owner: &Owner, began: Instant) -> bool {
    if world.chance(20) {
        world.note("admission stalled", || owner.to_string());
        world.stall(REQUEST_LIFETIME).await;
    }
    world.lag().await;
    let (is_late, is_rejected) = (began.elapsed() >= REQUEST_LIFETIME, world.chance(10));
    if is_late || is_rejected {
        world.note(if is_late { "request abandoned" } else { "request rejected" }, || owner.to_string());
    }
    !is_late && !is_rejected
}

/// Only a Service's update keeps a token: the last one.
pub fn give(live: &mut Live, grant: &Grant, is_update: bool) {
    live.addresses.extend(grant.addresses.iter().map(|assigned| assigned.address));
    live.tokens = match live.tokens.rsplit(',').next() {
        Some(previous) if is_update && !previous.is_empty() => format!("{previous},{}", grant.token),
        _ => grant.token.clone(),
    };
}

/// The API server's own check of a ClusterIP. It is not to be relied on, so here it guards only the
/// addresses that the API server gave by itself, which nothing else can.
fn meets_a_bypasser(world: &World, grant: &Grant) -> bool {
    let bypassed = &world.server().checker.bypassed;
    bypassed.iter().any(|(_, address)| grant.addresses.iter().any(|assigned| assigned.address == *address))
}

/// As in `kube-system` while Cadastre is down.
fn create_unasked(world: &World, mut service: Live) {
    let (address, mut server) = (world.any_address(Kind::Service), world.server());
    let is_taken =
        server.objects.values().flat_map(|object| &object.live.addresses).any(|other| other.range().contains(address));
    if !server.objects.contains_key(&service.owner) && !is_taken {
        server.checker.bypassed.insert((service.owner.clone(), address));
        service.addresses.push(address);
        server.store("service bypassed", service);
    }
}

async fn create(world: &World, owner: &Owner) {
    let (began, dry_run) = (Instant::now(), world.chance(3));
    let mut request = world.any_request(owner);
    let (asks_now, may_go_without) = match &mut request.demand {
        Demand::Node(node) => (world.chance(75), node.brought.is_empty()),
        // ExternalName or headless.
        Demand::Service(_) if world.chance(15) => (false, true),
        Demand::Service(_) => (true, false),
        Demand::Pod(pod) => {
            pod.host = world.chance(30).then(|| world.any_host());
            // Kube-OVN needs the address before the node is known.
            let asks_now = pod.host.is_some() || world.chance(15);
            (asks_now, !asks_now)
        }
    };
    let mut live = object_for(&request, world.server().next_revision().to_string());
    if world.chance(20) {
        live.tokens = world.server().old_tokens.get(owner).cloned().unwrap_or_default();
    }
    if owner.kind() == Kind::Service && world.chance(world.profile.bypasses) {
        return create_unasked(world, live);
    }
    let grant = if asks_now { admit(world, request, dry_run).await } else { None };
    if dry_run || (grant.is_none() && !may_go_without) || !reaches_storage(world, owner, began).await {
        return;
    }
    if world.server().objects.contains_key(owner) || grant.as_ref().is_some_and(|grant| meets_a_bypasser(world, grant))
    {
        return;
    }
    if let Some(grant) = &grant {
        give(&mut live, grant, false);
    }
    if world.server().old_tokens.contains_key(owner) {
        world.server().history.count("name used again");
    }
    let what = match owner.kind() {
        _ if grant.is_none() => "created bare",
        Kind::Node => "node created",
        Kind::Service => "service created",
        Kind::Pod => "pod created",
    };
    world.server().store(what, live.clone());
    if live.pod().is_some() && live.can_still_gain() && world.chance(70) {
        bind(world, &live).await;
    }
}

/// Lands only on the pod that was read, and only while that is unbound.
async fn bind(world: &World, pod: &Live) {
    let (began, host, facts) = (Instant::now(), world.any_host(), pod.pod().unwrap());
    let demand = PodDemand {
        lists: world.any_lists(),
        host: Some(host.clone()),
        workload: facts.workload.clone(),
        group: facts.group.clone(),
        ..PodDemand::default()
    };
    let request = Request { pools: facts.pools.clone(), ..request_on(pod, Demand::Pod(demand)) };
    let grant = if pod.addresses.is_empty() { admit(world, request, false).await } else { None };
    if (grant.is_none() && pod.addresses.is_empty()) || !reaches_storage(world, &pod.owner, began).await {
        return;
    }
    let mut server = world.server();
    if server.objects.get(&pod.owner).is_some_and(|now| now.live.uid == pod.uid && now.live.can_still_gain()) {
        server.edit("pod bound", &pod.owner, |live| {
            if let Some(grant) = &grant {
                give(live, grant, false);
            }
            if let LiveDetail::Pod(facts) = &mut live.detail {
                facts.node = Some(host.name);
            }
        });
    }
}

pub fn request_on(live: &Live, demand: Demand) -> Request {
    Request { uid: Some(live.uid.clone()), policy: live.policy, ..Request::new(live.owner.clone(), demand) }
}

/// To or from ExternalName, or between single and dual stack. Only a gain calls the webhook.
async fn update_service(world: &World, read: Object) {
    let (began, owner, kept) = (Instant::now(), &read.live.owner, read.live.addresses.clone());
    if kept.len() == 2 || (kept.len() == 1 && world.chance(50)) {
        world.server().edit("service narrowed", owner, |live| live.addresses.truncate(kept.len() - 1));
        return;
    }
    let demand = ServiceDemand {
        family_policy: if kept.is_empty() { FamilyPolicy::SingleStack } else { FamilyPolicy::PreferDualStack },
        families: vec![kept.first().map_or(Family::V4, |address| address.family())],
        numbers: kept.clone(),
        kept,
        last: Vec::new(),
    };
    let Some(grant) = admit(world, request_on(&read.live, Demand::Service(demand)), false).await else { return };
    if reaches_storage(world, owner, began).await && !meets_a_bypasser(world, &grant) {
        let mut server = world.server();
        if server.objects.get(owner).is_some_and(|now| now.revision == read.revision) {
            server.edit("service widened", owner, |live| give(live, &grant, true));
        }
    }
}

/// A change that calls no webhook.
fn touch(world: &World, owner: &Owner) {
    let (choice, policy) = (world.dice().u32(..4), world.any_policy(owner.kind()));
    world.server().edit("object edited", owner, |live| match (&mut live.detail, choice) {
        (_, 0) => live.tokens.clear(),
        (_, 1) => live.deleted = Some(0),
        (LiveDetail::Node(node), _) => node.not_ready = !node.not_ready,
        (LiveDetail::Pod(pod), 2) if pod.node.is_some() => (pod.finished, live.addresses) = (true, Vec::new()),
        _ => live.policy = Some(policy),
    });
}
