//! The stored form of a claim.

use std::ops::Not;

use cadastre_core::{
    Address, Claim, Controller, Handout, Origin, Owner, Placement, PoolKind, Share, Shared, Sharing, Tenure, UnixTime,
    Workload,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{pools::ReleasePolicy, rules};

/// Uniqueness rests on the name, so a claim under any other name must not be stored.
///
/// The API server goes through all of the spec's schema for each field that a rule reads, at every
/// allocation. So this rule and the next read as few as they can.
const NAMED_AFTER_ADDRESS: &str = "self.metadata.name == self.spec.address.replace('/', '-') \
    || self.spec.address.contains(':') \
    && self.metadata.name.matches('^([0-9a-f]{4}-){7}[0-9a-f]{4}(-(0|[1-9][0-9]*))?$') && (size(self.metadata.name) == 39 \
    ? isIP(self.spec.address) && ip(self.spec.address) == ip(self.metadata.name.replace('-', ':')) \
    : isCIDR(self.spec.address) && cidr(self.spec.address) == \
    cidr(self.metadata.name.substring(0, 39).replace('-', ':') + '/' + self.metadata.name.substring(40)))";

const SUITS_ITS_OWNER: &str = "self.address.contains('/') \
    ? self.?owner.orValue('node/').startsWith('node/') : !self.?owner.orValue('').startsWith('node/')";

const HOW_TO_NAME: &str = "metadata.name must spell spec.address: 10.96.1.5, 10.244.3.0-24, or IPv6 in full with \
    dashes, as in fd00-0096-0000-0000-0000-0000-0000-000a; `kubectl ipam reserve ADDRESS --dry-run -o yaml` writes it";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClaimOrigin {
    #[default]
    Reserved,
    Assigned,
    Adopted,
    OtherAllocator,
    Imported,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReference {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// Its pods come back under the same names.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub stable_names: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ControllerReference {
    #[serde(flatten)]
    pub workload: WorkloadReference,
    pub uid: String,
}

/// A use of addresses that the kind of the owner does not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ClaimUse {
    LoadBalancer,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Sharer {
    /// As service/NAMESPACE/NAME or pod/NAMESPACE/NAME.
    pub owner: String,
    /// The ports that it has or has asked for, as TCP/80,UDP/5000-5010. While they are not known, all. A pod has none.
    pub ports: String,
    /// Marks its last request, until that request is known to be over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// Earlier requests of its own may still be stored.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reissued: bool,
}

/// Who holds one address or block. With only address and owner, it is a reservation.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ipam.cadastre.dev", version = "v1", kind = "IPAllocation", category = "ipam")]
#[kube(derive = "PartialEq", doc = "One claim on an address or block, named after it.")]
#[kube(selectable = ".spec.pool", selectable = ".spec.owner")]
#[kube(validation = Rule::new(NAMED_AFTER_ADDRESS).message(HOW_TO_NAME))]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = serde_json::json!([{
    "rule": SUITS_ITS_OWNER,
    "message": "a node holds a block such as 10.244.3.0/24, and a Service or pod holds one address; correct address or owner",
}])))]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct IPAllocationSpec {
    /// An address such as 10.96.1.5, or a block such as 10.244.3.0/24.
    #[schemars(schema_with = "rules::address")]
    pub address: String,
    /// The pool that it came from. Absent outside any pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// node/NAME, service/NAMESPACE/NAME or pod/NAMESPACE/NAME. Absent in a reservation for no one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::owner")]
    pub owner: Option<String>,
    /// Set on the claim of a load-balancer address. A reservation needs none: the pool around the address decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub r#use: Option<ClaimUse>,
    /// How the claim came to be. A Reserved one stays until an operator releases it.
    #[serde(default)]
    pub origin: ClaimOrigin,
    /// Makes it a reservation, whatever its origin. Unlike origin, it can be applied server-side to a claim that exists.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reserved: bool,
    /// What becomes of the address when its owner is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release_policy: Option<ReleasePolicy>,
    /// Free text, such as the reason for a reservation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub note: Option<String>,
    /// Marks the last request that was given the address, until that request is known to be over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// Earlier requests were given the address too, and may still be stored.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub reissued: bool,
    /// The owner's UID, where it is known.
    #[serde(default, rename = "ownerUID", skip_serializing_if = "Option::is_none")]
    pub owner_uid: Option<String>,
    /// The user whose request made the claim, or who reserved or transferred it with the plugin.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requester: Option<String>,
    /// An owner really had the address, so a policy may hold it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub owner_seen: bool,
    /// Imported or transferred, and kept until its owner has come.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub awaiting_owner: bool,
    /// Its pod had it from another IPAM when it was imported or adopted. The policy applies once that pod is gone.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub foreign_pod: bool,
    /// When its owner was found to be gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_since: Option<Time>,
    /// Its pod vanished from a node that was not ready, and may still be running there.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub quarantined: bool,
    /// An operator has asked for it to be freed as soon as that is safe.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub release_requested: bool,
    /// The node that its pod runs, or last ran, on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// What its pod belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<WorkloadReference>,
    /// The top of its pod's chain of owners, if that lies above the workload. It keeps the address once the workload is gone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_owner: Option<WorkloadReference>,
    /// The owner that its pod named when the workload was last looked up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller: Option<ControllerReference>,
    /// The group of workloads that may take it over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// How many addresses of its family come before it on its pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<u8>,
    /// Services of the owner's namespace that have this key may share the address. For a virtual machine, its instance's UID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sharing_key: Option<String>,
    /// The Services or pods that have the address under that key, or have been given it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sharers: Vec<Sharer>,
    /// When the claim was last written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Time>,
}

fn time(seconds: Option<UnixTime>) -> Option<Time> {
    jiff::Timestamp::from_second(seconds?).ok().map(Time)
}

fn handout(token: Option<String>, reissued: bool) -> Handout {
    match token.filter(|token| !token.is_empty()).map(Into::into) {
        token if reissued => Handout::Again(token.unwrap_or_default()),
        Some(token) => Handout::Once(token),
        None => Handout::AtRest,
    }
}

impl From<Workload> for WorkloadReference {
    fn from(Workload { api_version, kind, namespace, name, stable_names }: Workload) -> Self {
        Self { api_version, kind, namespace, name, stable_names }
    }
}

impl From<WorkloadReference> for Workload {
    fn from(WorkloadReference { api_version, kind, namespace, name, stable_names }: WorkloadReference) -> Self {
        Self { api_version, kind, namespace, name, stable_names }
    }
}

impl From<&Share> for Sharer {
    fn from(Share { owner, ports, handout }: &Share) -> Self {
        Self {
            owner: owner.to_string(),
            ports: ports.to_string(),
            token: handout.token().map(Into::into),
            reissued: matches!(handout, Handout::Again(_)),
        }
    }
}

impl From<&Claim> for IPAllocationSpec {
    fn from(claim: &Claim) -> Self {
        Self {
            address: claim.address.to_string(),
            pool: claim.pool.clone().map(Into::into),
            owner: claim.owner.as_ref().map(ToString::to_string),
            r#use: claim
                .owners()
                .any(|owner| owner.its_use() == PoolKind::LoadBalancer)
                .then_some(ClaimUse::LoadBalancer),
            sharing_key: claim.sharing.as_ref().map(|sharing| sharing.key.clone()),
            sharers: claim.shares().iter().map(Into::into).collect(),
            origin: match claim.origin {
                Origin::Reserved => ClaimOrigin::Reserved,
                Origin::Assigned => ClaimOrigin::Assigned,
                Origin::Adopted => ClaimOrigin::Adopted,
                Origin::OtherAllocator => ClaimOrigin::OtherAllocator,
                Origin::Imported => ClaimOrigin::Imported,
            },
            // Only operators write it. Version 0.1.0 does not know it, and origin says the same.
            reserved: false,
            release_policy: (claim.origin != Origin::Reserved).then(|| claim.policy.into()),
            note: claim.note.clone().map(Into::into),
            token: claim.handout.token().map(Into::into),
            reissued: matches!(claim.handout, Handout::Again(_)),
            owner_uid: claim.owner_uid.clone().map(Into::into),
            requester: claim.requester.clone().map(Into::into),
            owner_seen: claim.tenure.was_used(),
            awaiting_owner: claim.tenure.is_imported(),
            foreign_pod: claim.tenure == Tenure::Foreign,
            held_since: time(claim.tenure.held_since()),
            quarantined: claim.tenure.is_quarantined(),
            release_requested: claim.release_requested,
            node: claim.placement.host.clone().map(Into::into),
            workload: claim.placement.workload.as_deref().cloned().map(Into::into),
            top_owner: claim.placement.top.as_deref().cloned().map(Into::into),
            controller: claim
                .placement
                .controller
                .as_deref()
                .cloned()
                .map(|controller| ControllerReference { workload: controller.workload.into(), uid: controller.uid }),
            group: claim.placement.group.clone().map(Into::into),
            position: (claim.position > 0).then_some(claim.position),
            updated_at: time(claim.updated),
        }
    }
}

impl From<&Claim> for IPAllocation {
    fn from(claim: &Claim) -> Self {
        Self::new(&claim.address.object_name(), claim.into())
    }
}

impl IPAllocationSpec {
    /// The fields that together store a claim's [`Tenure`].
    pub const TENURE_FIELDS: [&str; 5] = ["ownerSeen", "awaitingOwner", "foreignPod", "heldSince", "quarantined"];

    /// Where the fields disagree, as after an edit by hand, the first arm wins. A hold counts only with `ownerSeen`.
    fn tenure(&self) -> Tenure {
        match self.held_since.as_ref().map(|time| time.0.as_second()) {
            _ if self.foreign_pod => Tenure::Foreign,
            _ if self.awaiting_owner => Tenure::AwaitingOwner,
            _ if !self.owner_seen => Tenure::Unconfirmed,
            Some(since) if self.quarantined => Tenure::Quarantined { since },
            Some(since) => Tenure::Held { since },
            None => Tenure::Confirmed,
        }
    }
}

impl TryFrom<IPAllocationSpec> for Claim {
    type Error = String;

    fn try_from(spec: IPAllocationSpec) -> Result<Self, String> {
        let tenure = spec.tenure();
        let is_newly_reserved = spec.reserved && spec.origin != ClaimOrigin::Reserved;
        let owner = |field: &str, text: &str| {
            let owner = text.parse::<Owner>().map_err(|error| format!("spec.{field}: {error}"))?;
            Ok::<_, String>(match spec.r#use {
                Some(ClaimUse::LoadBalancer) => owner.in_use(PoolKind::LoadBalancer),
                None => owner,
            })
        };
        let share = |sharer: Sharer| {
            Ok::<_, String>(Share {
                owner: owner("sharers", &sharer.owner)?,
                ports: sharer.ports.parse().map_err(|error| format!("spec.sharers: {error}"))?,
                handout: handout(sharer.token, sharer.reissued),
            })
        };
        let shares = spec.sharers.into_iter().map(share).collect::<Result<_, _>>()?;
        Ok(Self {
            sharing: spec.sharing_key.map(|key| Sharing { key, shares }.into()),
            address: spec.address.parse::<Address>().map_err(|error| format!("spec.address: {error}"))?,
            pool: spec.pool.map(Into::into),
            owner: spec.owner.map(|text| owner("owner", &text)).transpose()?,
            policy: spec.release_policy.unwrap_or_default().into(),
            origin: match spec.origin {
                _ if spec.reserved => Origin::Reserved,
                ClaimOrigin::Reserved => Origin::Reserved,
                ClaimOrigin::Assigned => Origin::Assigned,
                ClaimOrigin::Adopted => Origin::Adopted,
                ClaimOrigin::OtherAllocator => Origin::OtherAllocator,
                ClaimOrigin::Imported => Origin::Imported,
            },
            handout: handout(spec.token, spec.reissued),
            tenure,
            owner_uid: spec.owner_uid.map(Into::into),
            requester: spec.requester.map(Into::into),
            release_requested: spec.release_requested,
            placement: Placement {
                host: spec.node.map(Into::into),
                workload: spec.workload.map(|workload| Shared::new(workload.into())),
                top: spec.top_owner.map(|top| Shared::new(top.into())),
                controller: spec
                    .controller
                    .map(|it| Shared::new(Controller { workload: it.workload.into(), uid: it.uid })),
                group: spec.group.map(Into::into),
            },
            position: spec.position.unwrap_or(0),
            // An operator wrote it last, and left no time. Upkeep sees that and writes it, which stores the origin.
            updated: spec.updated_at.filter(|_| !is_newly_reserved).map(|time| time.0.as_second()),
            note: spec.note.map(Into::into),
        })
    }
}
