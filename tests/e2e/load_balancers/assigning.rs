//! Which address a Service is born with, and why it is refused one.

use anyhow::Result;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_replicas:
    a_service_is_born_with_its_address_and_gives_it_back,
}

async fn a_service_is_born_with_its_address_and_gives_it_back(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.0.1"])).await?;
    assert_eq!(scene.born_outside(&balancer("a/web")).await?, ["198.18.0.1"]);
    scene.until_ingress("a/web", &["198.18.0.1"]).await?;
    let claim = scene.claims().await?.remove("198.18.0.1").unwrap();
    assert_eq!([&claim["owner"], &claim["pool"]], ["service/a/web", "edge"]);
    scene.until_usage(BALANCER_POOL, "edge", "ipv4", 1, 1).await?;
    scene.until_metric("cadastre_pool_free", &[("kind", "lb"), ("pool", "edge")], 0.0).await?;

    assert_refused(scene.create(&balancer("b/late")).await, "Exhausted", &["LoadBalancerIPPool edge", "1 of 1 used"]);
    assert_eq!(scene.create(&balancer("a/web")).await.unwrap_err().code, 409);
    scene.delete("Service", "a/web").await?;
    scene.until_nothing_is_claimed().await
}
