//! Namespaces that are gone and still hold addresses, and namespaces that are at their limits.

use cadastre_ledger::tenancy::Footprint;
use cadastre_uses::{Index, quotas};

use super::finding::{
    Finding,
    Severity::{Error, Warning},
};
use crate::{hooks::Hooks, output};

pub fn findings(index: &Index, hooks: Option<&Hooks>) -> Vec<Finding> {
    let mut found = Vec::new();
    for namespace in index.tallies().namespaces() {
        let tallies = || index.tallies().of_namespace(namespace);
        if index.namespaces.contains_key(namespace) {
            let sources =
                tallies().filter(|(_, tally)| !tally.held.is_empty()).filter_map(|(id, _)| index.layout().source(id));
            found.extend(sources.filter_map(|source| at_its_share(&Footprint::of(index, source, namespace))));
            continue;
        }
        // A restore brings claims before namespaces, and those that wait for an owner have a finding already.
        let held = tallies().flat_map(|(_, tally)| &tally.held).filter_map(|address| index.claim(*address));
        for claim in held.filter(|claim| !claim.is_granted()) {
            let message =
                format!("{} is held for {}, and namespace {namespace} is gone", claim.address, claim.holder());
            let advice = format!(
                "nothing, if it is to come back; otherwise run `kubectl ipam release --held -n {namespace}`, after which its owners would come back renumbered"
            );
            found.push(
                Warning.finding("NamespaceGone", message, advice).about(claim.owner.as_ref(), Some(claim.address)),
            );
        }
    }
    for (source, uses) in quotas::by_source(index) {
        found.extend(uses.iter().filter(|it| it.is_near()).map(|it| {
            let message = format!(
                "namespace {} has {} of its quota of {} in {source}, in {}",
                it.namespace, it.used, it.quota, source.family
            );
            Warning.finding(
                "NearQuota",
                message,
                "raise the quota; or have it let go of addresses, whose owners then come back renumbered",
            )
        }));
    }
    found.extend(hooks.and_then(|hooks| hooks.default_range().err()).map(|problem| {
        let message =
            format!("the settings of the default range, on the webhook configuration, cannot be read: {problem}");
        Error.finding("BadSettings", message, "set services.defaultRange in the chart's values, and upgrade")
    }));
    found
}

fn at_its_share(footprint: &Footprint) -> Option<Finding> {
    let Footprint { namespace, source, held, .. } = footprint;
    footprint.check_share().err()?;
    let message = format!(
        "namespace {namespace} holds {} in {source}, and gets no new ones there",
        output::count(held, "address")
    );
    Some(Warning.finding("TooManyHeld", message, format!("see what it holds with `kubectl ipam release --held -n {namespace} --dry-run`; without --dry-run that frees them, and their owners come back renumbered")))
}
