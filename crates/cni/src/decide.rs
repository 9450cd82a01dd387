//! What to do for each CNI command. No I/O.

use serde_json::{Map, Value, json};

use crate::config::{Assigned, Config, Settings, parse_network};
use crate::error::Error;
use crate::probe::Probe;
use crate::protocol::{VERSIONS, stated_version};

#[derive(Debug, PartialEq)]
pub enum Action {
    Succeed,
    Answer(Value),
    AnswerUnlessTaken { probe: Probe, result: Value },
    Delegate { plugin: String, config: Value },
}

pub fn decide(command: &str, is_set: impl Fn(&str) -> bool, input: &[u8]) -> Result<Action, Error> {
    let (since, variables): (_, &[_]) = match command {
        "VERSION" => {
            return Ok(Action::Answer(json!({"cniVersion": stated_version(input), "supportedVersions": VERSIONS})));
        }
        "ADD" => ("0.3.0", &["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"]),
        "DEL" => ("0.3.0", &["CNI_CONTAINERID", "CNI_IFNAME"]),
        "CHECK" => ("0.4.0", &["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME"]),
        "GC" => ("1.1.0", &["CNI_PATH"]),
        "STATUS" => ("1.1.0", &[]),
        _ => return Err(Error::Command(command.to_owned())),
    };
    if let Some(missing) = variables.iter().find(|name| !is_set(name)) {
        return Err(Error::Environment(missing));
    }
    let config = Config::parse(input)?;
    if !config.is_at_least(since) {
        return Err(Error::CommandTooNew { command: command.to_owned(), since });
    }
    let delegation = config.for_delegate()?.map(|(plugin, config)| Action::Delegate { plugin, config });
    if !matches!(command, "ADD" | "CHECK") {
        // Only the delegate has state. It gets every DEL, since a pod may have started before we were configured,
        // and a bad annotation must not keep a pod from being removed.
        return Ok(delegation.unwrap_or(Action::Succeed));
    }
    let settings = config.settings()?;
    let timing = settings.probe_timing()?;
    match config.floating_addresses()? {
        None => delegation.ok_or(Error::NoAddress),
        Some(addresses) if command == "ADD" => {
            let result = result(&config, settings, &addresses)?;
            Ok(match Probe::plan(timing, config.main_plugin(), &addresses)? {
                Some(probe) => Action::AnswerUnlessTaken { probe, result },
                None => Action::Answer(result),
            })
        }
        Some(addresses) => {
            let given = config.previous_addresses()?;
            let lacking = addresses.iter().find(|assigned| !given.contains(&assigned.address));
            lacking.map_or(Ok(Action::Succeed), |assigned| Err(Error::Mismatch(assigned.address)))
        }
    }
}

fn result(config: &Config, settings: Settings, addresses: &[Assigned]) -> Result<Value, Error> {
    let ips = addresses.iter().map(|Assigned { address, gateway, .. }| {
        let mut ip = json!({"address": address.to_string()});
        if let Some(gateway) = gateway {
            ip["gateway"] = json!(gateway);
        }
        if !config.is_at_least("1.0.0") {
            ip["version"] = json!(if address.addr().is_ipv4() { "4" } else { "6" });
        }
        ip
    });
    let routes = match settings.routes {
        Some(routes) => usable_routes(routes, addresses)?,
        None => default_routes(addresses),
    };
    let (ips, dns) = (ips.collect::<Value>(), settings.dns.unwrap_or_default());
    Ok(json!({"cniVersion": config.version, "ips": ips, "routes": routes, "dns": dns}))
}

/// One configuration serves pods of either family, and a route of the other could not be installed.
fn usable_routes(routes: Vec<Map<String, Value>>, addresses: &[Assigned]) -> Result<Vec<Value>, Error> {
    let mut usable = Vec::new();
    for route in routes.into_iter().map(Value::Object) {
        let destination = route["dst"].as_str().and_then(parse_network);
        let destination = destination.ok_or_else(|| Error::Config(format!("ipam.routes: {route} has no valid dst")))?;
        if addresses.iter().any(|own| own.address.addr().is_ipv4() == destination.addr().is_ipv4()) {
            usable.push(route);
        }
    }
    Ok(usable)
}

fn default_routes(addresses: &[Assigned]) -> Vec<Value> {
    let through_first_gateway = |(everywhere, ipv4)| {
        let gateway = addresses.iter().filter_map(|own| own.gateway).find(|gateway| gateway.is_ipv4() == ipv4)?;
        Some(json!({"dst": everywhere, "gw": gateway}))
    };
    [("0.0.0.0/0", true), ("::/0", false)].into_iter().filter_map(through_first_gateway).collect()
}
