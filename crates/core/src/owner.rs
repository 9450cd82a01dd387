//! Who holds an address.

use std::{fmt, str::FromStr, sync::Arc};

/// The kind of an owner, and of the pools that serve it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Node,
    Service,
    Pod,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Node, Self::Service, Self::Pod];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Service => "service",
            Self::Pod => "pod",
        }
    }

    pub const fn pool_kind(self) -> &'static str {
        match self {
            Self::Node => "NodeCIDRPool",
            Self::Service => "ServiceIPPool",
            Self::Pod => "PodIPPool",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// An object by name. A deleted object and its replacement are the same owner.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    kind: Kind,
    /// `NAME` or `NAMESPACE/NAME`, shared between the several indexes that hold it.
    path: Arc<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an owner; write node/NAME, service/NAMESPACE/NAME or pod/NAMESPACE/NAME, in lower case")]
pub struct OwnerError(String);

impl Owner {
    /// A node has no namespace, and any given is ignored.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let path = if kind == Kind::Node { name.into() } else { format!("{namespace}/{name}").into() };
        Self { kind, path }
    }

    pub fn node(name: &str) -> Self {
        Self::new(Kind::Node, "", name)
    }

    /// A bound that sorts before every owner of this kind whose path starts with `prefix`.
    pub fn first_of(kind: Kind, prefix: &str) -> Self {
        Self { kind, path: prefix.into() }
    }

    pub const fn kind(&self) -> Kind {
        self.kind
    }

    pub fn namespace(&self) -> Option<&str> {
        self.path.split_once('/').map(|(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.path.split_once('/').map_or(&self.path, |(_, name)| name)
    }
}

fn is_object_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || c == '-' || c == '.')
}

impl FromStr for Owner {
    type Err = OwnerError;

    fn from_str(text: &str) -> Result<Self, OwnerError> {
        let parts: Vec<&str> = text.trim().split('/').collect();
        match parts[..] {
            _ if !parts.iter().copied().all(is_object_name) => Err(OwnerError(text.into())),
            ["node", name] => Ok(Self::node(name)),
            ["service", namespace, name] => Ok(Self::new(Kind::Service, namespace, name)),
            ["pod", namespace, name] => Ok(Self::new(Kind::Pod, namespace, name)),
            _ => Err(OwnerError(text.into())),
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.kind, self.path))
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What a pod belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Its pods come back under the same names, so each address waits for one name.
    /// Otherwise the pods are interchangeable, and an address waits for the next of them.
    pub stable_names: bool,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// The size of a workload that exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scale {
    /// `None` if its kind states none.
    pub replicas: Option<u32>,
    pub surge: u32,
    pub first_ordinal: u32,
}

impl Scale {
    /// How many interchangeable pods may run at once, and so how many addresses they may keep.
    pub fn entitlement(self) -> Option<usize> {
        let most = |replicas: u32| {
            if replicas == 0 { 0 } else { replicas.saturating_add(self.surge) as usize }
        };
        self.replicas.map(most)
    }

    /// Whether the workload still has a place for the pod of this stable name.
    pub fn includes(self, pod_name: &str) -> bool {
        let ordinal = pod_name.rsplit_once('-').and_then(|(_, ordinal)| ordinal.parse::<u32>().ok());
        match (ordinal, self.replicas) {
            (Some(ordinal), Some(replicas)) => {
                ordinal.checked_sub(self.first_ordinal).is_some_and(|place| place < replicas)
            }
            _ => true,
        }
    }
}
