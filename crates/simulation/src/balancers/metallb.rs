//! A load balancer that is told its addresses by an annotation, and is slow to write them into the status.

use std::{sync::Arc, time::Duration};

use cadastre_api::keys;
use cadastre_core::{Kind, Owner};
use cadastre_uses::{
    Feed,
    feed::{Change, Record},
};
use serde_json::{Value, json};

use crate::{profile::GRACE, world::World};

pub const ADDRESSES: &str = "metallb.io/loadBalancerIPs";
pub const SHARING_KEY: &str = "metallb.io/allow-shared-ip";

pub async fn run(world: Arc<World>) {
    let feed = Feed::Owners(Kind::Service);
    let (grew, mut place) = (world.server().log(feed).grew.clone(), 0);
    loop {
        let change = world.server().log(feed).changes.get(place).cloned();
        place += usize::from(change.is_some());
        match change {
            None => grew.notified().await,
            Some(Change::Put(Record::Object(uses))) => {
                world.scheduler.spawn(serve(world.clone(), uses[0].owner.clone()));
            }
            Some(_) => {}
        }
    }
}

/// Its write carries the version that it read. If that fails, there is a later event.
async fn serve(world: Arc<World>, owner: Owner) {
    let Some(status) = world.server().state.objects.get(&owner).and_then(|service| owed_status(&service.json)) else {
        return;
    };
    if !world.is_calm() {
        world.stall(world.one_of(&[Duration::from_millis(5), Duration::from_secs(2), GRACE * 2])).await;
    }
    world.server().patch("balancer answered", &owner, &status).ok();
}

/// It serves only what Cadastre has given, since anything else in the status would not be Cadastre's doing.
fn owed_status(service: &Value) -> Option<Value> {
    let (metadata, spec) = (&service["metadata"], &service["spec"]);
    let asked = metadata["annotations"][ADDRESSES].as_str().or(spec["loadBalancerIP"].as_str())?;
    let ingress: Vec<Value> = asked.split(',').map(|ip| json!({"ip": ip})).collect();
    let is_owed = spec["type"] == "LoadBalancer"
        && metadata["annotations"][keys::LOAD_BALANCER_TOKENS].is_string()
        && metadata["annotations"][keys::LOAD_BALANCER_IPS] == asked
        && spec["clusterIPs"].as_array()?.len() == ingress.len()
        && service["status"]["loadBalancer"]["ingress"].as_array() != Some(&ingress);
    is_owed.then(|| {
        json!({"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": {"loadBalancer": {"ingress": ingress}}})
    })
}
