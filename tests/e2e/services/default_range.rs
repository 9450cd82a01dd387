//! Services that no pool selects, in a cluster whose own range is 10.43.0.0/28.
//!
//! The scenarios cannot divide that range among themselves, so each starts afresh.

use anyhow::Result;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_a_small_default_range:
    a_reservation_waits_for_its_owner_in_a_full_range,
    overlaps_count_once_and_the_static_band_goes_last,
    a_terminating_service_cidr_gives_nothing_new,
}

const DEFAULT: [(&str, &str); 3] = [("kind", "service"), ("pool", "(default)"), ("family", "IPv4")];

async fn last_bytes_of_new_services(scene: &Scene, prefix: &str, count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for number in 0..count {
        let born = scene.born(&service(&format!("{prefix}{number}"))).await?;
        bytes.push(born[0].parse::<std::net::Ipv4Addr>()?.octets()[3]);
    }
    Ok(bytes)
}

async fn a_reservation_waits_for_its_owner_in_a_full_range(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    scene.create(&reservation("10.43.0.10", Some("service/kube-system/kube-dns"))).await?;
    scene.until_metric("cadastre_pool_free", &DEFAULT, 12.0).await?;
    assert_eq!(last_bytes_of_new_services(scene, "s", 12).await?, [2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14]);
    assert_refused(scene.create(&service("more")).await, "Exhausted", &["default Service range", "13 of 13 used"]);
    assert_eq!(scene.born(&service_at("kube-system/kube-dns", "10.43.0.10")).await?, ["10.43.0.10"]);

    // A reservation outlives its owner.
    scene.delete("Service", "kube-system/kube-dns").await?;
    scene.delete("Service", "s0").await?;
    scene.until_metric("cadastre_pool_used", &DEFAULT, 12.0).await?;
    assert_eq!(scene.born(&service("kube-system/kube-dns")).await?, ["10.43.0.10"]);
    Ok(())
}

async fn overlaps_count_once_and_the_static_band_goes_last(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    scene.create(&service_cidr("wider", "10.43.0.0/27")).await?;
    scene.until_metric("cadastre_pool_capacity", &DEFAULT, 29.0).await?;
    // The very last is .15, the broadcast address of the cluster's own range, which Kubernetes 1.33 refuses.
    let above_the_band_first: Vec<u8> = (17..=30).chain(2..=14).chain([16]).collect();
    assert_eq!(last_bytes_of_new_services(scene, "s", 28).await?, above_the_band_first);
    scene.until_metric("cadastre_pool_free", &DEFAULT, 1.0).await
}

async fn a_terminating_service_cidr_gives_nothing_new(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    scene.create(&service_cidr("leaving", "10.44.0.0/24").lingering()).await?;
    scene.until_metric("cadastre_pool_capacity", &DEFAULT, 13.0 + 254.0).await?;
    assert_eq!(scene.born(&service("old")).await?, ["10.44.0.17"]);
    scene.delete("ServiceCIDR", "leaving").await?;
    scene.until_metric("cadastre_pool_capacity", &DEFAULT, 13.0).await?;

    assert_eq!(scene.born(&service("new")).await?, ["10.43.0.2"]);
    assert_refused(scene.create(&service_at("late", "10.44.0.18")).await, "OutOfRange", &["10.44.0.18"]);
    scene.delete("Service", "old").await?;
    scene.until_claimed(&["10.43.0.2"]).await
}
