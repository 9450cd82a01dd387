//! Load-balancer addresses.

mod adopting;
mod assigning;
mod deliveries;
mod external_ips;
mod outage;
mod sharing;
mod updating;

use anyhow::Result;
use cadastre_testkit::{Cadastre, CadastreOptions, Cluster};
use serde_json::{Value, json};

use crate::fixtures::{Manifest, Scene, namespace};

/// A dual-stack cluster with two replicas, and the namespaces `a` and `b`.
async fn with_two_replicas() -> Result<Scene> {
    with_two_tenants(Cadastre::options().short_grace().replicas(2)).await
}

async fn with_two_tenants(cadastre: CadastreOptions) -> Result<Scene> {
    let scene = Scene::start_with(Cluster::options(), cadastre).await?;
    for name in ["a", "b"] {
        scene.create(&namespace(name)).await?;
    }
    Ok(scene)
}

fn dual(service: Value) -> Value {
    service.spec(json!({"ipFamilyPolicy": "RequireDualStack"}))
}

fn at(service: Value, addresses: &str) -> Value {
    service.asking("load-balancer-ips", addresses)
}

fn keyed(service: Value) -> Value {
    service.asking("sharing-key", "door")
}

fn on_ports(ports: &[u32]) -> Value {
    json!({"spec": {"ports": ports.iter().map(|port| json!({"name": format!("p{port}"), "port": port})).collect::<Vec<_>>()}})
}

/// A patch that lists the address in `externalIPs`, after more entries than the replicas keep.
fn after_many(address: &str) -> Value {
    let padding = (0..300).map(|number| format!("100.64.{}.{}", number / 200, number % 200));
    json!({"spec": {"externalIPs": padding.chain([address.to_owned()]).collect::<Vec<_>>()}})
}
