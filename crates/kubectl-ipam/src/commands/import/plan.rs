//! What importing a bundle would write, and what in the cluster or the bundle stands in its way.

use std::{collections::BTreeMap, sync::Arc};

use cadastre_api::PoolRecord;
use cadastre_core::{Claim, PoolId, Space};
use cadastre_ledger::edit::Placed;
use cadastre_ledger::edit::check_placing;
use cadastre_uses::Index;
use cadastre_uses::feed::Change;
use cadastre_uses::feed::Record;
use cadastre_uses::review;
use serde_json::Value;

use super::{
    bundle::NewPool,
    service_cidrs::{NewServiceCidr, foresee, why_not_restored},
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
        let mut seen = BTreeMap::<PoolId, (Place, Value)>::new();
        for new in pools {
            let id = new.pool.id.clone();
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
                    PoolRecord::read(id.kind, &without_history(old)).pool == new.pool
                }
            };
            let step = match &old {
                // Helm refuses to take over an object that it did not make.
                None if conflicts.declared => {
                    Err(format!("{id} does not exist; let the tool that declares it create it"))
                }
                None => Ok(Step::Create),
                Some(old) if old.draining => Err(format!("{id} is being deleted; import it once it has drained")),
                Some(_) if stored.get(&id).is_some_and(is_the_same) => Ok(Step::Keep),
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

    pub fn add_claims(
        &mut self,
        index: &Index,
        claims: Vec<(Place, Claim)>,
        conflicts: Conflicts,
        problems: &mut Problems,
    ) {
        let mut seen = Space::<Option<(Place, Claim)>>::default();
        for (place, mut claim) in claims {
            let address = claim.address;
            let is_home = |name: &String| {
                index.layout().pools().iter().any(|pool| pool.id.name == *name && pool.ranges.contains(address))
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
