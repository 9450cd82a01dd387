//! The ranges and the objects that every allocator is measured with.

use serde_json::{Value, json};

pub const NAMESPACE: &str = "bench";
pub const SERVICE_RANGE: &str = "10.96.0.0/16";
pub const NODE_RANGE: &str = "10.128.0.0/9";
pub const BALANCER_RANGE: &str = "198.18.0.0/20";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Node,
    Service,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Service => "Service",
        }
    }

    pub fn address(self, object: &Value) -> Option<&str> {
        object["spec"][if self == Self::Node { "podCIDR" } else { "clusterIP" }].as_str()
    }

    pub fn object(self, name: &str) -> Value {
        let (metadata, spec) = match self {
            Self::Node => {
                let labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
                (json!({"name": name, "labels": labels}), json!({}))
            }
            Self::Service => (
                json!({"name": name, "namespace": NAMESPACE}),
                json!({"selector": {"app": name}, "ports": [{"port": 80}]}),
            ),
        };
        json!({"apiVersion": "v1", "kind": self.name(), "metadata": metadata, "spec": spec})
    }
}

pub fn balancer(name: &str, with_node_port: bool) -> Value {
    let mut service = Kind::Service.object(name);
    service["spec"]["type"] = json!("LoadBalancer");
    service["spec"]["allocateLoadBalancerNodePorts"] = json!(with_node_port);
    service
}

pub fn namespace() -> Value {
    let labels = json!({"ipam.cadastre.dev/pod-ips": "enabled"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
}

/// The chart's values.
pub fn pools() -> Value {
    json!({"pools": {
        "node": {"nodes": {"ipv4": {"cidrs": [NODE_RANGE], "blockSize": 24}}},
        "service": {"services": {"ranges": ["10.96.1.0-10.96.255.254"]}},
    }})
}

pub fn pools_with_pods() -> Value {
    let mut values = pools();
    values["pools"]["pod"] = json!({"pods": {"subnet": "172.16.0.0/12", "ranges": ["172.16.100.100-172.31.255.254"]}});
    values
}
