//! What a client hears where both the API server and Cadastre have a say.

use anyhow::Result;
use cadastre_testkit::eventually;
use serde_json::json;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_tenants:
    a_taken_address_is_refused_in_the_api_servers_words_whatever_else_is_wrong,
    a_malformed_node_is_invalid,
    a_dry_run_succeeds_among_several_service_cidrs,
    an_address_that_no_service_cidr_covers_is_not_passed_over_in_silence,
}

const ALREADY_ALLOCATED: &str = "provided IP is already allocated";

async fn a_taken_address_is_refused_in_the_api_servers_words_whatever_else_is_wrong(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("of-a", "10.96.70.0/28").spec(only_namespace("a"))).await?;
    scene.add_pool(&service_pool("of-b", "10.96.71.0/28").spec(only_namespace("b"))).await?;
    for (path, address) in [("a/web", "10.96.70.1"), ("b/secret", "10.96.71.1"), ("plain", "10.96.72.1")] {
        scene.create(&service_at(path, address)).await?;
    }
    for (manifest, reason) in [
        (service_at("a/s", "10.96.70.1"), "Taken"),
        (service_at("a/web", "10.96.70.1"), "Taken"),
        (service_at("a/s", "10.96.71.1"), "OtherTenant"),
        (service_at("a/s", "10.96.72.1"), "OutOfRange"),
        (service_at("a/s", "10.96.70.1").asking("pool", "nowhere"), "Taken"),
        (service_at("a/s", "10.96.70.1").asking("release-policy", "Sometimes"), "Taken"),
    ] {
        assert_invalid(scene.create(&manifest).await, "spec.clusterIPs", reason, &[ALREADY_ALLOCATED]);
    }
    // A bare API server would accept these, so the refusals are ours alone.
    for (manifest, code) in [
        (service_at("a/s", "10.96.71.2"), 403),
        (service_at("a/s", "10.96.72.2"), 403),
        (service("a/s").asking("release-policy", "Sometimes"), 400),
    ] {
        assert_eq!(scene.create(&manifest).await.unwrap_err().code, code, "{manifest}");
    }
    assert!(
        scene.create(&service("a/web").asking("release-policy", "Sometimes")).await.unwrap_err().is_already_exists()
    );
    let dry_run = scene.create_with(&service_at("a/s", "10.96.70.1"), "dryRun=All").await?;
    assert_says(&dry_run.warnings.concat(), &["10.96.70.1 is taken"]);

    // Other tenants' names are kept only from those who are not administrators.
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["services"], "verbs": ["create"]}]});
    scene.create(&object("rbac.authorization.k8s.io/v1", "Role", "default/copier").with(rules)).await?;
    scene.kubectl(["create", "rolebinding", "copier", "--role=copier", "--user=copier"]).ok().await?;
    let tenant = scene.as_user("copier", None).await?;
    eventually("the role is in force", async || Ok(tenant.dry_run(&service("probe")).await?)).await?;
    let create = tenant.kubectl(["create", "--validate=false", "-f", "-"]);
    let printed = create.stdin(service_at("s", "10.96.71.1").to_string()).output().await?.stderr;
    assert_says(
        &printed,
        &[r#"The Service "s" is invalid: spec.clusterIPs: OtherTenant: "#, "another pool", ALREADY_ALLOCATED],
    );
    assert!(!printed.contains("of-b") && !printed.contains("secret"), "{printed}");
    scene.delete("RoleBinding", "copier").await?;
    Ok(())
}

async fn a_malformed_node_is_invalid(scene: &Scene) -> Result<()> {
    for blocks in [&["10.73.0.0"][..], &["10.73.0.0/33"], &[""], &["10.73.0.0/24", "10.73.1.0/24"]] {
        assert_invalid(scene.create(&node_with_blocks("n", blocks)).await, "spec.podCIDRs", "Invalid", &["podCIDR"]);
    }
    assert_invalid(scene.create(&node("Upper")).await, "metadata.name", "Invalid", &["lower-case"]);
    Ok(())
}

/// The API server checks the address of a dry run against one ServiceCIDR, which it chooses at random.
async fn a_dry_run_succeeds_among_several_service_cidrs(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("far", "10.201.0.0/29").spec(only_namespace("a"))).await?;
    scene.until_reason(SERVICE_POOL, "far", "Ready", &[]).await?;
    eventually("the API server can allocate from the new ServiceCIDR", async || {
        Ok(scene.create(&service("a/s")).await?)
    })
    .await?;
    for _ in 0..20 {
        let reply = scene.create_with(&service("a/dry"), "dryRun=All").await?;
        assert_says(&reply.warnings.concat(), &["it would get 10.201.0.2"]);
    }
    Ok(())
}

async fn an_address_that_no_service_cidr_covers_is_not_passed_over_in_silence(scene: &Scene) -> Result<()> {
    scene.create(&reservation("10.202.0.1", Some("service/a/reserved"))).await?;
    let imported = json!({"origin": "Imported", "awaitingOwner": true});
    scene.create(&reservation("10.202.0.2", Some("service/a/imported")).spec(imported)).await?;
    scene.until_metric("cadastre_claims", &[("state", "held")], 1.0).await?;
    scene.add_pool(&service_pool("near", "10.96.74.0/28")).await?;
    for (manifest, missed) in [
        (service("a/reserved"), "its reserved address, 10.202.0.1,"),
        (service("a/imported"), "its imported address, 10.202.0.2,"),
        (service("a/restored").asking("last-addresses", "10.202.0.3"), "its last address, 10.202.0.3,"),
    ] {
        let reply = scene.create_with(&manifest, "").await?;
        assert!(addresses(&reply.object)[0].starts_with("10.96.74."), "{}", reply.object);
        assert_eq!(reply.warnings.len(), 1, "{:?}", reply.warnings);
        assert_says(&reply.warnings[0], &[missed, "create a ServiceCIDR"]);
    }
    Ok(())
}
