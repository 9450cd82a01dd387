//! Whether the outage guard would do its job.

use cadastre_api::keys;

use super::finding::{
    Finding,
    Severity::{Error, Fixed, Warning},
    not_checked,
};
use crate::{
    guard::{Holder, for_load_balancers},
    hooks::Hooks,
    policy,
    session::Session,
};

#[derive(Clone, Copy)]
pub enum Replicas {
    /// They keep the rules, and say so if they cannot. Any other difference would only be a moment's.
    Answer,
    Down {
        fix: bool,
    },
}

/// For when a replica reports that its writes of the rules fail.
pub fn stale() -> Finding {
    Warning.finding(
        "GuardStale",
        "a replica cannot write the rules of the outage guard, so in an outage it may miss pools and holds",
        "look for `cannot write the rules` in the replicas' log, which gives the API server's reason",
    )
}

pub async fn findings(session: &Session, hooks: &Hooks, replicas: Replicas) -> Vec<Finding> {
    let holder = match Holder::read(&session.api).await {
        Ok(Some(holder)) => holder,
        Ok(None) => {
            let message = "a part of the outage guard is missing or does not deny, so Services can take pooled addresses while no replica answers";
            return vec![Error.finding("GuardMissing", message, policy::advice(keys::GUARD_NAME))];
        }
        Err(error) => return vec![not_checked(&format!("the outage guard: {error}"))],
    };
    let rules =
        if hooks.guards_services() { holder.wanted(session) } else { for_load_balancers(holder.wanted(session)) };
    let mut found = Vec::from_iter(rules.fallback.as_ref().map(|why| {
        let message = format!("the outage guard refuses every Service while no replica answers: {why}");
        Warning.finding("GuardRefusing", message, "simplify the Service pools, or release holds in the default range")
    }));
    // The rules for ClusterIPs close those pools' ranges too, so they cannot be judged either.
    if session.is_denied_balancer_pools() && holder.knows_balancer_pools() {
        let what = "whether the outage guard is current: you cannot list loadbalancerippools";
        found.extend(matches!(replicas, Replicas::Down { .. }).then(|| not_checked(what)));
    } else if let Replicas::Down { fix } = replicas
        && !holder.has(&rules)
    {
        let behind = |severity: super::Severity, advice: String| {
            severity.finding("GuardBehind", "the outage guard does not have the present pools and holds", advice)
        };
        found.push(match if fix { Some(holder.write(&session.api, &rules).await) } else { None } {
            None => behind(Warning, "run `kubectl ipam check --fix`".into()),
            Some(Ok(())) => behind(Fixed, "wrote its rules".into()),
            Some(Err(error)) => behind(Warning, format!("could not mend it: {error}")),
        });
    }
    found
}
