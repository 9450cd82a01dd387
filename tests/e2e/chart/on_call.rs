//! The commands of docs/troubleshooting/on-call.md and of the first look, as they are written.

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, eventually, workspace};
use serde_json::json;

use super::access::user_with_role;
use super::find;
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    the_page_leads_through_a_full_pool_an_outage_and_back,
    a_part_that_was_edited_away_is_reported_and_put_back,
    every_alert_links_to_its_section,
}

async fn every_alert_links_to_its_section() -> Result<()> {
    let page = std::fs::read_to_string(workspace::root().join("docs/troubleshooting/on-call.md"))?;
    let objects = super::monitoring::monitoring_objects().await?;
    let groups = find(&objects, "PrometheusRule", "cadastre")?["spec"]["groups"].as_array().unwrap();
    let rules: Vec<_> = groups.iter().flat_map(|group| group["rules"].as_array().unwrap()).collect();
    for rule in &rules {
        let name = text(&rule["alert"]);
        assert_eq!(
            rule["annotations"]["runbook_url"],
            format!("https://docs.example.com/on-call#{}", name.to_lowercase())
        );
        assert!(page.contains(&format!("\n### {name}\n")), "the page has no section on {name}");
    }
    assert_eq!(page.matches("\n### Cadastre").count(), rules.len());
    Ok(())
}

async fn the_page_leads_through_a_full_pool_an_outage_and_back() -> Result<()> {
    let nodes = json!({"ipv4": {"cidrs": ["10.244.0.0/16"], "blockSize": 24}, "ipv6": {"cidrs": ["fd00:244::/56"], "blockSize": 64}});
    let values = json!({"pools": {"node": {"nodes": nodes}}});
    let mut scene = Scene::start_with(Cluster::options(), Cadastre::options().values(values)).await?;
    let viewer = Ipam(user_with_role(&scene, "cadastre-viewer").await?);
    let page =
        Manual::open("docs/troubleshooting/on-call.md", &scene)?.replacing("POOL", "shop").replacing("NAME", "late");

    scene.add_pool(&service_pool("shop", "10.96.7.7")).await?;
    scene.create(&service("first")).await?;
    assert_says(&Manual::open("docs/troubleshooting/README.md", &scene)?.run("First look").await?, &["PoolFull"]);
    page.run("CadastrePoolNearlyFull").await?;
    eventually("the pool has room", async || Ok(scene.create(&service("second")).await?)).await?;

    scene.cadastre.kill();
    viewer.refused("check", &["WebhookUnreachable", "connection refused"]).await?;
    assert_says(&page.step("CadastreDown", 0)?.output().await?.stdout, &["WebhookUnreachable"]);
    let taints = json!({"taints": [{"key": "ipam.cadastre.dev/no-block", "effect": "NoSchedule"}]});
    assert!(scene.born(&node("late").spec(taints)).await?.is_empty());
    page.run("A node cannot wait").await?;
    let late = scene.get("Node", "late").await?;
    assert!(addresses(&late).len() == 2 && !late["spec"].to_string().contains("no-block"), "{late}");

    assert_says(&scene.create(&service("urgent")).await.unwrap_err().message, &["Cadastre did not answer"]);
    page.run("Nothing can wait").await?;
    eventually("everything can be created", async || Ok(scene.create(&service("urgent")).await?)).await?;

    scene.cadastre.spawn()?;
    scene.cadastre.wait_ready().await?;
    for (part, is_missing) in
        [("mutating-webhooks", 1.0), ("validating-webhooks", 0.0), ("guard", 1.0), ("policies", 0.0)]
    {
        scene.until_metric("cadastre_missing_parts", &[("part", part)], is_missing).await?;
    }
    viewer.refused("check", &["the MutatingWebhookConfiguration named cadastre is not"]).await?;
    page.run("CadastrePartMissing").await?;
    scene.cadastre.wait_until_called().await?;
    viewer.done("check", &["0 errors"]).await?;

    scene.delete("ValidatingAdmissionPolicy", "cadastre-guard").await?;
    scene.delete("ValidatingAdmissionPolicyBinding", "cadastre-rights").await?;
    viewer.refused("check", &["GuardMissing", "PolicyMissing", "nothing narrows the replicas' rights"]).await?;
    scene.until_metric("cadastre_missing_parts", &[("part", "policies")], 1.0).await?;
    let claims = scene.claims().await?;
    ensure!(claims.values().any(|claim| claim["owner"] == "service/default/urgent"), "{claims:?}");
    Ok(())
}

async fn a_part_that_was_edited_away_is_reported_and_put_back() -> Result<()> {
    const BINDING: &str = "ValidatingAdmissionPolicyBinding";
    let scene = Scene::start_with(Cluster::options(), Cadastre::options()).await?;
    let viewer = Ipam(user_with_role(&scene, "cadastre-viewer").await?);
    let until_each_part_is = async |value| {
        for part in ["mutating-webhooks", "validating-webhooks", "guard", "policies"] {
            scene.until_metric("cadastre_missing_parts", &[("part", part)], value).await?;
        }
        anyhow::Ok(())
    };
    until_each_part_is(0.0).await?;

    let removal = json!({"webhooks": [{"name": "pods.ipam.cadastre.dev", "$patch": "delete"}]}).to_string();
    scene.kubectl(["patch", "mutatingwebhookconfiguration", "cadastre", "-p", &removal]).ok().await?;
    scene.delete("ValidatingWebhookConfiguration", "cadastre").await?;
    let disarmed = ["cadastre-guard", "cadastre-crds"];
    for name in disarmed {
        scene.patch(BINDING, name, &json!({"spec": {"validationActions": ["Warn"]}})).await?;
    }
    let expected = [
        "HookMissing",
        "lacks the hook pods.ipam.cadastre.dev",
        "a faulty edit of a pool is admitted",
        "GuardMissing",
        "cadastre-crds is missing or has no binding that denies",
        "4 errors",
    ];
    viewer.refused("check", &expected).await?;
    until_each_part_is(1.0).await?;

    for name in disarmed {
        scene.kubectl(["delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", name]).ok().await?;
    }
    Manual::open("docs/troubleshooting/on-call.md", &scene)?.run("CadastrePartMissing").await?;
    until_each_part_is(0.0).await?;
    eventually("nothing is missing", async || viewer.done("check", &["0 errors"]).await).await?;
    Ok(())
}
