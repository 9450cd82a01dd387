//! `kubectl ipam export`

mod their_pools;

use anyhow::{Result, ensure};
use cadastre_api::IPHistoryPage;
use cadastre_cluster::collection;
use cadastre_core::{Claim, ClaimState, Family, Policy, Pool, PoolId, PoolKind, Range, RangeSet};
use cadastre_history::store::{Export, Question, Subject};
use cadastre_uses::{DEFAULT_SERVICE_CIDR, Feed, Index, ServiceCidr};
use serde_json::{Value, json};

use self::their_pools::Wanted;
use super::{Outcome, pools::selectors};
use crate::{
    balancers::Keeper,
    connection::Connection,
    entry::{Entry, claim_json},
    history, manifest,
    names::PoolName,
    output::{self, Encoding, FormatParser},
    session::{ADDRESS_SPACE, Session},
};

const FORMATS: FormatParser<Format> = FormatParser {
    named: &[
        ("yaml", Format::Ours(Encoding::Yaml)),
        ("json", Format::Ours(Encoding::Json)),
        ("galaxy", Format::Galaxy),
        ("load-balancer", Format::LoadBalancer),
        ("metallb", Format::Metallb),
        ("cilium", Format::Cilium),
        ("calico", Format::Calico),
    ],
    template: |template| Format::Ours(Encoding::Template(template)),
};

#[derive(Clone, Copy)]
enum Format {
    Ours(Encoding),
    Galaxy,
    LoadBalancer,
    Metallb,
    Cilium,
    Calico,
}

/// Write pools and claims for `import`, or the pools that Galaxy or a load balancer needs
///
/// Has every address that is in use, held or reserved, the ServiceCIDRs that were made by hand, and
/// nothing that is tied to this cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam export > cadastre.yaml
  kubectl ipam export --history > backup.yaml
  kubectl ipam export team-a --pools-only
  kubectl ipam export -o galaxy
  kubectl ipam export -o load-balancer | kubectl apply -f -
  kubectl ipam export lb/edge -o metallb -n metallb-system")]
pub struct Args {
    /// Only these pools, the claims in them, and the ServiceCIDRs that they need
    #[arg(value_name = "POOL")]
    pools: Vec<PoolName>,
    /// Leave out the claims
    #[arg(long)]
    pools_only: bool,
    /// Add the history, or with POOLs that of their ranges
    #[arg(long)]
    history: bool,
    /// Output format; `galaxy` is the JSON in Galaxy's ConfigMap. `metallb`, `cilium` and `calico` are that load
    /// balancer's own pools, in manual mode, and `load-balancer` is whichever each pool delivers to
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml", alias = "format", value_parser = FORMATS)]
    output: Format,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let is_our_format = matches!(self.output, Format::Ours(_));
        ensure!(is_our_format || !self.history, "only the formats yaml and json can carry the history");
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        let named = self.pools.iter().map(|name| Ok(session.pool(name)?.id.clone())).collect::<Result<Vec<_>>>()?;
        let index = session.index();
        let pools = index.layout().pools().iter().filter(|pool| named.is_empty() || named.contains(&pool.id));
        let pools = pools.filter(|pool| {
            let why = pool.closed_because().filter(|_| pool.draining || pool.fault.is_some());
            why.map(|why| output::warn(format!("left out {}, which {why}", pool.id))).is_none()
        });
        let keeper = match self.output {
            Format::Metallb => Some(Keeper::MetalLb),
            Format::Cilium => Some(Keeper::Cilium),
            Format::Calico => Some(Keeper::Calico),
            Format::Ours(_) | Format::Galaxy | Format::LoadBalancer => None,
        };
        if keeper.is_some() || matches!(self.output, Format::LoadBalancer) {
            let wanted = Wanted { keeper, is_named: !named.is_empty(), namespace: connection.namespace.as_deref() };
            let manifests = their_pools::manifests(&session, pools.map(AsRef::as_ref).collect(), wanted).await?;
            output::print_documents(Encoding::Yaml, manifests)?;
            return Ok(Outcome::Done);
        }
        if let Format::Galaxy = self.output {
            let pools = pools.filter(|pool| pool.id.kind == PoolKind::Pod).filter_map(|pool| for_galaxy(&index, pool));
            output::print_object(Encoding::Json, &pools.collect())?;
            return Ok(Outcome::Done);
        }
        let is_named = |entry: &Entry| named.is_empty() || entry.pool.as_ref().is_some_and(|pool| named.contains(pool));
        let claims = if self.pools_only { Vec::new() } else { lasting(Entry::all(&index).filter(is_named)) };
        let service_cidrs = service_cidrs(&session, &named).await?;
        let objects = pools.map(|pool| {
            let mut object = manifest::portable(session.pool_object(&pool.id));
            if let Some(drawn) = index.uses.pools.get(&pool.id).and_then(|record| record.status.portable()) {
                object["status"] = json!(drawn);
            }
            object
        });
        let objects = service_cidrs.into_iter().chain(objects).chain(claims.iter().map(claim_json));
        let objects = objects.chain(if self.history { history_pages(&session, &named).await? } else { Vec::new() });
        match self.output {
            Format::Ours(encoding) if encoding != Encoding::Yaml => {
                output::print_object(encoding, &output::list_object(objects))?;
            }
            _ => output::print_documents(Encoding::Yaml, objects)?,
        }
        Ok(Outcome::Done)
    }
}

async fn history_pages(session: &Session, named: &[PoolId]) -> Result<Vec<Value>> {
    let mut question = Question::EVERYTHING;
    if !named.is_empty() {
        let layout = session.index().layout().clone();
        let pools = layout.pools().iter().filter(|pool| named.contains(&pool.id));
        question.subject = Subject::Addresses(pools.flat_map(|pool| pool.ranges.iter()).collect());
    }
    let pages = Export::pages(&history::read(&session.api, &question).await?).into_iter().enumerate();
    Ok(pages.map(|(number, spec)| json!(IPHistoryPage::new(&format!("export-{number}"), spec))).collect())
}

/// The ServiceCIDRs that neither the API server nor Cadastre would make again. If pools are named, only theirs.
async fn service_cidrs(session: &Session, named: &[PoolId]) -> Result<Vec<Value>> {
    let index = session.index();
    let (own, others): (Vec<_>, Vec<_>) =
        index.uses.services.cidrs().partition(|cidr| cidr.name == DEFAULT_SERVICE_CIDR);
    let pools = index.layout().pools_of(PoolKind::Service).filter(|pool| named.contains(&pool.id));
    let pooled: RangeSet = pools.flat_map(|pool| pool.ranges.iter()).collect();
    let uncovered = pooled.without(&own.iter().flat_map(|cidr| cidr.cidrs.iter().copied()).collect());
    let is_needed = |cidr: &ServiceCidr| named.is_empty() || cidr.cidrs.iter().any(|range| uncovered.overlaps(*range));

    let mut manifests = Vec::new();
    for cidr in others.into_iter().filter(|cidr| cidr.made_for.is_none() && is_needed(cidr)) {
        // The index does not keep its labels.
        match session.api.get(&collection(Feed::ServiceCidrs), &cidr.name).await?.filter(|_| cidr.ready) {
            Some(object) => manifests.push(manifest::portable_service_cidr(&object["metadata"], &cidr.cidrs)),
            None => output::warn(format!(
                "left out ServiceCIDR {}, which is being deleted, so a restore may not give its Services their addresses",
                cidr.name
            )),
        }
    }
    Ok(manifests)
}

/// The claims worth restoring. None overlaps another, or the file could not be imported.
fn lasting(entries: impl Iterator<Item = Entry>) -> Vec<Claim> {
    let is_leaving = |entry: &Entry| entry.claim.release_requested && entry.state != ClaimState::InUse;
    // An ordinary pod never asks for its address, so that claim would wait for ever.
    let is_chance = |claim: &Claim| claim.is_found() && claim.policy == Policy::OnDelete;
    let mut entries: Vec<_> = entries
        .filter(|entry| entry.state != ClaimState::Pending && !is_leaving(entry) && !is_chance(&entry.claim))
        .collect();
    entries.sort_by_key(|entry| entry.state != ClaimState::InUse);
    let (mut taken, mut claims) = (RangeSet::default(), Vec::new());
    for Entry { claim, pool, .. } in entries {
        let address = claim.address;
        if taken.overlaps(address) {
            output::warn(format!(
                "left out {address} of {}, which another has too; see `kubectl ipam check`",
                claim.holder()
            ));
            continue;
        }
        taken.insert(address);
        claims.push(manifest::portable_claim(Claim { pool: pool.map(|pool| pool.name.into()), ..claim }));
    }
    claims.sort_by_key(|claim| claim.address);
    claims
}

fn for_galaxy(index: &Index, pool: &Pool) -> Option<Value> {
    let (id, rules) = (&pool.id, pool.pod_rules()?);
    let source = index.layout().sources_of(Some(id)).find(|source| source.family == Family::V4 && source.capacity > 0);
    let mut node_subnets: Vec<_> =
        rules.node_subnets.of_family(Family::V4).flat_map(Range::cidrs).map(|cidr| cidr.to_string()).collect();
    if rules.node_subnets.is_empty() {
        node_subnets.push("0.0.0.0/0".into());
    }
    let (Some(source), Some(gateway), false) = (source, rules.gateway, node_subnets.is_empty()) else {
        output::warn(format!("left out {id}: Galaxy needs IPv4 addresses, IPv4 node subnets and a gateway"));
        return None;
    };
    if pool.disabled || !selectors(pool).is_empty() {
        output::warn(format!("Galaxy cannot disable a pool or select its pods, so it would give {id} to any pod"));
    }
    let written = |range: Range| match range.size() {
        1 => range.to_string(),
        _ => format!("{}~{}", range.first_ip(), range.last_ip()),
    };
    let mut object = json!({
        "nodeSubnets": node_subnets,
        "ips": source.usable.iter().map(written).collect::<Vec<_>>(),
        "subnet": manifest::cidr(rules.subnet?),
        "gateway": gateway.to_string(),
    });
    if let Some(vlan) = rules.vlan {
        object["vlan"] = vlan.into();
    }
    Some(object)
}
