//! The nodes that the scheduler could choose for a pod, as far as labels and taints tell.

use std::{collections::BTreeSet, fmt, sync::Arc};

use anyhow::{Context, Result};
use cadastre_api::{keys, read_node_selector};
use cadastre_core::{Kind, Labels, NodeSelector, Owner, Pool, PoolKind, list as listed};
use cadastre_uses::{Feed, Index, object::Meta, pod_ip::Host};
use k8s_openapi::api::core::v1::{Affinity, Taint, Toleration};
use kube::api::ListParams;
use serde::Deserialize;

use super::subject::Subject;
use crate::api::{Api, ApiError};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const CORDONED: &str = "node.kubernetes.io/unschedulable";

/// The index does not keep a node's taints.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Meta,
    spec: NodeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
}

pub async fn list(api: &Api) -> Result<Vec<Node>, ApiError> {
    api.list_as(&cadastre_cluster::collection(Feed::Owners(Kind::Node)), ListParams::default()).await
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_selector: Option<Labels>,
    affinity: Option<Affinity>,
    tolerations: Option<Vec<Toleration>>,
}

/// What a pod demands of its node.
pub struct Wishes {
    labels: Labels,
    affinity: Option<NodeSelector>,
    /// The pools whose labels each term of its affinity asks for, if every term asks for some.
    ways: BTreeSet<Vec<String>>,
    tolerations: Vec<Toleration>,
}

impl Wishes {
    pub fn of(pod: &Subject) -> Result<Self> {
        let spec: Option<PodSpec> = serde_path_to_error::deserialize(&pod.object["spec"])
            .with_context(|| format!("cannot read the spec of {}", pod.owner))?;
        let PodSpec { node_selector, affinity, tolerations } = spec.unwrap_or_default();
        let required = affinity.and_then(|all| all.node_affinity?.required_during_scheduling_ignored_during_execution);
        let pools_by_term = required.iter().flat_map(|required| &required.node_selector_terms).map(|term| {
            let wanted = term.match_expressions.iter().flatten().filter(|expression| expression.operator == "In");
            let pools = wanted.filter_map(|expression| expression.key.strip_prefix(keys::POD_POOL_PREFIX));
            Some(pools.map(String::from).collect::<Vec<_>>()).filter(|pools| !pools.is_empty())
        });
        Ok(Self {
            labels: node_selector.unwrap_or_default(),
            ways: pools_by_term.collect::<Option<_>>().unwrap_or_default(),
            affinity: required.as_ref().map(read_node_selector),
            tolerations: tolerations.unwrap_or_default(),
        })
    }

    /// Its node must reach all the pools of one of these lists. There are none if its affinity does not say so.
    pub fn ways(&self, index: &Index) -> Vec<Vec<Arc<Pool>>> {
        let pool = |name: &String| index.layout().pool(PoolKind::Pod, name).cloned();
        self.ways.iter().filter_map(|names| names.iter().map(pool).collect()).collect()
    }

    fn tolerates(&self, taint: &Taint) -> bool {
        let fits =
            |wanted: Option<&str>, actual: &str| wanted.is_none_or(|wanted| wanted.is_empty() || wanted == actual);
        taint.effect == "PreferNoSchedule"
            || self.tolerations.iter().any(|toleration| {
                fits(toleration.key.as_deref(), &taint.key)
                    && fits(toleration.effect.as_deref(), &taint.effect)
                    && (toleration.operator.as_deref() == Some("Exists")
                        || toleration.value.as_deref().unwrap_or_default()
                            == taint.value.as_deref().unwrap_or_default())
            })
    }

    pub fn hosts<'a>(&'a self, index: &'a Index, nodes: &'a [Node]) -> impl Iterator<Item = Host> + 'a {
        nodes.iter().filter_map(|node| {
            let Meta { name, labels, .. } = &node.metadata;
            let live = index.live(&Owner::node(name))?;
            let facts = live.node()?;
            // These two taints follow the node's state after a delay, so the state is what counts.
            let by_state = [(NOT_READY, facts.not_ready), (CORDONED, facts.cordoned)];
            let mut implied = by_state.iter().filter(|(_, holds)| *holds).map(|(key, _)| Taint {
                key: (*key).into(),
                effect: "NoSchedule".into(),
                ..Taint::default()
            });
            let mut others = node.spec.taints.iter().filter(|taint| by_state.iter().all(|(key, _)| taint.key != *key));
            let is_allowed = self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
                && self.affinity.as_ref().is_none_or(|affinity| affinity.specificity(name, labels).is_some())
                && implied.all(|taint| self.tolerates(&taint))
                && others.all(|taint| self.tolerates(taint));
            is_allowed.then(|| Host::new(name, Some(live)))
        })
    }
}

/// It is worded to follow "its".
impl fmt::Display for Wishes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.labels.is_empty() {
            write!(
                f,
                "nodeSelector ({}) and ",
                listed(self.labels.iter().map(|(key, value)| format!("{key}={value}")))
            )?;
        }
        if let Some(affinity) = &self.affinity {
            write!(f, "node affinity ({affinity}) and ")?;
        }
        f.write_str("tolerations")
    }
}
