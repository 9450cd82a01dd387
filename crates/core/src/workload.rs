//! Where an owner runs, and whom it may pass its addresses on to.

use std::fmt;

use crate::{Policy, Shared, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The node that it runs, or last ran, on.
    pub host: Option<Text>,
    /// On a live object this is only what its own metadata suggests. A claim has what reads have confirmed.
    pub workload: Option<Shared<Workload>>,
    /// The top of the chain of owners, if that lies above `workload`.
    pub top: Option<Shared<Workload>>,
    /// The first link of that chain. A claim lacks it until the chain has been read.
    pub controller: Option<Shared<Controller>>,
    /// Several workloads that may take over one another's addresses.
    pub group: Option<Text>,
}

impl Placement {
    /// Whether a hold under this policy could last for ever with nothing running for it.
    pub fn may_hold_for_ever(&self, policy: Policy) -> bool {
        match policy {
            Policy::OnDelete => false,
            Policy::WithWorkload => {
                self.top.is_some()
                    || self.workload.as_ref().map_or(self.group.is_some(), |workload| !workload.is_built_in())
            }
            Policy::Never => true,
        }
    }

    /// The workload, if its addresses pass from one member to the next whatever their names.
    pub fn interchangeable_workload(&self) -> Option<&Workload> {
        self.workload.as_deref().filter(|workload| !workload.stable_names)
    }

    /// The workload and the host, if that workload has one member on each host.
    pub fn post(&self) -> Option<(&Workload, &str)> {
        self.interchangeable_workload().filter(|workload| workload.is_on_each_host()).zip(self.host.as_deref())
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

impl Workload {
    /// Whether it is one of Kubernetes' own, which we can read, and which creates pods for the addresses that it keeps.
    fn is_built_in(&self) -> bool {
        matches!(
            (self.api_version.as_str(), self.kind.as_str()),
            ("apps/v1", "Deployment" | "ReplicaSet" | "StatefulSet" | "DaemonSet")
                | ("batch/v1", "Job")
                | ("v1", "ReplicationController")
        )
    }

    /// Whether it runs one pod on each node, so that each address waits for the next pod on its node.
    pub fn is_on_each_host(&self) -> bool {
        self.kind == "DaemonSet"
    }

    /// Whether both name one object. An owner reference keeps its API version when the kind gets a new one.
    pub fn is(&self, other: &Self) -> bool {
        (self.group(), &self.kind, &self.namespace, &self.name)
            == (other.group(), &other.kind, &other.namespace, &other.name)
    }

    /// Its API group, which is empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// An owner reference. Anyone who may write an object can put any into it, so it counts only once a read agrees.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Controller {
    pub workload: Workload,
    pub uid: String,
}

/// What a read shows of one object in a chain of owners.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    pub uid: String,
    pub controller: Option<Controller>,
}
