//! Multus hands a pod's `ips` to the plugins of a NetworkAttachmentDefinition that ask for them.

use std::collections::BTreeMap;

use cadastre_core::Address;
use serde_json::Value;

use super::{GATEWAY, MISSING, Ours, SETTINGS, items, list, name, text};
use crate::{
    api::Api,
    balancers::some_of,
    commands::check::finding::{
        Finding,
        Severity::{Error, Note, Warning},
        not_checked,
    },
};

const KIND: &str = "NetworkAttachmentDefinition";
const USE_STATIC: &str = r#"give its plugin "ipam": {"type": "static"}"#;

/// By namespace and name.
type Networks<'a> = BTreeMap<(&'a str, &'a str), &'a Value>;

pub(super) async fn findings(api: &Api, ours: &[&Ours<'_>], namespaces: &[Value]) -> Vec<Finding> {
    match list(api, &["/apis/k8s.cni.cncf.io/v1/network-attachment-definitions"]).await {
        Ok(Some(all)) => {
            let networks = all.iter().map(|it| ((text(&it["metadata"]["namespace"]), name(it)), it)).collect();
            ours.iter().flat_map(|ours| compare(ours, &networks, namespaces)).collect()
        }
        Ok(None) => ours.iter().map(|ours| ours.without_crd("Multus", KIND)).collect(),
        Err(error) => vec![not_checked(&format!("Multus's {KIND}s: {error}"))],
    }
}

fn compare(ours: &Ours, networks: &Networks, namespaces: &[Value]) -> Vec<Finding> {
    let wanted = ours.pool.multus_network();
    let places: Vec<&str> =
        wanted.namespace.map_or_else(|| ours.served(namespaces).into_iter().map(name).collect(), |only| vec![only]);
    let (mut found, mut lacking) = (Vec::new(), Vec::new());
    for namespace in &places {
        match networks.get(&(*namespace, wanted.name)) {
            Some(network) => found.extend(examine(ours, &format!("{KIND} {namespace}/{}", wanted.name), network)),
            None => lacking.push(namespace),
        }
    }
    if !lacking.is_empty() {
        // A podSelector may keep the pool from every pod in some of its namespaces.
        let severity = if lacking.len() == places.len() { Error } else { Warning };
        let message = format!(
            "{} delivers to Multus, but there is no {KIND} {} in the namespace {}, so pods that look for it there do not start",
            ours.pool.id,
            wanted.name,
            some_of(lacking)
        );
        found.push(severity.finding(
            MISSING,
            message,
            "create it, or set the pool's network to NAMESPACE/NAME of one that exists",
        ));
    }
    found
}

fn examine(ours: &Ours, title: &str, network: &Value) -> Vec<Finding> {
    let (id, config) = (&ours.pool.id, text(&network["spec"]["config"]));
    if config.trim().is_empty() {
        let message = format!("{title} of {id}: it has no config, so Multus takes that from a file on each node");
        return vec![Note.finding("NotChecked", message, "see that the file has the ips capability and static IPAM")];
    }
    let config: Value = match serde_json::from_str(config) {
        Ok(config) => config,
        Err(error) => {
            let message = format!("the config of {title} is not JSON ({error}), so the pods of {id} do not start");
            return vec![Error.finding(SETTINGS, message, "correct its spec.config")];
        }
    };
    let plugins: Vec<&Value> =
        if config["type"].is_string() { vec![&config] } else { items(&config["plugins"]).collect() };
    // The capability must be on the very plugin that calls the IPAM. One without an IPAM may use `ips` itself.
    let with_ipam = plugins.iter().find(|plugin| plugin["ipam"]["type"].is_string());
    let takes_ips = |plugin: &&Value| plugin["capabilities"]["ips"] == true;
    let mut found = Vec::new();
    if !with_ipam.map_or_else(|| plugins.iter().any(takes_ips), takes_ips) {
        let message = format!("{title} lacks the ips capability, so its plugin is not told the addresses of {id}");
        found.push(Error.finding(SETTINGS, message, r#"add "capabilities": {"ips": true} beside its "ipam""#));
    }
    found.extend(match with_ipam.map(|plugin| (plugin, text(&plugin["ipam"]["type"]))) {
        Some((plugin, "static")) => unrouted(ours, title, plugin),
        Some((_, "cadastre-cni")) => {
            let message = format!(
                "{title} uses cadastre-cni, which gets no address behind Multus, so the pods of {id} do not start"
            );
            Some(Error.finding(SETTINGS, message, USE_STATIC))
        }
        Some((_, other)) => {
            let message = format!(
                "{title} uses the IPAM {other}, which may ignore the addresses of {id} or give them out itself"
            );
            Some(Warning.finding(SETTINGS, message, USE_STATIC))
        }
        None => {
            let message = format!("{title} has no IPAM, so the pods of {id} may start without their addresses");
            Some(Warning.finding(SETTINGS, message, USE_STATIC))
        }
    });
    found
}

/// Static IPAM adds no gateway to `ips`, so a route without `gw` does not go through one.
fn unrouted(ours: &Ours, title: &str, plugin: &Value) -> Option<Finding> {
    let gateway = ours.rules.gateway?;
    let is_used = items(&plugin["ipam"]["routes"]).any(|route| Address::as_stored(text(&route["gw"])) == Some(gateway));
    // The bridge plugin can be the gateway itself.
    let makes_its_own = plugin["isGateway"] == true || plugin["isDefaultGateway"] == true;
    (!is_used && !makes_its_own).then(|| {
        let message = format!(
            "{title} has no route through {gateway}, the gateway of {}, so pods reach only the pool's subnet on that network",
            ours.pool.id
        );
        let advice = format!(r#"add "routes": [{{"dst": "CIDR", "gw": "{gateway}"}}] to its "ipam", or replace the pool's gateway with an entry in exclude"#);
        Warning.finding(GATEWAY, message, advice)
    })
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::{damaged, mutated};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn sound() -> Value {
        let ipam = json!({"type": "static", "routes": [{"dst": "0.0.0.0/0", "gw": "10.9.0.1"}]});
        json!({"plugins": [{"type": "macvlan", "capabilities": {"ips": true}, "ipam": ipam}, {"type": "tuning"}]})
    }

    fn findings_for(config: &str) -> Vec<Finding> {
        super::super::for_a_sample_pool(|ours| examine(ours, "the-network", &json!({"spec": {"config": config}})))
    }

    #[test]
    fn the_sample_config_passes_until_it_is_damaged() {
        assert!(findings_for(&sound().to_string()).is_empty());
    }

    proptest! {
        #[test]
        fn fuzzed_configs_pass_only_with_all_that_a_pod_needs(
            config in prop_oneof![
                mutated(Just(sound().to_string())),
                damaged(Just(sound())).prop_map(|json| json.to_string()),
            ],
        ) {
            let found = findings_for(&config);
            prop_assert!(found.iter().all(|finding| finding.message.contains("the-network")));
            match serde_json::from_str::<Value>(&config) {
                Ok(json) if found.is_empty() => {
                    let json = json.to_string();
                    let needs = [r#""ips":true"#, r#""type":"static""#, "10.9.0.1"];
                    prop_assert!(needs.iter().all(|need| json.contains(need)), "{}", json);
                }
                Ok(_) => {}
                Err(_) => prop_assert!(config.trim().is_empty() || found[0].message.contains("is not JSON")),
            }
        }
    }
}
