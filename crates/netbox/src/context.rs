//! What the two loops and the metrics share.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use cadastre_cluster::{ApiServer, Health, TIMEOUT, bounded};
use cadastre_core::{Kind, PoolKind};
use cadastre_ledger::Settings;
use cadastre_uses::{Feed, Ledger};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::sync::watch;

use crate::{
    client::NetBox,
    mark::{Author, stamp},
    options::Options,
    publish, ranges,
};

/// All that decides what is used and what is free. Pods come last, since which of them matter depends on the pools.
pub const FEEDS: [Feed; 9] = [
    Feed::Pools(PoolKind::Node),
    Feed::Pools(PoolKind::Service),
    Feed::Pools(PoolKind::Pod),
    Feed::Pools(PoolKind::LoadBalancer),
    Feed::Claims,
    Feed::ServiceCidrs,
    Feed::Owners(Kind::Node),
    Feed::Owners(Kind::Service),
    Feed::Owners(Kind::Pod),
];

/// While a watch has been broken for longer, nothing is written to NetBox.
const STALE_AFTER: Duration = Duration::from_secs(5);

pub struct Context {
    pub options: Options,
    pub client: Client,
    /// Only its index is used: this program has no right to write a claim.
    pub ledger: Ledger,
    pub health: Health,
    pub netbox: NetBox,
    /// What each loop last found. The first is `None` until NetBox has been asked.
    pub ranges: watch::Sender<Option<Arc<ranges::Report>>>,
    pub publishing: watch::Sender<publish::Report>,
    stamp: OnceLock<String>,
}

impl Context {
    pub fn new(client: Client, netbox: NetBox, options: Options) -> Self {
        let (health, ranges, publishing, stamp) = Default::default();
        Self { ledger: empty_ledger(&client), options, client, netbox, health, ranges, publishing, stamp }
    }

    /// This cluster, as its marks name it. The stamp is empty until it has been read.
    pub fn author(&self) -> Author {
        Author { name: self.options.cluster_name.clone(), stamp: self.stamp.get().cloned().unwrap_or_default() }
    }

    pub async fn read_cluster_stamp(&self) {
        let read = || async {
            let namespace = bounded(TIMEOUT, Api::<Namespace>::all(self.client.clone()).get("kube-system")).await?;
            Ok::<_, kube::Error>(namespace.metadata.uid.unwrap_or_default())
        };
        let logged = |error: &kube::Error, _| tracing::warn!(%error, "cannot read the namespace kube-system");
        let uid = read.retry(self.back_off()).notify(logged).await.unwrap_or_default();
        self.stamp.get_or_init(|| stamp(&uid));
    }

    pub fn back_off(&self) -> ExponentialBuilder {
        let longest = self.options.interval;
        let first = Duration::from_millis(500).min(longest);
        ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).with_jitter().without_max_times()
    }

    /// Why the index cannot be relied on, if it cannot.
    pub fn staleness(&self) -> Option<String> {
        let is_behind = self.ledger.read(|index| index.uses.coverage.is_behind());
        self.health.trouble(STALE_AFTER).or(is_behind.then(|| "the pods are being listed".into()))
    }

    pub async fn until_current(&self) {
        while self.staleness().is_some() {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

pub fn empty_ledger(client: &Client) -> Ledger {
    Ledger::new(Arc::new(ApiServer::new(client.clone())), Settings::default(), Vec::new())
}
