//! Users, kubelets and the scheduler, as they meet Cadastre through the API server and its admission hooks.

use std::{sync::Arc, time::Duration};

use cadastre_api::keys;
use cadastre_core::{Kind, Owner, Refusal};
use cadastre_uses::{
    admission::{Call, Outcome, Route},
    feed::read_live,
};
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use crate::{
    api_server::NAMESPACE,
    process::{Process, Replicas},
    profile::{REQUEST_LIFETIME, Weakness},
    scene::{any_address, any_kind, any_manifest, any_owner, any_policy, number},
    state::Object,
    world::World,
};

/// The longest timeout that a webhook can be configured with.
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(30);

/// An admission request of this kind. It is an update if there is an `old` object.
pub fn review(kind: &str, object: &Value, old: Option<&Value>) -> Value {
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or(NAMESPACE);
    json!({
        "uid": "", "kind": {"kind": kind}, "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "namespace": if kind == "Node" { "" } else { namespace }, "userInfo": {"username": "user"},
        "object": object, "oldObject": old,
    })
}

/// The object as the replica's own hook for it admits it.
pub async fn put_to(replica: &Process, review: Value) -> Result<Value, Refusal> {
    let mut call: Call = serde_json::from_value(review).unwrap();
    // Pods have other hooks too, but only this one claims.
    let is_called =
        |route: Route| route.kind == Some(&call.kind.kind) && (call.kind.kind != "Pod" || route.path == "/mutate/pods");
    let hook = replica.hooks.iter().find(|hook| is_called(hook.route())).unwrap().as_ref();
    if let Err(refusal) = call.put_to(hook, &replica.ledger).await {
        replica.world().note("refused", || format!("{} by {}: {refusal}", call.path(), replica.name()));
        if let Outcome::Deny(refusal) | Outcome::Fail(refusal) = hook.outcome(&replica.ledger, &mut call, refusal) {
            return Err(refusal);
        }
    }
    Ok(call.object)
}

#[derive(Clone)]
pub struct Caller {
    pub world: Arc<World>,
    pub replicas: Replicas,
}

impl Caller {
    /// Creates, changes or deletes one object, whether or not that makes sense just now.
    pub async fn act(self) {
        let world = &self.world;
        let owner = any_owner(world, any_kind(world));
        let stored = world.server().state.objects.get(&owner).cloned();
        match (stored, world.dice().u32(..100)) {
            (None, _) | (Some(_), ..10) => self.create(&owner).await,
            (Some(pod), ..80) if owner.kind() == Kind::Pod && pod.live.can_gain => self.bind(&pod).await,
            (Some(service), ..45) if owner.kind() == Kind::Service => self.update_service(&service).await,
            (Some(object), ..25 | 92..) => touch(world, &object),
            (Some(_), _) => {
                world.server().delete(&owner);
                if world.chance(30) {
                    self.create(&owner).await;
                }
            }
        }
        if owner.kind() == Kind::Service {
            world.lag().await;
            world.server().collect_ip_addresses();
        }
    }

    /// It returns `None` if the replica refuses, or does not answer.
    pub async fn admit(&self, owner: &Owner, review: Value) -> Option<Value> {
        self.ask(owner, review).await?.ok()
    }

    /// The answer of any replica that looks ready, if it gives one.
    pub async fn ask(&self, owner: &Owner, review: Value) -> Option<Result<Value, Refusal>> {
        let serving: Vec<_> = self.replicas.lock().iter().filter(|replica| replica.is_serving()).cloned().collect();
        let (replica, (answer, answered)) = (self.world.dice().choice(serving)?, oneshot::channel());
        let (this, owner) = (replica.clone(), owner.clone());
        replica.spawn(async move {
            let world = this.world();
            world.lag().await;
            let deadline = if world.has_mishap() { world.up_to(Duration::from_millis(20)) } else { WEBHOOK_TIMEOUT };
            match timeout(deadline, put_to(&this, review)).await {
                Ok(admitted) => drop(answer.send(admitted)),
                Err(_) => world.note("cancelled", || format!("{owner} in {}", this.name())),
            }
        });
        timeout(WEBHOOK_TIMEOUT, answered).await.ok()?.ok()
    }

    async fn create(&self, owner: &Owner) {
        let (world, kind) = (&self.world, owner.kind());
        let (began, is_dry_run, mut object) = (Instant::now(), world.chance(3), any_manifest(world, owner));
        if world.chance(20) {
            object["metadata"]["annotations"][keys::CLAIM_TOKENS] =
                json!(world.server().old_tokens.get(owner).cloned().unwrap_or_default());
        }
        match kind {
            Kind::Service if world.chance(world.profile.bypasses) => return create_unasked(world, owner, object),
            Kind::Service if world.chance(15) => object["spec"] = json!({"type": "ExternalName"}),
            Kind::Pod if world.chance(30) => object["spec"]["nodeName"] = json!(any_owner(world, Kind::Node).name()),
            _ => {}
        }
        // A Node that brings no block joins even if no replica answers.
        let may_go_unasked = kind == Kind::Node && object["spec"]["podCIDR"].is_null();
        let mut review = review(&format!("{kind:?}"), &object, None);
        review["dryRun"] = json!(is_dry_run);
        let admitted = if may_go_unasked && world.chance(25) { None } else { self.admit(owner, review).await };
        let Some(mut object) = admitted.or(may_go_unasked.then_some(object)) else { return };
        if is_dry_run || !reaches_storage(world, owner, began).await {
            return;
        }
        if world.server().state.objects.contains_key(owner) || meets_a_bypasser(world, owner, &object) {
            return;
        }
        if world.server().old_tokens.contains_key(owner) {
            world.server().history.count("name used again");
        }
        object["metadata"]["uid"] = json!(world.server().next_revision().to_string());
        let what = match kind {
            _ if read_live(kind.main_use(), &object.to_string()).unwrap().addresses.is_empty() => "created bare",
            Kind::Node => "node created",
            Kind::Service => "service created",
            Kind::Pod => "pod created",
        };
        let stored = world.server().store(what, kind, object);
        if kind == Kind::Pod && stored.live.can_gain && world.chance(70) {
            self.bind(&stored).await;
        }
    }

    /// A binding lands only while its pod is unbound, and meets the binding's UID and resourceVersion.
    pub async fn bind(&self, pod: &Object) {
        let (world, owner, began) = (&self.world, &pod.live.owner, Instant::now());
        let binding =
            json!({"metadata": {"name": owner.name()}, "target": {"name": any_owner(world, Kind::Node).name()}});
        let Some(mut binding) = self.admit(owner, review("Binding", &binding, None)).await else { return };
        // The admission policy protects the label only once the pod has addresses.
        let is_unprotected = world.server().state.objects.get(owner).is_some_and(|now| now.live.addresses.is_empty());
        if is_unprotected && !world.is_calm() && world.chance(8) {
            let unlabelled = json!({"metadata": {"labels": {keys::FLOATING_IP: null}}});
            world.server().patch("label removed in flight", owner, &unlabelled).unwrap();
        }
        if !reaches_storage(world, owner, began).await {
            return;
        }
        if world.weakness == Some(Weakness::NoBindingPrecondition) {
            binding["metadata"].as_object_mut().unwrap().remove("resourceVersion");
        }
        let mut server = world.server();
        if server
            .state
            .objects
            .get(owner)
            .is_some_and(|now| now.live.can_gain && binding["metadata"]["uid"] == now.live.uid.as_str())
        {
            let patch = json!({"metadata": binding["metadata"], "spec": {"nodeName": binding["target"]["name"]}});
            server.patch("pod bound", owner, &patch).ok();
        }
    }

    /// To or from ExternalName, or between single and dual stack. Only a gain calls the webhook.
    async fn update_service(&self, read: &Object) {
        let (world, owner, began) = (&self.world, &read.live.owner, Instant::now());
        let mut object = Value::clone(&read.json);
        match read.live.addresses[..] {
            [] => object["spec"] = json!({}),
            [_] if world.chance(50) => object["spec"]["ipFamilyPolicy"] = json!("PreferDualStack"),
            [first, ref rest @ ..] => {
                object["spec"] = json!({"type": "ExternalName"});
                if !rest.is_empty() {
                    number(&mut object, Kind::Service, first);
                }
                return drop(world.server().store("service narrowed", Kind::Service, object));
            }
        }
        let Some(object) = self.admit(owner, review("Service", &object, Some(&read.json))).await else { return };
        if reaches_storage(world, owner, began).await && !meets_a_bypasser(world, owner, &object) {
            let mut server = world.server();
            if server.state.objects.get(owner).is_some_and(|now| now.version() == read.version()) {
                server.store("service widened", Kind::Service, object);
            }
        }
    }
}

/// The rest of a request, after admission. False if it is rejected or abandoned.
pub async fn reaches_storage(world: &World, owner: &Owner, began: Instant) -> bool {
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

/// The API server's own check of a ClusterIP. It is not to be relied on, so here it guards only the addresses that the
/// API server gave by itself, which nothing else can.
pub fn meets_a_bypasser(world: &World, owner: &Owner, object: &Value) -> bool {
    let bypassed = &world.server().checker.bypassed;
    let has = |address| read_live(owner.its_use(), &object.to_string()).unwrap().holds(address);
    bypassed.iter().any(|(other, address)| other != owner && has(*address))
}

/// As in `kube-system` while Cadastre is down.
fn create_unasked(world: &World, owner: &Owner, mut service: Value) {
    let (address, mut server) = (any_address(world, Kind::Service), world.server());
    let is_taken = server
        .state
        .objects
        .values()
        .flat_map(|object| &object.live.addresses)
        .any(|other| other.range().contains(address));
    if !server.state.objects.contains_key(owner) && !is_taken {
        server.checker.bypassed.insert((owner.clone(), address));
        number(&mut service, Kind::Service, address);
        service["metadata"]["uid"] = json!(server.next_revision().to_string());
        server.store("service bypassed", Kind::Service, service);
    }
}

/// A change that calls no webhook. It may come while a request for the same object is in flight.
fn touch(world: &World, Object { live, .. }: &Object) {
    let annotated = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    let patch = match (live.node(), world.dice().u32(..4)) {
        (_, 0) => annotated(keys::CLAIM_TOKENS, Value::Null),
        (_, 1) => json!({"metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"}}),
        (Some(node), _) => {
            json!({"status": {"conditions": [{"type": "Ready", "status": if node.not_ready { "True" } else { "False" }}]}})
        }
        (None, 2) if live.placement.host.is_some() => json!({"status": {"phase": "Succeeded"}}),
        _ => annotated(keys::RELEASE_POLICY, json!(any_policy(world, live.owner.kind()).to_string())),
    };
    world.server().patch("object edited", &live.owner, &patch).unwrap();
}
