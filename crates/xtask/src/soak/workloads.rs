//! A StatefulSet and a Deployment that scale and roll under `WithWorkload`, with the real controllers and scheduler.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{ClusterOptions, Kubelet, User};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::history::now;
use super::wide::{self, NAMESPACE, Policy, Pool};
use super::{Kind, Soak, checker, holds};

/// Both workloads draw on it, so each could take what is held for the other.
const PODS: Pool = Pool { kind: Kind::Pod, name: "workloads", range: "10.9.2.16/28", policy: Policy::WithWorkload };
const NODES: Pool = Pool { kind: Kind::Node, name: "workers", range: "10.247.0.0/23", policy: Policy::OnDelete };
pub const POOLS: [Pool; 2] = [PODS, NODES];
const MOST_REPLICAS: usize = 3;
const SURGE: usize = 1;
const PAUSE: Duration = Duration::from_secs(4);

const SET_ROLLED: &str = "rollouts in which a StatefulSet kept each address";
const SET_SHRUNK: &str = "addresses freed as a StatefulSet shrank";
const DEPLOYMENT_ROLLED: &str = "rollouts in which a Deployment passed an address on";
const DEPLOYMENT_SHRUNK: &str = "times that a Deployment shrank and gave up its surplus";
pub const EVENTS: [&str; 4] = [SET_ROLLED, SET_SHRUNK, DEPLOYMENT_ROLLED, DEPLOYMENT_SHRUNK];

/// Only these controllers, since others would evict or delete the churn's pods, whose node does not exist.
pub fn with_controllers(options: ClusterOptions) -> ClusterOptions {
    let flags = ["--controllers=deployment,replicaset,statefulset", "--use-service-account-credentials=false"];
    options.scheduler().controller_manager_flags(flags).api_server_flags(["--disable-admission-plugins=ServiceAccount"])
}

pub async fn run(soak: &Soak, mut random: fastrand::Rng) -> Result<()> {
    let node = NODES.object("node");
    node.create(soak).await?;
    let kubelet = Kubelet::new(&soak.servers.all()[0], &node.name).await?.quiet();
    let _running = wide::retry("the kubelet starts", async || kubelet.start().await).await?;
    tokio::try_join!(stateful_set(soak, random.fork()), deployment(soak, random.fork())).map(drop)
}

/// The full size and a smaller one in turn.
fn sizes(mut random: fastrand::Rng) -> impl Iterator<Item = usize> {
    std::iter::repeat_with(move || [random.usize(1..MOST_REPLICAS), MOST_REPLICAS]).flatten()
}

async fn stateful_set(soak: &Soak, random: fastrand::Rng) -> Result<()> {
    let set = Workload { soak, kind: "StatefulSet", name: "db" };
    let mut pods = set.create(json!({})).await?;
    for (round, size) in sizes(random).enumerate() {
        for (owner, address) in &pods {
            holds::promise_hold(soak, PODS, owner, *address).await?;
        }
        wide::until_replicas_know_the_claims(soak).await?;
        set.roll(round).await?;
        soak.events.add(SET_ROLLED);
        wide::rest(soak, PAUSE).await;

        // The names sort by ordinal. The promises to the pods that stay must outlast the scaling.
        let leaving: Vec<_> = pods.into_iter().skip(size).collect();
        for (_, address) in &leaving {
            soak.claims.lock().withdraw(*address, now());
        }
        pods = set.scale(size).await?;
        for (owner, address) in leaving {
            let what = format!("{address} is freed, now that {owner} is scaled away");
            wide::wait(&what, || soak.claims.lock().of(&owner, address).is_none().then_some(())).await?;
            soak.events.add(SET_SHRUNK);
        }
    }
    Ok(())
}

async fn deployment(soak: &Soak, random: fastrand::Rng) -> Result<()> {
    let deployment = Workload { soak, kind: "Deployment", name: "web" };
    let mut pods = deployment.create(json!({"rollingUpdate": {"maxSurge": SURGE, "maxUnavailable": 0}})).await?;
    for (round, size) in sizes(random).enumerate() {
        let rolled = deployment.roll(round).await?;
        // Freed addresses are given last, and the pool has room, so this one was held.
        if rolled.values().any(|address| pods.values().any(|old| old == address)) {
            soak.events.add(DEPLOYMENT_ROLLED);
        }
        wide::rest(soak, PAUSE).await;
        let had_surplus = deployment.claims() > size + SURGE;
        pods = deployment.scale(size).await?;
        let what = format!("the Deployment has no more addresses than its {size} replicas and its surge");
        wide::wait(&what, || (deployment.claims() <= size + SURGE).then_some(())).await?;
        if had_surplus {
            soak.events.add(DEPLOYMENT_SHRUNK);
        }
    }
    Ok(())
}

struct Workload<'a> {
    soak: &'a Soak,
    kind: &'static str,
    name: &'static str,
}

/// The address of each pod, by its name as an owner.
type Pods = BTreeMap<String, IpNet>;

fn collection(kind: &str) -> String {
    format!("/apis/apps/v1/namespaces/{NAMESPACE}/{}s", kind.to_lowercase())
}

impl Workload<'_> {
    fn path(&self) -> String {
        format!("{}/{}", collection(self.kind), self.name)
    }

    async fn create(&self, strategy: Value) -> Result<Pods> {
        let mut metadata = PODS.object("").manifest["metadata"].take();
        metadata["name"] = Value::Null;
        metadata["labels"]["app"] = json!(self.name);
        // No controller is there to lift the taint of a new Node.
        let pod = json!({"containers": [{"name": "main", "image": "none"}], "tolerations": [{"operator": "Exists"}]});
        let mut spec = json!({
            "replicas": MOST_REPLICAS,
            "revisionHistoryLimit": 1,
            "selector": {"matchLabels": {"app": self.name}},
            "template": {"metadata": metadata, "spec": pod},
        });
        spec[if self.kind == "Deployment" { "strategy" } else { "updateStrategy" }] = strategy;
        let manifest =
            json!({"apiVersion": "apps/v1", "kind": self.kind, "metadata": {"name": self.name}, "spec": spec});
        wide::create(self.soak, &collection(self.kind), &manifest).await?;
        self.settled().await
    }

    async fn roll(&self, round: usize) -> Result<Pods> {
        self.change(json!({"template": {"metadata": {"annotations": {"round": round.to_string()}}}})).await
    }

    async fn scale(&self, replicas: usize) -> Result<Pods> {
        self.change(json!({"replicas": replicas})).await
    }

    async fn change(&self, spec: Value) -> Result<Pods> {
        let (what, patch) = (format!("{} is changed", self.name), json!({"spec": spec}));
        wide::retry(&what, async || Ok(wide::send(self.soak, "PATCH", &self.path(), Some(&patch)).await?)).await?;
        self.settled().await
    }

    /// Waits until it has just the pods that its spec asks for, and the checker has seen them.
    async fn settled(&self) -> Result<Pods> {
        wide::retry(&format!("{} has rolled out", self.name), async || {
            let workload = wide::send(self.soak, "GET", &self.path(), None).await?;
            let (status, wanted) = (&workload["status"], &workload["spec"]["replicas"]);
            ensure!(status["observedGeneration"] == workload["metadata"]["generation"], "{status}");
            ensure!(
                ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| status[count] == *wanted),
                "{status}"
            );
            let mut pods = Pods::new();
            for pod in self.soak.servers.any().list("Pod", &format!("labelSelector=app%3D{}", self.name)).await? {
                let owner =
                    Kind::Pod.owner(&format!("{NAMESPACE}/{}", pod["metadata"]["name"].as_str().unwrap_or_default()));
                let address =
                    checker::addresses(Kind::Pod, &pod)?.pop().with_context(|| format!("{owner} has no address"))?;
                ensure!(self.soak.checker.lock().has(&owner, address), "the checker has not seen {owner}");
                pods.insert(owner, address);
            }
            ensure!(pods.len() == *wanted, "it has the pods {pods:?}");
            Ok(pods)
        })
        .await
    }

    fn claims(&self) -> usize {
        self.soak.claims.lock().all().iter().filter(|(_, claim)| claim.workload() == Some(self.name)).count()
    }
}

/// No garbage collector runs, so this deletes the ReplicaSets too. The pods are left to the caller.
pub async fn delete(admin: &User) -> Result<()> {
    for kind in ["StatefulSet", "Deployment", "ReplicaSet"] {
        admin.request("DELETE", &collection(kind), None).await?;
    }
    Ok(())
}
