//! Which objects in a pod's chain of owners its addresses belong to.

use crate::{Controller, Placement, Shared, Workload};

/// A chain of owners, as far as reads have confirmed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    /// What the pod names.
    pub controller: Controller,
    /// The objects that were found with the UID that names them, from the pod's controller upwards.
    pub confirmed: Vec<Workload>,
    pub end: ChainEnd,
}

/// Why the chain goes no higher.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChainEnd {
    Top,
    /// We have no right to read the next owner.
    Forbidden,
    /// The next owner does not exist.
    Gone,
    /// An object of that name exists, and has another UID.
    Contradicted,
    /// The read of the next owner failed, for this reason.
    Failed(String),
}

impl Lineage {
    /// Whether the chain is as it is meant to be. A broken one is being collected, or was forged.
    pub fn is_whole(&self) -> bool {
        matches!(self.end, ChainEnd::Top | ChainEnd::Forbidden)
    }

    /// How many links up the workload lies. Most controllers, such as a ReplicaSet or a Job, are one revision or one run
    /// of their owner, and their addresses must pass to the next. These keep their own pods for as long as they exist.
    fn steps_to_workload(&self) -> usize {
        let first = &self.controller.workload;
        usize::from(!(first.stable_names || first.is_on_each_host() || first.kind == "Deployment"))
    }

    /// Why the workload is not known, if a read that it depends on has failed.
    pub fn failure(&self) -> Option<&str> {
        match &self.end {
            ChainEnd::Failed(why) if self.confirmed.len() <= self.steps_to_workload() => Some(why),
            _ => None,
        }
    }

    /// The object whose pods share addresses, and whose size bounds them. An operator's resource may own several of
    /// these, and its own `replicas` says nothing about any one of them.
    fn workload(&self) -> Option<&Workload> {
        // An owner that is gone, or that we may not read, is taken at its word: there is nothing to impersonate, or no
        // way to tell.
        let unconfirmed = (self.end != ChainEnd::Contradicted).then_some(&self.controller.workload);
        self.confirmed.get(self.steps_to_workload()).or(self.confirmed.last()).or(unconfirmed)
    }

    /// `placement`, with this chain in place of its own.
    pub fn place(&self, placement: &Placement) -> Placement {
        let top = self.confirmed.last().filter(|_| self.confirmed.len() > self.steps_to_workload() + 1);
        Placement {
            workload: self.workload().cloned().map(Shared::new),
            top: top.cloned().map(Shared::new),
            controller: Some(self.controller.clone().into()),
            ..placement.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kinds of the workload and of the top, if the first `confirmed` of these kinds were found.
    fn placed(kinds: &str, confirmed: usize, end: ChainEnd) -> String {
        let link = |kind: &str| Workload {
            api_version: "x/v1".into(),
            kind: kind.into(),
            namespace: "a".into(),
            name: "it".into(),
            stable_names: kind == "StatefulSet",
        };
        let chain: Vec<Workload> = kinds.split(' ').map(link).collect();
        let controller = Controller { workload: chain[0].clone(), uid: "1".into() };
        let placement =
            Lineage { controller, confirmed: chain[..confirmed].to_vec(), end }.place(&Placement::default());
        crate::list(placement.workload.iter().chain(&placement.top).map(|workload| &workload.kind))
    }

    #[test]
    fn a_revision_gives_way_to_its_owner_and_the_top_is_kept_beside_the_workload() {
        for (chain, expected) in [
            ("Job", "Job"),
            ("Job CronJob", "CronJob"),
            ("ReplicaSet Rollout", "Rollout"),
            ("ReplicaSet Deployment App Fleet", "Deployment, Fleet"),
            ("Instance Machine MachinePool", "Machine, MachinePool"),
            ("StatefulSet Database", "StatefulSet, Database"),
            ("DaemonSet Agent", "DaemonSet, Agent"),
        ] {
            assert_eq!(placed(chain, chain.split(' ').count(), ChainEnd::Top), expected, "{chain}");
        }
    }

    #[test]
    fn only_what_a_read_confirms_is_climbed() {
        for (confirmed, end, expected) in [
            (1, ChainEnd::Forbidden, "Job"),
            (1, ChainEnd::Contradicted, "Job"),
            (0, ChainEnd::Forbidden, "Job"),
            (0, ChainEnd::Gone, "Job"),
            (0, ChainEnd::Contradicted, ""),
        ] {
            assert_eq!(placed("Job CronJob", confirmed, end.clone()), expected, "{confirmed}, {end:?}");
        }
    }
}
