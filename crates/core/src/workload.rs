//! Where an owner runs, and whom it may pass its addresses on to.

use std::fmt;

use crate::Policy;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// The node that it runs, or last ran, on.
    pub host: Option<String>,
    pub workload: Option<Workload>,
    /// Several workloads that may take over one another's addresses.
    pub group: Option<String>,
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
}

impl Placement {
    /// Whether a hold under this policy could last for ever with nothing running for it.
    pub fn may_hold_for_ever(&self, policy: Policy) -> bool {
        match policy {
            Policy::OnDelete => false,
            Policy::WithWorkload => {
                self.workload.as_ref().map_or(self.group.is_some(), |workload| !workload.is_built_in())
            }
            Policy::Never => true,
        }
    }

    /// The workload, if any of its members can stand in for any other.
    pub fn interchangeable_workload(&self) -> Option<&Workload> {
        self.workload.as_ref().filter(|workload| !workload.stable_names)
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
