//! `kubectl ipam import`: read everything, judge everything, and only then write.

mod bundle;
mod cluster_cidrs;
mod drawn;
mod formats;
mod galaxy;
mod galaxy_claims;
mod history;
mod plan;
mod proposal;
mod service_cidrs;
mod their_formats;
mod their_pools;

#[cfg(test)]
mod tests;
#[cfg(test)]
mod their_pools_tests;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cadastre_core::{Claim, Kind, Live, Tenure, list};
use cadastre_ledger::assign::Mode;
use cadastre_ledger::edit::place;
use cadastre_uses::Feed;

use self::{
    bundle::{Bundle, NewPool},
    plan::{Conflicts, Plan, Step},
    service_cidrs::NewServiceCidr,
};
use super::{Outcome, create};
use crate::{
    api::{ApiError, pool_reference, pools_path},
    connection::Connection,
    declared,
    editing::{EditFlags, rewrite_pool},
    entry::{claim_json, claim_reference},
    files::{self, Place, Problems},
    hooks::Hooks,
    output::{self, Encoding},
    session::{ADDRESS_SPACE, Installed, Session},
};

const NOTHING_IMPORTED: &str = "nothing was imported";
const PARTLY_IMPORTED: &str = "the import stopped part of the way; it is safe to run it again";

/// Bring in pools and claims, from files or from what the cluster uses
///
/// Reads what `export` writes, hand-written pools, reservations and ServiceCIDRs, ClusterCIDR objects, MetalLB's and
/// Cilium's pools, and Galaxy's ConfigMap, pool JSON and FloatingIP objects.
/// Imported claims wait for their owners. If anything is wrong, the errors are listed and nothing is imported.
/// Importing twice changes nothing.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true), after_help = "Examples:
  kubectl ipam import -f cadastre.yaml
  kubectl get clustercidrs -o yaml | kubectl ipam import -f -
  kubectl get ipaddresspools -n metallb-system -o yaml | kubectl ipam import -f -
  kubectl ipam import -f floatingip-config.yaml -f floatingips.yaml --dry-run
  helm get manifest cadastre -n ipam-system | kubectl ipam import --declared -f -
  kubectl ipam import --from-cluster --dry-run -o yaml > pools.yaml")]
pub struct Args {
    /// A YAML or JSON file of up to 64 MiB, or - for standard input; may be repeated
    #[arg(short, long, value_name = "FILE", group = "source")]
    filename: Vec<PathBuf>,
    /// Make node pools that fit the nodes' blocks, and import the pools of MetalLB, Cilium and Galaxy if they are there
    #[arg(long, group = "source")]
    from_cluster: bool,
    /// The delivery of pools that come from Galaxy
    #[arg(long, default_value = "Galaxy", value_parser = create::delivery(), ignore_case = true)]
    delivery: &'static str,
    /// The network of pools that come from Galaxy: its ENIIPNetwork, unless that is galaxy-k8s-vlan
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    network: Option<String>,
    #[command(flatten)]
    conflicts: Conflicts,
    #[command(flatten)]
    flags: EditFlags,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let mut bundle = Bundle {
            galaxy_delivery: self.delivery,
            galaxy_network: self.network.clone(),
            is_declared: self.conflicts.declared,
            ..Bundle::default()
        };
        let documents = files::read(&self.filename, &mut bundle.problems)?;
        formats::read(&mut bundle, &documents);
        drop(documents);
        if !bundle.passed_over.is_empty() {
            output::note(format!(
                "Passed over what stays with the load balancer: {}.",
                output::abridged(list(&bundle.passed_over))
            ));
        }
        // These may be why there is nothing to import, or why the cluster refuses it.
        bundle.warnings.drain(..).for_each(output::warn_once);
        ensure!(self.from_cluster || !bundle.is_empty(), "the input has no pool or claim; {NOTHING_IMPORTED}");

        let (session, is_installed) = match self.open(connection).await {
            Ok(opened) => opened,
            Err(error) => return bundle.problems.stop(NOTHING_IMPORTED).and(Err(error)),
        };
        let mut found = Bundle::default();
        if self.from_cluster {
            formats::read(&mut found, &proposal::their_pools(&session).await);
            formats::read(&mut bundle, &proposal::documents(&session).await?);
            bundle.warnings.drain(..).for_each(output::warn_once);
        }
        let Bundle { service_cidrs, pools, offers, mut claims, history, mut problems, .. } = bundle;
        let history = history.finish(&mut problems);
        let mut plan = Plan::default();
        mark_foreign_pods(&session, &mut claims).await?;
        session.ledger.update(|index| {
            service_cidrs::add_to_plan(&mut plan, index, service_cidrs, &mut problems);
            plan.add_pools(index, &session.pool_objects, pools, self.conflicts, &mut problems);
            plan.add_offers(index, &session.pool_objects, &offers, self.conflicts, &mut problems);
            plan.add_found(index, &session.pool_objects, found, self.conflicts);
        });
        plan.add_claims(&session.index(), claims, self.conflicts, &mut problems);
        let hooks = Hooks::read(&session.api).await.ok().filter(|_| is_installed);
        plan.review_claims(&session.index(), hooks.is_none_or(|hooks| hooks.enforces(Kind::Service)));
        if is_installed && self.flags.sends() {
            self.rehearse(&session, &plan, &mut problems).await?;
        }
        problems.stop(NOTHING_IMPORTED)?;
        plan.warnings.iter().for_each(output::warn_once);
        if !self.flags.is_dry_run() {
            self.write(&session, &plan).await?;
        }
        let records = match history {
            Some(history) => Some(history::write(&session, history, self.flags).await?),
            None => None,
        };
        self.report(&session, &plan, records)?;
        Ok(Outcome::Done)
    }

    /// A dry run needs no Cadastre, so that a move can be planned before anything is installed.
    async fn open(&self, connection: &Connection) -> Result<(Session, bool)> {
        if !self.flags.is_dry_run() {
            return Ok((Session::open(connection, &ADDRESS_SPACE).await?, true));
        }
        let mut session = Session::connect(connection).await?;
        let is_installed = matches!(session.load_what_exists(&ADDRESS_SPACE).await?, Installed::Whole);
        Ok((session, is_installed))
    }

    /// Lets the API server find what only it can: a missing right, or a broken rule of a CRD.
    async fn rehearse(&self, session: &Session, plan: &Plan, problems: &mut Problems) -> Result<()> {
        if plan.claims.iter().any(|(.., step)| *step != Step::Keep) {
            session.require_right("create", self.flags).await?;
        }
        service_cidrs::require_right(&session.api, plan).await?;
        for (new, _) in plan.service_cidrs.iter().filter(|(_, step)| *step == Step::Create) {
            let judged = new.create(&self.flags.rehearsal().api(&session.api), true).await;
            note_refusal(judged, &new.place, problems)?;
        }
        for (new, step) in &plan.pools {
            if drawn::of(&new.object).len() > drawn::of(session.pool_object(&new.pool.id)).len() {
                let resource = format!("{}/status", cadastre_api::pool_resource(new.pool.id.kind).plural);
                session.api.require_right("patch", &resource).await?;
            }
            note_refusal(write_pool(session, new, *step, self.flags.rehearsal()).await, &new.place, problems)?;
        }
        Ok(())
    }

    /// Pools go last. A new pool serves waiting nodes at once, and must find the claims there. It must also find its
    /// ServiceCIDR, or a replica would make another.
    async fn write(&self, session: &Session, plan: &Plan) -> Result<()> {
        for (new, _) in plan.service_cidrs.iter().filter(|(_, step)| *step == Step::Create) {
            let created = new.create(&session.api, false).await;
            created.map_err(|error| anyhow::anyhow!("{}: {error}; {PARTLY_IMPORTED}", new.place))?;
        }
        let claims: Vec<_> = plan.claims.iter().filter(|(.., step)| *step != Step::Keep).collect();
        let placings = claims.iter().map(|(_, claim, _)| place(&session.ledger, claim, Mode::Write));
        let results = session.following(&[Feed::Claims], output::with_counter("Importing", placings)).await;
        let mut problems = Problems::default();
        for ((place, ..), refusal) in
            claims.iter().zip(results).filter_map(|(claim, result)| Some((claim, result.err()?)))
        {
            problems.add(place.clone(), refusal);
        }
        problems.stop(PARTLY_IMPORTED)?;
        for (new, step) in &plan.pools {
            let mut written = write_pool(session, new, *step, self.flags).await;
            if written.is_ok() {
                written = drawn::restore(session, &new.pool.id, &drawn::of(&new.object)).await;
            }
            if written.is_ok() && self.conflicts.declared {
                written = hand_over(session, new, self.flags).await;
            }
            written.map_err(|error| anyhow::anyhow!("{}: {error}; {PARTLY_IMPORTED}", new.place))?;
        }
        Ok(())
    }

    fn report(&self, session: &Session, plan: &Plan, records: Option<usize>) -> Result<()> {
        for (new, _) in plan.pools.iter().filter(|(_, step)| *step == Step::Change && !self.conflicts.declared) {
            declared::warn_of_edit(&new.pool.id, session.pool_object(&new.pool.id));
        }
        let (pools, claims) = (plan.pools.iter().map(|(new, _)| new), plan.claims.iter().map(|(_, claim, _)| claim));
        let cidrs = plan.service_cidrs.iter().map(|(new, _)| new);
        if let Some(encoding) = self.flags.encoding() {
            let objects = cidrs.map(|new| &new.object).chain(pools.map(|new| &new.object)).cloned();
            let objects = objects.chain(claims.map(claim_json));
            return match encoding {
                Encoding::Yaml => output::print_documents(encoding, objects),
                Encoding::Json | Encoding::Template(_) => output::print_object(encoding, &output::list_object(objects)),
            };
        }
        if self.flags.wants_names() {
            let names = cidrs.map(NewServiceCidr::reference).chain(pools.map(|new| pool_reference(&new.pool.id)));
            return output::print(names.chain(claims.map(|claim| claim_reference(claim.address))));
        }
        let words = [(Step::Create, "created"), (Step::Change, "changed"), (Step::Keep, "unchanged")];
        let mut lines = Vec::new();
        for (wanted, word) in words {
            let cidrs = plan.service_cidrs.iter().filter(|(_, step)| *step == wanted);
            lines.extend(cidrs.map(|(new, _)| format!("{} {word}", new.reference())));
            let pools = plan.pools.iter().filter(|(_, step)| *step == wanted);
            lines.extend(pools.map(|(new, _)| format!("{} {word}", pool_reference(&new.pool.id))));
            let claims = plan.claims.iter().filter(|(.., step)| *step == wanted).count();
            lines.extend((claims > 0).then(|| format!("{} {word}", output::count(claims, "claim"))));
        }
        lines.extend(records.map(|count| format!("{} added to the history", output::count(count, "record"))));
        if lines.is_empty() {
            lines.push("Nothing to import".into());
        }
        output::print(lines.into_iter().map(|line| self.flags.marked(line)))
    }
}

/// Adds the API server's refusal of one object to the problems, and fails if it would refuse any object alike.
fn note_refusal(judged: Result<()>, place: &Place, problems: &mut Problems) -> Result<()> {
    match judged {
        Err(error) if error.downcast_ref().is_some_and(ApiError::is_about_the_caller) => return Err(error),
        Err(error) => problems.add(place.clone(), error),
        Ok(()) => {}
    }
    Ok(())
}

async fn write_pool(session: &Session, new: &NewPool, step: Step, flags: EditFlags) -> Result<()> {
    let id = &new.pool.id;
    match step {
        Step::Keep => {}
        Step::Create => {
            flags.api(&session.api).create(&pools_path(id.kind), &new.object, flags.is_dry_run()).await?;
        }
        Step::Change => {
            let replace = |object: &mut serde_json::Value, _: &_| {
                object["spec"] = new.object["spec"].clone();
                Ok(())
            };
            rewrite_pool(session, id, flags, replace).await?;
        }
    }
    Ok(())
}

/// This is a write of its own, since the one that restores a field makes the plugin its owner.
async fn hand_over(session: &Session, new: &NewPool, flags: EditFlags) -> Result<()> {
    let edit = |object: &mut serde_json::Value, _: &_| {
        ensure!(object["spec"] == new.object["spec"], "{} has just been edited by someone else", new.pool.id);
        declared::hand_over(object);
        Ok(())
    };
    rewrite_pool(session, &new.pool.id, flags, edit).await.map(drop)
}

/// A pod that runs under another IPAM is not in the index, so its address would look spare.
async fn mark_foreign_pods(session: &Session, claims: &mut [(Place, Claim)]) -> Result<()> {
    let is_unseen = |claim: &&mut Claim| {
        claim
            .owner
            .as_ref()
            .filter(|owner| claim.tenure.is_imported() && owner.kind() == Kind::Pod)
            .is_some_and(|pod| !session.index().live(pod).is_some_and(|pod| pod.was_given(claim.address)))
    };
    let mut unseen: Vec<_> = claims.iter_mut().map(|(_, claim)| claim).filter(is_unseen).collect();
    let checks = unseen.iter_mut().map(|claim| async {
        if let Some(owner) = &claim.owner {
            let pod = session.ledger.store().read_owner(owner).await?.filter(Live::is_foreign);
            claim.tenure = if pod.is_some() { Tenure::Foreign } else { Tenure::AwaitingOwner };
            claim.owner_uid = pod.map(|pod| pod.uid);
        }
        Ok(())
    });
    output::with_counter("Looking for running pods", checks).await.into_iter().collect()
}
