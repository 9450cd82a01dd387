//! Whether the load balancer's own pools serve all that ours give, and give none of it themselves.

use cadastre_core::{Pool, PoolKind, RangeSet};
use cadastre_uses::Index;
use futures::future::join_all;
use serde_json::json;

use super::finding::{
    Finding,
    Severity::{Error, Note, Warning},
    not_checked,
};
use crate::{
    api::Api,
    balancers::{self, Closed, Keeper, TheirPool, cilium, metallb, selectors, some_of},
    manifest::distinct,
};

pub async fn findings(api: &Api, index: &Index) -> Vec<Finding> {
    let ours: Vec<_> = index.layout().pools_of(PoolKind::LoadBalancer).filter(|pool| pool.fault.is_none()).collect();
    if ours.is_empty() {
        return Vec::new();
    }
    let mut found = Vec::new();
    // A load balancer that no pool delivers to can still assign from one.
    for (keeper, listed) in Keeper::ALL.into_iter().zip(join_all(Keeper::ALL.map(|keeper| keeper.pools(api))).await) {
        match listed {
            Ok(theirs) => found.extend(ours.iter().flat_map(|pool| compare(index, pool, keeper, theirs.as_deref()))),
            Err(error) if ours.iter().any(|pool| Keeper::of(pool) == Some(keeper)) => {
                found.push(not_checked(&format!("{keeper}'s {}s: {error}", keeper.kind())));
            }
            Err(_) => {}
        }
    }
    found
}

/// `theirs` is `None` if the cluster has no such kind.
fn compare(index: &Index, pool: &Pool, keeper: Keeper, theirs: Option<&[TheirPool]>) -> Vec<Finding> {
    let usable = balancers::usable(index, pool);
    let near: Vec<_> =
        theirs.into_iter().flatten().filter(|it| !it.span().intersection(&pool.ranges).is_empty()).collect();
    let mut found: Vec<_> = near.iter().filter_map(|theirs| assigning(index, pool, &usable, theirs)).collect();
    if Keeper::of(pool) == Some(keeper) {
        // A pool that gives nothing new needs only what it has given.
        let given = || index.slots_in(&usable).map(|(address, _)| address).collect();
        let needed: RangeSet = if pool.closed_because().is_some() { given() } else { usable.clone() };
        if !needed.is_empty() {
            found.extend(if near.is_empty() {
                Some(missing(pool, keeper, theirs))
            } else {
                incomplete(pool, &needed, &near)
            });
        }
        found.extend(near.iter().flat_map(|theirs| [narrower(pool, theirs), misnamed(pool, theirs)]).flatten());
    }
    found
}

fn export(pool: &Pool, keeper: Keeper) -> String {
    format!("kubectl ipam export lb/{} -o {}", pool.id.name, keeper.to_string().to_lowercase())
}

fn missing(pool: &Pool, keeper: Keeper, theirs: Option<&[TheirPool]>) -> Finding {
    let (id, kind, export) = (&pool.id, keeper.kind(), export(pool, keeper));
    let namesake = theirs.into_iter().flatten().find(|theirs| theirs.name == id.name && keeper != Keeper::Calico);
    let (lack, advice) = match (theirs, namesake) {
        (None, _) => (
            format!("the cluster has no CRD for {keeper}'s {kind}"),
            format!(
                "install {keeper} and run `{export} | kubectl apply -f -`, or change the pool's delivery to the load balancer that you run"
            ),
        ),
        (_, None) => (format!("no {kind} has its addresses"), format!("run `{export} | kubectl apply -f -`")),
        // Applying the export would replace the addresses that this one has.
        (_, Some(namesake)) => {
            (format!("no {kind} has its addresses"), format!("add to {namesake} the addresses that `{export}` lists"))
        }
    };
    let message = format!("{id} delivers to {keeper}, but {lack}, so its Services stay pending");
    Error.finding("BalancerPoolMissing", message, advice)
}

fn incomplete(pool: &Pool, needed: &RangeSet, near: &[&TheirPool]) -> Option<Finding> {
    // What a disabled pool has given stays.
    let serves = |theirs: &&&TheirPool| {
        theirs.closed_because.is_none_or(|why| why == Closed::Disabled && pool.closed_because().is_some())
    };
    let lacking = near.iter().filter(serves).fold(needed.clone(), |left, theirs| left.without(&theirs.among(&left)));
    let (first, export) = (lacking.iter().next()?, export(pool, near.first()?.keeper));
    let around = near.iter().find(|theirs| theirs.span().overlaps(first));
    let theirs = around.or(near.first())?;
    let exclude = format!("keep Cadastre from giving that with `kubectl ipam remove-range lb/{} RANGE`", pool.id.name);
    let (cause, advice) = match around.map(|theirs| theirs.closed_because) {
        Some(Some(why)) => (format!(", since it {why}"), format!("mend {theirs}; `{export}` shows what is needed")),
        Some(None) if theirs.among(&RangeSet::from_iter([first])).is_empty() && theirs.span().contains(first) => {
            let setting = if theirs.avoids_buggy_ips { "avoidBuggyIPs" } else { "allowFirstLastIPs" };
            (format!(", because of {setting}"), format!("{exclude}, or change {setting} if the network allows it"))
        }
        _ => {
            (String::new(), format!("add that to {}'s pools and remove nothing from them, or {exclude}", theirs.keeper))
        }
    };
    let message = format!(
        "{theirs} leaves out {} of {}{cause}, so a Service that is given such an address stays pending",
        some_of(lacking.iter()),
        pool.id
    );
    Some(Error.finding("BalancerPoolIncomplete", message, advice))
}

fn assigning(index: &Index, pool: &Pool, usable: &RangeSet, theirs: &TheirPool) -> Option<Finding> {
    let (id, keeper, common) = (&pool.id, theirs.keeper, theirs.among(usable));
    if theirs.is_manual || common.is_empty() || theirs.closed_because.is_some_and(|why| why != Closed::OtherUse) {
        return None;
    }
    let (resource, patch) = match keeper {
        Keeper::MetalLb => {
            let namespace = theirs.namespace.as_deref().unwrap_or(metallb::USUAL_NAMESPACE);
            (format!("-n {namespace} ipaddresspool"), json!({"autoAssign": false}))
        }
        Keeper::Cilium => ("ciliumloadbalancerippool".into(), json!({"serviceSelector": cilium::manual_selector()})),
        Keeper::Calico => ("ippool".into(), json!({"assignmentMode": "Manual"})),
    };
    let command = format!("`kubectl patch {resource} {} --type merge -p '{}'`", theirs.name, json!({"spec": patch}));
    // MetalLB leaves every address where it is. The others take it from a Service that lacks our label or annotation.
    let span = theirs.span();
    let unmarked = balancers::shown_in(index, &span)
        .filter(|(.., facts)| keeper != Keeper::MetalLb && !facts.is_marked_for.contains(&keeper.delivery()));
    let at_risk = distinct(unmarked.map(|(_, live, _)| &live.owner));
    let advice = if theirs.closed_because.is_some() {
        format!("that pool is for pods or tunnels, so take the range out of {id} with `kubectl ipam remove-range`")
    } else if !at_risk.is_empty() {
        format!(
            "first let a LoadBalancerIPPool with the delivery {keeper} cover and select {}, or {keeper} takes their addresses away; then run {command}",
            some_of(at_risk)
        )
    } else if theirs.among(&span.without(&index.layout().confines)).is_empty() {
        format!("run {command}, which changes no Service's address")
    } else {
        format!(
            "run {command}, which changes no Service's address; {keeper} then stops assigning the rest of that pool too, which `kubectl ipam add-range` can give to Cadastre"
        )
    };
    let message = format!(
        "{theirs} still assigns {} of {id} by itself, so one address can be given twice",
        some_of(common.iter())
    );
    Some(Error.finding("BalancerPoolAssigns", message, advice))
}

fn narrower(pool: &Pool, theirs: &TheirPool) -> Option<Finding> {
    let rules = pool.balancer_rules()?;
    if selectors::cover(&theirs.namespaces, &rules.namespaces) && selectors::cover(&theirs.services, &rules.services) {
        return None;
    }
    let message = format!("{theirs} may not select every Service that {} does, and leaves the others pending", pool.id);
    let advice = match theirs.keeper {
        Keeper::MetalLb => "once autoAssign is false there, remove its serviceAllocation".into(),
        Keeper::Cilium | Keeper::Calico => {
            format!("once its serviceSelector has {}, remove the rest of that", cilium::manual_selector())
        }
    };
    Some(Warning.finding("BalancerPoolNarrower", message, advice))
}

fn misnamed(pool: &Pool, theirs: &TheirPool) -> Option<Finding> {
    (theirs.keeper == Keeper::MetalLb && theirs.name != pool.id.name).then(|| {
        let message = format!(
            "{theirs} serves {} under another name, so the annotation metallb.io/address-pool works with neither name",
            pool.id
        );
        Note.finding("BalancerPoolName", message, "let Services name the pool in ipam.cadastre.dev/load-balancer-pool")
    })
}
