//! `kubectl ipam reserve` of a block, which counts only once a watch has shown that it overlaps no other.

use anyhow::Result;
use cadastre_testkit::proxy::{Fault, Proxy, Verb};

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    a_reservation_that_cannot_be_confirmed_is_taken_back,
    a_stored_reservation_that_overlaps_another_is_not_called_unchanged,
}

async fn a_reservation_that_cannot_be_confirmed_is_taken_back(scene: &Scene) -> Result<()> {
    let proxy = Proxy::start(scene).await?;
    let reserve = || scene.kubectl(["ipam", "reserve", "10.217.0.0/24"]).env("KUBECONFIG", proxy.kubeconfig());
    proxy.inject(Fault::Hold, |call| call.verb == Verb::Watch);
    let output = reserve().output().await?;
    assert_eq!(output.code, 1, "{output:?}");
    let claims = scene.claims().await?;
    assert!(claims.is_empty(), "{claims:?} is left after: {}", output.stderr);

    proxy.heal();
    assert_says(&reserve().ok().await?, &["10.217.0.0/24 reserved"]);
    scene.until_claimed(&["10.217.0.0/24"]).await
}

async fn a_stored_reservation_that_overlaps_another_is_not_called_unchanged(scene: &Scene) -> Result<()> {
    let (whole, half, apart) = ("10.218.0.0/24", "10.218.0.128/25", "10.218.1.0/24");
    for block in [whole, half, apart] {
        scene.create(&reservation(block, None)).await?;
    }
    for (block, other) in [(half, whole), (whole, half)] {
        let output = scene.kubectl(["ipam", "reserve", block]).output().await?;
        assert!(output.code == 1 && output.stderr.contains(other), "{output:?}");
    }
    assert_says(&scene.kubectl(["ipam", "reserve", apart]).ok().await?, &["unchanged"]);
    scene.until_claimed(&[whole, half, apart]).await
}
