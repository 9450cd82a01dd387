//! A simulated kubelet: a real one's API requests under a real one's identity, with no containers.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde_json::{Map, Value, json};
use tokio::task::JoinSet;

use crate::{Refusal, User};

const ATTACH_DETACH: &str = "volumes.kubernetes.io/controller-managed-attach-detach";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A simulated kubelet. Like a real one, it reports Ready only once its Node has a podCIDR.
#[derive(Clone)]
#[must_use]
pub struct Kubelet {
    user: User,
    name: String,
    labels: Map<String, Value>,
    taints: Vec<Value>,
    addresses: Vec<Value>,
    capacity: Value,
    needs_block: bool,
    show_errors: bool,
}

/// A kubelet at work in the background, until dropped.
#[must_use]
pub struct RunningKubelet {
    _tasks: JoinSet<()>,
}

impl Kubelet {
    pub async fn new(cluster: &User, name: &str) -> Result<Self> {
        let kubelet = Self {
            user: cluster.as_node(name).await?,
            name: name.to_owned(),
            labels: Map::new(),
            taints: Vec::new(),
            addresses: vec![json!({"type": "Hostname", "address": name})],
            capacity: json!({"cpu": "64", "memory": "256Gi", "pods": "2000", "hugepages-2Mi": "64Mi"}),
            needs_block: true,
            show_errors: true,
        };
        Ok(kubelet
            .label("kubernetes.io/hostname", name)
            .label("kubernetes.io/os", "linux")
            .label("kubernetes.io/arch", "amd64"))
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.into());
        self
    }

    /// Registers with a `NoSchedule` taint.
    pub fn taint(mut self, key: &str, value: &str) -> Self {
        self.taints.push(json!({"key": key, "value": value, "effect": "NoSchedule"}));
        self
    }

    /// Adds an InternalIP.
    pub fn address(mut self, address: &str) -> Self {
        self.addresses.push(json!({"type": "InternalIP", "address": address}));
        self
    }

    /// Sets a capacity, such as that of an extended resource.
    pub fn resource(mut self, name: &str, quantity: &str) -> Self {
        self.capacity[name] = quantity.into();
        self
    }

    /// Reports Ready without a podCIDR, as under a CNI that has its own IPAM.
    pub fn ready_without_block(mut self) -> Self {
        self.needs_block = false;
        self
    }

    /// Prints no errors. For programs that kill the API server on purpose.
    pub fn quiet(mut self) -> Self {
        self.show_errors = false;
        self
    }

    /// What a kubelet does at every start: create the Node, and if it exists, reconcile it.
    ///
    /// Returns the Node as the last of these requests returned it.
    pub async fn register(&self) -> Result<Value, Refusal> {
        let node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "labels": self.labels, "annotations": {ATTACH_DETACH: "true"}},
            "spec": {"taints": self.taints},
            "status": self.status(&Value::Null),
        });
        match self.user.create(&node).await {
            Err(refusal) if refusal.is_already_exists() => self.reconcile().await,
            other => other,
        }
    }

    async fn reconcile(&self) -> Result<Value, Refusal> {
        let node = self.user.get("Node", &self.name).await?;
        // Labels from flags count only at create. The well-known ones are put back.
        let labels: Map<_, _> =
            self.labels.clone().into_iter().filter(|(key, _)| key.starts_with("kubernetes.io/")).collect();
        let metadata = &node["metadata"];
        if metadata["annotations"][ATTACH_DETACH] == "true"
            && labels.iter().all(|(key, value)| &metadata["labels"][key] == value)
        {
            return Ok(node);
        }
        let patch = json!({"metadata": {"labels": labels, "annotations": {ATTACH_DETACH: "true"}}});
        self.patch_status(&format!("/api/v1/nodes/{}", self.name), &patch).await
    }

    /// Patches the Node's status and renews its Lease. Returns the Node.
    pub async fn heartbeat(&self) -> Result<Value, Refusal> {
        let node = self.user.get("Node", &self.name).await?;
        let patch = json!({"status": self.status(&node)});
        let node = self.patch_status(&format!("/api/v1/nodes/{}", self.name), &patch).await?;
        self.renew_lease(&node).await?;
        Ok(node)
    }

    /// Registers, then keeps sending heartbeats and plays the pods bound to this node.
    ///
    /// A pod turns Ready at once, on its floating IP if it has one, and is gone as soon as it is
    /// deleted.
    pub async fn start(&self) -> Result<RunningKubelet> {
        self.register().await?;
        self.heartbeat().await?;
        let mut tasks = JoinSet::new();
        let kubelet = self.clone();
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT_PERIOD).await;
                let _ = kubelet.heartbeat().await;
            }
        });
        let kubelet = self.clone();
        tasks.spawn(async move {
            loop {
                // This begins with a list, so what failed is tried again.
                if let Err(error) = kubelet.play_pods().await
                    && kubelet.show_errors
                {
                    eprintln!("kubelet {}: {error:#}", kubelet.name);
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
        Ok(RunningKubelet { _tasks: tasks })
    }

    fn status(&self, node: &Value) -> Value {
        let (status, reason) = if self.needs_block && node["spec"]["podCIDR"].is_null() {
            ("False", "KubeletNotReady")
        } else {
            ("True", "KubeletReady")
        };
        json!({
            "addresses": self.addresses,
            "capacity": self.capacity,
            "allocatable": self.capacity,
            "conditions": [{"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now()}],
        })
    }

    async fn patch_status(&self, object: &str, patch: &Value) -> Result<Value, Refusal> {
        Ok(self.user.send("PATCH", &format!("{object}/status"), STRATEGIC_PATCH, Some(patch)).await?.object)
    }

    async fn renew_lease(&self, node: &Value) -> Result<(), Refusal> {
        let path = format!("{LEASES}/{}", self.name);
        let spec = json!({"holderIdentity": self.name, "leaseDurationSeconds": 40, "renewTime": now()});
        match self.user.request("GET", &path, None).await {
            Ok(mut lease) => {
                lease.object["spec"] = spec;
                self.user.request("PUT", &path, Some(&lease.object)).await.map(drop)
            }
            Err(refusal) if refusal.is_not_found() => {
                let owner =
                    json!({"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": node["metadata"]["uid"]});
                let lease = json!({"metadata": {"name": self.name, "ownerReferences": [owner]}, "spec": spec});
                self.user.request("POST", LEASES, Some(&lease)).await.map(drop)
            }
            Err(refusal) => Err(refusal),
        }
    }

    async fn play_pods(&self) -> Result<()> {
        let pods = Api::<Pod>::all(self.user.client());
        let here = format!("spec.nodeName={}", self.name);
        let list = pods.list(&ListParams::default().fields(&here)).await?;
        let version = list.metadata.resource_version.unwrap_or_default();
        let changes = pods.watch(&WatchParams::default().fields(&here), &version).await?;
        let present = stream::iter(list.items.into_iter().map(WatchEvent::Added).map(Ok));
        let mut events = std::pin::pin!(present.chain(changes));
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    if let Err(refusal) = self.play_pod(&serde_json::to_value(pod)?).await
                        && !refusal.is_not_found()
                        && !refusal.is_conflict()
                    {
                        return Err(refusal).context("cannot update a pod");
                    }
                }
                WatchEvent::Error(status) => return Err(status.into()),
                WatchEvent::Deleted(_) | WatchEvent::Bookmark(_) => {}
            }
        }
        Ok(())
    }

    /// Both requests carry the UID, since a pod of the same name may have replaced this one.
    async fn play_pod(&self, pod: &Value) -> Result<(), Refusal> {
        let metadata = &pod["metadata"];
        let text = |key: &str| metadata[key].as_str().unwrap_or_default();
        let path = format!("/api/v1/namespaces/{}/pods/{}", text("namespace"), text("name"));
        if !metadata["deletionTimestamp"].is_null() {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
            self.user.request("DELETE", &path, Some(&options)).await?;
        } else if pod["status"]["phase"] == "Pending" {
            let mut status = json!({
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now()}],
            });
            let addresses = floating_ips(pod);
            if let Some(first) = addresses.first() {
                status["podIP"] = first.as_str().into();
                status["podIPs"] = addresses.iter().map(|ip| json!({"ip": ip})).collect();
            }
            self.patch_status(&path, &json!({"metadata": {"uid": metadata["uid"]}, "status": status})).await?;
        }
        Ok(())
    }
}

/// The first address of each family, which is all that a pod's status can hold.
fn floating_ips(pod: &Value) -> Vec<String> {
    let annotation = pod["metadata"]["annotations"]["ipam.cadastre.dev/addresses"].as_str();
    let entries: Vec<Value> = annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let ips = entries.iter().filter_map(|entry| entry["address"].as_str()?.split('/').next());
    [false, true]
        .into_iter()
        .filter_map(|v6| ips.clone().find(|ip| ip.contains(':') == v6))
        .map(str::to_owned)
        .collect()
}

/// With microseconds, which a Lease requires.
fn now() -> String {
    format!("{:.6}", Timestamp::now())
}
