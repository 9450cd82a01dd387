//! What the outage guard adds to a Service create.
//!
//! The machine's speed varies from second to second by more than the guard costs, and no two control planes are alike.
//! So two planes work at the same time, one with the guard and one without, and they swap after each turn.

use anyhow::{Result, ensure};
use cadastre_api::{hooks::VOUCHERS, keys::GUARD_NAME};
use cadastre_testkit::{Cadastre, User, eventually};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::load::{self, CLIENTS};
use super::objects::{self, Kind};
use super::plane::Plane;
use super::report::Target::AtMost;
use super::report::{Report, Series, float};
use super::{Args, bursts, profile};

const BINDING: &str = "ValidatingAdmissionPolicyBinding";
const HOOKS: &str = "MutatingWebhookConfiguration";
const UNPOOLED: &str = "unpooled";
const CREATES_PER_TURN: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Replica {
    /// It answers pooled Services, and the guard only looks for its voucher.
    Up,
    /// The guard judges Services that no pool serves, so it goes through every pool and every range.
    Down,
}

impl Replica {
    fn namespace(self) -> &'static str {
        match self {
            Self::Up => objects::NAMESPACE,
            Self::Down => UNPOOLED,
        }
    }

    fn service(self, name: &str, number: usize) -> Value {
        let mut service = Kind::Service.object(name);
        service["metadata"]["namespace"] = self.namespace().into();
        // The guard would refuse the API server's picks that fall in a pool.
        if self == Self::Down {
            service["spec"]["clusterIP"] = format!("10.96.127.{number}").into();
        }
        service
    }
}

struct GuardedPlane {
    plane: Plane,
    /// The guard's parts as the chart installed them. The chart has both in every mode, so its values cannot switch it.
    binding: Value,
    hooks: Vec<Value>,
}

impl GuardedPlane {
    async fn start(pools: usize) -> Result<Self> {
        let plane = with_pools(pools).await?;
        let mut binding = plane.cluster.get(BINDING, GUARD_NAME).await?;
        binding["metadata"] = json!({"name": GUARD_NAME});
        let hooks = serde_json::from_value(plane.cluster.get(HOOKS, "cadastre").await?["webhooks"].take())?;
        Ok(Self { plane, binding, hooks })
    }

    async fn switch(&self, is_on: bool) -> Result<()> {
        let admin = &self.plane.cluster;
        match (is_on, admin.get(BINDING, GUARD_NAME).await.is_ok()) {
            (true, false) => drop(admin.create(&self.binding).await?),
            (false, true) => drop(admin.delete(BINDING, GUARD_NAME).await?),
            _ => {}
        }
        let hooks: Vec<_> = self.hooks.iter().filter(|hook| is_on || hook["name"] != VOUCHERS).collect();
        admin.patch(HOOKS, "cadastre", &json!({"webhooks": hooks})).await?;
        // Each Service that is present makes a create dearer, which would flatter the guard.
        for namespace in [objects::NAMESPACE, UNPOOLED] {
            admin.request("DELETE", &format!("/api/v1/namespaces/{namespace}/services"), None).await?;
        }
        eventually("the API server has followed the switch", async || {
            ensure!(parts_in_force(admin).await? == [is_on; 2]);
            Ok(())
        })
        .await
    }

    /// Milliseconds of CPU for each create. The clients are left out, since one process is the client of both planes.
    async fn measure(&mut self, replica: Replica, turn: usize, count: usize) -> Result<f64> {
        let servers = |cpu: [f64; 4]| cpu[..3].iter().sum::<f64>();
        let before = servers(self.plane.cpu()?);
        let service = |number| replica.service(&format!("turn-{turn}-{number}"), number);
        load::create_each(&self.plane.cluster, Kind::Service, count, CLIENTS, service).await?;
        Ok((servers(self.plane.cpu()?) - before) / float(count))
    }
}

/// Whether the hook and the policy are. The API server counts each request that their match conditions leave out.
async fn parts_in_force(admin: &User) -> Result<[bool; 2]> {
    let left_out = async || {
        let metrics = admin.api_server_metrics().await?;
        let count =
            |name| metrics.get("apiserver_admission_match_condition_evaluation_seconds_count", &[("name", name)]);
        anyhow::Ok([VOUCHERS, GUARD_NAME].map(count))
    };
    let mut headless = Kind::Service.object("headless");
    headless["spec"]["clusterIP"] = "None".into();
    let before = left_out().await?;
    admin.dry_run(&headless).await?;
    let after = left_out().await?;
    Ok([after[0] > before[0], after[1] > before[1]])
}

/// The pool that serves the burst, and a /28 for each other tenant.
async fn with_pools(count: usize) -> Result<Plane> {
    let mut plane = Plane::with(Cadastre::options()).await?;
    plane.cluster.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": UNPOOLED}})).await?;
    for number in 0..count {
        let (range, tenant) = match number {
            0 => ("10.96.128.0-10.96.255.254".into(), objects::NAMESPACE.into()),
            _ => (format!("10.96.{}.{}/28", 1 + number / 8, number % 8 * 32), format!("tenant-{number}")),
        };
        let spec =
            json!({"ranges": [range], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant}}});
        let metadata = json!({"name": tenant});
        let pool =
            json!({"apiVersion": "ipam.cadastre.dev/v1", "kind": "ServiceIPPool", "metadata": metadata, "spec": spec});
        plane.cluster.create(&pool).await?;
    }
    plane.settle().await?;
    eventually("every pool has its status", async || {
        let pools = plane.cluster.list("ServiceIPPool", "").await?;
        ensure!(pools.iter().all(|pool| pool["status"].is_object()));
        Ok(())
    })
    .await?;
    bursts::warmed_up(plane, Kind::Service, 0).await
}

/// Prints a row of the table. Returns the CPU time with the guard over that without, for each pair of turns.
async fn compare(args: &Args, planes: &mut [GuardedPlane], replica: Replica, pairs: usize) -> Result<Series> {
    let (mut with, mut without) = (Series::default(), Series::default());
    for pair in 0..pairs {
        let mut costs = Vec::new();
        for guarded in 0..2 {
            try_join_all(planes.iter_mut().enumerate().map(async |(place, it)| {
                it.switch(place == guarded).await?;
                bursts::let_rest(&mut it.plane).await?;
                it.plane.collect_garbage().await
            }))
            .await?;
            let (turn, count) = (2 * pair + guarded, args.scaled(CREATES_PER_TURN));
            costs.push(try_join_all(planes.iter_mut().map(|it| it.measure(replica, turn, count))).await?);
        }
        with.0.push(f64::midpoint(costs[0][0], costs[1][1]));
        without.0.push(f64::midpoint(costs[0][1], costs[1][0]));
    }
    let ratio = with.over(&without);
    let [with, without, mean, error] = [with.mean(), without.mean(), ratio.mean(), ratio.standard_error()];
    println!("| {replica:?} | {pairs} | {with:.2} | {without:.2} | {mean:.3} ± {error:.3} |");
    Ok(ratio)
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let rounds = usize::from(args.rounds);
    // Only the first has a target, and it is close.
    for (pools, pairs, target) in [(30, 4 * rounds, Some(AtMost(1.05))), (args.scaled(1000), rounds, None)] {
        let mut planes = try_join_all([pools; 2].map(GuardedPlane::start)).await?;
        println!("\n{pools} pools\n| The replica | Pairs of turns | CPU ms with the guard | Without | Ratio |");
        let ratio = compare(args, &mut planes, Replica::Up, pairs).await?;
        if let Some(dir) = &args.profiles {
            planes[0].switch(true).await?;
            profile::save(&planes[0].plane.cluster, Kind::Service, &dir.join(format!("guard-{pools}.pprof"))).await?;
        }
        for it in &mut planes {
            it.plane.cadastre()?.kill();
        }
        compare(args, &mut planes, Replica::Down, rounds).await?;
        if let Some(target) = target {
            report.judge(&format!("Services, {pools} pools: CPU with the guard over without"), &ratio, target);
        }
    }
    Ok(())
}
