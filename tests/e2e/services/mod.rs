//! ClusterIPs.

mod choice;
mod default_range;
mod keeping;
mod shapes;

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster};

use crate::fixtures::{Scene, namespace, play};

async fn scene_with_two_tenants() -> Result<Scene> {
    let scene = Scene::start().await?;
    for name in ["a", "b"] {
        scene.create(&namespace(name)).await?;
    }
    Ok(scene)
}

#[tokio::test]
async fn every_service_gets_its_addresses_from_its_own_pools() -> Result<()> {
    play!(
        &mut scene_with_two_tenants().await?,
        shapes::every_type_and_family_policy_is_served,
        shapes::a_second_create_is_a_conflict_and_a_generated_name_is_the_owner,
        shapes::updates_gain_and_lose_addresses,
        choice::tenants_stay_in_their_own_pools,
        choice::labels_annotation_and_priority_choose_the_pool,
        choice::each_refusal_of_a_number_has_its_own_reason,
        choice::a_pool_outside_every_service_cidr_brings_its_own,
        choice::made_service_cidrs_stay_small_and_follow_their_pool,
        choice::observing_assigns_nothing,
        // Last, since Kubernetes 1.33 can keep the addresses of the failed tries for minutes.
        shapes::conflicting_updates_all_succeed,
    )
}

#[tokio::test]
async fn an_address_is_kept_for_as_long_as_its_policy_says() -> Result<()> {
    play!(
        &mut scene_with_two_tenants().await?,
        keeping::dry_runs_and_rejected_creates_leave_nothing,
        keeping::bad_manifests_cannot_drain_a_shared_pool,
        keeping::never_keeps_an_address_for_its_name,
        keeping::an_annotation_overrides_the_policy_unless_it_is_locked,
        keeping::a_timed_hold_ends,
        keeping::a_live_address_can_be_reserved_and_a_trespasser_is_reported,
        keeping::a_restored_service_gets_its_last_addresses,
        keeping::a_freed_address_can_be_asked_for_at_once,
    )
}

#[tokio::test]
async fn with_no_pool_addresses_come_from_the_service_cidrs() -> Result<()> {
    let cluster = Cluster::options().service_ranges("10.43.0.0/28");
    play!(
        &mut Scene::start_with(cluster, Cadastre::options().short_grace()).await?,
        default_range::a_reservation_waits_for_its_owner_in_a_full_range,
        default_range::overlaps_count_once_and_the_static_band_goes_last,
        default_range::a_terminating_service_cidr_gives_nothing_new,
    )
}
