//! Reading a pod.

use std::collections::BTreeMap;

use cadastre_api::{keys, read_node_selector};
use cadastre_core::{
    Address, Asks, Labels, Live, LiveDetail, NodeSelector, NodeTerm, Placement, PodFacts, Policy, PoolKind, Range,
    RangeSet, Reason, Refusal, Request, Requirement, Selector, Text, Workload,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    delivery::OwnSettings,
    demand::PodDemand,
    hosts::Host,
    migration::{self, Migration},
    reports::{Reports, without_prefix_len},
    workload::{controller_of, suggested_workload},
};
use crate::object::{Meta, bad_annotation, or_default, stored_addresses};

const MOST_REQUEST_BYTES: usize = 16 * 1024;
const MOST_LISTS: usize = 8;
const MOST_RANGES_IN_A_LIST: usize = 128;
const LONGEST_GROUP: usize = 63;
/// The index keeps a pod's pools and requested ranges only while they are this few. Without them, it assumes that the
/// pod may still want an address that is held for it.
const MOST_KEPT: usize = 16;
const LONGEST_NODE_NAME: usize = 253;
const LONGEST_POOL_NAME: usize = 63;

/// One entry of the `addresses` annotation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedAddress {
    /// With its subnet's prefix length, as in `10.9.0.10/24`.
    pub address: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    /// The pod is the target of a live migration, so its source has the address too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodObject {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    host_network: bool,
    containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    node_selector: Labels,
    #[serde(deserialize_with = "or_default")]
    affinity: Affinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    #[serde(deserialize_with = "or_default")]
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeAffinity {
    required_during_scheduling_ignored_during_execution: Option<k8s_openapi::api::core::v1::NodeSelector>,
}

impl Spec {
    fn constraints(&self) -> Vec<NodeSelector> {
        let labels = self.node_selector.iter().filter_map(|(key, value)| {
            let labels = Selector::new(vec![Requirement::new(key, "In", std::slice::from_ref(value)).ok()?]);
            Some(NodeSelector::new(vec![NodeTerm { labels, ..NodeTerm::default() }]))
        });
        let required = &self.affinity.node_affinity.required_during_scheduling_ignored_during_execution;
        labels.chain(required.iter().map(read_node_selector)).collect()
    }

    /// The node that a DaemonSet has made the pod for.
    fn only_node(&self) -> Option<&String> {
        let required = self.affinity.node_affinity.required_during_scheduling_ignored_during_execution.as_ref()?;
        let mut fields = required.node_selector_terms.first()?.match_fields.iter().flatten();
        fields.find(|field| field.key == "metadata.name" && field.operator == "In")?.values.as_ref()?.first()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    #[serde(deserialize_with = "or_default")]
    resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Resources {
    requests: BTreeMap<String, Value>,
    limits: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    #[serde(rename = "podIPs")]
    pod_ips: Vec<PodIp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodIp {
    ip: String,
}

/// Reads the `request` annotation: a JSON list of lists of ranges.
pub fn parse_request(text: &str) -> Result<Vec<RangeSet>, String> {
    if text.len() > MOST_REQUEST_BYTES {
        return Err(format!(
            "it is {} bytes, and the limit is {MOST_REQUEST_BYTES}; ask for fewer, wider ranges",
            text.len()
        ));
    }
    let lists: Vec<Vec<String>> = serde_json::from_str(text).map_err(|error| {
        format!("{error}; write a JSON list of lists of ranges, such as [[\"10.9.0.10-10.9.0.19\"]]")
    })?;
    if lists.len() > MOST_LISTS {
        return Err(format!("it asks for {} addresses, and the limit is {MOST_LISTS}", lists.len()));
    }
    let read = |list: &Vec<String>| match list.len() {
        1..=MOST_RANGES_IN_A_LIST => {
            list.iter().map(|range| range.parse::<Range>().map_err(|error| error.to_string())).collect()
        }
        length => Err(format!("a list has {length} ranges; give from 1 to {MOST_RANGES_IN_A_LIST}")),
    };
    lists.iter().map(read).collect()
}

impl PodObject {
    pub fn is_floating(&self) -> bool {
        self.metadata.labels.get(keys::FLOATING_IP).is_some_and(|value| value == "true")
    }

    pub fn node_name(&self) -> Option<&str> {
        Some(self.spec.node_name.as_str()).filter(|name| !name.is_empty())
    }

    /// What the `addresses` annotation says that it was given.
    pub fn assigned(&self) -> Vec<Address> {
        let text = self.metadata.annotation(keys::ADDRESSES).unwrap_or_default();
        let assigned: Vec<AssignedAddress> = serde_json::from_str(text).unwrap_or_default();
        stored_addresses(assigned.iter().map(|entry| without_prefix_len(&entry.address)))
    }

    pub fn live(&self) -> Live {
        if self.is_floating() || !self.assigned().is_empty() {
            return self.live_as(Asks::Us);
        }
        let translated = (!self.galaxy_resources().is_empty()).then(|| self.clone());
        match translated.and_then(|mut pod| pod.translate_galaxy().ok().map(|()| pod)) {
            Some(pod) => pod.live_as(Asks::AnotherIpam),
            None => self.live_as(Asks::NoOne),
        }
    }

    fn live_as(&self, asks: Asks) -> Live {
        let meta = &self.metadata;
        let finished = matches!(self.status.phase.as_str(), "Succeeded" | "Failed");
        let reports = Reports::read(meta, self.status.pod_ips.iter().map(|entry| entry.ip.as_str()));
        let lists = meta.annotation(keys::REQUEST).and_then(|text| parse_request(text).ok());
        let requested: RangeSet = lists.iter().flatten().flat_map(RangeSet::iter).collect();
        let pools: Vec<&str> = meta.pools().take(MOST_KEPT + 1).collect();
        let are_pools_kept = pools.len() <= MOST_KEPT && pools.iter().all(|name| name.len() <= LONGEST_POOL_NAME);
        let given = if finished { Vec::new() } else { self.assigned() };
        let is_on_the_network = !finished && !self.spec.host_network && self.node_name().is_some();
        let found = if is_on_the_network { reports.beside(&given) } else { Vec::new() };
        let addresses = given.into_iter().chain(found.iter().map(|(address, _)| *address)).collect();
        let host = self.node_name().map(Text::from);
        let placement = Placement { host, group: self.group().ok().flatten(), ..self.owners().unwrap_or_default() };
        let facts = PodFacts {
            instance: placement.controller.as_deref().and_then(migration::instance_of).map(Into::into),
            pools: pools.into_iter().filter(|_| are_pools_kept).map(Into::into).collect(),
            requested: if requested.iter().count() <= MOST_KEPT { requested.iter().collect() } else { Box::default() },
            finished,
            reports_secondary_networks: reports.has_network_status(),
            asks,
            found: found.into(),
        };
        Live {
            real_ips: reports.real_ips().into(),
            can_gain: placement.host.is_none(),
            packed_labels: meta.packed_labels(),
            placement,
            detail: LiveDetail::Pod(facts.into()),
            ..meta.live(PoolKind::Pod, addresses)
        }
    }

    /// What its own metadata says of its owners.
    fn owners(&self) -> Result<Placement, Refusal> {
        let controller = controller_of(&self.metadata)?;
        let workload = controller.as_ref().map(|controller| suggested_workload(&self.metadata, controller).into());
        Ok(Placement { workload, controller: controller.map(Into::into), ..Placement::default() })
    }

    fn group(&self) -> Result<Option<Text>, Refusal> {
        let plain = |group: &str| {
            group.len() <= LONGEST_GROUP && group.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        };
        match self.metadata.annotation(keys::POD_GROUP) {
            Some(group) if !plain(group) => Err(bad_annotation(
                keys::POD_GROUP,
                &format!("use at most {LONGEST_GROUP} letters, digits, '-', '.' and '_'"),
            )),
            group => Ok(group.map(Into::into)),
        }
    }

    /// What the pod needs on `host`, or wherever it may run.
    pub fn request(&self, host: Option<Host>) -> Result<(Request, PodDemand), Refusal> {
        if self.spec.host_network {
            return Err(Reason::Invalid.because("a hostNetwork pod uses its node's address and cannot have a floating IP; remove hostNetwork or the floating-ip label"));
        }
        let lists = self.metadata.annotation(keys::REQUEST).map(parse_request).transpose();
        let lists = lists.map_err(|problem| bad_annotation(keys::REQUEST, &problem))?.unwrap_or_default();
        let owners = self.owners()?;
        let is_for_one_node = owners.workload.as_deref().is_some_and(Workload::is_on_each_host);
        let pinned = self.spec.only_node().filter(|name| is_for_one_node && name.len() <= LONGEST_NODE_NAME);
        let placement = Placement {
            host: host.as_ref().map(|host| &host.name).or(pinned).map(Into::into),
            group: self.group()?,
            ..owners
        };
        let migration = Migration::of(&self.metadata);
        let own_settings = OwnSettings::read(&self.metadata)?;
        let demand = PodDemand {
            own_settings,
            lists,
            host,
            migration,
            constraints: self.spec.constraints(),
            ..PodDemand::default()
        };
        Ok((Request { placement, ..self.metadata.request(PoolKind::Pod)? }, demand))
    }

    /// Where the pod asks for Galaxy's extended resource, as JSON pointers to the maps that have it.
    pub fn galaxy_resources(&self) -> Vec<String> {
        let maps = self.spec.containers.iter().enumerate().flat_map(|(place, container)| {
            [(place, "requests", &container.resources.requests), (place, "limits", &container.resources.limits)]
        });
        let asking = maps.filter(|(_, _, map)| map.contains_key(keys::GALAXY_RESOURCE));
        asking.map(|(place, field, _)| format!("/spec/containers/{place}/resources/{field}")).collect()
    }

    /// Adds the label and annotations that say in our words what Galaxy's say. Ours win.
    pub fn translate_galaxy(&mut self) -> Result<(), Refusal> {
        let meta = &self.metadata;
        let group = meta.annotation(keys::GALAXY_POOL).map(String::from);
        let policy = match meta.annotation(keys::GALAXY_RELEASE_POLICY) {
            // Galaxy never releases the addresses of a named pool.
            _ if group.is_some() => Some(Policy::Never),
            Some("never") => Some(Policy::Never),
            Some("immutable") => Some(Policy::WithWorkload),
            Some(other) => {
                return Err(bad_annotation(
                    keys::GALAXY_RELEASE_POLICY,
                    &format!("{other:?} is unknown; use immutable or never"),
                ));
            }
            None => None,
        };
        let args =
            meta.annotation(keys::GALAXY_ARGS).map(serde_json::from_str::<serde_json::Map<String, Value>>).transpose();
        let args = args.map_err(|error| bad_annotation(keys::GALAXY_ARGS, &format!("{error}; write a JSON object")))?;
        let request = args
            .as_ref()
            .and_then(|args| args.get("request_ip_range"))
            .filter(|lists| !lists.is_null())
            .map(Value::to_string);
        if let Some(request) = &request {
            parse_request(request)
                .map_err(|problem| bad_annotation(keys::GALAXY_ARGS, &format!("request_ip_range: {problem}")))?;
        }
        self.metadata.labels.insert(keys::FLOATING_IP.into(), "true".into());
        for (key, value) in [
            (keys::POD_GROUP, group),
            (keys::RELEASE_POLICY, policy.map(|policy| policy.to_string())),
            (keys::REQUEST, request),
        ] {
            if let Some(value) = value {
                self.metadata.annotations.entry(key.into()).or_insert(value);
            }
        }
        Ok(())
    }
}
