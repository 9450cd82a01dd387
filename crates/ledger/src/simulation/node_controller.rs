//! The controller that gives blocks to Nodes that have none, as the ledger meets it.

use std::{sync::Arc, time::Duration};

use cadastre_core::{Demand, Kind, NodeDemand, Owner};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::{
    callers::{REQUEST_LIFETIME, give, note_grant, request_on},
    process::Process,
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// Runs until the calm. Every replica has one, and they race for the same Nodes.
pub async fn run(replica: Arc<Process>) {
    let (world, ledger) = (replica.world(), &replica.ledger);
    // A sluggish one leaves Nodes without a block for long enough to meet other requests.
    let longest_rest = Duration::from_millis(world.one_of(&[20, 20_000]));
    while !world.is_calm() && world.profile.kinds.contains(&Kind::Node) {
        let (seen, waiting) = {
            let index = ledger.index();
            (index.generations(), index.blockless_nodes().clone())
        };
        join_all(waiting.into_iter().map(|node| serve(&replica, node))).await;
        let has_news = ledger.until(|index| {
            let now = index.generations();
            (now.nodes, now.layout) != (seen.nodes, seen.layout)
        });
        timeout(world.up_to(LONGEST_BACKOFF), has_news).await.ok();
        sleep(world.up_to(longest_rest)).await;
    }
}

/// Reads, then claims, then patches with the resourceVersion that it read. Nothing bounds the time.
async fn serve(replica: &Process, node: Owner) -> Option<()> {
    let (world, store) = (replica.world(), replica.ledger.store());
    let read = store.call(move |server, _| Ok(server.objects.get(&node).cloned())).await.ok()??;
    let node = read.live.can_still_gain().then(|| read.live.owner.clone())?;
    let grant = replica.ledger.assign(request_on(&read.live, Demand::Node(NodeDemand::default())), false).await.ok()?;
    note_grant(replica, &node, &grant);
    if world.chance(30) {
        world.note("patch stalled", || node.to_string());
        world.stall(REQUEST_LIFETIME * 3).await;
    }
    let patch = store.call(move |server, _| {
        if server.objects.get(&node).is_some_and(|now| now.revision == read.revision) {
            server.edit("node patched", &node, |live| give(live, &grant, false));
        }
        Ok(())
    });
    patch.await.ok()
}
