//! Node blocks.

mod burst;
mod choice;
mod lifecycle;
mod waiting;

use anyhow::Result;

use crate::fixtures::{Scene, play};

#[tokio::test]
async fn the_right_pool_gives_a_block_that_overlaps_nothing() -> Result<()> {
    play!(
        &mut Scene::start().await?,
        choice::pools_rank_by_the_five_steps_and_a_full_one_yields_to_the_next,
        choice::terms_are_alternatives_and_may_match_the_name,
        choice::reordered_selectors_rank_alike_and_both_pools_can_be_deleted,
        choice::a_node_gets_both_families_or_neither,
        choice::a_smaller_block_spoils_the_one_around_it,
        choice::a_brought_block_is_occupied_as_it_stands,
        choice::blocks_skip_service_cidrs,
        choice::blocks_skip_exclusions_other_pools_and_node_addresses,
        choice::an_annotation_names_the_pool,
    )
}

#[tokio::test]
async fn a_block_stays_with_its_node_for_life() -> Result<()> {
    play!(
        &mut Scene::start().await?,
        lifecycle::a_kubelet_restarts_and_beats_at_no_cost_to_the_ledger,
        lifecycle::dry_runs_generated_names_and_rejected_creates_leave_nothing,
        lifecycle::a_terminating_node_keeps_its_block,
        lifecycle::a_freed_block_goes_last_or_is_held_for_its_name,
        lifecycle::a_block_outside_every_pool_is_adopted_and_reported,
        lifecycle::duplicates_are_reported_and_never_repaired,
        lifecycle::metrics_and_audit_lines_follow_a_block,
    )
}

#[tokio::test]
async fn a_node_that_cannot_be_served_joins_and_is_served_later() -> Result<()> {
    play!(
        &mut Scene::start().await?,
        waiting::a_full_pool_is_named_and_a_new_one_serves,
        waiting::a_reservation_serves_a_node_that_no_pool_selects,
        waiting::nodes_from_an_outage_are_served,
        waiting::a_node_waits_for_its_labels,
        waiting::a_refused_patch_is_reported_and_tried_again,
        waiting::observing_assigns_nothing,
        waiting::another_allocator_is_noticed,
    )
}
