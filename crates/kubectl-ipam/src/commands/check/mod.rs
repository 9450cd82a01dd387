//! `kubectl ipam check`. Each examination is one pass over what was listed.

mod addresses;
mod allocators;
mod claims;
mod clusters;
mod cnis;
mod drift;
mod external;
mod finding;
mod guard;
mod netbox;
mod network;
mod pods;
mod policies;
mod pools;
mod tenants;
mod their_pools;
mod waiting_services;
mod webhook;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use cadastre_core::{Kind, list};
use cadastre_uses::Feed;
use clap::FromArgMatches;
use serde_json::{Value, json};

use self::{
    clusters::Comparison,
    finding::{Finding, Severity, not_checked},
    guard::Replicas,
};
use super::{Outcome, release::Patience};
use crate::{
    connection::Connection,
    editing::DryRun,
    hooks::Hooks,
    names,
    output::{self, Format, FormatParser},
    session::{ADDRESS_SPACE, Installed, RESTORE_CRDS, Session},
    surroundings::Surroundings,
};

const FORMATS: FormatParser<Format> = FormatParser {
    named: &[("wide", Format::Wide), ("json", Format::Json), ("yaml", Format::Yaml)],
    template: Format::Template,
};

/// Audit the cluster's addresses, and say what to do about each fault
///
/// Looks for duplicates, overlaps, leaks, missing claims, trespassers, pods on the wrong address,
/// external addresses that clash or capture another's traffic, waiting nodes and Services, full pools
/// and quotas, holds whose namespace is gone, blocks outside the configured pod network, a second
/// allocator, a load balancer or CNI whose own pools do not fit, pools that differ from what Helm or Git
/// declares, and trouble with the webhook, its certificate, the outage guard or NetBox.
/// Works without Cadastre too. Fails if it finds an error.
///
/// With --contexts it reports the ranges that two clusters share, and fails if it cannot reach one.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam check
  kubectl ipam check --fix
  kubectl ipam check --strict -o json
  kubectl ipam check --contexts east,west")]
pub struct Args {
    /// Write missing claims, release leaked ones, and update the outage guard. This is safe while the cluster runs
    #[arg(long)]
    fix: bool,
    /// With --fix, change nothing
    #[arg(long, requires = "fix", value_name = "MODE", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    dry_run: Option<DryRun>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// The webhook's own setting. It decides when a claim is reported as leaked, never when it is freed
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = names::duration)]
    claim_grace: Duration,
    #[command(flatten)]
    contexts: clusters::Contexts,
    #[command(flatten)]
    patience: Patience,
    /// Output format
    #[arg(short, long, value_name = "FORMAT", value_parser = FORMATS)]
    output: Option<Format>,
}

/// What one run has read and found.
struct Audit {
    session: Session,
    found: Vec<Finding>,
    plain_pods: usize,
}

/// What `check` finds with no flags, in JSON.
pub async fn audit(connection: &Connection) -> Result<(Session, Vec<Value>)> {
    let no_flags = <Args as clap::Args>::augment_args(clap::Command::new("check")).try_get_matches_from(["check"])?;
    let Audit { session, found, .. } = Box::pin(Args::from_arg_matches(&no_flags)?.audit(connection)).await?;
    Ok((session, found.iter().map(Finding::to_json).collect()))
}

impl Args {
    async fn audit(&self, connection: &Connection) -> Result<Audit> {
        let mut session = Session::connect(connection).await?;
        let (api, feeds) = (session.api.clone(), [&ADDRESS_SPACE[..], &[Feed::Namespaces]].concat());
        let mut plain_pods = Vec::new();
        let mut keep_if_plain = |json: &str| pods::read_if_plain(json).map(|pod| plain_pods.extend(pod));
        let loading = session.load_and_show_pods(&feeds, Some(&mut keep_if_plain));
        let (installed, surroundings, hooks) = tokio::join!(loading, Surroundings::read(&api), Hooks::read(&api));
        let installed = installed?;
        let is_installed = matches!(installed, Installed::Whole);
        let enforces = |kind| is_installed && hooks.as_ref().ok().is_none_or(|hooks| hooks.enforces(kind));

        let mut found = match (installed, &hooks) {
            (Installed::Partly(problem), _) => vec![Severity::Error.finding("PartlyInstalled", problem, RESTORE_CRDS)],
            (Installed::Not, _) => {
                let message =
                    "Cadastre is not installed in this cluster, so this is an audit of the live objects alone";
                vec![Severity::Note.finding(
                    "NotInstalled",
                    message,
                    "`kubectl ipam import --from-cluster --dry-run -o yaml` proposes pools for it",
                )]
            }
            (Installed::Whole, Ok(hooks)) => {
                let (api, layout) = (api.without_warnings(), session.index().layout().clone());
                let (of_webhook, of_policies) =
                    tokio::join!(webhook::findings(&api, hooks, &layout), policies::findings(&api, hooks));
                [of_webhook, of_policies].concat()
            }
            (Installed::Whole, Err(error)) => vec![not_checked(&format!("the webhook: {error}"))],
        };
        if is_installed {
            let is_reachable = found.iter().all(|finding| finding.reason != webhook::UNREACHABLE);
            found.extend(self.examine_claims(&session, is_reachable).await?);
            if let Some(hooks) = hooks.as_ref().ok().filter(|hooks| hooks.has_a_guard()) {
                let replicas = if is_reachable { Replicas::Answer } else { Replicas::Down { fix: self.mends() } };
                found.extend(guard::findings(&session, hooks, replicas).await);
            }
            if !session.is_denied_balancer_pools() {
                found.extend(waiting_services::findings(&session).await);
            } else if hooks.as_ref().ok().is_none_or(Hooks::serves_load_balancers) {
                found
                    .push(not_checked("the load-balancer pools and their claims: you cannot list loadbalancerippools"));
            }
        }
        found.extend(pools::waiting_nodes(&session, enforces(Kind::Node)).await);
        let index = session.index();
        found.extend(addresses::findings(&index, enforces(Kind::Service)));
        found.extend(pods::findings(&index, &plain_pods));
        found.extend(external::findings(&index, pods::running(&plain_pods)));
        found.extend(pools::findings(&index));
        found.extend(netbox::findings(&index));
        found.extend(their_pools::findings(&api, &index).await);
        found.extend(cnis::findings(&api, &index).await);
        found.extend(drift::findings(&session));
        found.extend(network::findings(&index, &surroundings, enforces(Kind::Node)));
        if enforces(Kind::Node) {
            found.extend(allocators::findings(&api, &index, hooks.as_ref().ok()).await);
        }
        found.extend(claims::awaiting_owners(&index));
        found.extend(tenants::findings(&index, hooks.as_ref().ok()));
        found.sort_by_key(|finding| (finding.severity, finding.reason));
        Ok(Audit { session, found, plain_pods: plain_pods.len() })
    }

    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        if self.contexts.are_given() {
            let Comparison { found, clusters, pools, unreached } = self.contexts.compare(connection).await?;
            return self.conclude(&found, &[("cluster", clusters), ("pool", pools)], Some(&unreached));
        }
        let Audit { session, found, plain_pods } = Box::pin(self.audit(connection)).await?;
        let index = session.index();
        let [nodes, services, pods] = Kind::ALL.map(|kind| index.live_of(kind.main_use()).count());
        let claims = index.space().iter().filter(|(_, slot)| slot.claim().is_some()).count();
        let pools = index.layout().pools().len();
        let checked =
            [("node", nodes), ("service", services), ("pod", pods + plain_pods), ("pool", pools), ("claim", claims)];
        self.conclude(&found, &checked, None)
    }

    fn conclude(&self, found: &[Finding], checked: &[(&str, usize)], unreached: Option<&[String]>) -> Result<Outcome> {
        self.print(found, checked, unreached)?;
        let mildest_failure = if self.strict { Severity::Warning } else { Severity::Error };
        Ok(Outcome::done_if(found.iter().all(|finding| finding.severity > mildest_failure)))
    }

    fn mends(&self) -> bool {
        self.fix && self.dry_run.is_none_or(|mode| mode == DryRun::None)
    }

    async fn examine_claims(&self, session: &Session, is_reachable: bool) -> Result<Vec<Finding>> {
        let found = claims::discrepancies(session, self.claim_grace).await;
        if !self.mends() {
            return Ok(found.iter().map(|(address, discrepancy)| claims::finding(*address, discrepancy)).collect());
        }
        session.api.require_right("delete", "ipallocations").await?;
        Ok(claims::mend(session, &found, is_reachable.then_some(self.patience)).await)
    }

    fn print(&self, found: &[Finding], checked: &[(&str, usize)], unreached: Option<&[String]>) -> Result<()> {
        let count = |severity| found.iter().filter(|finding| finding.severity == severity).count();
        let (errors, warnings, fixed) = (count(Severity::Error), count(Severity::Warning), count(Severity::Fixed));
        let Some(encoding) = self.output.and_then(Format::encoding) else {
            let mut lines = finding::lines(found, self.output.is_some());
            let checked = list(checked.iter().map(|(noun, count)| output::count(count, noun)));
            let fixed = if fixed > 0 { format!(", {fixed} fixed") } else { String::new() };
            lines.push(
                format!(
                    "Checked {checked}: {}, {}{fixed}.",
                    output::count(errors, "error"),
                    output::count(warnings, "warning")
                )
                .into(),
            );
            return output::print(lines);
        };
        let mut report = json!({
            "checked": checked.iter().map(|(noun, count)| (format!("{noun}s"), count)).collect::<BTreeMap<_, _>>(),
            "errors": errors,
            "warnings": warnings,
            "fixed": fixed,
            "findings": found.iter().map(Finding::to_json).collect::<Vec<_>>(),
        });
        if let Some(contexts) = unreached {
            report["unreachable"] = json!(contexts);
        }
        output::print_object(encoding, &report)
    }
}
