//! The create of a pod that asks for a floating IP.

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Delivery, Kind, Reason, Refusal};

use super::{as_written::AsWritten, check_placement, claim, host, take_off_ours, translate_galaxy};
use crate::{
    admission::{Call, Hook, Route, read},
    document::{annotate, remove},
    pod_ip::{PodObject, affinity, delivery, steering::Steered},
    watched::Ledger,
};

pub struct PodHook {
    pub galaxy_compat: bool,
    pub steered: Steered,
}

#[async_trait]
impl Hook for PodHook {
    fn route(&self) -> Route {
        Route { name: "pod", path: "/mutate/pods", kind: Some("Pod"), operations: &["CREATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        let copy = take_off_ours(&mut call.object)?;
        call.warnings.extend(copy.warnings);
        let mut pod: PodObject = call.read_named(ledger, Kind::Pod)?;
        if self.galaxy_compat && !pod.galaxy_resources().is_empty() {
            translate_galaxy(&mut call.object, &mut pod)?;
        }
        if !pod.is_floating() {
            return Ok(());
        }
        delivery::check_annotations(&pod.metadata)?;
        let mut as_written = AsWritten::default();
        as_written.affinity = affinity::has_unmarked(&call.object);
        as_written.node_name = pod.node_name().is_some() && !copy.has_the_originals_node;
        if let Some(text) = as_written.text() {
            annotate(&mut call.object, keys::AS_WRITTEN, text.clone());
            pod.metadata.annotations.insert(keys::AS_WRITTEN.into(), text);
        }

        let Some(node) = pod.node_name() else { return self.steer(ledger, call, &pod).await };
        let (request, demand) = pod.request(Some(host(ledger, node).await?))?;
        match claim(ledger, call, &pod, request, demand).await {
            // The scheduler chose that node for the original's pools, so it may choose again for the copy's.
            Err(refusal) if refusal.reason == Reason::Unreachable && copy.has_the_originals_node => {
                remove(&mut call.object, "/spec", "nodeName");
                call.warnings.push(format!(
                    "Cadastre: dropped the nodeName of the pod that this one was copied from, since its addresses cannot work on {node}"
                ));
                self.steer(ledger, call, &read(&call.object)?).await
            }
            claimed => claimed.map(drop),
        }
    }
}

impl PodHook {
    /// Keeps a pod that has no node yet to the nodes on which its addresses can work.
    async fn steer(&self, ledger: &Ledger, call: &mut Call, pod: &PodObject) -> Result<(), Refusal> {
        let (request, demand) = pod.request(None)?;
        let mut steering = self.steered.steer(ledger, request.clone(), demand.clone(), call.mode()).await?;
        let mut warning = ledger.read(|index| check_placement(index, &call.object, &demand, &steering))?;
        // Kube-OVN gives a pod its address as soon as it is created.
        if steering
            .iter()
            .flatten()
            .filter_map(|pool| pool.pod_rules())
            .any(|rules| rules.delivery == Delivery::KubeOvn)
        {
            let pools = claim(ledger, call, pod, request, demand.clone()).await?;
            steering = pools.into_iter().map(|pool| vec![pool]).collect();
            warning = ledger.read(|index| check_placement(index, &call.object, &demand, &steering))?;
        }
        let warning = warning.map(|warning| call.as_its_user_may_read(ledger, &warning));
        call.warnings.extend(warning.map(|warning| format!("Cadastre: {warning}")));
        affinity::require(&mut call.object, &steering)
    }
}
