//! The ServiceCIDRs in a file. Without them, the Services that were in them cannot get their addresses again.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use cadastre_api::keys;
use cadastre_cluster::collection;
use cadastre_core::{Claim, Pool, PoolKind, Range, list};
use cadastre_uses::{
    DEFAULT_SERVICE_CIDR, Feed, Index, ServiceCidr,
    cluster_ip::service_cidrs::{needed, objection, serves},
    feed::{Change, Record},
};
use serde_json::{Value, json};

use super::{
    bundle::Bundle,
    plan::{Plan, Step},
};
use crate::{
    api::Api,
    files::{Cursor, Place, Problems},
    manifest, names,
};

static SPEC: LazyLock<Value> = LazyLock::new(
    || json!({"type": "object", "required": ["cidrs"], "properties": {"cidrs": {"type": "array", "items": {"type": "string"}}}}),
);

#[derive(Debug)]
pub struct NewServiceCidr {
    pub place: Place,
    pub object: Value,
    cidr: ServiceCidr,
}

impl NewServiceCidr {
    /// As `kubectl get -o name` writes it.
    pub fn reference(&self) -> String {
        format!("servicecidr.networking.k8s.io/{}", self.cidr.name)
    }

    pub async fn create(&self, api: &Api, dry_run: bool) -> Result<()> {
        api.create(&collection(Feed::ServiceCidrs), &self.object, dry_run).await?;
        Ok(())
    }
}

pub fn read(bundle: &mut Bundle, at: &Cursor) {
    let before = bundle.problems.count();
    if at.value["apiVersion"] != manifest::SERVICE_CIDR_VERSION {
        at.get("apiVersion").blame(&mut bundle.problems, format!("it must be {}", manifest::SERVICE_CIDR_VERSION));
    }
    let (written, is_a_list) = (at.get("spec").get("cidrs"), bundle.spec(at, &SPEC)["cidrs"].is_array());
    let mut cidrs = Vec::new();
    for item in written.items() {
        let Some(range) = bundle.range(&item) else { continue };
        if range.prefix_len().is_none() || range.size() == 1 {
            item.blame(&mut bundle.problems, format!("{range} is not a CIDR; write one such as 10.100.0.0/24"));
        }
        cidrs.push(range);
    }
    let is_one_of_each = match cidrs[..] {
        [_] => true,
        [first, second] => first.family() != second.family(),
        _ => false,
    };
    if is_a_list && !is_one_of_each && bundle.problems.count() == before {
        written.blame(&mut bundle.problems, "it must have one CIDR, or one of each family");
    }
    let metadata = bundle.metadata(at, names::object_name);
    if bundle.problems.count() == before {
        let name = metadata["name"].as_str().unwrap_or_default().to_owned();
        let made_for = metadata["labels"][keys::MADE_FOR_POOL].as_str().map(Into::into);
        let object = manifest::portable_service_cidr(&metadata, &cidrs);
        let cidr = ServiceCidr { name, cidrs, ready: true, made_for };
        bundle.service_cidrs.push(NewServiceCidr { place: at.place(), object, cidr });
    }
}

/// Adds each accepted ServiceCIDR to the index, so that the pools and the claims are judged beside it.
pub fn add_to_plan(plan: &mut Plan, index: &mut Index, all: Vec<NewServiceCidr>, problems: &mut Problems) {
    for new in all {
        let ServiceCidr { name, cidrs, made_for, .. } = &new.cidr;
        if let Some(pool) = made_for {
            let place = &new.place;
            plan.warnings.push(format!("{place}: left out ServiceCIDR {name}, which Cadastre makes for pool {pool}"));
        } else if let Some((first, _)) = plan.service_cidrs.iter().find(|(first, _)| first.cidr.name == *name) {
            if !are_the_same(&first.cidr.cidrs, cidrs) {
                let problem = format!("ServiceCIDR {name} is also at {}, with other ranges; keep one", first.place);
                problems.add(new.place, problem);
            }
        } else {
            match step_for(index, &new.cidr) {
                Ok(step) => {
                    if step == Step::Create {
                        Change::Put(Record::ServiceCidr(new.cidr.clone().into())).apply_to(index);
                    }
                    plan.service_cidrs.push((new, step));
                }
                Err(problem) => problems.add(new.place, problem),
            }
        }
    }
}

fn are_the_same(first: &[Range], second: &[Range]) -> bool {
    first.len() == second.len() && first.iter().all(|range| second.contains(range))
}

fn step_for(index: &Index, new: &ServiceCidr) -> Result<Step, String> {
    let name = &new.name;
    let Some(old) = index.uses.services.cidrs().find(|old| old.name == *name) else {
        let why = new.cidrs.iter().find_map(|cidr| objection(index, *cidr));
        return why
            .map_or(Ok(Step::Create), |why| Err(format!("ServiceCIDR {name} cannot be made: {why}; leave it out")));
    };
    if !are_the_same(&old.cidrs, &new.cidrs) {
        let fixed_by = if name == DEFAULT_SERVICE_CIDR { "the API server's flags set" } else { "cannot be changed" };
        return Err(format!("ServiceCIDR {name} exists with {}, which {fixed_by}; rename this one", list(&old.cidrs)));
    }
    if !old.ready {
        return Err(format!("ServiceCIDR {name} is being deleted; rename this one, or import it once that is gone"));
    }
    Ok(Step::Keep)
}

/// Adds to the index the ServiceCIDRs that a replica will make for these pools.
pub fn foresee<'a>(index: &mut Index, pools: impl Iterator<Item = &'a Pool>) {
    for pool in pools.filter(|pool| pool.id.kind == PoolKind::Service) {
        let services = &index.uses.services;
        let mut cidrs = needed(services, pool);
        cidrs.retain(|cidr| objection(index, *cidr).is_none() && !services.cidrs().any(|old| serves(old, pool, *cidr)));
        if !cidrs.is_empty() {
            let (name, made_for) = (format!("for {}", pool.id), Some(pool.id.name.clone()));
            Change::Put(Record::ServiceCidr(ServiceCidr { name, cidrs, ready: true, made_for }.into())).apply_to(index);
        }
    }
}

/// Says so, if the claim is for a Service that would not get the address when it is created.
pub fn why_not_restored(index: &Index, claim: &Claim, assigns_cluster_ips: bool) -> Option<String> {
    let (address, services) = (claim.address, &index.uses.services);
    let owner = claim.owner.as_ref().filter(|_| claim.kind() == Some(PoolKind::Service))?;
    if index.live(owner).is_some_and(|live| live.holds(address)) {
        return None;
    }
    let mut ready = services.cidrs().filter(|cidr| cidr.ready).flat_map(|cidr| &cidr.cidrs);
    if !services.families().contains(&address.family()) {
        Some(format!("{owner} cannot get {address}: the cluster has no {} Services", address.family()))
    } else if !ready.any(|cidr| cidr.hosts().is_some_and(|hosts| hosts.contains(address))) {
        Some(format!(
            "{owner} cannot get {address}: no ServiceCIDR allows it; create one before you create the Service"
        ))
    } else if !assigns_cluster_ips {
        Some("Cadastre does not assign to Services here, so only one that names its clusterIP gets its address again; first set the chart's services.mode=enforce".into())
    } else {
        None
    }
}

/// A ServiceCIDR widens the default range of every namespace, so the chart's roles do not allow making one.
pub async fn require_right(api: &Api, plan: &Plan) -> Result<()> {
    let missing = plan.service_cidrs.iter().filter(|(_, step)| *step == Step::Create);
    let names = list(missing.map(|(new, _)| &new.cidr.name));
    let create = json!({"group": "networking.k8s.io", "resource": "servicecidrs", "verb": "create"});
    ensure!(
        names.is_empty() || api.may(create).await,
        "permission denied: you cannot create ServiceCIDRs, and cadastre-editor does not allow that; ask a cluster administrator to run this import, or first to create ServiceCIDR {names} from the file"
    );
    Ok(())
}
