//! Pools that are not ready or nearly full, and nodes that wait for one.

use cadastre_core::{Owner, Pool, PoolKind, Source};
use cadastre_ledger::plan::Census;
use cadastre_uses::Index;
use cadastre_uses::explain::explain;
use cadastre_uses::node_block::NodeObject;
use cadastre_uses::pod_ip::delivery::remarks as delivery_remarks;

use super::finding::{
    Finding,
    Severity::{Error, Note, Warning},
};
use crate::{commands::pools::readiness, names::PoolName, output, session::Session};

const NEARLY_FULL_PERCENT: usize = 90;
/// Each costs a read and a plan. The rest are only named.
const MOST_NODES_EXPLAINED: usize = 10;

pub fn findings(index: &Index) -> Vec<Finding> {
    let states = index.layout().pools().iter().filter_map(|pool| state(index, pool));
    states.chain(index.layout().all_sources().filter_map(|source| fullness(index, source))).collect()
}

fn state(index: &Index, pool: &Pool) -> Option<Finding> {
    let (readiness, name) = (readiness(index, pool), PoolName::from(&pool.id));
    let (severity, reason) = match readiness.reason {
        "Ready" => {
            // What is wrong with a delivery has findings of its own.
            let without = |message: String, remark: &String| message.replace(remark, "");
            let remarks = delivery_remarks(pool).iter().fold(readiness.message, without);
            let remarks = Some(remarks.trim_matches([';', ' '])).filter(|remarks| !remarks.is_empty())?;
            let is_over_nodes = pool.id.kind == PoolKind::Service
                && pool.ranges.without(&pool.exclude).iter().any(|range| index.uses.nodes.ips().overlaps(range));
            let harmless = if is_over_nodes { "" } else { "nothing collides, but less can be given than is written; " };
            let advice = format!("{harmless}trim the pool with `kubectl ipam remove-range`");
            return Some(Warning.finding("PoolOverlap", format!("{}: {remarks}", pool.id), advice));
        }
        "Disabled" => (Note, "PoolDisabled"),
        "Draining" => (Warning, "PoolDraining"),
        "Overlap" => (Error, "RangeOverlap"),
        _ => (Error, "PoolNotReady"),
    };
    let (fact, advice) =
        readiness.message.rsplit_once("; ").unwrap_or((&readiness.message, "see that the webhook runs"));
    Some(severity.finding(
        reason,
        format!("{}: {fact}", pool.id),
        format!("{advice} (see `kubectl ipam describe {name}`)"),
    ))
}

fn fullness(index: &Index, source: &Source) -> Option<Finding> {
    let usage = source.usage(index.space());
    if usage.capacity == 0 || source.closed_because().is_some() || output::percent(usage) < NEARLY_FULL_PERCENT {
        return None;
    }
    let census = Census::of(index, source, usage);
    let widen = source.pool_id().map_or("add a ServiceCIDR".into(), |id| {
        format!("add a range with `kubectl ipam add-range {} RANGE`", PoolName::from(id))
    });
    let steps = census.steps();
    let caution = if steps.is_empty() { "" } else { "; an owner whose address is freed comes back renumbered" };
    let advice = [vec![widen], steps].concat().join(", or ") + caution;
    let (reason, how) = if usage.free == 0 { ("PoolFull", "full") } else { ("PoolNearlyFull", "nearly full") };
    Some(Warning.finding(
        reason,
        format!("{source} is {how} in {}: {} of {} used", source.family, usage.used, usage.capacity),
        advice,
    ))
}

/// `is_ours` says whether Cadastre assigns node blocks here.
pub async fn waiting_nodes(session: &Session, is_ours: bool) -> Vec<Finding> {
    let (waiting, uses_blocks): (Vec<Owner>, bool) = {
        let index = session.index();
        let waiting = index.uses.nodes.blockless();
        let has_pools = is_ours && index.layout().pools_of(PoolKind::Node).next().is_some();
        (waiting.iter().cloned().collect(), has_pools || index.live_of(PoolKind::Node).count() > waiting.len())
    };
    if !uses_blocks && !waiting.is_empty() {
        let message =
            format!("no node has a podCIDR, of {}, and nothing gives them one", output::count(waiting.len(), "node"));
        let advice = "nothing, if the CNI has its own IPAM; otherwise see `kubectl ipam create node-pool --help`";
        return vec![(if is_ours { Warning } else { Note }).finding("NodeWaiting", message, advice)];
    }
    let mut found = Vec::new();
    for (place, node) in waiting.iter().enumerate() {
        let advice = if !is_ours {
            "see that the node allocator runs and has room; `kubectl describe node` shows its events".into()
        } else if place < MOST_NODES_EXPLAINED
            && let Some(why) = obstacle(session, node).await
        {
            why
        } else {
            "`kubectl ipam explain node/NAME` says why".into()
        };
        found.push(Error.finding("NodeWaiting", format!("{node} has no podCIDR"), advice).about(Some(node), None));
    }
    found
}

async fn obstacle(session: &Session, node: &Owner) -> Option<String> {
    let node: NodeObject = session.ledger.store().read_object(node).await.ok()??;
    let explanation = async {
        let (request, mut demand) = node.request()?;
        explain(&session.ledger, request, &mut demand).await?.outcome
    };
    let has_room = "a pool has room for it, so see that the webhook runs, and that the node has the labels in \
        nodes.waitForLabels; with no replica up, `kubectl ipam assign node/NAME` gives it its blocks";
    Some(explanation.await.map_or_else(|refusal| refusal.message, |_| has_room.into()))
}
