//! `kubectl ipam validate`
//!
//! A pool passes what a cluster would put it through: its CRD's schema and rules, and then the webhook's own review,
//! beside the pools before it.

mod crd;
mod values;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Result, ensure};
use cadastre_api::{PoolRecord, keys, ledger_crds};
use cadastre_core::{PoolId, PoolKind, Range};
use cadastre_uses::{
    DEFAULT_SERVICE_CIDR, Index, ServiceCidr,
    feed::{Change, Record},
    review::review_pool,
};
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    files::{self, Cursor, Document, Place, Problems},
    names, output,
};

/// Check pools with no cluster, as for a pull request
///
/// Reads pool manifests, or the chart's values. Each pool is judged as a cluster would judge it, beside the others in
/// the files. Several files of values are merged as Helm merges them. Objects of other kinds are passed over.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam validate -f pools.yaml team-a.yaml
  kubectl ipam validate -f values.yaml --service-cidr 10.96.0.0/12 --strict
  kustomize build . | kubectl ipam validate -f -")]
pub struct Args {
    /// YAML or JSON files of up to 64 MiB, or - for standard input
    #[arg(short, long, value_name = "FILE", required = true, num_args = 1..)]
    filename: Vec<PathBuf>,
    /// The cluster's own Service ranges, which the other kinds of pool must keep out of
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    service_cidr: Vec<Range>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

impl Args {
    pub fn run(self) -> Result<Outcome> {
        let mut problems = Problems::default();
        let documents = files::read(&self.filename, &mut problems)?;
        let Judge { problems, warnings, pools, has_values, .. } = Judge::of(&documents, &self.service_cidr, problems);
        warnings.iter().for_each(output::warn_once);
        problems.stop("a cluster would refuse this")?;
        ensure!(has_values || !pools.is_empty(), "the input has no pool, and is not the chart's values");
        let (pools, count) = (output::count(pools.len(), "pool"), output::count(warnings.len(), "warning"));
        output::print([format!("Checked {pools}: 0 errors, {count}.")])?;
        Ok(Outcome::done_if(!self.strict || warnings.is_empty()))
    }
}

#[derive(Default)]
struct Judge {
    /// The cluster that the files would make.
    index: Index,
    pools: BTreeMap<PoolId, (Place, Value)>,
    has_values: bool,
    problems: Problems,
    warnings: Vec<String>,
}

impl Judge {
    fn of(documents: &[Document], service_ranges: &[Range], problems: Problems) -> Self {
        let mut judge = Self { problems, ..Self::default() };
        let objects: Vec<Cursor> = documents.iter().flat_map(Document::objects).collect();
        if !service_ranges.is_empty() {
            judge.add_service_cidr(DEFAULT_SERVICE_CIDR, service_ranges.to_vec(), None);
        }
        for at in objects.iter().filter(|at| at.value["kind"] == "ServiceCIDR") {
            let written = at.get("spec").get("cidrs");
            let cidrs = written
                .items()
                .filter_map(|item| item.checked(&mut judge.problems, item.text().parse::<Range>()))
                .collect();
            let made_for = at.value["metadata"]["labels"][keys::MADE_FOR_POOL].as_str();
            judge.add_service_cidr(at.get("metadata").get("name").text(), cidrs, made_for);
        }
        let is_a_manifest =
            |at: &&Cursor| ["apiVersion", "kind", "spec"].iter().any(|field| at.value.get(field).is_some());
        let (manifests, values): (Vec<&Cursor>, Vec<&Cursor>) = objects.iter().partition(is_a_manifest);
        judge.judge_values(&values);
        for at in manifests {
            judge.judge_manifest(at);
        }
        judge
    }

    fn add_service_cidr(&mut self, name: &str, cidrs: Vec<Range>, made_for: Option<&str>) {
        let cidr = ServiceCidr { name: name.into(), cidrs, ready: true, made_for: made_for.map(Into::into) };
        Change::Put(Record::ServiceCidr(cidr.into())).apply_to(&mut self.index);
    }

    fn judge_manifest(&mut self, at: &Cursor) {
        let (kind, is_ours) = (at.get("kind"), at.get("apiVersion").text().starts_with(keys::GROUP));
        let Some(pool_kind) = PoolKind::ALL.into_iter().find(|known| known.crd_kind() == kind.text()) else {
            let is_unknown = || {
                is_ours
                    && ledger_crds().iter().all(|crd| crd.spec.names.kind != kind.text())
                    && kind.text() != "IPHistoryPage"
            };
            if kind.text().is_empty() || is_unknown() {
                let known = cadastre_core::list(PoolKind::ALL.map(PoolKind::crd_kind));
                kind.blame(&mut self.problems, format!("{} is not a kind of pool; use one of {known}", kind.value));
            }
            return;
        };
        let name = crd::check_envelope(at, &mut self.problems);
        self.judge_pool(PoolId { kind: pool_kind, name }, &at.get("spec"));
    }

    fn judge_pool(&mut self, id: PoolId, written: &Cursor) {
        let Some(spec) = crd::checked_spec(id.kind, written, &mut self.problems) else { return };
        if names::new_pool_name(&id.name).is_err() {
            return;
        }
        if let Some((first, earlier)) = self.pools.get(&id) {
            if *earlier != spec {
                self.problems.add(written.place(), format!("{id} is also at {first}, with another spec; keep one"));
            }
            return;
        }
        let record = PoolRecord::read(id.kind, &json!({"metadata": {"name": id.name}, "spec": spec}));
        match review_pool(&self.index, &record.pool, None) {
            Ok(warnings) => {
                self.warnings.extend(warnings.iter().map(|warning| format!("{}: {warning}", written.place())));
                Change::Put(Record::Pool(Arc::new(record))).apply_to(&mut self.index);
            }
            Err(refusal) => self.problems.add(written.place(), refusal.message),
        }
        self.pools.insert(id, (written.place(), spec));
    }
}
