//! The clients. Each keeps one object alive at a time, so that together they just fill the pools.

use std::time::{Duration, Instant};

use cadastre_testkit::Refusal;
use serde_json::{Value, json};

use super::objects::{BALANCER_IPS, BALANCER_TOKENS, SHARING_KEY};
use super::{Kind, Soak, edits, servers};

/// Names that a client takes turns with: few enough that a name comes back while its claim stands.
const NAMES: usize = 3;
/// Half of the load balancers share, on few enough ports that two requests often want the same one.
const SHARING_KEYS: [&str; 2] = ["red", "blue"];
const SHARED_PORTS: std::ops::Range<u16> = 80..86;
const RETRY: Duration = Duration::from_millis(500);

pub struct Client<'a> {
    pub soak: &'a Soak,
    pub kind: Kind,
    pub number: usize,
    pub random: fastrand::Rng,
}

/// The ClusterIP that the API server's own allocator refused.
fn address_in_use(message: &str) -> Option<&str> {
    message.split_once(": provided IP is already allocated")?.0.rsplit(' ').next()
}

/// A refusal in a few words, for the tally.
fn summary(refusal: &Refusal) -> String {
    match refusal.code {
        0 => "no answer".into(),
        422 if address_in_use(&refusal.message).is_some() => "422, ClusterIP still on the API server's books".into(),
        code => format!("{code} {}", refusal.reason),
    }
}

impl Client<'_> {
    /// Leaves its last object in place.
    pub async fn run(mut self) {
        while self.soak.goes_on_after(self.soak.lifetime.mul_f64(self.random.f64() / 10.0)).await {
            let name = format!("n{}-{}", self.number, self.random.usize(..NAMES));
            let path = format!("{}/{name}", self.kind.collection());
            // As a controller would, it tries the same object again.
            for _ in 0..3 {
                if self.create(&name, &path).await || !self.soak.goes_on_after(RETRY).await {
                    break;
                }
            }
            if !self.live().await {
                return;
            }
            if self.random.usize(..if self.shares() { 2 } else { 5 }) == 0 {
                self.disturb(&name, &path).await;
                if !self.live().await {
                    return;
                }
            }
            self.delete(&path).await;
        }
    }

    async fn live(&mut self) -> bool {
        self.soak.goes_on_after(self.soak.lifetime.mul_f64(self.random.f64() * 2.0)).await
    }

    async fn send(&self, what: &str, method: &str, path: &str, body: &Value) -> Result<(), Refusal> {
        let path = format!("{path}?timeout={}ms", self.soak.request_timeout.as_millis());
        let _turn = self.soak.turns.acquire().await;
        let sent = Instant::now();
        let (server, user) = self.soak.servers.next();
        let result = user.request(method, &path, Some(body)).await.map(drop);
        if result.is_ok() && method == "POST" {
            self.soak.events.add(servers::CREATES[server]);
        }
        // An update's claim may end sooner, with its Service.
        if let Err(refusal) = &result
            && method == "POST"
            && let Some((address, details)) = address_in_use(&refusal.message).zip(refusal.details.as_ref())
        {
            self.object_if_another_has(&details.name, address, sent).await;
        }
        let outcome = result.as_ref().map_or_else(summary, |()| "ok".into());
        self.soak.requests.add(format!("{} {what}: {outcome}", self.kind.name()));
        result
    }

    /// The API server refuses a second Service on one address, so the checker would never see it.
    ///
    /// An address that went to a create may go to no other Service until the grace has passed.
    async fn object_if_another_has(&self, name: &str, address: &str, sent: Instant) {
        let timeout = self.soak.request_timeout.as_millis();
        let path = format!("{}?timeout={timeout}ms", Kind::Service.collection());
        let Ok(services) = self.soak.servers.any().request("GET", &path, None).await else { return };
        let has_it = |service: &&Value| {
            service["spec"]["clusterIPs"].as_array().is_some_and(|ips| ips.contains(&json!(address)))
        };
        let holders = services.object["items"].as_array().into_iter().flatten().filter(has_it);
        let mut names = holders.filter_map(|service| service["metadata"]["name"].as_str());
        if let Some(other) = names.find(|other| *other != name)
            && sent.elapsed() < self.soak.grace
        {
            let objection = format!("duplicate: {address} was given to Service {name}, while {other} had it");
            self.soak.objection.set(objection).ok();
        }
    }

    pub async fn post(&self, what: &str, object: &Value) -> bool {
        let result = self.send(what, "POST", &self.kind.collection(), object).await;
        result.err().is_none_or(|refusal| refusal.is_already_exists())
    }

    /// Whether the object is known to be there.
    async fn create(&mut self, name: &str, path: &str) -> bool {
        let mut object = self.kind.object(name);
        let is_variant = self.random.bool();
        match self.kind {
            Kind::Node if is_variant => object["metadata"]["labels"]["small"] = json!(""),
            Kind::Service if is_variant => object["spec"]["ipFamilyPolicy"] = json!("SingleStack"),
            Kind::Pod if is_variant => object["spec"]["nodeName"] = Value::Null,
            Kind::Balancer if self.shares() && edits::lets_services_join(self.soak) => {
                object["metadata"]["annotations"] = json!({SHARING_KEY: self.random.choice(SHARING_KEYS)});
                object["spec"]["ports"] = self.any_ports();
            }
            _ => {}
        }
        let is_there = match self.random.usize(..40) {
            0 => {
                // Validation comes after admission, so this leaves a claim behind.
                object["metadata"]["labels"]["invalid"] = json!("?");
                self.post("create that is invalid", &object).await
            }
            1..4 => {
                let twin = || self.post("create, twice at once", &object);
                let (first, second) = tokio::join!(twin(), twin());
                first || second
            }
            _ => self.post("create", &object).await,
        };
        if is_there && self.kind == Kind::Pod && is_variant {
            let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": "host"}});
            return self.send("binding", "POST", &format!("{path}/binding"), &binding).await.is_ok();
        }
        is_there
    }

    fn shares(&self) -> bool {
        self.kind == Kind::Balancer && self.number.is_multiple_of(2)
    }

    fn any_ports(&mut self) -> Value {
        json!([{"port": self.random.u16(SHARED_PORTS)}])
    }

    async fn disturb(&mut self, name: &str, path: &str) {
        match self.kind {
            // As a kubelet does at every start.
            Kind::Node => drop(self.post("create, again", &self.kind.object(name)).await),
            Kind::Service => {
                let external = json!({"spec": {"type": "ExternalName", "externalName": "example.org"}});
                self.send("update to ExternalName", "PATCH", path, &external).await.ok();
                let internal = json!({"spec": {"type": "ClusterIP", "externalName": null}});
                self.send("update to ClusterIP", "PATCH", path, &internal).await.ok();
            }
            Kind::Balancer if self.random.usize(..3) == 0 => {
                let internal = json!({"spec": {"type": "ClusterIP"}});
                self.send("update to ClusterIP", "PATCH", path, &internal).await.ok();
                let balancer = json!({"spec": {"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false}});
                self.send("update to LoadBalancer", "PATCH", path, &balancer).await.ok();
            }
            Kind::Balancer if self.shares() && self.random.usize(..4) > 0 => {
                let ports = json!({"spec": {"ports": self.any_ports()}});
                self.send("update of its port", "PATCH", path, &ports).await.ok();
            }
            Kind::Balancer => {
                let bare = json!({"metadata": {"annotations": {BALANCER_IPS: null, BALANCER_TOKENS: null}}});
                self.send("update that drops annotations", "PATCH", path, &bare).await.ok();
            }
            // With no kubelet, it stays terminating, and must keep its addresses.
            Kind::Pod => drop(self.send("graceful delete", "DELETE", path, &json!({})).await),
        }
    }

    async fn delete(&self, path: &str) {
        loop {
            let result = self.send("delete", "DELETE", path, &json!({"gracePeriodSeconds": 0})).await;
            if result.err().is_none_or(|refusal| refusal.is_not_found()) || !self.soak.goes_on_after(RETRY).await {
                return;
            }
        }
    }
}
