//! Who holds an address.

use std::{fmt, str::FromStr};

use crate::{PoolKind, Text};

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

    /// The use that is meant where an owner of this kind is named and nothing more is said.
    pub const fn main_use(self) -> PoolKind {
        match self {
            Self::Node => PoolKind::Node,
            Self::Service => PoolKind::Service,
            Self::Pod => PoolKind::Pod,
        }
    }

    /// All that an object of this kind can have addresses for.
    pub fn uses(self) -> impl Iterator<Item = PoolKind> {
        PoolKind::ALL.into_iter().filter(move |its_use| its_use.owner_kind() == self)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// An object by name, in one of its uses. A deleted object and its replacement are the same owner.
///
/// A Service is two owners, of its ClusterIPs and of its load-balancer addresses. Both are written alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    its_use: PoolKind,
    /// `node/NAME` or `KIND/NAMESPACE/NAME`.
    text: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an owner; write node/NAME, service/NAMESPACE/NAME or pod/NAMESPACE/NAME, in lower case")]
pub struct OwnerError(String);

impl Owner {
    /// The object in its main use. A node has no namespace, and any given is ignored.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        let text = if kind == Kind::Node { format!("{kind}/{name}") } else { format!("{kind}/{namespace}/{name}") };
        Self { its_use: kind.main_use(), text: text.into() }
    }

    pub fn node(name: &str) -> Self {
        Self::new(Kind::Node, "", name)
    }

    /// A bound that sorts before every owner of this use.
    pub fn first_of(its_use: PoolKind) -> Self {
        Self { its_use, text: Text::default() }
    }

    /// The same object in another use. It stays as it is if its kind does not have that use.
    pub fn in_use(&self, its_use: PoolKind) -> Self {
        let its_use = if its_use.owner_kind() == self.kind() { its_use } else { self.its_use };
        Self { its_use, text: self.text.clone() }
    }

    pub const fn kind(&self) -> Kind {
        self.its_use.owner_kind()
    }

    pub const fn its_use(&self) -> PoolKind {
        self.its_use
    }

    pub fn is_same_object(&self, other: &Self) -> bool {
        self.text == other.text
    }

    /// As it is written.
    pub fn text(&self) -> &Text {
        &self.text
    }

    fn path(&self) -> &str {
        self.text.get(self.kind().as_str().len() + 1..).unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.path().split_once('/').map(|(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.path().split_once('/').map_or(self.path(), |(_, name)| name)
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
        f.pad(&self.text)
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
