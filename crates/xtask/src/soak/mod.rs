//! Churn under faults on a real control plane. `docs/development/soak.md` describes it.

mod checker;
mod churn;
mod claims;
mod commands;
mod edits;
mod ending;
mod faults;
mod history;
mod holds;
mod hostile;
mod objects;
mod outage;
mod proxy;
mod servers;
mod tally;
mod wide;
mod workloads;

use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cadastre_testkit::{Cadastre, Cluster, NAMESPACE, User, workspace};
use futures::TryStreamExt;
use futures::future::join_all;
use humantime::{format_duration, parse_duration};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SetOnce, watch};
use tokio::time::{Instant, sleep, timeout};

use self::checker::Checker;
use self::claims::Claims;
use self::faults::Fault;
use self::history::Tenures;
use self::objects::{Kind, ROOM};
use self::proxy::{Proxy, Trouble, WatchLog};
use self::servers::Servers;
use self::tally::Tally;
use crate::etcd::{Entry, Etcd};

const REPLICAS: usize = 3;
/// With no limit, a slow machine times every request out, and the retries keep it that way.
const REQUESTS_AT_ONCE: usize = 8;
/// How much longer than asked a run may go on, on a slow machine, to do its least work.
const OVERTIME: Duration = Duration::from_mins(2);
const SHORTEST_GRACE: Duration = Duration::from_secs(6);

/// JSON, so that the checker can read what etcd holds. Kubernetes 1.33 also records ClusterIPs in a bitmap, in
/// which a killed API server leaves entries that nothing can see or remove.
const API_SERVER_FLAGS: [&str; 2] =
    ["--storage-media-type=application/json", "--feature-gates=DisableAllocatorDualWrite=true"];

#[derive(clap::Args)]
pub struct Args {
    /// How long to churn
    #[arg(long, default_value = "3m", value_parser = parse_duration)]
    duration: Duration,
    /// Fixes the clients' choices and the order of the faults, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The replicas' claim grace. Requests time out after two thirds of it, which keeps a short one safe
    #[arg(long, value_name = "DURATION", default_value = "40s", value_parser = parse_duration)]
    claim_grace: Duration,
    /// About how many objects to create each second while nothing is failing
    #[arg(long, default_value = "15")]
    rate: NonZeroU32,
    /// Only the churn and its faults, on one API server. The other parts need minutes
    #[arg(long)]
    narrow: bool,
}

/// What the clients, the faults and the checker share.
struct Soak {
    is_wide: bool,
    duration: Duration,
    began: OnceLock<Instant>,
    grace: Duration,
    request_timeout: Duration,
    /// How long an object lives on average.
    lifetime: Duration,
    /// The longest time between two faults of a series.
    calm: Duration,
    etcd: Etcd,
    checker: Mutex<Checker>,
    claims: Mutex<Claims>,
    tenures: Mutex<Tenures>,
    /// When the API server made its own Service. That is before the checker's watch, which would date it late.
    cluster_created: i64,
    /// What a client found wrong in a reply, such as a duplicate that only the API server kept from being stored.
    objection: SetOnce<String>,
    servers: Servers,
    watches: [Arc<WatchLog>; REPLICAS],
    /// Whether a replica is stopped by SIGSTOP.
    paused: watch::Sender<bool>,
    /// When the load balancers' pool was deleted, for as long as it drains.
    draining_since: Mutex<Option<Instant>>,
    /// What the wide parts have done.
    events: Tally,
    faults: Tally,
    requests: Tally,
    turns: Semaphore,
    stopping: watch::Sender<bool>,
}

pub async fn run(args: &Args) -> Result<()> {
    ensure!(
        args.claim_grace >= SHORTEST_GRACE,
        "--claim-grace must be {SHORTEST_GRACE:?} or more, or requests time out"
    );
    if std::env::var_os(workspace::BUILD_DIR_VARIABLE).is_none() {
        crate::cargo::build_programs()?;
    }
    let seed = args.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("Soaking for {} with seed {seed}.", format_duration(args.duration));
    let mut random = fastrand::Rng::with_seed(seed);

    let options = Cluster::options().api_server_flags(API_SERVER_FLAGS).quiet();
    let mut cluster = if args.narrow { options } else { workloads::with_controllers(options) }.start().await?;
    let soak = Soak::new(args, &mut cluster).await?;
    let (mut cadastre, proxies) = soak.install(&cluster, &mut random).await?;
    let admin = User::clone(&cluster);

    let mut objection = pin!(soak.first_objection());
    let work = async {
        soak.churn(&mut cluster, &mut cadastre, &proxies, random).await?;
        println!("\nRequests:\n{}\nFaults:\n{}", soak.requests, soak.faults);
        if soak.is_wide {
            println!("Events:\n{}", soak.events);
        }
        println!("{}.", soak.progress());
        if let Some(shortfall) = soak.shortfall() {
            return Err(anyhow!("the run proves too little: {shortfall}"));
        }
        hostile::check_and_clear(&soak, &admin).await?;
        if soak.is_wide {
            wide::clear(&soak, &admin).await?;
        }
        ending::check_for_leaks(&soak, &admin).await?;
        if soak.is_wide {
            history::check(&soak).await?;
        }
        cadastre.replicas.iter_mut().try_for_each(|replica| replica.process()?.ensure_running())
    };
    let verdict = tokio::select! {
        objection = &mut objection => Err(objection),
        verdict = work => verdict,
    };
    verdict.with_context(|| format!("seed {seed} failed (CADASTRE_KEEP_LOGS=1 keeps the logs)"))?;
    for log in cadastre.replicas.iter().map(cadastre_testkit::Replica::log) {
        let panic = log.lines().find(|line| line.contains("panicked at"));
        ensure!(panic.is_none(), "a replica panicked: {}", panic.unwrap_or_default());
    }

    // The checker reads in order, so by catching this it also shows that it has judged all before.
    cadastre.kill();
    ending::plant_duplicate(&admin).await?;
    let objection = timeout(OVERTIME, objection).await.context("the checker missed a planted duplicate")?;
    ensure!(
        objection.to_string().starts_with("duplicate") && objection.to_string().contains("/planted got"),
        objection
    );
    ending::plant_refused_duplicate(&soak, &admin).await?;
    println!(
        "The checker and a client each caught a duplicate that was planted last.\nPassed: no duplicate and no leak."
    );
    Ok(())
}

impl Soak {
    async fn new(args: &Args, cluster: &mut Cluster) -> Result<Self> {
        let mut admins = vec![User::clone(cluster)];
        if !args.narrow {
            admins.push(cluster.add_api_server().await?);
        }
        Ok(Self {
            is_wide: !args.narrow,
            duration: args.duration,
            began: OnceLock::new(),
            grace: args.claim_grace,
            request_timeout: args.claim_grace * 2 / 3,
            lifetime: Duration::from_secs((ROOM * Kind::ALL.len()) as u64) / args.rate.get(),
            calm: (args.duration / 15).clamp(Duration::from_secs(1), Duration::from_secs(15)),
            etcd: Etcd::of(cluster)?,
            checker: Mutex::default(),
            claims: Mutex::default(),
            tenures: Mutex::default(),
            cluster_created: history::time(
                &cluster.get("Service", "kubernetes").await?["metadata"]["creationTimestamp"],
            )?,
            objection: SetOnce::new(),
            servers: Servers::new(admins),
            watches: Default::default(),
            paused: watch::Sender::new(false),
            draining_since: Mutex::default(),
            events: Tally::default(),
            faults: Tally::default(),
            requests: Tally::default(),
            turns: Semaphore::new(REQUESTS_AT_ONCE),
            stopping: watch::Sender::new(false),
        })
    }

    async fn install(&self, admin: &User, random: &mut fastrand::Rng) -> Result<(Cadastre, Vec<Proxy>)> {
        for namespace in hostile::namespaces().iter().chain(&objects::namespaces()) {
            admin.create(namespace).await?;
        }
        let mut values = objects::pools();
        for (name, spec) in hostile::pools() {
            values["pools"]["service"][name] = spec;
        }
        if self.is_wide {
            admin.create(&wide::namespace()).await?;
            for pool in wide::pools() {
                pool.add_to(&mut values);
            }
        }
        let flags = [format!("--claim-grace={}ms", self.grace.as_millis()), "--allow-short-grace".into()];
        let options = Cadastre::options().values(values).flags(flags).replicas(REPLICAS);
        let mut cadastre = options.install(admin).await?;
        let accounts = self.servers.as_service_account(NAMESPACE, "cadastre").await?;
        let mut proxies = Vec::new();
        for (number, replica) in cadastre.replicas.iter_mut().enumerate() {
            let watches = Arc::clone(&self.watches[number]);
            let proxy =
                Proxy::start(accounts.clone(), number, watches, random.u64(..), self.grace / 3, self.faults.clone())
                    .await?;
            replica.kubeconfig.clone_from(&proxy.kubeconfig);
            proxies.push(proxy);
        }
        cadastre.restart().await?;
        Ok((cadastre, proxies))
    }

    /// Passes one write in etcd to all that judge it.
    fn judge(&self, revision: u64, entry: &Entry) -> Result<()> {
        let (mut checker, now) = (self.checker.lock(), history::now());
        let changes = checker.apply(revision, entry)?;
        if !self.is_wide {
            return Ok(());
        }
        let (mut claims, mut tenures) = (self.claims.lock(), self.tenures.lock());
        claims.apply(revision, entry, now, |owner, address| checker.has(owner, address))?;
        for change in changes {
            claims.judge(revision, &change, now)?;
            let time = if change.owner == "service/default/kubernetes" { self.cluster_created } else { now };
            tenures.note(change, time);
        }
        Ok(())
    }

    /// Feeds the checker until it or a client objects, or it can no longer see.
    async fn first_objection(&self) -> anyhow::Error {
        let judge = |(revision, entry)| std::future::ready(self.judge(revision, &entry));
        let judged = async { self.etcd.history().await?.try_for_each(judge).await };
        tokio::select! {
            judged = judged => judged.err().unwrap_or_else(|| anyhow!("etcd closed the checker's watch")),
            objection = self.objection.wait() => anyhow!("{objection}"),
        }
    }

    async fn churn(
        &self,
        cluster: &mut Cluster,
        cadastre: &mut Cadastre,
        proxies: &[Proxy],
        mut random: fastrand::Rng,
    ) -> Result<()> {
        let places = Kind::ALL.into_iter().flat_map(|kind| (0..ROOM).map(move |number| (kind, number)));
        let clients = places.map(|(kind, number)| churn::Client { soak: self, kind, number, random: random.fork() });
        let clients = join_all(clients.map(churn::Client::run));
        let requests = faults::upset_requests(self, proxies, random.fork());
        let tenant = hostile::attack(self, random.fork());
        let wide = wide::run(self, random.fork());
        let processes = faults::upset_processes(self, cluster, cadastre, random);
        let rest = async { Ok(tokio::join!(clients, requests, self.keep_time())) };
        tokio::try_join!(processes, tenant, Box::pin(wide), rest).map(drop)
    }

    async fn keep_time(&self) {
        let mut minutes = 0;
        while self.elapsed() < self.duration
            || (self.elapsed() < self.duration + OVERTIME && self.shortfall().is_some())
        {
            sleep(Duration::from_millis(100)).await;
            if self.elapsed().as_secs() / 60 > minutes {
                minutes += 1;
                println!("{minutes} min: {}", self.progress());
            }
        }
        self.stopping.send_replace(true);
    }

    /// Since the churn began.
    fn elapsed(&self) -> Duration {
        self.began.get_or_init(Instant::now).elapsed()
    }

    fn shortfall(&self) -> Option<String> {
        shortfall(self.duration, &self.checker.lock(), &self.faults, self.is_wide.then_some(&self.events))
    }

    /// Overtime is only for what is still missing.
    fn calls_for(&self, fault: &str) -> bool {
        self.elapsed() < self.duration || self.faults.get(fault) == 0
    }

    /// Waits, and says whether the churn is still on. It returns early if not.
    async fn goes_on_after(&self, wait: Duration) -> bool {
        timeout(wait, self.stopping.subscribe().wait_for(|stopping| *stopping)).await.is_err()
    }

    fn progress(&self) -> String {
        let checker = self.checker.lock();
        let [nodes, services, pods, balancers] = Kind::ALL.map(|kind| checker.grants(kind));
        format!(
            "{nodes} Nodes, {services} Services, {pods} pods and {balancers} load balancers got addresses, in {} revisions. \
             {} of the load balancers joined another",
            checker.revision(),
            checker.joins()
        )
    }
}

/// What a run of this length still lacks to count. A narrow run has no `events`.
fn shortfall(duration: Duration, checker: &Checker, faults: &Tally, events: Option<&Tally>) -> Option<String> {
    // Each pool must have been used up twice, and one object served every few seconds. In a wide run the churn has
    // less of the machine, and its pools are closed for some of the time.
    let least = (2 * ROOM as u64).max(duration.as_secs() / if events.is_some() { 10 } else { 2 });
    let idle = Kind::ALL.into_iter().filter(|kind| checker.grants(*kind) < least);
    let idle = idle.map(|kind| format!("{} {}s got addresses, of at least {least}", checker.grants(kind), kind.name()));
    let (joins, least_joins) = (checker.joins(), least / 8);
    let alone =
        (joins < least_joins).then(|| format!("{joins} load balancers joined another, of at least {least_joins}"));
    let names = Fault::all(events.is_some()).iter().map(|fault| fault.name()).chain(Trouble::ALL.map(Trouble::name));
    let unseen = wide::events().filter(|name| events.is_some_and(|events| events.get(name) == 0));
    let absent = names.filter(|name| faults.get(name) == 0).chain(unseen).map(|name| format!("there were no {name}"));
    Some(idle.chain(alone).chain(absent).collect::<Vec<_>>().join("; ")).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_without_work_or_without_one_kind_of_fault_does_not_count() {
        let faults = Tally::default();
        for fault in Fault::all(false) {
            faults.add(fault.name());
        }
        let shortfall = shortfall(Duration::from_mins(20), &Checker::default(), &faults, None).unwrap();
        assert!(shortfall.contains("0 Pods got addresses, of at least 600"), "{shortfall}");
        assert!(shortfall.contains("0 load balancers joined another, of at least 75"), "{shortfall}");
        assert!(shortfall.contains("there were no requests answered 429"), "{shortfall}");
        assert!(!shortfall.contains("compactions"), "{shortfall}");
        assert!(!shortfall.contains("outages"), "{shortfall}");
    }

    #[test]
    fn a_wide_run_without_one_kind_of_event_does_not_count() {
        for missing in wide::events() {
            let events = Tally::default();
            wide::events().filter(|event| *event != missing).for_each(|event| events.add(event));
            let shortfall = shortfall(Duration::ZERO, &Checker::default(), &Tally::default(), Some(&events)).unwrap();
            assert!(shortfall.contains("there were no outages under the guard"), "{shortfall}");
            assert!(shortfall.ends_with(&format!("watches held up; there were no {missing}")), "{shortfall}");
        }
    }
}
