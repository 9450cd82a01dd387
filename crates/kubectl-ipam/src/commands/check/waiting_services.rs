//! Services that a load-balancer pool should serve, and that are still pending.

use std::collections::BTreeSet;

use cadastre_cluster::collection;
use cadastre_core::{Kind, Live, Owner, PoolKind, Refusal, list};
use cadastre_uses::{
    Feed,
    explain::explain,
    load_balancer::{controller::may_be_waiting, foresee},
};
use kube::api::ListParams;
use serde_json::Value;

use super::finding::{
    Finding,
    Severity::{Error, Note},
    not_checked,
};
use crate::{names, session::Session};

pub async fn findings(session: &Session) -> Vec<Finding> {
    let index = session.index();
    let services = || index.live_of(PoolKind::LoadBalancer).filter(|service| service.deleted.is_none());
    let mut found: Vec<_> = services().filter_map(|service| unshown(service)).collect();
    let suspects: BTreeSet<&Owner> = services().filter(|it| may_be_waiting(&index, it)).map(|it| &it.owner).collect();
    if suspects.is_empty() {
        return found;
    }
    // The index does not keep what a Service asks for.
    let of_type = ListParams::default().fields("spec.type=LoadBalancer");
    let objects = match session.api.list(&collection(Feed::Owners(Kind::Service)), of_type).await {
        Ok(objects) => objects,
        Err(error) => {
            return [found, vec![not_checked(&format!("the Services that lack an address: {error}"))]].concat();
        }
    };
    for object in &objects {
        let owner = names::owner_of(Kind::Service, object).map(|owner| owner.in_use(PoolKind::LoadBalancer));
        if let Some(owner) = owner.filter(|owner| suspects.contains(owner)) {
            found.extend(waiting(session, &owner, object).await);
        }
    }
    found
}

async fn waiting(session: &Session, owner: &Owner, stored: &Value) -> Option<Finding> {
    let plan = async {
        let (request, mut demand) = foresee(&session.ledger, stored, Some(stored)).await?;
        explain(&session.ledger, request, &mut demand).await?.outcome
    };
    let (why, advice) = match plan.await {
        Ok(plan) if plan.picks.is_empty() => return None,
        Ok(_) => (
            ", though a pool has one for it".into(),
            "see that the webhook runs, since it serves such a Service by itself".into(),
        ),
        Err(Refusal { reason, message, .. }) => {
            let (fact, step) = message.rsplit_once("; ").unwrap_or((&message, "see `kubectl ipam explain`"));
            (format!(" ({reason}): {fact}"), step.to_owned())
        }
    };
    Some(
        Error
            .finding("ServiceWaiting", format!("{owner} lacks a load-balancer address{why}"), advice)
            .about(Some(owner), None),
    )
}

/// Every Service is like this for a moment, so it is only a note. A status with another address is an error of its own.
fn unshown(service: &Live) -> Option<Finding> {
    let facts = service.balancer().filter(|facts| facts.ingress.iter().all(|it| facts.assigned.contains(it)))?;
    let unshown: Vec<_> = facts.assigned.iter().filter(|address| !facts.ingress.contains(address)).collect();
    let first = **unshown.first()?;
    let message = format!("{} was given {}, which its status does not show yet", service.owner, list(unshown));
    let advice = "if that lasts, see that the load balancer which the pool's delivery names runs, and has that range";
    Some(Note.finding("LoadBalancerPending", message, advice).about(Some(&service.owner), Some(first)))
}
