//! Live objects on addresses that they should not have.

use std::collections::BTreeMap;

use cadastre_core::{Address, Claim, Kind, Live, PoolKind};
use cadastre_uses::Anomaly;
use cadastre_uses::Index;
use cadastre_uses::cluster_ip::strays::{self, Stray, Straying};
use cadastre_uses::survey::anomalies_of;

use super::finding::{
    Finding,
    Severity::{Error, Note, Warning},
};
use crate::names::PoolName;

const RECREATE: &str = "delete that object and create it again, which renumbers it";

pub fn findings(index: &Index, governs_services: bool) -> Vec<Finding> {
    let mut found = Vec::new();
    for live in index.all_live() {
        // These come for only one address of each Service, so `external` looks for them itself.
        let is_ours = |it: &&Anomaly| !matches!(it, Anomaly::PortClash { .. } | Anomaly::ExternalOverlap { .. });
        found.extend(anomalies_of(index, live).iter().filter(is_ours).map(of_anomaly));
        for address in live.addresses.iter().filter(|address| index.counts(&live.owner, **address)) {
            let finding = overlap(index, live, *address).or_else(|| trespass(index, live, *address));
            found.extend(finding.map(|finding| finding.about(Some(&live.owner), Some(*address))));
        }
    }
    found.extend(strays::all(index).map(|stray| of_stray(&stray, governs_services)));
    found.extend(node_addresses(index));
    found
}

pub fn of_anomaly(anomaly: &Anomaly) -> Finding {
    let (severity, address) = match anomaly {
        Anomaly::Duplicate { second: (_, address), .. }
        | Anomaly::Trespass { address, .. }
        | Anomaly::PortClash { address, .. }
        | Anomaly::ExternalOverlap { address, .. }
        | Anomaly::NodeAddressInBlock { ip: address, .. }
        | Anomaly::WrongAddress { claimed: address, .. }
        | Anomaly::ForeignBlock { block: address, .. } => (Error, Some(*address)),
        Anomaly::BlockOutsidePools { block: address, .. } | Anomaly::HoldNotGranted { address, .. } => {
            (Warning, Some(*address))
        }
        Anomaly::OtherIngress { assigned, .. } => (Error, assigned.first().copied()),
        Anomaly::TooManyExternal { .. } => (Warning, None),
        Anomaly::NoFloatingIp { .. } => (Error, None),
    };
    severity.finding(anomaly.reason(), anomaly.to_string(), anomaly.advice()).about(Some(anomaly.subject()), address)
}

fn overlap(index: &Index, live: &Live, address: Address) -> Option<Finding> {
    let other = index.layout().foreign_territory(live.kind(), address)?;
    let advice = format!("move the other range if nothing uses it yet; otherwise move this one, then {RECREATE}");
    Some(Error.finding("RangeOverlap", format!("{address} of {} overlaps {other}", live.owner), advice))
}

fn trespass(index: &Index, live: &Live, address: Address) -> Option<Finding> {
    let (owner, layout) = (&live.owner, index.layout());
    let claim = index.claim(address);
    if claim.is_some_and(Claim::is_granted) || layout.api_server_address == Some(address) {
        return None;
    }
    if let Some(pool) = layout.excluded_by(address) {
        return Some(Warning.finding(
            "ExcludedAddressInUse",
            format!("{owner} has {address}, which {} excludes", pool.id),
            format!(
                "if nothing else needs the address, take it off the list with `kubectl ipam remove-range {} {address} --exclude`; otherwise {RECREATE}",
                PoolName::from(&pool.id)
            ),
        ));
    }
    // A node's pools may overlap, and its labels change, so no pool is a boundary to it. Services are judged as strays.
    let pool = layout.pool_around(address, Some(live)).filter(|_| owner.kind() == Kind::Pod)?;
    let message = format!("{owner} has {address} from {}, but {}", pool.id, index.mismatch(pool, live)?);
    Some(Error.finding(
        "Trespasser",
        message,
        format!("to let it keep the address, run `kubectl ipam reserve ADDRESS --for OWNER` or change the pool; otherwise {RECREATE}"),
    ))
}

fn of_stray(stray: &Stray, governs_services: bool) -> Finding {
    let Stray { service: Live { owner, .. }, address, pool, how, was_there_first } = stray;
    let message = match how {
        Straying::Inside(mismatch) => format!("{owner} has {address} from {}, but {mismatch}", pool.id),
        Straying::Outside => format!("{owner} has {address}, which is outside {}, the pool that selects it", pool.id),
    };
    let accept = "`kubectl ipam reserve --bystanders` reserves each such address for its Service";
    let keeps = format!("it keeps the address, but would be refused it if it were replaced; {accept}");
    let finding = match how {
        Straying::Inside(_) if *was_there_first => Note.finding("Bystander", message, keeps),
        Straying::Outside => (if *was_there_first { Note } else { Warning }).finding("OutsideItsPools", message, keeps),
        // Where Services are only observed, the API server puts them anywhere.
        Straying::Inside(_) => (if governs_services { Error } else { Warning }).finding(
            "Trespasser",
            message,
            format!("if it may keep the address, {accept}; otherwise {RECREATE}"),
        ),
    };
    finding.about(Some(owner), Some(*address))
}

fn node_addresses(index: &Index) -> Vec<Finding> {
    let (mut found, mut seen) = (Vec::new(), BTreeMap::new());
    let service_space = index.uses.services.space();
    for node in index.live_of(PoolKind::Node) {
        for ip in node.node().into_iter().flat_map(|facts| &facts.internal_ips) {
            let (owner, about) = (&node.owner, |finding: Finding| finding.about(Some(&node.owner), Some(*ip)));
            if let Some(other) = seen.insert(*ip, owner).filter(|other| *other != owner) {
                let advice = "see which machine has the address, and delete the other Node only if its machine is gone; if both run, drain one and renumber it";
                found.push(about(Warning.finding(
                    "DuplicateNodeAddress",
                    format!("{other} and {owner} both report {ip}"),
                    advice,
                )));
            }
            if service_space.contains(*ip) {
                let advice = "reserve that address so that no Service gets it, and then plan to move the Service range off the nodes' subnet, which renumbers the Services in it";
                found.push(about(Error.finding(
                    "RangeOverlap",
                    format!("{ip}, the address of {owner}, is in a ServiceCIDR"),
                    advice,
                )));
            }
        }
    }
    found
}
