//! What becomes of a claim whose owner does not have the address.

use std::time::Duration;

use crate::{Claim, Origin, Policy, Scale, Tenure, UnixTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Free,
    /// Until an operator releases it.
    Indefinitely,
    /// While its workload has a use for it, which has to be asked again.
    WithWorkload,
    Until(UnixTime),
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Circumstances {
    pub now: UnixTime,
    /// The pool's `holdFor`.
    pub hold_for: Option<Duration>,
    /// The `maxHold` of its pool, or of the default range.
    pub max_hold: Option<Duration>,
    /// How long a quarantine lasts, if the pod's node is still NotReady.
    pub quarantine: Option<Duration>,
    /// Its pod or workload now runs on addresses from another pool.
    pub moved_away: bool,
    /// `None` if the workload is gone, and the top of its chain too.
    pub scale: Option<Scale>,
    /// How many of the workload's other pods run on an address like this one.
    pub running_peers: usize,
    pub host_is_gone: bool,
    /// A workload of interchangeable pods has all the addresses that it is entitled to without this one.
    pub is_surplus: bool,
    pub group_is_running: bool,
}

pub fn retention(claim: &Claim, circumstances: &Circumstances) -> Retention {
    match (by_policy(claim, circumstances), expiry(claim, circumstances)) {
        (_, Some(expiry)) if circumstances.now >= expiry => Retention::Free,
        (Retention::Indefinitely, Some(expiry)) => Retention::Until(expiry),
        (Retention::Until(end), Some(expiry)) => Retention::Until(end.min(expiry)),
        (retention, _) => retention,
    }
}

/// When `maxHold` ends the hold. It ends no reservation, and no quarantine, whose pod may still be running.
pub fn expiry(claim: &Claim, circumstances: &Circumstances) -> Option<UnixTime> {
    let longest = circumstances.max_hold.filter(|_| claim.origin != Origin::Reserved)?;
    match claim.tenure {
        Tenure::Held { since } => Some(end_of(since, longest)),
        Tenure::Quarantined { since } => Some(end_of(since, longest.max(circumstances.quarantine.unwrap_or_default()))),
        Tenure::AwaitingOwner => Some(end_of(claim.updated?, longest)),
        Tenure::Unconfirmed | Tenure::Confirmed | Tenure::Foreign => None,
    }
}

/// One second more, since the start is rounded down and a hold must never be short.
fn end_of(since: UnixTime, hold: Duration) -> UnixTime {
    since.saturating_add(UnixTime::try_from(hold.as_secs()).unwrap_or(UnixTime::MAX)).saturating_add(1)
}

fn by_policy(claim: &Claim, circumstances: &Circumstances) -> Retention {
    if claim.release_requested {
        return Retention::Free;
    }
    if claim.is_granted() {
        return Retention::Indefinitely;
    }
    if !claim.tenure.was_used() {
        return Retention::Free;
    }
    let stays = !circumstances.moved_away;
    match claim.policy {
        Policy::Never if stays => return Retention::Indefinitely,
        Policy::WithWorkload if stays && workload_wants(claim, circumstances) => {
            return Retention::WithWorkload;
        }
        _ => {}
    }
    let hold = circumstances
        .hold_for
        .filter(|_| stays)
        .max(circumstances.quarantine.filter(|_| claim.tenure.is_quarantined()));
    let Some(hold) = hold.filter(|hold| !hold.is_zero()) else {
        return Retention::Free;
    };
    let until = end_of(claim.tenure.held_since().unwrap_or(circumstances.now), hold);
    if circumstances.now < until { Retention::Until(until) } else { Retention::Free }
}

fn workload_wants(claim: &Claim, circumstances: &Circumstances) -> bool {
    // Blue is scaled to nothing, or deleted, before green has taken its addresses.
    if claim.placement.group.is_some() {
        return circumstances.scale.is_some() || circumstances.group_is_running;
    }
    let (Some(workload), Some(scale)) = (&claim.placement.workload, &circumstances.scale) else {
        return false;
    };
    if workload.stable_names {
        claim.owner.as_ref().is_some_and(|pod| scale.includes(pod.name(), circumstances.running_peers))
    } else {
        let has_lost_its_host = workload.is_on_each_host() && circumstances.host_is_gone;
        !circumstances.is_surplus && !has_lost_its_host
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Placement, Workload};

    fn claim(pod: &str, policy: Policy, stable_names: bool) -> Claim {
        let workload = Workload {
            api_version: "apps/v1".into(),
            kind: "Any".into(),
            namespace: "a".into(),
            name: "db".into(),
            stable_names,
        };
        let owner = format!("pod/a/{pod}").parse().ok();
        Claim {
            policy,
            tenure: Tenure::Held { since: 100 },
            placement: Placement { workload: Some(workload.into()), ..Placement::default() },
            ..Claim::new("10.9.0.10".parse().unwrap(), owner, Origin::Assigned)
        }
    }

    fn scaled(replicas: u32, surge: u32, first_ordinal: u32) -> Circumstances {
        Circumstances {
            scale: Some(Scale { replicas: Some(replicas), surge, first_ordinal, gaps: Some(Vec::new()) }),
            ..Circumstances::default()
        }
    }

    #[test]
    fn a_rejected_create_pins_nothing_under_any_policy() {
        let never_stored = Claim { tenure: Tenure::Unconfirmed, ..claim("db-0", Policy::Never, true) };
        let circumstances = Circumstances { hold_for: Some(Duration::from_mins(10)), ..scaled(3, 0, 0) };
        assert_eq!(retention(&never_stored, &circumstances), Retention::Free);
    }

    #[test]
    fn a_stable_name_is_kept_while_its_ordinal_is_inside_the_workload() {
        let kept = |pod, circumstances| {
            retention(&claim(pod, Policy::WithWorkload, true), &circumstances) == Retention::WithWorkload
        };
        assert_eq!(["db-4", "db-5", "db-6", "db-7"].map(|pod| kept(pod, scaled(2, 0, 5))), [false, true, true, false]);
        assert!(!kept("db-0", Circumstances::default()));
    }

    #[test]
    fn interchangeable_pods_keep_replicas_plus_surge() {
        let kept = |is_surplus| {
            retention(&claim("db-x", Policy::WithWorkload, false), &Circumstances { is_surplus, ..scaled(2, 1, 0) })
        };
        assert_eq!([false, true].map(kept), [Retention::WithWorkload, Retention::Free]);
        assert_eq!([2, 0].map(|replicas| scaled(replicas, 1, 0).scale.unwrap().entitlement()), [Some(3), Some(0)]);
    }

    #[test]
    fn timed_holds_end_and_the_longer_one_wins() {
        let quarantined = Claim { tenure: Tenure::Quarantined { since: 100 }, ..claim("db-0", Policy::OnDelete, true) };
        let at = |now, quarantine: Option<u64>| Circumstances {
            now,
            hold_for: Some(Duration::from_secs(10)),
            quarantine: quarantine.map(Duration::from_secs),
            ..Circumstances::default()
        };
        assert_eq!(retention(&quarantined, &at(110, None)), Retention::Until(111));
        assert_eq!(retention(&quarantined, &at(111, None)), Retention::Free);
        assert_eq!(retention(&quarantined, &at(111, Some(300))), Retention::Until(401));
    }

    #[test]
    fn max_hold_ends_every_hold_but_a_reservation_or_a_quarantine() {
        let held = |policy| claim("db-0", policy, true);
        let imported = Claim { tenure: Tenure::AwaitingOwner, updated: Some(100), ..held(Policy::OnDelete) };
        let reserved = Claim { origin: Origin::Reserved, ..held(Policy::Never) };
        let quarantined = Claim { tenure: Tenure::Quarantined { since: 100 }, ..held(Policy::Never) };
        let foreign = Claim { tenure: Tenure::Foreign, updated: Some(100), ..held(Policy::Never) };
        for (label, claim, before, after) in [
            ("holdFor", held(Policy::OnDelete), Retention::Until(111), Retention::Free),
            ("WithWorkload", held(Policy::WithWorkload), Retention::WithWorkload, Retention::Free),
            ("Never", held(Policy::Never), Retention::Until(111), Retention::Free),
            ("imported", imported, Retention::Until(111), Retention::Free),
            ("reserved", reserved, Retention::Indefinitely, Retention::Indefinitely),
            ("quarantined", quarantined, Retention::Until(401), Retention::Until(401)),
            ("running under another IPAM", foreign, Retention::Indefinitely, Retention::Indefinitely),
        ] {
            let [hold_for, max_hold, quarantine] = [1000, 10, 300].map(|seconds| Some(Duration::from_secs(seconds)));
            let at = |now| retention(&claim, &Circumstances { now, hold_for, max_hold, quarantine, ..scaled(1, 0, 0) });
            assert_eq!([at(110), at(111)], [before, after], "{label}");
        }
    }

    #[test]
    fn never_yields_only_to_an_operator_or_a_move() {
        let never = claim("db-0", Policy::Never, true);
        assert_eq!(retention(&never, &Circumstances::default()), Retention::Indefinitely);
        assert_eq!(retention(&never, &Circumstances { moved_away: true, ..Circumstances::default() }), Retention::Free);
        assert_eq!(retention(&Claim { release_requested: true, ..never }, &Circumstances::default()), Retention::Free);
    }
}
