//! How much of Cadastre a cluster has, and how much of that the user may read.

use anyhow::{Result, bail};
use cadastre_cluster::crd_of;
use cadastre_core::{PoolKind, list};
use cadastre_uses::Feed;

use crate::hooks::Hooks;

/// An older chart has no such CRD, and a role that was written for one has no right to it.
pub const BALANCER_POOLS: Feed = Feed::Pools(PoolKind::LoadBalancer);

const NOT_INSTALLED: &str = "Cadastre is not installed in this cluster (its CRDs are missing); \
    install its Helm chart, or audit the cluster as it is with `kubectl ipam check`";
pub const RESTORE_CRDS: &str = "apply the files in the chart's crds folder; or uninstall the rest, after which no address is held or reserved any more";

pub enum Installed {
    Whole,
    /// Some CRDs are gone, as this says, and the other CRDs or the webhook configurations are still there.
    Partly(String),
    Not,
}

impl Installed {
    /// `missing` are the feeds that the API server does not have, and `has_a_crd` says whether it has one of ours.
    pub fn judge(missing: &[Feed], has_a_crd: bool, hooks: Option<&Hooks>) -> Self {
        let is_expected = |feed: &&Feed| **feed != BALANCER_POOLS || hooks.is_some_and(Hooks::serves_load_balancers);
        let missing: Vec<_> = missing.iter().filter(is_expected).filter_map(|feed| crd_of(*feed)).collect();
        if missing.is_empty() {
            Self::Whole
        } else if !has_a_crd && hooks.is_none_or(|hooks| hooks.all().next().is_none()) {
            Self::Not
        } else {
            Self::Partly(format!("Cadastre is only partly installed: it lacks the CRD {}", list(missing)))
        }
    }

    pub fn require_whole(self) -> Result<()> {
        match self {
            Self::Whole => Ok(()),
            Self::Partly(problem) => bail!("{problem}; {RESTORE_CRDS}"),
            Self::Not => bail!(NOT_INSTALLED),
        }
    }
}

/// Why the index has no load-balancer pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unread {
    NoCrd,
    /// There may be some, so nothing that depends on them can be judged.
    Denied,
}

impl Unread {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoCrd => "this cluster has no CRD for LoadBalancerIPPools; upgrade Cadastre's Helm chart",
            Self::Denied => {
                "you cannot list loadbalancerippools, so those pools are left out; add that resource to your role, or ask for the ClusterRole cadastre-viewer"
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use cadastre_api::hooks::{LOAD_BALANCERS, VOUCHERS};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_crd_of_load_balancer_pools_is_missed_only_if_the_chart_has_their_hook() {
        let chart = |hook: &str| Hooks { mutating: json!({"webhooks": [{"name": hook}]}), validating: Value::Null };
        let (older, newer) = (chart(VOUCHERS), chart(LOAD_BALANCERS));
        let (one, all) = (&[BALANCER_POOLS][..], &[Feed::Claims, BALANCER_POOLS][..]);
        for (missing, has_a_crd, hooks, expected) in [
            (one, true, Some(&older), "whole"),
            (one, true, None, "whole"),
            (one, true, Some(&newer), "the CRD loadbalancerippools.ipam.cadastre.dev"),
            (all, true, Some(&older), "the CRD ipallocations.ipam.cadastre.dev"),
            (all, false, Some(&older), "the CRD ipallocations.ipam.cadastre.dev"),
            (all, false, None, "not"),
        ] {
            let judged = match Installed::judge(missing, has_a_crd, hooks) {
                Installed::Whole => "whole".into(),
                Installed::Partly(problem) => problem,
                Installed::Not => "not".into(),
            };
            assert!(judged.ends_with(expected), "{judged}, not {expected}");
        }
    }
}
