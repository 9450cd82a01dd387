//! Load-balancer addresses.

mod adopting;
mod assigning;

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster};

use crate::fixtures::{Scene, namespace};

/// A dual-stack cluster with two replicas, and the namespaces `a` and `b`.
async fn with_two_replicas() -> Result<Scene> {
    let cluster = Cluster::options().service_ranges("10.96.0.0/16,fd00:96::/112");
    let scene = Scene::start_with(cluster, Cadastre::options().short_grace().replicas(2)).await?;
    for name in ["a", "b"] {
        scene.create(&namespace(name)).await?;
    }
    Ok(scene)
}
