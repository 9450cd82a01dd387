//! The pools, and the objects that draw on them.

use serde_json::{Value, json};

pub const NAMESPACE: &str = "soak";
/// How many objects of each kind the pools have room for.
pub const ROOM: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Node,
    Service,
    Pod,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Node, Self::Service, Self::Pod];

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Service => "Service",
            Self::Pod => "Pod",
        }
    }

    pub fn collection(self) -> String {
        match self {
            Self::Node => "/api/v1/nodes".into(),
            Self::Service => format!("/api/v1/namespaces/{NAMESPACE}/services"),
            Self::Pod => format!("/api/v1/namespaces/{NAMESPACE}/pods"),
        }
    }

    /// An object that is given an address, or a large block, of each family as it is created.
    pub fn object(self, name: &str) -> Value {
        let (labels, spec) = match self {
            Self::Node => (json!({}), json!({})),
            Self::Service => (json!({}), json!({"ports": [{"port": 80}], "ipFamilyPolicy": "RequireDualStack"})),
            Self::Pod => (
                json!({"ipam.cadastre.dev/floating-ip": "true"}),
                json!({"nodeName": "host", "containers": [{"name": "main", "image": "none"}]}),
            ),
        };
        json!({"apiVersion": "v1", "kind": self.name(), "metadata": {"name": name, "labels": labels}, "spec": spec})
    }
}

pub fn namespace() -> Value {
    let labels = json!({"ipam.cadastre.dev/pod-ips": "enabled"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
}

/// The chart's values. Both node pools have the same ranges, so blocks of two sizes compete.
pub fn pools() -> Value {
    let nodes = |v4: u8, v6: u8, operator: &str| {
        json!({
            "ipv4": {"cidrs": ["10.244.0.0/20"], "blockSize": v4},
            "ipv6": {"cidrs": ["fd00:244::/60"], "blockSize": v6},
            "nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "small", "operator": operator}]}]},
        })
    };
    json!({"pools": {
        "node": {"large": nodes(24, 64, "DoesNotExist"), "small": nodes(26, 66, "Exists")},
        "service": {"services": {
            "ranges": ["10.96.1.0/28", "fd00:96::100/124"],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": NAMESPACE}},
        }},
        "pod": {
            "pods-v4": {"subnet": "10.9.0.0/24", "ranges": ["10.9.0.32/28"]},
            "pods-v6": {"subnet": "fd00:9::/64", "ranges": ["fd00:9::20/124"]},
        },
    }})
}
