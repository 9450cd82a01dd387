//! ClusterIPs.

mod choice;
mod default_range;
mod differential;
mod keeping;
mod refusals;
mod reserving;
mod shapes;

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster};

use crate::fixtures::{Scene, namespace};

async fn with_two_tenants() -> Result<Scene> {
    let scene = Scene::start().await?;
    for name in ["a", "b"] {
        scene.create(&namespace(name)).await?;
    }
    Ok(scene)
}

async fn with_a_small_default_range() -> Result<Scene> {
    Scene::start_with(Cluster::options().service_ranges("10.43.0.0/28"), Cadastre::options().short_grace()).await
}
