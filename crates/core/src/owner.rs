//! Who holds an address.

use std::{fmt, str::FromStr, sync::Arc};

/// The kind of an owner.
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

    /// A bound that sorts before every owner of this kind.
    pub fn first_of(kind: Kind) -> Self {
        Self { kind, path: "".into() }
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
