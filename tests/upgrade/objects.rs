//! The pools, and the Nodes, Services and pods that draw from them.

use anyhow::{Context, Result};
use cadastre_testkit::User;
use serde_json::{Value, json};

/// The namespace of every Service and pod.
pub const SHOP: &str = "shop";
/// The node that every pod is bound to.
pub const HOST: &str = "host";

/// The chart's `pools`. Objects labelled `hold-for` get pools of their own. All others share theirs with the load.
pub fn pools() -> Value {
    let in_shop = json!({"matchLabels": {"kubernetes.io/metadata.name": SHOP}});
    let labelled = json!({"matchExpressions": [{"key": "hold-for", "operator": "Exists"}]});
    let blocks = |ipv4: &str, ipv6: &str| json!({"ipv4": {"cidrs": [ipv4], "blockSize": 24}, "ipv6": {"cidrs": [ipv6], "blockSize": 64}});
    let holding_pods =
        |subnet: &str| json!({"subnet": subnet, "podSelector": labelled, "priority": 1, "holdFor": "1d"});
    json!({
        "node": {
            "nodes": blocks("10.244.0.0/16", "fd00:244::/56"),
            "holding-nodes": merged(
                blocks("10.245.0.0/20", "fd00:245::/60"),
                &json!({"nodeSelector": {"nodeSelectorTerms": [labelled]}, "holdFor": "1d"}),
            ),
        },
        "service": {
            "services": {"ranges": ["10.96.1.0/24", "fd00:96::100/120"], "namespaceSelector": in_shop},
            "holding-services": {
                "ranges": ["10.96.2.0/28", "fd00:96::200/124"],
                "serviceSelector": labelled,
                "priority": 1,
                "holdFor": "1d",
            },
        },
        "pod": {
            "pods": {"subnet": "10.9.0.0/24", "gateway": "10.9.0.1", "vlan": 3, "nodeSubnets": ["10.8.0.0/24"]},
            "pods-v6": {"subnet": "fd00:9::/120"},
            "holding-pods": holding_pods("10.9.1.0/28"),
            "holding-pods-v6": holding_pods("fd00:9:1::/124"),
        },
    })
}

pub fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Node,
    Service,
    Pod,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Node, Self::Service, Self::Pod];

    /// As manifests spell it.
    fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Service => "Service",
            Self::Pod => "Pod",
        }
    }

    /// As owners and metrics spell it.
    pub fn label(self) -> String {
        self.name().to_lowercase()
    }

    /// The IPv4 blocks or addresses of the pool that is shared with the load, from the top down.
    pub fn shared_addresses(self) -> impl Iterator<Item = String> {
        (2..255).rev().map(move |number| match self {
            Self::Node => format!("10.244.{number}.0/24"),
            Self::Service => format!("10.96.1.{number}"),
            Self::Pod => format!("10.9.0.{number}"),
        })
    }
}

/// A dual-stack Node, Service or pod, which may or may not exist.
#[derive(Clone, Debug)]
pub struct Owner {
    kind: Kind,
    name: String,
    manifest: Value,
}

impl Owner {
    pub fn new(kind: Kind, name: &str) -> Self {
        let details = match kind {
            Kind::Node => json!({}),
            Kind::Service => json!({
                "metadata": {"namespace": SHOP},
                "spec": {"ports": [{"port": 80}], "ipFamilyPolicy": "RequireDualStack"},
            }),
            Kind::Pod => json!({
                "metadata": {"namespace": SHOP, "labels": {"ipam.cadastre.dev/floating-ip": "true"}},
                "spec": {"containers": [{"name": "main", "image": "none"}]},
            }),
        };
        let manifest = merged(json!({"apiVersion": "v1", "kind": kind.name(), "metadata": {"name": name}}), &details);
        Self { kind, name: name.to_owned(), manifest }
    }

    pub fn with(self, patch: &Value) -> Self {
        Self { manifest: merged(self.manifest, patch), ..self }
    }

    pub fn annotated(self, key: &str, value: &str) -> Self {
        self.with(&json!({"metadata": {"annotations": {format!("ipam.cadastre.dev/{key}"): value}}}))
    }

    pub fn manifest(&self) -> &Value {
        &self.manifest
    }

    fn path(&self) -> String {
        match self.kind {
            Kind::Node => self.name.clone(),
            Kind::Service | Kind::Pod => format!("{SHOP}/{}", self.name),
        }
    }

    /// Creates the object, binds it if it is a pod, and returns the two addresses that it was given.
    pub async fn create(&self, cluster: &User) -> Result<Vec<String>> {
        let mut object = cluster.create(&self.manifest).await.with_context(|| format!("cannot create {self}"))?;
        if let Kind::Pod = self.kind {
            let binding = json!({"metadata": {"name": self.name}, "target": {"kind": "Node", "name": HOST}});
            let path = format!("{}/binding", cluster.path("Pod", &self.path()).await?);
            cluster.request("POST", &path, Some(&binding)).await.with_context(|| format!("cannot bind {self}"))?;
            object = cluster.get("Pod", &self.path()).await?;
        }
        let addresses = self.addresses_on(&object).with_context(|| format!("{self} got no addresses: {object}"))?;
        anyhow::ensure!(addresses.len() == 2, "{self} should be dual stack, but got {addresses:?}");
        Ok(addresses)
    }

    /// The addresses that the stored object has now.
    pub async fn addresses(&self, cluster: &User) -> Result<Vec<String>> {
        self.addresses_on(&cluster.get(self.kind.name(), &self.path()).await?)
    }

    pub async fn delete(&self, cluster: &User) -> Result<()> {
        Ok(cluster.force_delete(self.kind.name(), &self.path()).await.map(drop)?)
    }

    fn addresses_on(&self, object: &Value) -> Result<Vec<String>> {
        match self.kind {
            Kind::Node => Ok(serde_json::from_value(object["spec"]["podCIDRs"].clone())?),
            Kind::Service => Ok(serde_json::from_value(object["spec"]["clusterIPs"].clone())?),
            Kind::Pod => {
                let annotation = &object["metadata"]["annotations"]["ipam.cadastre.dev/addresses"];
                let entries: Vec<Value> = serde_json::from_str(annotation.as_str().unwrap_or_default())?;
                let address = |entry: &Value| Some(entry["address"].as_str()?.split_once('/')?.0.to_owned());
                entries.iter().map(address).collect::<Option<_>>().context("an entry has no address")
            }
        }
    }
}

/// As claims and the plugin spell it.
impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind.label(), self.path())
    }
}

/// Every IPAllocation, by its address.
pub async fn claims(cluster: &User) -> Result<std::collections::BTreeMap<String, Value>> {
    let address = |claim: &Value| claim["spec"]["address"].as_str().unwrap_or_default().to_owned();
    Ok(cluster.list("IPAllocation", "").await?.into_iter().map(|claim| (address(&claim), claim)).collect())
}
