//! The loop that keeps the Secret, the CA bundle and the served certificate in step.
//!
//! Watches only wake it. Each round reads live and writes under a precondition, so replicas need no leader.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures::stream::{StreamExt, select_all};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ObjectMeta, Patch, PatchParams, PostParams};
use parking_lot::RwLock;
use tokio::time::{sleep, timeout};

use super::bundle::{Bundle, Retirement};
use super::configurations::{self, Configurations, NAME};
use super::issue::Wanted;
use super::options::{Mode, Options};
use super::pair::{Pair, SecretData, Tls};
use crate::wake::changes;

/// Long enough for Helm to finish making our roles, or cert-manager our Secret.
const START_TIMEOUT: Duration = Duration::from_mins(1);
/// At start no older certificate can be served meanwhile, so the API servers get only this long to see the CA.
const START_SETTLE: Duration = Duration::from_millis(300);
/// Rounds come at least this often. It is also how long API servers get to see a new CA before we serve under it.
const LONGEST_PERIOD: Duration = Duration::from_secs(30);
/// Bounds the rate of writes if something else keeps undoing ours.
const SHORTEST_PERIOD: Duration = Duration::from_millis(100);
const ROUND_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(1);
/// One round answers all the changes that came during the last, up to this many.
const CHANGES_PER_ROUND: usize = 64;

pub struct Keeper {
    client: kube::Client,
    secrets: Api<Secret>,
    namespace: String,
    options: Options,
    served: Option<Tls>,
    /// CAs that are published but not served under yet, and since when.
    introduced: Option<(Bundle, Instant)>,
    retirement: Retirement,
}

impl Keeper {
    pub fn new(client: kube::Client, namespace: &str, options: Options) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), namespace),
            client,
            namespace: namespace.to_owned(),
            options,
            served: None,
            introduced: None,
            retirement: Retirement::default(),
        }
    }

    pub async fn first_certificate(&mut self) -> anyhow::Result<Tls> {
        let started = Instant::now();
        loop {
            match self.round().await {
                Ok(tls) => {
                    sleep(START_SETTLE).await;
                    return Ok(tls);
                }
                Err(error) if started.elapsed() > START_TIMEOUT => {
                    return Err(error.context("no certificate to serve"));
                }
                Err(error) if lost_race(&error) => sleep(SHORTEST_PERIOD).await,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "no certificate to serve yet");
                    sleep(RETRY).await;
                }
            }
        }
    }

    pub async fn keep_fresh(mut self) {
        let secret = changes(self.secrets.clone(), &self.options.tls_secret);
        let [mutating, validating] = configurations::apis(&self.client).map(|api| changes(api, NAME));
        let mut changes = select_all([secret, mutating, validating]).ready_chunks(CHANGES_PER_ROUND);
        let period = self.period();
        let backoff =
            ExponentialBuilder::new().with_min_delay(RETRY.min(period)).with_max_delay(period).without_max_times();
        let mut retries = backoff.build();
        loop {
            let pause = match self.round().await {
                Ok(_) => {
                    retries = backoff.build();
                    period
                }
                Err(error) if lost_race(&error) => Duration::ZERO,
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "keeping the current certificate");
                    retries.next().unwrap_or(period)
                }
            };
            sleep(SHORTEST_PERIOD).await;
            let _ = timeout(pause, changes.next()).await;
        }
    }

    /// Renewal leaves a third of a life, which must cover noticing it and introducing a CA: three periods.
    fn period(&self) -> Duration {
        let Options { cert_lifetime, ca_lifetime, ca_overlap, .. } = self.options;
        (cert_lifetime.min(ca_lifetime).min(ca_overlap) / 20).min(LONGEST_PERIOD)
    }

    async fn round(&mut self) -> anyhow::Result<Tls> {
        timeout(ROUND_TIMEOUT, self.reconcile()).await.context("the API server did not answer")?
    }

    async fn reconcile(&mut self) -> anyhow::Result<Tls> {
        let configurations = Configurations::read(&self.client).await?;
        let candidate = self.candidate(&configurations).await;
        let served = self.served.as_ref().map(|tls| tls.0.read().clone());
        // Also when the Secret is bad: the bundle may have been wiped, and what we serve must stay trusted.
        let needed: Bundle = candidate.iter().chain(&served).flat_map(|pair| pair.cas.iter()).collect();
        if self.options.tls_mode != Mode::External && !needed.is_empty() {
            let overlap = self.options.ca_overlap;
            let bundle = self.retirement.next_bundle(&configurations.bundle(), &needed, overlap, Instant::now());
            configurations.publish(&bundle).await?;
        }
        let name = &self.options.tls_secret;
        let candidate = candidate.with_context(|| format!("Secret {}/{name}", self.namespace))?;
        let change_over = served.is_none_or(|served| self.may_replace(&served, &candidate));
        let tls = self.served.get_or_insert_with(|| Tls(Arc::new(RwLock::new(candidate.clone()))));
        if change_over {
            tracing::info!(expires_at = candidate.validity.not_after, "serving a new certificate");
            *tls.0.write() = candidate;
        }
        Ok(tls.clone())
    }

    fn may_replace(&mut self, served: &Pair, candidate: &Pair) -> bool {
        let already_trusted = self.options.tls_mode == Mode::External || candidate.cas == served.cas;
        if already_trusted || served.validity.not_after < now() {
            self.introduced = None;
            return !candidate.same_as(served);
        }
        match &self.introduced {
            Some((cas, since)) if *cas == candidate.cas => since.elapsed() >= self.period(),
            _ => {
                self.introduced = Some((candidate.cas.clone(), Instant::now()));
                false
            }
        }
    }

    /// The pair in the Secret, renewed first if that is our job, provided that the API server would accept it.
    async fn candidate(&self, configurations: &Configurations) -> anyhow::Result<Pair> {
        let secret = self.secrets.get_opt(&self.options.tls_secret).await?;
        let data = match self.options.tls_mode {
            Mode::SelfManaged => self.renew(secret.unwrap_or_default(), configurations).await?,
            Mode::Secret | Mode::External => secret.context("it does not exist")?.data.unwrap_or_default(),
        };
        let pair = Pair::read(&data)?;
        if self.options.tls_mode == Mode::External {
            pair.verify(&configurations.hosts(), &configurations.bundle(), now())?;
        } else {
            ensure!(!pair.cas.is_empty(), "ca.crt holds no PEM certificate; add it, or set tls.caBundle in the chart");
            pair.verify(&configurations.hosts(), &pair.cas, now())?;
        }
        Ok(pair)
    }

    async fn renew(&self, mut secret: Secret, configurations: &Configurations) -> anyhow::Result<SecretData> {
        let mut hosts = configurations.hosts();
        hosts.insert(format!("{NAME}.{}.svc", self.namespace));
        let wanted = Wanted { hosts, cert_lifetime: self.options.cert_lifetime, ca_lifetime: self.options.ca_lifetime };
        let current = secret.data.take().unwrap_or_default();
        let Some(renewed) = wanted.renewal(&current, now())? else { return Ok(current) };
        secret.data = Some(renewed.clone());
        let name = &self.options.tls_secret;
        if secret.metadata.resource_version.is_some() {
            self.secrets.replace(name, &PostParams::default(), &secret).await?;
        } else {
            // RBAC can limit an apply to one name, but not a POST. Under a manager of its own, an apply conflicts
            // with a Secret that another replica has just made, so the first one wins here too.
            secret.metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
            secret.type_ = Some("kubernetes.io/tls".to_owned());
            let manager = format!("{NAME}-{:016x}", fastrand::u64(..));
            self.secrets.patch(name, &PatchParams::apply(&manager), &Patch::Apply(&secret)).await?;
        }
        tracing::info!(secret = name, "issued a certificate");
        Ok(renewed)
    }
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

fn lost_race(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
