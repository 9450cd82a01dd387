//! What importing a bundle would write, and what in the cluster or the bundle stands in its way.

use std::{collections::BTreeMap, sync::Arc};

use cadastre_api::PoolRecord;
use cadastre_core::{Claim, Origin, PoolId, PoolKind, Space, Text};
use cadastre_ledger::edit::Placed;
use cadastre_ledger::edit::check_placing;
use cadastre_uses::Index;
use cadastre_uses::feed::Change;
use cadastre_uses::feed::Record;
use cadastre_uses::review;
use serde_json::Value;

use super::{
    bundle::{Bundle, NewPool},
    drawn,
    service_cidrs::{NewServiceCidr, foresee, why_not_restored},
    their_pools::{Converter, Offer},
};
use crate::{
    files::{Place, Problems},
    manifest::without_history,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Create,
    Change,
    Keep,
}

#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct Conflicts {
    /// Replace the spec of a pool that exists with another
    #[arg(long)]
    overwrite: bool,
    /// Leave out, with a warning, each claim whose address is someone else's by now
    #[arg(long)]
    skip_taken: bool,
    /// Put pools back exactly as Helm or Git declares them in the file, and pass over all else in it
    #[arg(long, conflicts_with_all = ["from_cluster", "skip_taken"])]
    pub declared: bool,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub service_cidrs: Vec<(NewServiceCidr, Step)>,
    pub pools: Vec<(NewPool, Step)>,
    pub claims: Vec<(Place, Claim, Step)>,
    pub warnings: Vec<String>,
}

impl Plan {
    /// Adds each accepted pool to the index, so that later pools and the claims are judged beside it.
    pub fn add_pools(
        &mut self,
        index: &mut Index,
        stored: &BTreeMap<PoolId, Value>,
        pools: Vec<NewPool>,
        conflicts: Conflicts,
        problems: &mut Problems,
    ) {
        let planned =
            |(new, _): &(NewPool, Step)| (new.pool.id.clone(), (new.place.clone(), new.object["spec"].clone()));
        let mut seen: BTreeMap<PoolId, (Place, Value)> = self.pools.iter().map(planned).collect();
        for mut new in pools {
            let id = new.pool.id.clone();
            let stored = stored.get(&id);
            new.keep_drawn_ranges_of(stored.unwrap_or(&Value::Null));
            if let Some((first, spec)) = seen.get(&id) {
                if *spec != new.object["spec"] {
                    problems.add(new.place, format!("{id} is also at {first}, with another spec; keep one"));
                }
                continue;
            }
            seen.insert(id.clone(), (new.place.clone(), new.object["spec"].clone()));
            let old = index.uses.pools.get(&id).map(|record| record.pool.clone());
            let is_the_same = |old: &Value| {
                if conflicts.declared {
                    old["spec"] == new.object["spec"]
                } else {
                    PoolRecord::read(id.kind, &without_history(old)).pool
                        == PoolRecord::read(id.kind, &without_history(&new.object)).pool
                }
            };
            let brings_ranges = stored.is_some_and(|old| drawn::of(&new.object).len() > drawn::of(old).len());
            let step = match &old {
                // Helm refuses to take over an object that it did not make.
                None if conflicts.declared => {
                    Err(format!("{id} does not exist; let the tool that declares it create it"))
                }
                None => Ok(Step::Create),
                Some(old) if old.draining => Err(format!("{id} is being deleted; import it once it has drained")),
                Some(_) if stored.is_some_and(is_the_same) => Ok(if brings_ranges { Step::Change } else { Step::Keep }),
                Some(_) if conflicts.overwrite || conflicts.declared => Ok(Step::Change),
                Some(_) => Err(format!("{id} exists with another spec; rename this one, or pass --overwrite")),
            };
            let reviewed = step.and_then(|step| {
                if step != Step::Keep {
                    self.warnings.extend(
                        review::review_pool(index, &new.pool, old.as_ref()).map_err(|refusal| refusal.message)?,
                    );
                    Change::Put(Record::Pool(Arc::new(PoolRecord::read(id.kind, &new.object)))).apply_to(index);
                }
                Ok(step)
            });
            match reviewed {
                Ok(step) => self.pools.push((new, step)),
                Err(problem) => problems.add(new.place, problem),
            }
        }
    }

    /// Adds the pools of load balancers that the files have. Call it after our own, which go before them.
    pub fn add_offers(
        &mut self,
        index: &mut Index,
        stored: &BTreeMap<PoolId, Value>,
        offers: &[Offer],
        conflicts: Conflicts,
        problems: &mut Problems,
    ) {
        let pools = self.converted(index, stored, offers, true, problems);
        self.add_pools(index, stored, pools, conflicts, problems);
    }

    /// The same for those in the cluster. The user cannot edit this input, so a pool that fails is only left out.
    pub fn add_found(
        &mut self,
        index: &mut Index,
        stored: &BTreeMap<PoolId, Value>,
        found: Bundle,
        conflicts: Conflicts,
    ) {
        let Bundle { offers, mut problems, .. } = found;
        let pools = self.converted(index, stored, &offers, conflicts.overwrite, &mut problems);
        self.add_pools(index, stored, pools, conflicts, &mut problems);
        let left_out =
            problems.into_sorted().into_iter().map(|(place, problem)| format!("left out {place}: {problem}"));
        self.warnings.splice(..0, left_out);
    }

    fn converted(
        &mut self,
        index: &Index,
        stored: &BTreeMap<PoolId, Value>,
        offers: &[Offer],
        may_replace: bool,
        problems: &mut Problems,
    ) -> Vec<NewPool> {
        let manifests = stored.iter().chain(self.pools.iter().map(|(new, _)| (&new.pool.id, &new.object))).collect();
        let mut converter = Converter { index, manifests, may_replace, warnings: Vec::new() };
        let pools = converter.convert(offers, problems);
        let Converter { warnings, .. } = converter;
        self.warnings.extend(warnings);
        pools
    }

    pub fn add_claims(
        &mut self,
        index: &Index,
        claims: Vec<(Place, Claim)>,
        conflicts: Conflicts,
        problems: &mut Problems,
    ) {
        let mut seen = Space::<Option<(Place, Claim)>>::default();
        for (place, claim) in claims {
            let mut claim = index.layout().refiled(&claim).unwrap_or(claim);
            let address = claim.address;
            if claim.sharing.is_some() && claim.kind() != Some(PoolKind::LoadBalancer) {
                problems.add(place, "spec.sharingKey: only a Service's load-balancer address can be shared; remove it");
                continue;
            }
            let is_home = |name: &Text| {
                index.layout().pools().iter().any(|pool| *name == pool.id.name && pool.ranges.contains(address))
            };
            claim.pool = claim.pool.filter(is_home);
            if let Some((first, other)) = seen.overlapping(address).find_map(|(_, earlier)| earlier.as_ref()) {
                if *other != claim {
                    let (taken, holder) = (other.address, other.holder());
                    problems.add(place, format!("{address} collides with {taken}, for {holder}, at {first}; keep one"));
                }
                continue;
            }
            *seen.occupy(address) = Some((place.clone(), claim.clone()));
            let step = match check_placing(index, &claim) {
                Ok(Placed::Created(_)) => Step::Create,
                Ok(Placed::Changed(_)) => Step::Change,
                Ok(Placed::Unchanged(_)) => Step::Keep,
                Err(_) if is_with_its_sharers(index, &claim) => Step::Keep,
                Err(refusal) => {
                    let is_taken = index.space().overlapping(address).next().is_some();
                    match (is_taken, conflicts.skip_taken) {
                        (true, true) => self.warnings.push(format!("{place}: left out: {refusal}")),
                        (true, false) => problems.add(place, format!("{refusal}; --skip-taken leaves this claim out")),
                        (false, _) => problems.add(place, refusal),
                    }
                    continue;
                }
            };
            self.claims.push((place, claim, step));
        }
    }

    /// Warns of the claims that will not do what is hoped, even when the replicas have made the pools' ServiceCIDRs.
    pub fn review_claims(&mut self, index: &Index, assigns_cluster_ips: bool) {
        if self.claims.is_empty() {
            return;
        }
        let mut index = index.clone();
        foresee(&mut index, self.pools.iter().map(|(new, _)| &new.pool));
        for (_, claim, step) in &self.claims {
            if let Some(warning) = why_not_restored(&index, claim, assigns_cluster_ips) {
                self.warnings.push(warning);
            } else if *step != Step::Keep {
                self.warnings.extend(review::remarks_on(&index, claim));
            }
        }
    }
}

/// Whether the address is already with Services that have the claim's key. Which of them a claim names is chance.
fn is_with_its_sharers(index: &Index, claim: &Claim) -> bool {
    let Some((sharing, slot)) = claim.sharing.as_ref().zip(index.space().get(claim.address)) else { return false };
    let wanted = (claim.namespace(), Some(sharing.key.as_str()));
    let is_kept_so = |old: &Claim| (old.namespace(), old.sharing.as_ref().map(|it| it.key.as_str())) == wanted;
    claim.origin != Origin::Reserved
        && slot.claim().is_none_or(is_kept_so)
        && slot.holders().iter().all(|holder| (holder.owner.namespace(), holder.sharing_key()) == wanted)
}
