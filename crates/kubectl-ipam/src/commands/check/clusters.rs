//! `check --contexts`: the ranges that two clusters share.

use anyhow::{Context, Result, ensure};
use cadastre_api::keys;
use cadastre_core::{Kind, PoolKind, RangeSet, list};
use cadastre_uses::{Feed, Index};

use super::finding::{
    Finding,
    Severity::{Error, Note, Warning},
};
use crate::{
    api::NO_LIMIT,
    connection::Connection,
    output,
    session::{POOLS, Session},
};

const MOST_RUNS_NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Contexts {
    /// Compare these clusters' ranges with each other, in place of auditing one
    #[arg(long, value_name = "CONTEXT", value_delimiter = ',', conflicts_with_all = ["fix", "all_contexts"])]
    contexts: Vec<String>,
    /// The same for every context in the kubeconfig
    #[arg(long, conflicts_with = "fix")]
    all_contexts: bool,
}

pub struct Comparison {
    pub found: Vec<Finding>,
    pub clusters: usize,
    pub pools: usize,
    /// The contexts whose ranges are not known.
    pub unreached: Vec<String>,
}

impl Contexts {
    pub fn are_given(&self) -> bool {
        self.all_contexts || !self.contexts.is_empty()
    }

    pub async fn compare(&self, connection: &Connection) -> Result<Comparison> {
        ensure!(
            !connection.names_a_cluster(),
            "--context and --cluster name one cluster; leave them out to compare several"
        );
        let given = self.contexts.iter().map(|name| name.trim().to_owned()).filter(|name| !name.is_empty());
        let names = crate::manifest::distinct(if self.all_contexts { connection.contexts()? } else { given.collect() });
        ensure!(!names.is_empty(), "there is no context to check; see `kubectl config get-contexts`");
        let read =
            output::with_counter("Reading the clusters", names.iter().map(|name| Cluster::read(connection, name)))
                .await;

        let (mut found, mut unreached, mut clusters) = (Vec::new(), Vec::new(), Vec::<Cluster>::new());
        for (name, cluster) in names.into_iter().zip(read) {
            match cluster {
                Ok(cluster) => match clusters.iter().find(|known| known.identity == cluster.identity) {
                    Some(first) => {
                        let message = format!("the contexts {} and {name} lead to one cluster", first.context);
                        found.push(Note.finding("SameCluster", message, "nothing; it is counted once"));
                    }
                    None => clusters.push(cluster),
                },
                Err(error) => {
                    let advice = "its ranges were not compared; see that `kubectl ipam pools --context` works with it";
                    found.push(Error.finding(
                        "ClusterUnreachable",
                        format!("could not reach {name}: {error:#}"),
                        advice,
                    ));
                    unreached.push(name);
                }
            }
        }
        if clusters.len() < 2 {
            found.push(Note.finding("NotChecked", "there are no two clusters to compare", "name more contexts"));
        }
        for (place, first) in clusters.iter().enumerate() {
            found.extend(clusters[place + 1..].iter().flat_map(|second| shared(first, second)));
        }
        found.sort_by_key(|finding| (finding.severity, finding.reason));
        Ok(Comparison { found, unreached, clusters: clusters.len(), pools: clusters.iter().map(|it| it.pools).sum() })
    }
}

struct Cluster {
    context: String,
    /// Two contexts may be two users of one cluster.
    identity: String,
    pools: usize,
    parts: Vec<Part>,
}

/// Addresses that a cluster gives out for one reason.
struct Part {
    name: String,
    ranges: RangeSet,
    /// Many clusters have these addresses on purpose, since they are not routed.
    is_private: bool,
}

impl Cluster {
    async fn read(connection: &Connection, context: &str) -> Result<Self> {
        let Session { api, ledger, .. } = Session::connect(&connection.to_context(context)).await?;
        for feed in [Feed::ServiceCidrs, Feed::Owners(Kind::Node)].into_iter().chain(POOLS) {
            let listed = cadastre_cluster::list(api.client(), &ledger, feed, NO_LIMIT).await;
            // A cluster without Cadastre still has its nodes' blocks.
            if let Some(error) = listed
                .err()
                .map(|error| api.failure(error))
                .filter(|error| !error.is_not_found() || feed == Feed::Owners(Kind::Node))
            {
                return Err(error).with_context(|| format!("listing {feed}"));
            }
        }
        let system = api.get("/api/v1/namespaces", "kube-system").await.ok().flatten().unwrap_or_default();
        let identity = system["metadata"]["uid"].as_str().unwrap_or(api.server()).to_owned();
        Ok(ledger.read(|index| Self {
            context: context.into(),
            identity,
            pools: index.uses.pools.len(),
            parts: parts_of(index),
        }))
    }
}

fn parts_of(index: &Index) -> Vec<Part> {
    let (mut parts, mut pooled) = (Vec::new(), RangeSet::default());
    for record in index.uses.pools.values() {
        let (pool, mut annotations) = (&record.pool, record.metadata.annotations.iter().flatten());
        let is_private = annotations.any(|(key, value)| key == keys::NETBOX && value == "ignore");
        let ranges = pool.ranges.without(&pool.exclude);
        pooled.extend(ranges.iter());
        parts.push(Part { name: pool.id.to_string(), ranges, is_private });
    }
    for cidr in index.uses.services.cidrs().filter(|cidr| cidr.made_for.is_none()) {
        let ranges = cidr.cidrs.iter().copied().collect::<RangeSet>().without(&pooled);
        parts.push(Part { name: format!("ServiceCIDR {}", cidr.name), ranges, is_private: true });
    }
    let blocks: RangeSet = index.live_of(PoolKind::Node).flat_map(|node| node.addresses.iter().copied()).collect();
    parts.push(Part { name: "the nodes' podCIDRs".into(), ranges: blocks.without(&pooled), is_private: false });
    parts
}

fn shared(first: &Cluster, second: &Cluster) -> Vec<Finding> {
    let pairs = first.parts.iter().flat_map(|ours| second.parts.iter().map(move |theirs| (ours, theirs)));
    let findings = pairs.filter_map(|(ours, theirs)| {
        let common = Some(ours.ranges.intersection(&theirs.ranges)).filter(|common| !common.is_empty())?;
        let more = Some(common.iter().skip(MOST_RUNS_NAMED).count()).filter(|more| *more > 0);
        let message = format!(
            "{}{} is in {} of {} and in {} of {}",
            list(common.iter().take(MOST_RUNS_NAMED)),
            more.map(|more| format!(" and {more} more")).unwrap_or_default(),
            ours.name,
            first.context,
            theirs.name,
            second.context
        );
        Some(if ours.is_private && theirs.is_private {
            Warning.finding("SharedPrivateRange", message, "nothing, unless these addresses are to be routed between the clusters")
        } else {
            let advice = "exclude it in one with `kubectl ipam add-range --exclude`, which refuses while it is in use; or disable that pool, add another, and let its owners move";
            Error.finding("SharedRange", message, advice)
        })
    });
    findings.collect()
}
