//! Calico takes a named address from any enabled IPPool around it, if its own IPAM is in use.

use cadastre_core::RangeSet;
use serde_json::Value;

use super::{ASSIGNS, INCOMPLETE, MISSING, Ours, SETTINGS, items, list, name, range, text};
use crate::{
    api::{Api, ApiError},
    balancers::some_of,
    commands::check::finding::{
        Finding,
        Severity::{Error, Warning},
        not_checked,
    },
};

const POOLS: [&str; 2] = ["/apis/projectcalico.org/v3/ippools", "/apis/crd.projectcalico.org/v1/ippools"];
const RESERVATIONS: [&str; 2] =
    ["/apis/projectcalico.org/v3/ipreservations", "/apis/crd.projectcalico.org/v1/ipreservations"];
const IPAM_SETTINGS: [&str; 2] =
    ["/apis/projectcalico.org/v3/ipamconfigurations", "/apis/crd.projectcalico.org/v1/ipamconfigs"];
const INSTALLATIONS: [&str; 1] = ["/apis/operator.tigera.io/v1/installations"];

pub(super) async fn findings(api: &Api, ours: &[&Ours<'_>]) -> Vec<Finding> {
    let (pools, reservations, settings, host_local) =
        tokio::join!(list(api, &POOLS), list(api, &RESERVATIONS), list(api, &IPAM_SETTINGS), host_local_in(api));
    let (mut found, names) = (Vec::new(), some_of(ours.iter().map(|ours| &ours.pool.id)));
    let unread = |what: &str, error: &ApiError| not_checked(&format!("Calico's {what}: {error}"));
    match pools {
        Ok(None) => found.extend(ours.iter().map(|ours| ours.without_crd("Calico", "IPPool"))),
        Ok(Some(pools)) => {
            found.extend(ours.iter().flat_map(|ours| [uncovered(ours, &pools), other_use(ours, &pools)]).flatten());
            match reservations {
                Ok(all) => {
                    let cidrs = all.iter().flatten().flat_map(|it| items(&it["spec"]["reservedCIDRs"]));
                    let reserved = cidrs.filter_map(|cidr| range(text(cidr))).collect();
                    found.extend(
                        ours.iter().flat_map(|ours| pools.iter().filter_map(|it| assigning(ours, it, &reserved))),
                    );
                }
                Err(error) => found.push(unread("IPReservations, and so whether it assigns from pod pools", &error)),
            }
        }
        Err(error) => found.push(unread("IPPools", &error)),
    }
    match settings {
        Ok(all) if all.iter().flatten().any(|it| name(it) == "default" && it["spec"]["strictAffinity"] == true) => {
            let message = format!(
                "Calico has strictAffinity, so an address of {names} works only on the node that owns its block"
            );
            let advice = "run `calicoctl ipam configure --strictaffinity=false`; Windows nodes need that setting, so beside them use another delivery";
            found.push(Error.finding(SETTINGS, message, advice));
        }
        Ok(_) => {}
        Err(error) => found.push(unread("strictAffinity", &error)),
    }
    match host_local {
        Ok(place) => found.extend(place.map(|place| {
            let message =
                format!("{place} gives Calico the IPAM host-local, so it starts no pod with an address of {names}");
            Error.finding(SETTINGS, message, "use the delivery Multus; or move Calico from usePodCidr to calico-ipam, which renumbers each ordinary pod as it is replaced")
        })),
        Err(error) => found.push(unread("IPAM plugin", &error)),
    }
    found
}

/// The object that makes Calico use `host-local`, where its operator or its own manifests installed it.
async fn host_local_in(api: &Api) -> Result<Option<String>, ApiError> {
    let installations = list(api, &INSTALLATIONS).await?.unwrap_or_default();
    if let Some(installation) = installations.iter().find(|it| name(it) == "default") {
        let is_host_local = installation["spec"]["cni"]["ipam"]["type"] == "HostLocal";
        return Ok(is_host_local.then(|| "the Installation default".into()));
    }
    for name in ["calico-config", "canal-config"] {
        let config_map = api.get("/api/v1/namespaces/kube-system/configmaps", name).await?.unwrap_or_default();
        // It is a template, and not yet JSON.
        if text(&config_map["data"]["cni_network_config"]).contains("\"host-local\"") {
            return Ok(Some(format!("the ConfigMap kube-system/{name}")));
        }
    }
    Ok(None)
}

/// Those of these addresses that the IPPool has.
fn among(theirs: &Value, addresses: &RangeSet) -> RangeSet {
    addresses.intersection(&range(text(&theirs["spec"]["cidr"])).into_iter().collect())
}

fn closed_because(theirs: &Value) -> Option<&'static str> {
    let says_no = |condition: &Value| condition["type"] == "Allocatable" && condition["status"] == "False";
    if theirs["spec"]["disabled"] == true {
        Some("is disabled")
    } else if theirs["metadata"]["deletionTimestamp"].is_string() {
        Some("is being deleted")
    } else {
        items(&theirs["status"]["conditions"]).any(says_no).then_some("is not Allocatable")
    }
}

fn uncovered(ours: &Ours, pools: &[Value]) -> Option<Finding> {
    let open = pools.iter().filter(|theirs| closed_because(theirs).is_none());
    let lacking = open.fold(ours.needed.clone(), |left, theirs| left.without(&among(theirs, &left)));
    let (id, addresses) = (&ours.pool.id, some_of(lacking.iter()));
    let closed =
        pools.iter().filter(|it| !among(it, &lacking).is_empty()).find_map(|it| Some((it, closed_because(it)?)));
    let effect = "so a pod that is given such an address does not start";
    Some(match closed {
        _ if lacking.is_empty() => return None,
        Some((theirs, why)) => Error.finding(
            INCOMPLETE,
            format!("Calico's IPPool {} {why}, and no other has {addresses} of {id}, {effect}", name(theirs)),
            "keep an enabled IPPool around the range; nodeSelector: \"!all()\" stops Calico from assigning from it",
        ),
        None => Error.finding(
            if lacking == ours.needed { MISSING } else { INCOMPLETE },
            format!("no IPPool of Calico's has {addresses} of {id}, {effect}"),
            "create an IPPool around those addresses, with nodeSelector: \"!all()\"",
        ),
    })
}

fn assigning(ours: &Ours, theirs: &Value, reserved: &RangeSet) -> Option<Finding> {
    let (spec, name) = (&theirs["spec"], name(theirs));
    let selects_nothing = |field: &str| text(&spec[field]).replace(' ', "") == "!all()";
    let is_manual =
        spec["assignmentMode"] == "Manual" || selects_nothing("nodeSelector") || selects_nothing("namespaceSelector");
    let common = among(theirs, &ours.usable).without(reserved);
    (!is_manual && closed_because(theirs).is_none() && !common.is_empty()).then(|| {
        let message = format!(
            "Calico's IPPool {name} still assigns {} of {} by itself, so one address can be given twice",
            some_of(common.iter()),
            ours.pool.id
        );
        let advice = format!(
            "list the range in an IPReservation; or, if no ordinary pod needs that IPPool, run `kubectl patch ippool {name} --type merge -p '{{\"spec\":{{\"nodeSelector\":\"!all()\"}}}}'`"
        );
        Error.finding(ASSIGNS, message, advice)
    })
}

/// Calico's IPAM does not mind, but its agent on the nodes treats a pool that is only for load balancers as no pod network.
fn other_use(ours: &Ours, pools: &[Value]) -> Option<Finding> {
    let is_for_pods = |theirs: &Value| {
        let uses = &theirs["spec"]["allowedUses"];
        items(uses).next().is_none() || items(uses).any(|it| it == "Workload")
    };
    let theirs = pools.iter().find(|theirs| !is_for_pods(theirs) && !among(theirs, &ours.needed).is_empty())?;
    let message = format!(
        "Calico's IPPool {} has addresses of {} and lacks Workload in allowedUses, so Calico may not route them as pods' addresses",
        name(theirs),
        ours.pool.id
    );
    Some(Warning.finding(SETTINGS, message, "give the range an IPPool with allowedUses: [Workload]"))
}
