//! Objects of the size that they have in a working cluster.

use serde_json::{Value, json};

use super::objects::NAMESPACE;

pub const TEMPLATE_HASH: &str = "5d8f7c9b6d";
const TIME: &str = "2026-01-01T00:00:00Z";
const DIGEST: &str = "sha256:4f53cda18c2baa0c0354bb5f9a3ecbe5ed12ab4d8e11ba873c2f11161202b945";
const CONTAINERS: [&str; 2] = ["server", "proxy"];

/// As a Helm chart writes them.
fn labels(application: &str) -> Value {
    json!({
        "app.kubernetes.io/name": application,
        "app.kubernetes.io/instance": application,
        "app.kubernetes.io/component": "backend",
        "app.kubernetes.io/version": "4.18.2",
        "app.kubernetes.io/managed-by": "Helm",
        "helm.sh/chart": "application-2.7.1",
    })
}

pub fn node(name: &str, block: &str, ip: &str) -> Value {
    let labels = json!({
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/instance-type": "general-16x64",
        "node.kubernetes.io/instance-type": "general-16x64",
        "topology.kubernetes.io/region": "europe-north",
        "topology.kubernetes.io/zone": "europe-north-b",
        "node-role.kubernetes.io/worker": "",
        "example.org/node-group": "general-purpose",
        "example.org/rack": "hall-2-row-14",
    });
    let condition = |(kind, status)| {
        json!({
            "type": kind, "status": status, "reason": format!("Kubelet{kind}"), "message": "the kubelet has looked into this",
            "lastHeartbeatTime": TIME, "lastTransitionTime": TIME,
        })
    };
    let conditions =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
    let image = |number| {
        let name = format!("registry.example.org/team/image-{number}");
        json!({"names": [format!("{name}@{DIGEST}"), format!("{name}:4.18.2")], "sizeBytes": 123_456_789})
    };
    let resources = json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "200Gi", "pods": "110"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": {"node.alpha.kubernetes.io/ttl": "60"}},
        "spec": {"podCIDR": block, "providerID": format!("example://europe-north-b/{name}")},
        "status": {
            "addresses": [{"type": "InternalIP", "address": ip}, {"type": "Hostname", "address": name}],
            "capacity": resources,
            "allocatable": resources,
            "conditions": conditions.map(condition),
            // The kubelet lists at most so many.
            "images": (0..50).map(image).collect::<Value>(),
        },
    })
}

pub fn service(name: &str) -> Value {
    let annotations = json!({"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": NAMESPACE});
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name, "namespace": NAMESPACE, "labels": labels(name), "annotations": annotations},
        "spec": {
            "selector": {"app.kubernetes.io/name": name, "app.kubernetes.io/instance": name},
            "ports": [{"name": "http", "port": 80, "targetPort": "http"}, {"name": "metrics", "port": 9090}],
        },
    })
}

fn container(name: &str) -> Value {
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let setting = |number| json!({"name": format!("SETTING_{number}"), "value": "a value of the usual length"});
    json!({
        "name": name,
        "image": format!("registry.example.org/team/{name}:4.18.2"),
        "env": (0..5).map(setting).collect::<Value>(),
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
        "readinessProbe": probe,
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings", "readOnly": true}],
    })
}

pub fn deployment(name: &str) -> Value {
    let mut pod_labels = labels(name);
    pod_labels["ipam.cadastre.dev/floating-ip"] = json!("true");
    pod_labels["pod-template-hash"] = json!(TEMPLATE_HASH);
    let annotations = json!({"prometheus.io/scrape": "true", "checksum/settings": DIGEST});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {"selector": {"matchLabels": {"app.kubernetes.io/name": name}}, "template": {
            "metadata": {"labels": pod_labels, "annotations": annotations},
            "spec": {"containers": CONTAINERS.map(container), "volumes": [{"name": "settings", "configMap": {"name": name}}]},
        }},
    })
}

fn controlled_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": "apps/v1", "kind": owner["kind"], "name": name, "uid": uid, "controller": true}])
}

/// Of a stored Deployment.
pub fn replica_set(deployment: &Value) -> Value {
    let name = format!("{}-{TEMPLATE_HASH}", deployment["metadata"]["name"].as_str().unwrap_or_default());
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"name": name, "namespace": NAMESPACE, "ownerReferences": controlled_by(deployment)},
        "spec": {"selector": deployment["spec"]["selector"], "template": deployment["spec"]["template"]},
    })
}

/// Of a stored ReplicaSet.
pub fn pod(name: &str, node: &str, set: &Value) -> Value {
    let mut pod = set["spec"]["template"].clone();
    (pod["apiVersion"], pod["kind"], pod["spec"]["nodeName"]) = (json!("v1"), json!("Pod"), json!(node));
    (pod["metadata"]["name"], pod["metadata"]["namespace"]) = (json!(name), json!(NAMESPACE));
    pod["metadata"]["ownerReferences"] = controlled_by(set);
    pod
}

/// A kubelet's patch of a pod's status.
pub fn running(ip: &str) -> Value {
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": TIME});
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"];
    let container = |name| {
        let image = format!("registry.example.org/team/{name}");
        json!({
            "name": name, "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": TIME}},
            "image": format!("{image}:4.18.2"), "imageID": format!("{image}@{DIGEST}"),
            "containerID": DIGEST.replace("sha256:", "containerd://"),
        })
    };
    json!({"status": {
        "phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "startTime": TIME,
        "conditions": conditions.map(condition), "containerStatuses": CONTAINERS.map(container),
    }})
}
