//! Signs of a cloud controller's node allocator, or of any other that has left its name on a Node.

use std::collections::BTreeMap;

use cadastre_api::keys;
use cadastre_cluster::collection;
use cadastre_core::{Kind, Live, Origin, PoolKind, UnixTime};
use cadastre_uses::{Feed, Index};
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::Value;

use super::finding::{
    Finding,
    Severity::{self, Error, Note, Warning},
    not_checked,
};
use crate::{
    api::{Api, ApiError},
    hooks::Hooks,
    managed_fields::{entries, manager, spec_fields},
    output,
    surroundings::is_true,
};

const REASON: &str = "OtherAllocator";
const OBSERVE: &str = "or set the chart's nodes.mode=observe";
/// The providers whose controller runs a node allocator by default. Others take the flag only to set up routes.
const ALLOCATING_PROVIDERS: [&str; 2] = ["azure", "gce"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
}

/// For a cluster in which Cadastre assigns node blocks.
pub async fn findings(api: &Api, index: &Index, hooks: Option<&Hooks>) -> Vec<Finding> {
    let (pods, writers) = tokio::join!(cloud_controllers(api), writers_of_blocks(api, index, hooks));
    let or_note = |what: &str, found: Result<Vec<Finding>, ApiError>| {
        found.unwrap_or_else(|error| vec![not_checked(&format!("{what}: {error}"))])
    };
    [or_note("the cloud controller's flags", pods), or_note("who set the nodes' blocks", writers)].concat()
}

/// Each provider labels its pods in a way of its own, so all of the namespace's are read.
async fn cloud_controllers(api: &Api) -> Result<Vec<Finding>, ApiError> {
    let running = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let pods: Vec<Pod> = api.list_as("/api/v1/namespaces/kube-system/pods", running).await?;
    let found = pods.iter().filter_map(|Pod { metadata: Metadata { name }, spec }| {
        let runs = format!("{name}, a cloud controller, runs with --allocate-node-cidrs");
        Some(match spec.containers.iter().find_map(Container::allocates)? {
            Error => Error.finding(
                REASON,
                format!("{runs}, so two allocators can give two nodes one block"),
                format!(
                    "set --allocate-node-cidrs=false there (cloudControllerManager.allocateNodeCidrs in Azure's chart), or switch off its node IPAM controller with --controllers, {OBSERVE}"
                ),
            ),
            severity => severity.finding(
                REASON,
                format!("{runs}, which for most providers only sets up routes"),
                "nothing, unless its provider says that it also sets podCIDRs",
            ),
        })
    });
    Ok(found.collect())
}

impl Container {
    /// A shell may be given the whole command line as one argument.
    fn words(&self) -> impl Iterator<Item = &str> {
        self.command.iter().chain(&self.args).flat_map(|text| text.split_whitespace())
    }

    /// The values of a flag, written as `--flag=VALUE` or `--flag VALUE`.
    fn values(&self, flag: &'static str) -> impl Iterator<Item = &str> {
        let pairs = self.words().zip(self.words().skip(1).map(Some).chain([None]));
        let values = pairs.filter_map(move |(word, next)| match word.strip_prefix(flag)? {
            "" => Some(next.filter(|next| !next.starts_with("--")).unwrap_or("true")),
            rest => rest.strip_prefix('='),
        });
        values.map(|value| value.trim_matches(['"', '\'']))
    }

    /// How sure it is that this is a cloud controller which gives nodes their blocks.
    fn allocates(&self) -> Option<Severity> {
        let names = || self.words().filter(|word| !word.starts_with('-')).chain([self.name.as_str(), &self.image]);
        if !names().any(|name| name.contains("cloud-controller"))
            || !self.values("--allocate-node-cidrs").last().is_some_and(is_true)
        {
            return None;
        }
        let controllers: Vec<_> = self.values("--controllers").flat_map(|names| names.split(',')).collect();
        let provider = self.values("--cloud-provider").last().unwrap_or_default();
        // It is called node-ipam, nodeipam or node-ipam-controller.
        match controllers.iter().find(|name| name.replace('-', "").starts_with("nodeipam")) {
            Some(name) => (!name.starts_with('-')).then_some(Error),
            None if !controllers.is_empty() && !controllers.contains(&"*") => None,
            None if ALLOCATING_PROVIDERS.contains(&provider) => Some(Error),
            None => Some(Note),
        }
    }
}

/// On a managed control plane the allocator's pod is hidden, and its name on the Nodes is the only sign of it.
async fn writers_of_blocks(api: &Api, index: &Index, hooks: Option<&Hooks>) -> Result<Vec<Finding>, ApiError> {
    let was_seen = |node: &Live| index.claims_of(&node.owner).any(|(_, claim)| claim.origin == Origin::OtherAllocator);
    // A replica that was down saw nothing, and takes such a block for one from before its time.
    let since = hooks.and_then(enforced_since);
    let is_unexplained = |node: &Live| node.tokens.is_empty() && since.is_some_and(|since| node.created > since);
    let suspects = index.live_of(PoolKind::Node).filter(|node| !node.addresses.is_empty());
    let suspects: BTreeMap<&str, bool> = suspects
        .filter(|node| was_seen(node) || is_unexplained(node))
        .map(|node| (node.owner.name(), was_seen(node)))
        .collect();
    if suspects.is_empty() {
        return Ok(Vec::new());
    }
    let nodes = api.list_metadata(&collection(Feed::Owners(Kind::Node))).await?;
    let mut by_writer = BTreeMap::<&str, Vec<(&str, bool)>>::new();
    for node in &nodes {
        let Some((name, was_seen)) = node["metadata"]["name"].as_str().and_then(|name| suspects.get_key_value(name))
        else {
            continue;
        };
        let writer = entries(node).find(|entry| spec_fields(entry)["f:podCIDR"].is_object()).map(manager);
        // A node may also have brought its block, or been patched by hand.
        if let Some(writer) = writer.filter(|writer| *was_seen || sounds_like_an_allocator(writer)) {
            by_writer.entry(writer).or_default().push((name, *was_seen));
        }
    }
    let found = by_writer.into_iter().filter_map(|(writer, nodes)| {
        let severity = if nodes.iter().any(|(_, was_seen)| *was_seen) { Error } else { Warning };
        let (count, (first, _)) = (output::count(nodes.len(), "node"), nodes.first()?);
        let message = format!("the field manager {writer} has set the podCIDR of {count}, such as node/{first}");
        let advice = format!("switch off that program's node allocator, or have your provider do so, {OBSERVE}");
        Some(severity.finding(REASON, message, advice))
    });
    Ok(found.collect())
}

fn sounds_like_an_allocator(writer: &str) -> bool {
    ["controller-manager", "cloud-controller", "node-ipam"].iter().any(|part| writer.contains(part))
}

/// The last time that the hooks' rules can have changed. Node blocks have been ours to assign at least since then.
fn enforced_since(hooks: &Hooks) -> Option<UnixTime> {
    let setters = entries(&hooks.mutating).filter(|entry| {
        manager(entry) != keys::OWN_NAME && entry["fieldsV1"]["f:webhooks"].to_string().contains("f:rules")
    });
    let time = |entry: &Value| Some(entry["time"].as_str()?.parse::<jiff::Timestamp>().ok()?.as_second());
    setters.filter_map(time).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_controller_allocates_if_its_flags_and_its_provider_say_so() {
        for (flags, expected) in [
            ("--cloud-provider=azure --allocate-node-cidrs=true --controllers=*,-cloud-node", Some(Error)),
            ("--allocate-node-cidrs --cloud-provider gce", Some(Error)),
            ("--cloud-provider=talos --allocate-node-cidrs --controllers=cloud-node,node-ipam-controller", Some(Error)),
            ("--cloud-provider=hcloud --allocate-node-cidrs=true", Some(Note)),
            ("--cloud-provider=azure --allocate-node-cidrs=true --controllers='*,-node-ipam'", None),
            ("--cloud-provider=azure --allocate-node-cidrs=true --controllers=route", None),
            ("--cloud-provider=azure --allocate-node-cidrs --allocate-node-cidrs=false", None),
            ("--cloud-provider=azure", None),
        ] {
            let command = vec!["sh".into(), "-c".into(), format!("exec /cloud-controller-manager {flags}")];
            assert_eq!(Container { command, ..Container::default() }.allocates(), expected, "{flags}");
        }
    }
}
