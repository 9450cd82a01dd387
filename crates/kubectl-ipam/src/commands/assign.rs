//! `kubectl ipam assign`

use anyhow::{Context, Result, bail, ensure};
use cadastre_core::{Address, Kind, Owner, list};
use cadastre_uses::{
    Feed, Options,
    node_block::serve::{Failure, Served, serve},
};
use serde_json::json;

use super::Outcome;
use crate::{
    connection::Connection,
    editing::EditFlags,
    hooks::Hooks,
    names, output,
    replica_flags::ReplicaFlags,
    session::{ADDRESS_SPACE, Session},
};

/// Tries against other writers of the Node, among them its kubelet.
const MOST_TRIES: usize = 10;

/// Give a node that has no podCIDR its blocks, even while no replica is up
///
/// The node gets what a replica would give it: a block of each family of its pool, with their claims.
/// This needs the right to patch Nodes, which cadastre-editor does not have.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam assign node/worker-3
  kubectl ipam assign node/worker-3 --dry-run -o yaml")]
pub struct Args {
    /// node/NAME, or NAME
    #[arg(value_parser = names::node)]
    node: Owner,
    #[command(flatten)]
    flags: EditFlags,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        let node = &self.node;
        let live = session.index().live(node).cloned().with_context(|| self.no_such_node())?;
        if !live.addresses.is_empty() {
            return self.report_unchanged(&live.addresses);
        }
        ensure!(live.deleted.is_none(), "{node} is being deleted, so it gets no block; let it register again");
        let options = options_of_replicas(&session).await?;
        self.require_rights(&session).await?;
        for _ in 0..MOST_TRIES {
            let serving = serve(&session.ledger, &options, node, self.flags.mode());
            match session.following(&[Feed::Claims], serving).await {
                Ok(Served::Given(blocks)) => return self.report(&blocks, &format!("assigned {}", list(&blocks))),
                Ok(Served::Had(blocks)) => return self.report_unchanged(&blocks),
                Ok(Served::Gone) => bail!(self.no_such_node()),
                Err(Failure::Raced) => {}
                Err(Failure::NotAvailable(refusal)) => return Err(refusal.into()),
                Err(Failure::Failed(why)) => bail!("{why}; it is safe to run this again"),
            }
        }
        bail!("{node} was changed by others during each of {MOST_TRIES} tries; try again")
    }

    /// With no replica up, nothing would free the claims of a patch that was never allowed.
    async fn require_rights(&self, session: &Session) -> Result<()> {
        if self.flags.sends() {
            let patch = json!({"group": "", "resource": "nodes", "verb": "patch", "name": self.node.name()});
            ensure!(
                session.api.may(patch).await,
                "permission denied: you cannot patch {}, and cadastre-editor does not allow that; ask a cluster administrator to run this",
                self.node
            );
        }
        // A block that is kept for the node has a claim already, which is then patched.
        for verb in ["create", "patch"] {
            session.require_right(verb, self.flags).await?;
        }
        Ok(())
    }

    fn no_such_node(&self) -> String {
        format!("there is no {}; `kubectl get nodes` lists them", self.node)
    }

    fn report_unchanged(&self, blocks: &[Address]) -> Result<Outcome> {
        let has = list(blocks);
        self.report(blocks, &format!("unchanged: it has {has} already, and a Node's podCIDRs cannot be changed"))
    }

    fn report(&self, blocks: &[Address], what: &str) -> Result<Outcome> {
        let blocks: Vec<_> = blocks.iter().map(ToString::to_string).collect();
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.node.name()},
            "spec": {"podCIDR": blocks.first(), "podCIDRs": blocks},
        });
        self.flags.report(&self.node.to_string(), &manifest, format!("{} {what}", self.node))?;
        Ok(Outcome::Done)
    }
}

/// The settings under which a replica would serve the node. Fails if it would serve none.
async fn options_of_replicas(session: &Session) -> Result<Options> {
    // The emergency way out deletes this configuration, and the Deployment then still tells the mode.
    let hooks = Hooks::read(&session.api).await.ok().filter(|hooks| !hooks.mutating.is_null());
    let flags = ReplicaFlags::read(&session.api, hooks.as_ref().and_then(Hooks::namespace)).await;
    let is_observing = match &hooks {
        Some(hooks) => !hooks.enforces(Kind::Node),
        None => flags.as_ref().is_ok_and(ReplicaFlags::observes_nodes),
    };
    ensure!(
        !is_observing,
        "Cadastre only observes nodes here, so another allocator may give the same block; see that this allocator runs, or switch it off and set the chart's nodes.mode=enforce"
    );
    if let Err(error) = &flags {
        output::warn(format!("did not read the chart's settings for nodes, such as nodes.waitForLabels: {error}"));
    }
    let wait_for_node_labels = flags.as_ref().map(ReplicaFlags::wait_for_node_labels).unwrap_or_default();
    Ok(Options { assigns_node_blocks: true, wait_for_node_labels, ..Options::default() })
}
