//! The pools that MetalLB, Cilium and Calico need in order to serve ours.

use anyhow::{Result, ensure};
use cadastre_core::{Pool, PoolKind, RangeSet};
use cadastre_uses::Index;
use serde_json::Value;

use crate::{
    balancers::{self, Keeper, TheirPool, metallb, some_of},
    output,
    session::Session,
};

pub struct Wanted<'a> {
    /// `None` for each pool's own delivery.
    pub keeper: Option<Keeper>,
    /// The user named the pools, so they are written whatever their delivery.
    pub is_named: bool,
    pub namespace: Option<&'a str>,
}

pub async fn manifests(session: &Session, pools: Vec<&Pool>, wanted: Wanted<'_>) -> Result<Vec<Value>> {
    let index = session.index();
    let mut chosen = Vec::new();
    for pool in pools {
        let (id, own) = (&pool.id, Keeper::of(pool));
        match wanted.keeper.or(own).filter(|_| id.kind == PoolKind::LoadBalancer) {
            Some(keeper) if own == Some(keeper) => chosen.push((keeper, pool)),
            Some(keeper) if wanted.is_named => {
                output::warn(format!("{keeper} is told of no address from {id} until its delivery is {keeper}"));
                chosen.push((keeper, pool));
            }
            None if wanted.is_named => output::warn(format!("left out {id}, which needs no pool of a load balancer's")),
            _ => {}
        }
    }
    let mut manifests = Vec::new();
    for keeper in Keeper::ALL.into_iter().filter(|keeper| chosen.iter().any(|(wanted, _)| wanted == keeper)) {
        let existing = keeper.pools(&session.api).await.unwrap_or_else(|error| {
            output::warn(format!("did not compare with the pools that {keeper} has now: {error}"));
            None
        });
        let existing = existing.unwrap_or_default();
        for (_, pool) in chosen.iter().filter(|(wanted, _)| *wanted == keeper) {
            manifests.extend(for_one(&index, pool, keeper, &existing, wanted.namespace));
        }
    }
    ensure!(
        !manifests.is_empty(),
        "there is nothing to write: no LoadBalancerIPPool with addresses has the delivery {}; name a pool after -o metallb, cilium or calico",
        wanted.keeper.map_or("MetalLB, Cilium or Calico".into(), |keeper| keeper.to_string())
    );
    Ok(manifests)
}

fn for_one(index: &Index, pool: &Pool, keeper: Keeper, existing: &[TheirPool], namespace: Option<&str>) -> Vec<Value> {
    let (id, mut addresses) = (&pool.id, balancers::usable(index, pool));
    // The load balancer takes an address from its Service as soon as no pool has it.
    let unusable = pool.ranges.without(&addresses);
    let kept: RangeSet = balancers::shown_in(index, &unusable).map(|(address, ..)| address).collect();
    if !kept.is_empty() {
        output::warn(format!("kept {}, which {id} no longer gives but a Service has", some_of(kept.iter())));
        addresses.extend(kept.iter());
    }
    if addresses.is_empty() {
        output::warn(format!("left out {id}, which has no address to give"));
        return Vec::new();
    }
    let namesake = existing.iter().find(|theirs| theirs.name == id.name);
    let found = namesake.or(existing.first()).and_then(|theirs| theirs.namespace.as_deref());
    let manifests = keeper.manifests(&id.name, namespace.or(found).unwrap_or(metallb::USUAL_NAMESPACE), &addresses);
    for theirs in existing {
        let is_replaced = manifests.iter().any(|manifest| manifest["metadata"]["name"] == theirs.name);
        hazards(index, theirs, &addresses, is_replaced).into_iter().for_each(output::warn);
    }
    manifests
}

/// What would go wrong if a pool with these addresses were applied in place of theirs, or beside it.
fn hazards(index: &Index, theirs: &TheirPool, addresses: &RangeSet, is_replaced: bool) -> Vec<String> {
    let (keeper, span) = (theirs.keeper, theirs.span());
    if !is_replaced {
        let common = span.intersection(addresses);
        let clash = || {
            format!(
                "{theirs} has {} too, and {keeper} allows no overlap; edit that pool instead",
                some_of(common.iter())
            )
        };
        return (!common.is_empty()).then(clash).into_iter().collect();
    }
    let needs_our_marks = keeper != Keeper::MetalLb;
    let (mut losers, mut has_services) = (Vec::new(), false);
    for (address, live, facts) in balancers::shown_in(index, &span) {
        has_services = true;
        if !addresses.contains(address) || (needs_our_marks && !facts.is_marked_for.contains(&keeper.delivery())) {
            losers.push(format!("{address} from {}", live.owner));
        }
    }
    let mut hazards = Vec::new();
    if !losers.is_empty() {
        hazards.push(format!(
            "applying this over {theirs} would take {}; first make the LoadBalancerIPPool cover and select them",
            some_of(losers)
        ));
    }
    if keeper == Keeper::Cilium
        && has_services
        && theirs.ranges.iter().any(|old| addresses.iter().all(|new| new != *old))
    {
        hazards.push(format!("this changes blocks of {theirs}, and Cilium then drops their addresses and assigns them again; to avoid that, only add blocks"));
    }
    hazards
}
