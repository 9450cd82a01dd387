//! Finds out whether the API server calls from an address.

use std::{net::IpAddr, sync::Arc, time::Duration};

use cadastre_cluster::bounded;
use cadastre_core::Address;
use k8s_openapi::api::{core::v1::Pod, discovery::v1::EndpointSlice};
use kube::api::{Api, ListParams};
use tokio::time::{Instant, sleep_until};

use super::probe;
use crate::context::Context;

/// A pod's address passes to another pod, and looking it up again is cheap.
const TRUST_IN_A_LOOK_UP: Duration = Duration::from_secs(30);
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(2);
/// A pod's status follows its first packet by a moment.
const LOOK_UP_AGAIN: Duration = Duration::from_secs(1);
/// Anyone can set the rounds going, so they come at this pace, after a burst that has been saved up.
const PACE: Duration = Duration::from_millis(500);
/// A probe passes through one API server to one replica, so it can take many to try every pair.
const BURST: u32 = 60;
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

/// Examines the addresses whose calls are waiting. Never returns.
pub async fn inquire(context: Arc<Context>) {
    let (callers, mut paid_until) = (&context.callers, Instant::now());
    loop {
        let Some((ip, looked_up)) = callers.next_stranger() else {
            callers.has_work.notified().await;
            continue;
        };
        let began = Instant::now();
        let look_up = async {
            if looked_up.is_none_or(|at| at.elapsed() >= LOOK_UP_AGAIN) {
                callers.note_looked_up(ip);
                if let Err(error) = bounded(LOOK_UP_TIMEOUT, look_up(&context, ip)).await {
                    tracing::warn!(%ip, %error, "cannot look a caller up");
                }
            }
        };
        tokio::join!(look_up, probe::send(&context));
        paid_until = paid_until.max(began) + PACE;
        sleep_until(paid_until.checked_sub(PACE * BURST).unwrap_or(began).max(began + SHORTEST_PAUSE)).await;
    }
}

/// Covers the API servers' own addresses, and konnectivity, whose agents are too many for probes to meet them all.
async fn look_up(context: &Context, ip: IpAddr) -> kube::Result<()> {
    let trust = |ip, why| context.callers.trust(ip, TRUST_IN_A_LOOK_UP, why);
    let slice = Api::<EndpointSlice>::namespaced(context.client.clone(), "default").get_opt("kubernetes").await?;
    let endpoints = slice.into_iter().flat_map(|slice| slice.endpoints).flat_map(|endpoint| endpoint.addresses);
    let servers: Vec<IpAddr> = endpoints.filter_map(|address| address.parse().ok()).collect();
    for server in &servers {
        trust(*server, "it is an endpoint of the Service default/kubernetes");
    }
    if servers.contains(&ip) {
        return Ok(());
    }

    let address = Address::from(ip);
    let (own_node, block_node) = context.ledger.read(|index| {
        let in_block = index.space().overlapping(address).filter(|(block, _)| block.is_block());
        let block_node = in_block.flat_map(|(_, slot)| slot.holders()).next().map(|node| node.owner.clone());
        (index.uses.nodes.at(address).next().map(|(_, node)| node.clone()), block_node)
    });
    if let Some(node) = own_node {
        // Every node has pods on its own address, and may hide its tenants' pods behind that. Only an agent counts.
        let pods = system_pods(context, &format!("spec.nodeName={}", node.name())).await?;
        if pods.iter().any(|pod| pod.metadata.name.as_ref().is_some_and(|name| name.contains("konnectivity"))) {
            trust(ip, "its node runs an agent of konnectivity");
        }
        return Ok(());
    }
    // A pod can be selected only by its first address, so its second is looked for on the node that has the block.
    let nearby = block_node.map(|node| format!("spec.nodeName={}", node.name()));
    for fields in [format!("status.podIP={ip}")].into_iter().chain(nearby) {
        let pods = system_pods(context, &format!("spec.hostNetwork=false,{fields}")).await?;
        let mut addresses = pods.iter().filter_map(|pod| pod.status.as_ref()?.pod_ips.as_ref()).flatten();
        if addresses.any(|entry| entry.ip.parse() == Ok(ip)) {
            trust(ip, "it is a pod's in kube-system");
            break;
        }
    }
    Ok(())
}

/// A pod that has ended still shows an address that the CNI may have given on.
async fn system_pods(context: &Context, fields: &str) -> kube::Result<Vec<Pod>> {
    let params =
        ListParams::default().match_any().fields(&format!("status.phase!=Succeeded,status.phase!=Failed,{fields}"));
    Ok(Api::<Pod>::namespaced(context.client.clone(), "kube-system").list(&params).await?.items)
}
