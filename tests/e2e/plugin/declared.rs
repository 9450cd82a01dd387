//! Edits of pools that `kubectl apply` or Helm declares, and the way back.

use std::path::Path;

use cadastre_testkit::tools::{self, HELM_3, Program};

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    a_pool_goes_back_to_what_server_side_apply_declares,
    a_client_side_apply_resets_the_lists_that_it_declares,
    a_pool_goes_back_to_what_helm_3_declares,
    a_pool_goes_back_to_what_helm_4_declares,
}

async fn ranges(scene: &Scene) -> Result<Vec<String>> {
    let mut ranges: Vec<String> = serde_json::from_value(scene.get(SERVICE_POOL, "a").await?["spec"]["ranges"].take())?;
    ranges.sort();
    Ok(ranges)
}

/// What `check` says of drift, or nothing.
async fn drift(ipam: &Ipam) -> Result<String> {
    let report = ipam.json("check", 0).await?;
    let found = report["findings"].as_array().unwrap().iter().filter(|finding| finding["reason"] == "PoolDrift");
    Ok(found.map(|finding| [text(&finding["severity"]), text(&finding["message"])].join(": ")).collect())
}

fn declaring(ranges: &[&str]) -> String {
    pool(SERVICE_POOL, "a", json!({"ranges": ranges})).to_string()
}

async fn a_pool_goes_back_to_what_server_side_apply_declares(scene: &mut Scene) -> Result<()> {
    let (ipam, viewer) = (Ipam::editor(scene).await?, Ipam::viewer(scene).await?);
    let apply = async |ranges: &[&str]| {
        scene.kubectl(["apply", "--server-side", "-f", "-"]).stdin(declaring(ranges)).ok().await
    };
    let go_back = async |ranges: &[&str], code, words: &[&str]| {
        ipam.fed(declaring(ranges), "import --declared -f -", code, words).await
    };
    // The plugin would spell this as a CIDR, which to an apply is another entry.
    let (first, second) = ("10.96.180.0-10.96.180.255", "10.96.181.0/24");
    go_back(&[first], 1, &["ServiceIPPool a does not exist"]).await?;
    apply(&[first]).await?;

    let warning = "managed by server-side apply (field manager kubectl), whose next apply keeps added ranges and fields, brings removed ones back";
    ipam.done("remove-range a 10.96.180.128/25", &[warning]).await?;
    assert_says(&drift(&viewer).await?, &["warning: ServiceIPPool a is managed by", "spec.ranges: 10.96.180.0/25"]);
    ipam.done(&format!("add-range a {second}"), &[warning]).await?;
    apply(&[first]).await?;
    assert_eq!(ranges(scene).await?, [first, "10.96.180.0/25", second]);

    scene.ready_condition(SERVICE_POOL, "a").await?;
    scene.create(&service_at("web", "10.96.181.1")).await?;
    go_back(&[first], 1, &["would cut off 10.96.181.1"]).await?;
    apply(&[first, second]).await?;
    let left = drift(&viewer).await?;
    assert!(left.ends_with("has set spec.ranges: 10.96.180.0/25"), "{left}");
    ipam.fed(declaring(&[first, second]), "import --declared -f - --dry-run", 0, &["a changed (dry run)"]).await?;
    assert_eq!(drift(&viewer).await?, left);
    assert_eq!(go_back(&[first, second], 0, &["a changed"]).await?.stderr, "");
    assert_eq!(ranges(scene).await?, [first, second]);
    assert_eq!(drift(&viewer).await?, "");
    go_back(&[first, second], 0, &["a unchanged"]).await?;

    // The manifest alone owns both ranges now, even the one that the plugin has just put back.
    ipam.done(&format!("remove-range a {first}"), &[]).await?;
    go_back(&[first, second], 0, &["a changed"]).await?;
    apply(&[second]).await?;
    assert_eq!(ranges(scene).await?, [second]);
    ipam.done("delete a", &["whose next apply creates it again once it is gone"]).await.map(drop)
}

async fn a_client_side_apply_resets_the_lists_that_it_declares(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::editor(scene).await?;
    let apply = async |ranges: &[&str]| scene.kubectl(["apply", "-f", "-"]).stdin(declaring(ranges)).ok().await;
    let (first, second) = ("10.96.182.0/24", "10.96.183.0/24");
    apply(&[first]).await?;
    ipam.done(&format!("add-range a {second}"), &["by kubectl apply, whose next run resets each list"]).await?;
    ipam.done("disable a", &[]).await?;
    apply(&[first, second]).await?;
    let left = drift(&ipam).await?;
    assert!(left.ends_with("has set spec.disabled: true"), "{left}");
    apply(&[first]).await?;
    assert_eq!(scene.get(SERVICE_POOL, "a").await?["spec"], json!({"ranges": [first], "disabled": true}));
    ipam.done("enable a", &[]).await?;
    assert_eq!(drift(&ipam).await?, "");
    Ok(())
}

async fn a_pool_goes_back_to_what_helm_3_declares(scene: &mut Scene) -> Result<()> {
    let helm = tools::fetch_version(Program::Helm, HELM_3).await?;
    let ranges = ["10.96.184.0/24", "10.96.185.0/24", "10.96.186.0/24"];
    go_back_under_helm(scene, &helm, ranges, "keeps this, until the same list or value changes", false).await
}

async fn a_pool_goes_back_to_what_helm_4_declares(scene: &mut Scene) -> Result<()> {
    let helm = tools::fetch(Program::Helm).await?;
    let ranges = ["10.96.187.0/24", "10.96.188.0/24", "10.96.189.0/24"];
    let is_helm_4 = !scene.helm(["version", "--short"]).output().await?.stdout.starts_with("v3");
    go_back_under_helm(scene, &helm, ranges, if is_helm_4 { "keeps added ranges" } else { "keeps this" }, is_helm_4)
        .await
}

async fn go_back_under_helm(
    scene: &Scene,
    helm: &Path,
    [a, b, c]: [&str; 3],
    effect: &str,
    merges: bool,
) -> Result<()> {
    let (ipam, chart) = (Ipam::editor(scene).await?, scene.dir().join("pools-chart"));
    std::fs::create_dir_all(chart.join("templates"))?;
    std::fs::write(
        chart.join("Chart.yaml"),
        json!({"apiVersion": "v2", "name": "pools", "version": "1.0.0"}).to_string(),
    )?;
    std::fs::write(chart.join("templates/other.yaml"), object("v1", "ConfigMap", "other").to_string())?;
    let upgrade = async |ranges: &[&str]| {
        std::fs::write(chart.join("templates/pool.yaml"), declaring(ranges))?;
        scene.run(helm).args(["upgrade", "--install", "pools"]).arg(&chart).ok().await
    };
    let go_back = async |words: &[&str]| {
        let manifest = scene.run(helm).args(["get", "manifest", "pools", "-n", "default"]).output().await?.stdout;
        ipam.fed(manifest, "import --declared -f -", 0, words).await
    };
    upgrade(&[a]).await?;
    let way_back = "`helm get manifest pools -n default | kubectl ipam import --declared -f -`";
    ipam.done(&format!("add-range a {b}"), &["is managed by Helm (release pools)", effect, way_back]).await?;
    upgrade(&[a]).await?;
    assert_says(&drift(&ipam).await?, &[&format!("spec.ranges: {b}")]);
    go_back(&["a changed"]).await?;
    assert_eq!(ranges(scene).await?, [a]);

    ipam.done(&format!("add-range a {b}"), &[]).await?;
    upgrade(&[a, c]).await?;
    assert_eq!(ranges(scene).await?, if merges { vec![a, b, c] } else { vec![a, c] });

    // The edit is kept this time, and later taken out by Helm alone.
    ipam.done(&format!("add-range a {b}"), &[]).await?;
    upgrade(&[a, c, b]).await?;
    assert_eq!(drift(&ipam).await?.is_empty(), merges);
    go_back(&[]).await?;
    assert_eq!(drift(&ipam).await?, "");
    upgrade(&[a]).await?;
    assert_eq!(ranges(scene).await?, [a]);
    scene.run(helm).args(["uninstall", "pools"]).ok().await.map(drop)
}
