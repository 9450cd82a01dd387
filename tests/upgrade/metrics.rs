//! Dashboards and alerts that were written for the released metrics go on working.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cadastre_testkit::eventually;

use crate::installation::Installation;
use crate::objects::{Kind, Owner};

/// Each metric's type, name and label names, as `# TYPE NAME TYPE`, `NAME` and `NAME{LABEL}`.
pub async fn names(installation: &Installation) -> Result<BTreeSet<String>> {
    let cluster = installation.admin();
    let refused = Owner::new(Kind::Service, "refused").annotated("pool", "missing").create(&cluster).await;
    ensure!(refused.is_err(), "a Service that asks for a missing pool got {refused:?}");

    let mut names = BTreeSet::new();
    for line in installation.metrics().await?.iter().flat_map(|metrics| metrics.text.lines()) {
        if line.starts_with("# TYPE ") {
            names.insert(line.to_owned());
        } else if let Some((name, rest)) = line.split_once(['{', ' ']).filter(|_| !line.starts_with('#')) {
            let labels = rest.split("\",").filter_map(|pair| pair.split_once("=\""));
            names.extend(labels.map(|(label, _)| format!("{name}{{{label}}}")));
            names.insert(name.to_owned());
        }
    }
    ensure!(names.contains("cadastre_refusals_total{reason}"), "the refusal was not counted: {names:?}");
    Ok(names)
}

pub async fn ensure_served(installation: &Installation, released: &BTreeSet<String>) -> Result<()> {
    eventually("every released metric is served", async || {
        let served = names(installation).await?;
        let missing: Vec<_> = released.difference(&served).collect();
        ensure!(missing.is_empty(), "{missing:?} are missing");
        Ok(())
    })
    .await
}
