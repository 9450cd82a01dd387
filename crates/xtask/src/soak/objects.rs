//! The pools, and the objects that draw on them.

use serde_json::{Value, json};

pub const NAMESPACE: &str = "soak";
/// Its Services take their ClusterIPs from the default range, where there is room.
pub const BALANCER_NAMESPACE: &str = "soak-balancers";
pub const BALANCER_IPS: &str = "ipam.cadastre.dev/load-balancer-ips";
pub const BALANCER_TOKENS: &str = "ipam.cadastre.dev/load-balancer-claim";
pub const SHARING_KEY: &str = "ipam.cadastre.dev/sharing-key";
/// The label of the wide parts' objects, by which their pools select them.
pub const PART: &str = "part";
/// How many objects of each kind the pools have room for.
pub const ROOM: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    Service,
    Pod,
    /// A Service of type `LoadBalancer`, as the owner of its load-balancer addresses.
    Balancer,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Node, Self::Service, Self::Pod, Self::Balancer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Node => "Node",
            Self::Service => "Service",
            Self::Pod => "Pod",
            Self::Balancer => "LoadBalancer",
        }
    }

    pub fn api_kind(self) -> &'static str {
        if self == Self::Balancer { Self::Service.name() } else { self.name() }
    }

    /// Where the chart's values have its pools.
    pub fn values_key(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Service => "service",
            Self::Pod => "pod",
            Self::Balancer => "loadBalancer",
        }
    }

    /// The name that claims have for the object at `path`, which is NAME or NAMESPACE/NAME.
    pub fn owner(self, path: &str) -> String {
        format!("{}/{path}", self.api_kind().to_lowercase())
    }

    pub fn collection(self) -> String {
        match self {
            Self::Node => "/api/v1/nodes".into(),
            Self::Service => format!("/api/v1/namespaces/{NAMESPACE}/services"),
            Self::Pod => format!("/api/v1/namespaces/{NAMESPACE}/pods"),
            Self::Balancer => format!("/api/v1/namespaces/{BALANCER_NAMESPACE}/services"),
        }
    }

    /// An object that is given an address, or a large block, of each family as it is created.
    pub fn object(self, name: &str) -> Value {
        let (labels, spec) = match self {
            Self::Node => (json!({}), json!({})),
            Self::Service => (json!({}), json!({"ports": [{"port": 80}], "ipFamilyPolicy": "RequireDualStack"})),
            Self::Pod => (
                json!({"ipam.cadastre.dev/floating-ip": "true"}),
                // The clients bind their own pods, so the real scheduler must leave these alone.
                json!({"nodeName": "host", "schedulerName": "none", "containers": [{"name": "main", "image": "none"}]}),
            ),
            Self::Balancer => (
                json!({}),
                json!({
                    "type": "LoadBalancer", "allocateLoadBalancerNodePorts": false,
                    "ports": [{"port": 80}], "ipFamilyPolicy": "RequireDualStack",
                }),
            ),
        };
        json!({"apiVersion": "v1", "kind": self.api_kind(), "metadata": {"name": name, "labels": labels}, "spec": spec})
    }
}

pub fn namespaces() -> [Value; 2] {
    [(NAMESPACE, json!({"ipam.cadastre.dev/pod-ips": "enabled"})), (BALANCER_NAMESPACE, json!({}))].map(
        |(name, labels)| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}),
    )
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
        "loadBalancer": {"balancers": {
            "ranges": ["192.0.2.16/28", "2001:db8::10/124"],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": BALANCER_NAMESPACE}},
        }},
        "pod": {
            "pods-v4": {"subnet": "10.9.0.0/24", "ranges": ["10.9.0.32/28"]},
            "pods-v6": {"subnet": "fd00:9::/64", "ranges": ["fd00:9::20/124"]},
        },
    }})
}
