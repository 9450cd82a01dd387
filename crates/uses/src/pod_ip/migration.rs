//! The live migration of a KubeVirt machine, in which two pods share the machine's addresses.
//!
//! Every pod of a machine has its instance's UID as a sharing key, and upkeep lists it on its claims under that key. A
//! second pod may join those claims only as the target of a migration that reads confirm.

use std::time::Duration;

use cadastre_core::{Address, Controller, Lineage, Live, Owner, Ports, Reason, Refusal, Request, Terms, Workload};
use cadastre_ledger::{
    Circle, Slot, Standing,
    plan::{Need, Situation},
};
use serde_json::Value;
use tokio::time::timeout;

use crate::{
    cluster::Lookup,
    object::Meta,
    watched::{Index, Ledger, Watched},
};

const GROUP: &str = "kubevirt.io";
pub const INSTANCE: &str = "VirtualMachineInstance";
const MIGRATION_UID: &str = "kubevirt.io/migrationJobUID";
const MIGRATION_NAME: &str = "kubevirt.io/migrationJobName";
/// How long upkeep may take to list a pod that has just started on its claims.
const TIME_TO_BE_LISTED: Duration = Duration::from_secs(2);
/// A machine has one pod, and that at most eight addresses. Any more are of pods that only name it.
const MOST_SEARCHED: usize = 64;

pub fn is_machine(workload: &Value) -> bool {
    let group = workload["apiVersion"].as_str().and_then(|version| version.split_once('/'));
    group.is_some_and(|(group, _)| group == GROUP)
        && (workload["kind"] == INSTANCE || workload["kind"] == "VirtualMachine")
}

/// The UID of the instance that a pod with this controller runs.
pub fn instance_of(Controller { workload, uid }: &Controller) -> Option<&str> {
    (workload.group() == GROUP && workload.kind == INSTANCE).then_some(uid)
}

/// The migration that a pod says it is the target of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Migration {
    uid: String,
    name: String,
}

impl Migration {
    pub fn of(pod: &Meta) -> Option<Self> {
        let name = pod.annotation(MIGRATION_NAME).unwrap_or_default().into();
        Some(Self { uid: pod.labels.get(MIGRATION_UID)?.clone(), name })
    }

    /// The terms on which the pod joins its machine's addresses. With `None` it is served like any other pod.
    pub async fn terms(&self, ledger: &Ledger, pod: &Owner, lineage: &Lineage) -> Result<Option<Terms>, Refusal> {
        let Some((key, instance)) = instance_of(&lineage.controller).zip(lineage.confirmed.first()) else {
            return Ok(None);
        };
        if !self.is_under_way(ledger, instance).await? {
            return Ok(None);
        }
        let is_ready = |index: &Index| unlisted_source(index, pod, key, lineage).is_none();
        timeout(TIME_TO_BE_LISTED, ledger.until(is_ready)).await.ok();
        ledger.read(|index| {
            if let Some(address) = unlisted_source(index, pod, key, lineage) {
                return Err(Reason::WaitingForPredecessor.because(format!(
                    "{instance} has only just been given {address}, and cannot share it yet; try again"
                )));
            }
            let has_source = index.count_members(&Circle::sharers(key, pod.namespace()), Standing::OCCUPIED) > 0;
            Ok(has_source.then(|| Terms { key: key.into(), ports: Ports::default() }))
        })
    }

    async fn is_under_way(&self, ledger: &Ledger, instance: &Workload) -> Result<bool, Refusal> {
        let wanted = Workload { kind: format!("{INSTANCE}Migration"), name: self.name.clone(), ..instance.clone() };
        Ok(match ledger.store().look_up(&wanted, &self.uid).await? {
            // Something else that runs such instances has only the label to show.
            Lookup::NoSuchKind => true,
            Lookup::Missing => false,
            Lookup::Found(migration) => {
                let has_ended = ["Succeeded", "Failed"].iter().any(|phase| migration["status"]["phase"] == *phase);
                migration["spec"]["vmiName"] == instance.name.as_str() && !has_ended
            }
        })
    }
}

/// An address that another pod of the instance has or is being given, and that is not yet listed under its key.
fn unlisted_source(index: &Index, pod: &Owner, key: &str, lineage: &Lineage) -> Option<Address> {
    let circles = lineage.confirmed.iter().take(2).map(Circle::workload);
    let mut claims = circles.flat_map(|circle| index.members(&circle, Standing::ANY).take(MOST_SEARCHED));
    let (_, claim) = claims.find(|(slot, claim)| {
        let source = slot.rightful_holder().filter(|holder| holder.owner != *pod);
        let is_listed = claim.sharing.as_ref().is_some_and(|sharing| sharing.key == key);
        !is_listed && source.is_some_and(|source| source.sharing_key() == Some(key))
    })?;
    Some(claim.address)
}

/// The machine's address that a migration's target must have for this need.
pub fn shared_address(situation: &Situation<'_, Watched>, need: &Need) -> Option<Address> {
    let is_in_use =
        |address: &Address| situation.index.space().get(*address).is_some_and(|it| !it.holders().is_empty());
    let suitable: Vec<Address> =
        situation.shared_under_its_key().filter(|address| need.suits(*address)).filter(is_in_use).collect();
    suitable.iter().find(|address| need.source_of(**address).is_some()).or(suitable.first()).copied()
}

/// The guest goes on using its address, so a target that got another would cut it off.
pub fn check_need(situation: &Situation<'_, Watched>, need: &Need) -> Result<(), Refusal> {
    let Some(address) = shared_address(situation, need).filter(|address| need.source_of(*address).is_none()) else {
        return Ok(());
    };
    Err(match need.out_of_reach.iter().find(|source| source.usable.contains(address)) {
        Some(source) => Reason::Unreachable.because(format!(
            "the machine has {address} from {source}, which cannot work on this node; migrate it to a node in that pool's nodeSubnets"
        )),
        None => Reason::Excluded.because(format!(
            "the machine has {address}, which no pool would give this pod now; see `kubectl ipam whois {address}`, and restore the pool or restart the machine"
        )),
    })
}

/// A migration has one source and one target.
pub fn check_sharers(index: &Index, request: &Request, slot: &Slot) -> Result<(), Refusal> {
    let Some(claim) = slot.claim() else { return Ok(()) };
    let is_there = |pod: &Live| pod.holds(claim.address) || (pod.can_gain && pod.deleted.is_none());
    let others = claim.owners().filter(|other| **other != request.owner);
    match others.filter(|other| index.live(other).is_some_and(|pod| is_there(pod))).collect::<Vec<_>>()[..] {
        [first, second, ..] => Err(Reason::CannotShare.because(format!(
            "{first} and {second} share {} already, and a machine migrates to one node at a time; wait until one of them has ended",
            claim.address
        ))),
        _ => Ok(()),
    }
}
