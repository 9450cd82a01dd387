//! The load-balancer addresses of a Service.

use anyhow::Result;
use cadastre_core::{Owner, PoolKind};
use cadastre_uses::{
    explain::explain,
    load_balancer::{BalancerObject, foresee, unmarked},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    answer::{Answer, Prospect},
    subject::Subject,
};
use crate::{events, session::Session};

/// `None` if the Service has nothing to do with the load-balancer pools.
pub async fn of_manifest(session: &Session, subject: &Subject) -> Result<Option<Answer>> {
    let answer = ask(session, &subject.owner, &subject.object, None).await?;
    let is_balancer = subject.object["spec"]["type"] == "LoadBalancer";
    Ok(Some(answer).filter(|answer| is_balancer || !matches!(answer.prospect, Prospect::Nothing(_))))
}

/// A Service that has all its addresses from us is explained as if it were created anew, and any other as it stands.
pub async fn of_stored(session: &Session, owner: &Owner, stored: &Value) -> Result<Option<Answer>> {
    let service = BalancerObject::deserialize(stored).unwrap_or_default().live();
    let Some(facts) = service.balancer().filter(|facts| !facts.families.is_empty()) else { return Ok(None) };
    let is_served = facts.assigned.len() >= facts.families.len();
    let mut answer = if is_served {
        ask(session, owner, &Subject::of_stored(owner.clone(), unmarked(stored)).object, None).await?
    } else {
        Answer { is_as_it_stands: true, ..ask(session, owner, stored, Some(stored)).await? }
    };
    let index = session.index();
    let pool_of = |address| index.layout().pool_around(address, Some(&service)).map(|pool| pool.id.clone());
    let has = if facts.assigned.is_empty() { &facts.ingress } else { &facts.assigned };
    answer.has = has.iter().map(|address| (*address, pool_of(*address))).collect();
    match &mut answer.prospect {
        _ if is_served => {}
        Prospect::Nothing(why) if !facts.ingress.is_empty() || facts.has_hostname => {
            *why = "it keeps what another allocator gave it".into();
        }
        Prospect::Nothing(_) => {}
        prospect => {
            if matches!(prospect, Prospect::Gets(_)) {
                answer
                    .notes
                    .push("it has yet to be given that, so the webhook may be down; see `kubectl ipam check`".into());
            }
            let fields = format!("type=Warning,involvedObject.uid={}", service.uid);
            answer.events = events::latest(&session.api, owner.namespace(), &[(&fields, &|_| true)]).await;
        }
    }
    if !facts.assigned.is_empty() && !has.iter().all(|address| facts.ingress.contains(address)) {
        answer.notes.push("its status does not show what it was given; see `kubectl ipam check`".into());
    }
    Ok(Some(answer))
}

async fn ask(session: &Session, owner: &Owner, object: &Value, stored: Option<&Value>) -> Result<Answer> {
    let owner = owner.in_use(PoolKind::LoadBalancer);
    let (request, mut demand) = match foresee(&session.ledger, object, stored).await {
        Ok(asked) => asked,
        Err(refusal) => return Ok(Answer::new(owner, Prospect::Refused(refusal))),
    };
    let mut answer = Answer::explained(owner, explain(&session.ledger, request, &mut demand).await?);
    if matches!(&answer.prospect, Prospect::Gets(given) if given.is_empty()) {
        answer.prospect =
            Prospect::Nothing("no LoadBalancerIPPool serves it, so it is left to the load balancer".into());
    }
    Ok(answer)
}
