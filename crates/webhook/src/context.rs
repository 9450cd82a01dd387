//! What admission, the controllers and the probes share.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use cadastre_ledger::{
    Ledger, Settings,
    cluster::{ApiServer, Health},
};

use crate::{
    audit,
    metrics::Metrics,
    options::{Mode, Options},
    tls::Tls,
};

pub struct Context {
    pub options: Options,
    pub ledger: Ledger<ApiServer>,
    pub health: Health,
    pub metrics: Arc<Metrics>,
    /// Set once the replica has begun to serve.
    pub tls: OnceLock<Tls>,
    draining: AtomicBool,
}

impl Context {
    pub fn new(client: kube::Client, options: Options) -> Self {
        let settings = Settings {
            grace: options.claim_grace,
            quarantine: options.pod_quarantine,
            most_pending_per_requester: options.max_pending_per_requester.get(),
            assigns_node_blocks: options.node_mode == Mode::Enforce,
            ..Settings::default()
        };
        let metrics = Arc::new(Metrics::new());
        let counted = metrics.clone();
        let ledger = Ledger::new(ApiServer::new(client), settings).with_journal(move |action, claim, layout| {
            counted.count(action, claim, layout);
            audit::write(action, claim);
        });
        Self {
            options,
            ledger,
            health: Health::default(),
            metrics,
            tls: OnceLock::new(),
            draining: AtomicBool::new(false),
        }
    }

    pub fn client(&self) -> kube::Client {
        self.ledger.store().client().clone()
    }

    pub fn start_serving(&self, tls: Tls) {
        self.tls.get_or_init(|| tls);
    }

    pub fn stop_serving(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    /// Why the replica should get no calls, if it should not.
    pub fn unready_because(&self) -> Option<String> {
        let broken = self.health.stalest();
        if self.draining.load(Ordering::Relaxed) {
            Some("shutting down".into())
        } else if self.tls.get().is_none() {
            Some(broken.map_or("starting".into(), |(feed, _)| format!("starting, and cannot list {feed:?}")))
        } else {
            let (feed, broken_for) = broken.filter(|(_, broken_for)| *broken_for > self.options.stale_after)?;
            Some(format!("stale: the watch on {feed:?} has been broken for {}s", broken_for.as_secs()))
        }
    }
}
