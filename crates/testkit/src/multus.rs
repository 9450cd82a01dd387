//! Real Multus on the real nodes, as its "thin" plugin: a program that containerd runs, with no daemon.

use anyhow::{Result, bail};
use serde_json::json;

use crate::kit::{Contents, Folder};
use crate::real_nodes::{self, CNI_BIN_DIR, RealCluster, bridge_network};

const CONTENTS: Contents = Contents {
    variable: "CADASTRE_MULTUS",
    project: "Multus",
    program: "multus",
    crd: "network-attachment-definitions.k8s.cni.cncf.io",
};
const USER: &str = "multus";
const KUBECONFIG: &str = "/var/lib/multus.kubeconfig";

/// The user's own copy of Multus.
pub struct Kit(Folder);

impl Kit {
    /// Reads the folder that `CADASTRE_MULTUS` names. Fails if it is incomplete, or if this machine cannot run it.
    pub fn find() -> Result<Self> {
        let folder = CONTENTS.find()?;
        if let Some(reason) = real_nodes::obstacle() {
            bail!(reason);
        }
        Ok(Self(folder))
    }
}

/// [`RealCluster::start`], with Multus as the nodes' CNI plugin and [`bridge_network`] as its default network.
pub async fn start_cluster() -> Result<RealCluster> {
    let Kit(kit) = Kit::find()?;
    let cluster = RealCluster::start(&json!({
        "type": "multus",
        "kubeconfig": KUBECONFIG,
        // By default, two of these are folders that the nodes share with the real machine.
        "binDir": CNI_BIN_DIR,
        "confDir": "/var/lib/multus-conf",
        "cniDir": "/var/lib/multus",
        // With this, containerd does pass the annotations to Multus, so the tests show that they get no further.
        "capabilities": {"io.kubernetes.cri.pod-annotations": true},
        "delegates": [{"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge_network()]}],
    }))
    .await?;
    kit.install_crds(&cluster).await?;
    grant_rights(&cluster).await?;
    for node in &cluster.nodes {
        node.install(&kit.program, &format!("{CNI_BIN_DIR}/multus"))?;
        node.install(&node.kubeconfig(USER, None)?, KUBECONFIG)?;
    }
    Ok(cluster)
}

/// Multus is no administrator, so whatever guards pods against other users applies to it.
async fn grant_rights(cluster: &RealCluster) -> Result<()> {
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": USER}));
    let rules = json!([
        {"apiGroups": ["k8s.cni.cncf.io"], "resources": ["network-attachment-definitions"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["pods", "pods/status"], "verbs": ["get", "update"]},
        {"apiGroups": [""], "resources": ["events"], "verbs": ["create", "patch"]},
    ]);
    cluster
        .create(&json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules}))
        .await?;
    let binding = json!({
        "apiVersion": version,
        "kind": "ClusterRoleBinding",
        "metadata": metadata,
        "roleRef": {"kind": "ClusterRole", "name": USER},
        "subjects": [{"kind": "User", "name": USER}],
    });
    Ok(cluster.create(&binding).await.map(drop)?)
}
