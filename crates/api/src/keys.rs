//! The labels, annotations and other names that users and other programs rely on.

pub const GROUP: &str = "ipam.cadastre.dev";
pub const API_VERSION: &str = "ipam.cadastre.dev/v1";

pub const POOL: &str = "ipam.cadastre.dev/pool";
pub const RELEASE_POLICY: &str = "ipam.cadastre.dev/release-policy";
pub const LAST_ADDRESSES: &str = "ipam.cadastre.dev/last-addresses";
pub const REQUEST: &str = "ipam.cadastre.dev/request";
pub const POD_GROUP: &str = "ipam.cadastre.dev/group";
pub const ADDRESSES: &str = "ipam.cadastre.dev/addresses";
/// The tokens of the requests that gave an object its addresses.
pub const CLAIM_TOKENS: &str = "ipam.cadastre.dev/claim";
/// On a pod: what its author wrote where we have written since, so that a copy of it can have that back.
pub const AS_WRITTEN: &str = "ipam.cadastre.dev/as-written";
/// Changed on a blockless Node to invalidate any patch that is still on its way.
pub const FENCE: &str = "ipam.cadastre.dev/fence";

pub const LOAD_BALANCER_IPS: &str = "ipam.cadastre.dev/load-balancer-ips";
pub const LOAD_BALANCER_POOL: &str = "ipam.cadastre.dev/load-balancer-pool";
pub const SHARING_KEY: &str = "ipam.cadastre.dev/sharing-key";
/// As [`CLAIM_TOKENS`]. Only beside this is [`LOAD_BALANCER_IPS`] our answer, and not just a user's wish.
pub const LOAD_BALANCER_TOKENS: &str = "ipam.cadastre.dev/load-balancer-claim";
/// What a Service has moved away from, and its status may still show.
pub const LOAD_BALANCER_PREVIOUS_IPS: &str = "ipam.cadastre.dev/load-balancer-previous-ips";
/// A label with the value `Cilium`. Cilium's pools have no manual mode, so they select our Services by it.
pub const LOAD_BALANCER_DELIVERY: &str = "ipam.cadastre.dev/load-balancer-delivery";

pub const FLOATING_IP: &str = "ipam.cadastre.dev/floating-ip";
pub const POD_IPS: &str = "ipam.cadastre.dev/pod-ips";
/// Followed by a pod pool's name, on the nodes that can host its addresses.
pub const POD_POOL_PREFIX: &str = "pod-pool.ipam.cadastre.dev/";
/// Followed by the name of a pod pool that has run out while pods were waiting, on the same nodes.
pub const FULL_POD_POOL_PREFIX: &str = "pod-pool-full.ipam.cadastre.dev/";
/// On a ServiceCIDR that was made for a pool, with that pool's name.
pub const MADE_FOR_POOL: &str = "ipam.cadastre.dev/service-pool";

/// On the mutating webhook configuration: the chart's `services.defaultRange`, in JSON.
pub const DEFAULT_RANGE: &str = "ipam.cadastre.dev/default-range";
/// The same for the chart's `history`.
pub const HISTORY: &str = "ipam.cadastre.dev/history";
/// On a summary: a hash of its spec, so that a replica need not keep the spec to know that it is current.
pub const DIGEST: &str = "ipam.cadastre.dev/digest";
/// The name of both webhook configurations, and of each namespace's summary.
pub const OWN_NAME: &str = "cadastre";
/// The name of the summary of the default range. That of a pool's summary is the pool's UID.
pub const DEFAULT_RANGE_SUMMARY: &str = "default";

/// The chart's other admission policies, each with what it does. A policy's binding has the same name.
pub const POLICIES: [(&str, &str); 4] = [
    ("cadastre", "stops a pod from forging its addresses"),
    ("cadastre-claims", "stops an edit by hand from taking a live object's claim"),
    ("cadastre-crds", "stops Helm from deleting a CRD that another tool has replaced"),
    ("cadastre-rights", "narrows the replicas' rights"),
];
/// The name of the guard's policy, of its binding, and of the ServiceAccount whose annotations hold its rules.
pub const GUARD_NAME: &str = "cadastre-guard";
/// On that ServiceAccount: the chart's `services.onOutage`, or `off` while Services are only observed.
pub const ON_OUTAGE: &str = "ipam.cadastre.dev/on-outage";
/// The label of a request that is sent only to see whether it reaches a replica.
pub const PROBE: &str = "ipam.cadastre.dev/probe";
/// The hook that such a request is sent to.
pub const PROBE_HOOK: &str = "probes.ipam.cadastre.dev";
/// In the answer to a probe, before the reason. Plugins of other versions rely on these words.
pub const PROBE_UNREADY: &str = "a replica is not ready: ";
/// The same, in the answer of a replica that is ready.
pub const PROBE_GUARD_STALE: &str = "cannot write the guard's rules";
/// The key of the taint on a Node that has no block.
pub const NO_BLOCK: &str = "ipam.cadastre.dev/no-block";

/// On a pool, with the value `ignore`: it is neither published to NetBox nor compared with it.
pub const NETBOX: &str = "ipam.cadastre.dev/netbox";
/// The type of the condition that `cadastre-netbox` keeps on each pool.
pub const NETBOX_CONDITION: &str = "NetBox";
/// In its message, between one trouble and the next. Each is a fact, a semicolon and what to do.
pub const BETWEEN_TROUBLES: &str = ". Also, ";

pub const DRAIN_FINALIZER: &str = "ipam.cadastre.dev/drain";

pub const MULTUS_NETWORK_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";

pub const GALAXY_RESOURCE: &str = "tke.cloud.tencent.com/eni-ip";
pub const GALAXY_POOL: &str = "tke.cloud.tencent.com/eni-ip-pool";
pub const GALAXY_RELEASE_POLICY: &str = "k8s.v1.cni.galaxy.io/release-policy";
pub const GALAXY_ARGS: &str = "k8s.v1.cni.galaxy.io/args";
