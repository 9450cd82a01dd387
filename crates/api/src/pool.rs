//! Reads a stored pool into the core's terms.
//!
//! Reading never fails. A pool with a mistake keeps what can be read and is marked faulty, so
//! that it still fences off its ranges and does not disturb the other pools.

use cadastre_core as core;
use cadastre_core::{
    Address, Family, Growth, Policy, Pool, PoolKind, Range, RangeSet, Requirement, Rules, Selector, Threshold,
};
use k8s_openapi::{
    api::core::v1::{NodeSelector, NodeSelectorRequirement},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::core::ApiResource;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Blocks, DefaultRangeSpec, Delivery, GrowFrom, IpFamily, LoadBalancerDelivery, LoadBalancerIPPool, NodeCIDRPool,
    PodIPPool, PoolSettings, PoolStatus, ReleasePolicy, ServiceIPPool, ServiceSettings, TenantLimits,
};

pub fn pool_resource(kind: PoolKind) -> ApiResource {
    match kind {
        PoolKind::Node => ApiResource::erase::<NodeCIDRPool>(&()),
        PoolKind::Service => ApiResource::erase::<ServiceIPPool>(&()),
        PoolKind::Pod => ApiResource::erase::<PodIPPool>(&()),
        PoolKind::LoadBalancer => ApiResource::erase::<LoadBalancerIPPool>(&()),
    }
}

/// A pool of any kind, as stored.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum PoolObject {
    Node(NodeCIDRPool),
    Service(ServiceIPPool),
    Pod(PodIPPool),
    LoadBalancer(LoadBalancerIPPool),
}

/// A pool, with what a controller needs to write to it.
#[derive(Clone, Debug, PartialEq)]
pub struct PoolRecord {
    pub pool: Pool,
    pub metadata: ObjectMeta,
    /// As it is stored.
    pub spec: Value,
    pub status: PoolStatus,
}

impl PoolObject {
    pub fn decode(kind: PoolKind, object: &Value) -> Result<Self, serde_json::Error> {
        match kind {
            PoolKind::Node => NodeCIDRPool::deserialize(object).map(Self::Node),
            PoolKind::Service => ServiceIPPool::deserialize(object).map(Self::Service),
            PoolKind::Pod => PodIPPool::deserialize(object).map(Self::Pod),
            PoolKind::LoadBalancer => LoadBalancerIPPool::deserialize(object).map(Self::LoadBalancer),
        }
    }

    pub fn to_record(&self) -> PoolRecord {
        let mut reader = Reader::default();
        let (pool, settings, metadata, status) = match self {
            Self::Node(object) => (reader.node_pool(object), &object.spec.settings, &object.metadata, &object.status),
            Self::Service(object) => {
                (reader.service_pool(object), &object.spec.serving.settings, &object.metadata, &object.status)
            }
            Self::LoadBalancer(object) => {
                (reader.balancer_pool(object), &object.spec.serving.settings, &object.metadata, &object.status)
            }
            Self::Pod(object) => (reader.pod_pool(object), &object.spec.settings, &object.metadata, &object.status),
        };
        reader.finish(pool, settings, metadata, status.clone().unwrap_or_default())
    }
}

impl PoolRecord {
    pub fn read(kind: PoolKind, object: &Value) -> Self {
        let decoded = PoolObject::decode(kind, object);
        let record = decoded.map_or_else(|error| Self::unreadable(kind, object, &error), |object| object.to_record());
        Self { spec: object["spec"].clone(), ..record }
    }

    fn unreadable(kind: PoolKind, object: &Value, error: &serde_json::Error) -> Self {
        let rules = match kind {
            PoolKind::Node => {
                Rules::Node(core::NodeRules { selector: Some(core::NodeSelector::default()), ..Default::default() })
            }
            PoolKind::Service => {
                Rules::Service(core::ServiceRules { namespaces: Selector::nothing(), ..Default::default() })
            }
            PoolKind::Pod => Rules::Pod(core::PodRules { namespaces: Selector::nothing(), ..Default::default() }),
            PoolKind::LoadBalancer => {
                Rules::LoadBalancer(core::BalancerRules { namespaces: Selector::nothing(), ..Default::default() })
            }
        };
        let listed = object["spec"]["ranges"].as_array().into_iter().flatten();
        let metadata = ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default();
        let status = PoolStatus::deserialize(&object["status"]).unwrap_or_default();
        let ranges = listed.filter_map(|range| range.as_str()?.parse::<Range>().ok()).chain(status.drawn()).collect();
        Reader { faults: vec![error.to_string()] }.finish(
            Pool::new("", ranges, rules),
            &PoolSettings::default(),
            &metadata,
            status,
        )
    }
}

impl DefaultRangeSpec {
    /// Reads the annotation in which the chart writes it. Without the annotation there are no limits.
    pub fn read(annotation: Option<&str>) -> Result<Self, String> {
        let spec: Self = serde_json::from_str(annotation.unwrap_or("{}")).map_err(|error| error.to_string())?;
        let mut reader = Reader::default();
        reader.limits(&spec.limits);
        reader.faults.pop().map_or(Ok(spec), Err)
    }
}

impl From<&DefaultRangeSpec> for core::DefaultRange {
    fn from(spec: &DefaultRangeSpec) -> Self {
        Self { limits: Reader::default().limits(&spec.limits), lock_policy: spec.lock_release_policy }
    }
}

/// A term that cannot be read matches no node.
pub fn read_node_selector(selector: &NodeSelector) -> core::NodeSelector {
    core::NodeSelector::new(Reader::default().node_terms(selector))
}

#[derive(Default)]
struct Reader {
    faults: Vec<String>,
}

impl Reader {
    fn checked<T>(&mut self, field: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        result.map_err(|error| self.faults.push(format!("spec.{field}: {error}"))).ok()
    }

    fn require(&mut self, field: &str, holds: bool, otherwise: impl FnOnce() -> String) {
        self.checked(field, holds.then_some(()).ok_or_else(otherwise));
    }

    fn ranges(&mut self, field: &str, texts: &[String]) -> RangeSet {
        texts.iter().filter_map(|text| self.checked(field, text.parse::<Range>())).collect()
    }

    fn limits(&mut self, TenantLimits { quota, max_hold }: &TenantLimits) -> core::Limits {
        let crate::Quota { per_namespace, namespaces } = quota.clone().unwrap_or_default();
        core::Limits {
            quota: core::Quota { per_namespace, namespaces },
            max_hold: max_hold.as_ref().and_then(|text| self.checked("maxHold", crate::parse_duration(text))),
        }
    }

    fn selector(&mut self, field: &str, requirements: impl Iterator<Item = Result<Requirement, String>>) -> Selector {
        self.checked(field, requirements.collect()).map_or_else(Selector::nothing, Selector::new)
    }

    fn label_selector(&mut self, field: &str, selector: Option<&LabelSelector>) -> Selector {
        let Some(selector) = selector else { return Selector::default() };
        let equal = selector
            .match_labels
            .iter()
            .flatten()
            .map(|(key, value)| Requirement::new(key, "In", std::slice::from_ref(value)));
        let expressions = selector.match_expressions.iter().flatten();
        self.selector(
            field,
            equal.chain(
                expressions.map(|e| Requirement::new(&e.key, &e.operator, e.values.as_deref().unwrap_or_default())),
            ),
        )
    }

    fn node_terms(&mut self, selector: &NodeSelector) -> Vec<core::NodeTerm> {
        let requirement = |e: &NodeSelectorRequirement| {
            Requirement::new(&e.key, &e.operator, e.values.as_deref().unwrap_or_default())
        };
        let field = |e: &NodeSelectorRequirement| match e.key.as_str() {
            "metadata.name" => requirement(e),
            key => Err(format!("matchFields cannot match {key:?}; the only field is metadata.name")),
        };
        let terms = selector.node_selector_terms.iter().map(|term| core::NodeTerm {
            labels: self.selector("nodeSelector", term.match_expressions.iter().flatten().map(requirement)),
            name: self.selector("nodeSelector", term.match_fields.iter().flatten().map(field)),
        });
        terms.collect()
    }

    fn node_selector(&mut self, selector: &NodeSelector) -> core::NodeSelector {
        let terms = self.node_terms(selector);
        let can_match = terms.iter().any(|term| !term.labels.is_empty() || !term.name.is_empty());
        self.require("nodeSelector", can_match, || {
            "it has no requirement, so it matches no node; remove it to match every node".into()
        });
        core::NodeSelector::new(terms)
    }

    fn growth(&mut self, entries: &[GrowFrom]) -> Vec<Growth> {
        let mut read: Vec<Growth> = Vec::new();
        for entry in entries {
            let growth = entry.read().and_then(|new| {
                let rival = read.iter().find(|earlier| earlier.parent.overlaps(new.parent));
                rival.map_or(Ok(new), |it| Err(format!("{} overlaps {}; keep one of them", new.parent, it.parent)))
            });
            read.extend(self.checked("growFrom", growth));
        }
        read
    }

    fn node_pool(&mut self, object: &NodeCIDRPool) -> Pool {
        let spec = &object.spec;
        let growth = self.growth(&spec.grow_from);
        let drawn: Vec<Range> = object.status.iter().flat_map(PoolStatus::drawn).collect();
        let (mut ranges, mut block_sizes, mut cidrs) = (RangeSet::default(), Vec::new(), Vec::new());
        for (field, family, blocks) in [("ipv4", Family::V4, &spec.ipv4), ("ipv6", Family::V6, &spec.ipv6)] {
            let its_growth: Vec<&Growth> = growth.iter().filter(|growth| growth.family() == family).collect();
            let by_default = Blocks { cidrs: Vec::new(), block_size: default_block_size(family) };
            let is_growing = !its_growth.is_empty() || drawn.iter().any(|range| range.family() == family);
            let Some(blocks) = blocks.as_ref().or(is_growing.then_some(&by_default)) else { continue };
            let (own, size) = (self.ranges(field, &blocks.cidrs), blocks.block_size);
            let sized = (1..=family.bits()).contains(&size);
            self.require(field, !own.has_family(family.other()), || {
                format!("it has an {} range; move that to the other family", family.other())
            });
            self.require(field, sized, || {
                format!("blockSize {size} is not a prefix length from 1 to {}", family.bits())
            });
            let is_left_to_growth = own.is_empty() && is_growing;
            self.require(field, is_left_to_growth || own.count_blocks(family, size) > 0, || {
                format!("no whole /{size} block fits in [{own}]; raise blockSize or add a range")
            });
            self.require("growFrom", its_growth.iter().all(|growth| growth.prefix_len <= size), || {
                format!("its ranges are smaller than one /{size} block; lower prefixLength, or raise {field}.blockSize")
            });
            let its_drawn = drawn.iter().copied().filter(|range| range.family() == family);
            ranges.extend(own.of_family(family).chain(its_drawn.clone()));
            cidrs.extend(blocks.cidrs.iter().filter_map(|cidr| cidr.parse::<Range>().ok()).chain(its_drawn));
            block_sizes.extend(sized.then_some((family, size)));
        }
        self.require("ipv4", spec.ipv4.is_some() || spec.ipv6.is_some() || !spec.grow_from.is_empty(), || {
            "the pool has no ranges; set ipv4, ipv6 or both".into()
        });
        if spec.primary_family == Some(IpFamily::IPv6) {
            block_sizes.reverse();
        }
        let selector = spec.node_selector.as_ref().map(|selector| self.node_selector(selector));
        Pool { growth, drawn, ..Pool::new("", ranges, Rules::Node(core::NodeRules { block_sizes, selector, cidrs })) }
    }

    fn service_pool(&mut self, object: &ServiceIPPool) -> Pool {
        self.pool_for_services(&object.spec.ranges, &object.spec.serving, object.status.as_ref(), Rules::Service)
    }

    fn balancer_pool(&mut self, object: &LoadBalancerIPPool) -> Pool {
        let spec = &object.spec;
        let status = object.status.as_ref();
        self.pool_for_services(&spec.ranges, &spec.serving, status, |core::ServiceRules { namespaces, services }| {
            Rules::LoadBalancer(core::BalancerRules {
                namespaces,
                services,
                class: spec.load_balancer_class.clone(),
                delivery: spec.delivery.unwrap_or_default().into(),
                on_request: spec.on_request,
            })
        })
    }

    fn pool_for_services(
        &mut self,
        ranges: &[String],
        spec: &ServiceSettings,
        status: Option<&PoolStatus>,
        rules: impl FnOnce(core::ServiceRules) -> Rules,
    ) -> Pool {
        let selectors = core::ServiceRules {
            namespaces: self.label_selector("namespaceSelector", spec.namespace_selector.as_ref()),
            services: self.label_selector("serviceSelector", spec.service_selector.as_ref()),
        };
        self.require("ranges", !ranges.is_empty() || !spec.grow_from.is_empty(), || "it is empty; list a range".into());
        self.require("releasePolicy", spec.release_policy != Some(ReleasePolicy::WithWorkload), || {
            "WithWorkload is for pods; use OnDelete or Never".into()
        });
        let mut ranges = self.ranges("ranges", ranges);
        let drawn: Vec<Range> = status.into_iter().flat_map(PoolStatus::drawn).collect();
        ranges.extend(drawn.iter().copied());
        Pool {
            drawn,
            growth: self.growth(&spec.grow_from),
            policy: spec.release_policy.unwrap_or_default().into(),
            lock_policy: spec.lock_release_policy,
            limits: self.limits(&spec.limits),
            priority: spec.priority.unwrap_or(0),
            ..Pool::new("", ranges, rules(selectors))
        }
    }

    fn pod_pool(&mut self, object: &PodIPPool) -> Pool {
        let spec = &object.spec;
        let subnet = self.checked("subnet", spec.subnet.parse::<Range>());
        let gateway = spec.gateway.as_ref().and_then(|gateway| self.checked("gateway", gateway.parse::<Address>()));
        let ranges =
            if spec.ranges.is_empty() { subnet.into_iter().collect() } else { self.ranges("ranges", &spec.ranges) };
        if let Some(subnet) = subnet {
            let outside = ranges.without(&RangeSet::from_iter([subnet]));
            self.require("subnet", subnet.prefix_len().is_some(), || {
                format!("{subnet} is not a CIDR; write it as 10.9.0.0/24")
            });
            self.require("ranges", outside.is_empty(), || {
                format!("{outside} is outside subnet {subnet}; correct it, or put it in a pool of its own")
            });
            let routes = |gateway: Address| {
                !gateway.is_block()
                    && gateway.family() == subnet.family()
                    && (subnet.contains(gateway) || is_link_local(gateway))
            };
            self.require("gateway", gateway.is_none_or(routes), || {
                format!("it is not an address in subnet {subnet}; correct one of them")
            });
        }
        self.require("vlan", spec.vlan.is_none_or(|vlan| vlan <= 4094), || "it is above 4094".into());
        let rules = core::PodRules {
            subnet,
            gateway,
            vlan: spec.vlan,
            node_subnets: self.ranges("nodeSubnets", &spec.node_subnets),
            namespaces: self.label_selector("namespaceSelector", spec.namespace_selector.as_ref()),
            pods: self.label_selector("podSelector", spec.pod_selector.as_ref()),
            delivery: match spec.delivery {
                None | Some(Delivery::Native) => core::Delivery::Native,
                Some(Delivery::Calico) => core::Delivery::Calico,
                Some(Delivery::KubeOVN) => core::Delivery::KubeOvn,
                Some(Delivery::Multus) => core::Delivery::Multus,
                Some(Delivery::Galaxy) => core::Delivery::Galaxy,
            },
            network: spec.network.clone(),
            shared_groups: spec.shared_groups,
        };
        Pool {
            policy: spec.release_policy.unwrap_or_default().into(),
            lock_policy: spec.lock_release_policy,
            limits: self.limits(&spec.limits),
            priority: spec.priority.unwrap_or(0),
            ..Pool::new("", ranges, Rules::Pod(rules))
        }
    }

    fn finish(
        mut self,
        mut pool: Pool,
        settings: &PoolSettings,
        metadata: &ObjectMeta,
        status: PoolStatus,
    ) -> PoolRecord {
        pool.id.name = metadata.name.clone().unwrap_or_default();
        // A pool that is not stored yet is younger than every other.
        pool.created = metadata.creation_timestamp.as_ref().map_or(i64::MAX, |time| time.0.as_second());
        pool.seniority = match status.condition("Ready") {
            Some(ready) if ready.reason == "Overlap" => core::Seniority::Overlapping,
            Some(ready) if ready.observed_generation == metadata.generation => core::Seniority::Settled,
            _ => core::Seniority::Edited,
        };
        pool.draining = metadata.deletion_timestamp.is_some();
        pool.exclude = self.ranges("exclude", &settings.exclude);
        let recorded = status.netbox.iter().flat_map(|netbox| &netbox.recorded_by_others);
        pool.recorded_elsewhere = recorded.filter_map(|text| text.parse::<Range>().ok()).collect();
        pool.disabled = settings.disabled;
        pool.hold_for =
            settings.hold_for.as_ref().and_then(|text| self.checked("holdFor", crate::parse_duration(text)));
        pool.fault = (!self.faults.is_empty()).then(|| self.faults[..self.faults.len().min(5)].join("; "));
        PoolRecord { pool, metadata: metadata.clone(), spec: Value::Null, status }
    }
}

/// As in Kubernetes' own allocator.
const fn default_block_size(family: Family) -> u8 {
    match family {
        Family::V4 => 24,
        Family::V6 => 64,
    }
}

impl GrowFrom {
    fn read(&self) -> Result<Growth, String> {
        let parent = self.netbox_prefix.parse::<Range>().map_err(|error| error.to_string())?;
        let own_len = parent.prefix_len().ok_or(format!("{parent} is not a CIDR; write it as 10.128.0.0/10"))?;
        let (prefix_len, longest) = (self.prefix_length, parent.family().bits() - 1);
        if prefix_len <= own_len || prefix_len > longest {
            return Err(format!(
                "prefixLength {prefix_len} must be longer than that of {parent}, and at most {longest}"
            ));
        }
        let share = self.when_used_over.unwrap_or(0.8);
        let threshold = Threshold::new(share).ok_or(format!("whenUsedOver {share} is not a share such as 0.8"))?;
        Ok(Growth { parent, prefix_len, threshold, most_ranges: self.max_ranges.unwrap_or(8).into() })
    }
}

fn is_link_local(address: Address) -> bool {
    match address.ip() {
        std::net::IpAddr::V4(ip) => ip.is_link_local(),
        std::net::IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}

impl From<ReleasePolicy> for Policy {
    fn from(policy: ReleasePolicy) -> Self {
        match policy {
            ReleasePolicy::OnDelete => Self::OnDelete,
            ReleasePolicy::WithWorkload => Self::WithWorkload,
            ReleasePolicy::Never => Self::Never,
        }
    }
}

impl From<Policy> for ReleasePolicy {
    fn from(policy: Policy) -> Self {
        match policy {
            Policy::OnDelete => Self::OnDelete,
            Policy::WithWorkload => Self::WithWorkload,
            Policy::Never => Self::Never,
        }
    }
}

impl From<LoadBalancerDelivery> for core::Balancer {
    fn from(delivery: LoadBalancerDelivery) -> Self {
        match delivery {
            LoadBalancerDelivery::Status => Self::Status,
            LoadBalancerDelivery::MetalLB => Self::MetalLb,
            LoadBalancerDelivery::KubeVIP => Self::KubeVip,
            LoadBalancerDelivery::Cilium => Self::Cilium,
            LoadBalancerDelivery::Calico => Self::Calico,
        }
    }
}
