//! What admission, the controllers and the probes share.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cadastre_cluster::{ApiServer, Health};
use cadastre_ledger::{Settings, Subscriber};
use cadastre_uses::{Ledger, survey::Findings};

use crate::{
    callers::Callers, guard::GuardKeeper, history::History, metrics::Metrics, options::Options, output::Output,
    tls::Tls,
};

pub struct Context {
    pub options: Options,
    pub client: kube::Client,
    pub ledger: Ledger,
    pub health: Health,
    pub callers: Callers,
    pub guard: GuardKeeper,
    pub findings: Findings,
    pub history: History,
    pub metrics: Arc<Metrics>,
    pub output: Option<Arc<Output>>,
    /// It is set once the replica has begun to serve.
    pub tls: OnceLock<Tls>,
    pub is_draining: AtomicBool,
}

impl Context {
    pub fn new(client: kube::Client, options: Options, output: Option<Arc<Output>>) -> Self {
        let settings = Settings {
            grace: options.claim_grace,
            quarantine: options.pod_quarantine,
            most_pending_per_requester: options.max_pending_per_requester.get(),
            ..Settings::default()
        };
        let metrics = Arc::new(Metrics::new());
        let subscribers =
            output.iter().map(|output| output.clone() as _).chain([metrics.clone() as Arc<dyn Subscriber>]);
        let ledger = Ledger::new(Arc::new(ApiServer::new(client.clone())), settings, subscribers.collect());
        ledger.update(|index| index.uses.assigns_node_blocks = options.for_uses().assigns_node_blocks);
        let (health, findings, history, tls, is_draining) = Default::default();
        let (callers, guard) = (Callers::new(&options.server), GuardKeeper::new(&client, &options.namespace));
        Self { options, client, ledger, health, callers, guard, findings, history, metrics, output, tls, is_draining }
    }

    /// Why the replica should get no calls, if it should not.
    pub fn unready_because(&self) -> Option<String> {
        if self.is_draining.load(Ordering::Relaxed) {
            Some("shutting down".into())
        } else if self.tls.get().is_none() {
            Some(
                self.health
                    .trouble(Duration::ZERO)
                    .map_or("starting".into(), |trouble| format!("starting, and {trouble}")),
            )
        } else {
            self.health.trouble(self.options.stale_after)
        }
    }
}
