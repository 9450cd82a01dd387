//! Charts and hand-written roles from before there were load-balancer pools.

use anyhow::ensure;
use cadastre_testkit::NAMESPACE;

use super::*;
use crate::harness::stand_alone;

stand_alone! {
    a_chart_without_load_balancer_pools_is_whole,
    a_role_that_cannot_list_them_still_works_and_harms_nothing,
}

const RANGES: &str = "ipam.cadastre.dev/guard-load-balancer-ranges";

async fn until_guarded_ranges(scene: &Scene, wanted: &str) -> Result<()> {
    eventually("the guard has its rules", async || {
        let guard = scene.get("ServiceAccount", &format!("{NAMESPACE}/cadastre-guard")).await?;
        ensure!(guard["metadata"]["annotations"][RANGES] == wanted, "{guard}");
        Ok(())
    })
    .await
}

async fn a_chart_without_load_balancer_pools_is_whole() -> Result<()> {
    const CRD: &str = "loadbalancerippools.ipam.cadastre.dev";
    let mut scene = Scene::start().await?;
    let ipam = Ipam(scene.cluster.clone());
    scene.create(&service("web").spec(json!({"externalIPs": ["203.0.113.7"]}))).await?;
    until_guarded_ranges(&scene, "").await?;
    scene.cadastre.kill();
    scene.delete("CustomResourceDefinition", CRD).await?;
    eventually("the pools are no longer served", async || {
        let listed = scene.list(BALANCER_POOL, "").await;
        ensure!(listed.as_ref().is_err_and(|refusal| refusal.code == 404), "{listed:?}");
        Ok(())
    })
    .await?;
    ipam.refused("pools", &["only partly installed", CRD]).await?;

    let mut hooks = scene.get("MutatingWebhookConfiguration", "cadastre").await?["webhooks"].take();
    hooks.as_array_mut().unwrap().retain(|hook| hook["name"] != "load-balancers.ipam.cadastre.dev");
    scene.patch("MutatingWebhookConfiguration", "cadastre", &json!({"webhooks": hooks})).await?;
    let annotations = json!({RANGES: null, "ipam.cadastre.dev/guard-metallb-pools": null});
    let guard = format!("{NAMESPACE}/cadastre-guard");
    scene.patch("ServiceAccount", &guard, &json!({"metadata": {"annotations": annotations}})).await?;

    assert_eq!(faults(&ipam.json("check", 1).await?), ["error WebhookUnreachable"]);
    for line in ["create service-pool a --range 10.96.1.0/24", "pools", "list", "whois 203.0.113.7", "export"] {
        assert_eq!(ipam.done(line, &[]).await?.stderr, "", "{line}");
    }
    assert_eq!(ipam.listed("--kind lb").await?, ["203.0.113.7"]);
    assert_eq!(ipam.0.kubectl(["__complete", "ipam", "describe", ""]).ok().await?, "a\n:4\n");
    for line in ["create lb-pool edge --range 192.0.2.0/28", "describe lb/edge"] {
        ipam.refused(line, &["no CRD for LoadBalancerIPPools", "upgrade"]).await?;
    }
    Ok(())
}

async fn a_role_that_cannot_list_them_still_works_and_harms_nothing() -> Result<()> {
    let mut scene = Scene::start().await?;
    let mut rules = scene.get("ClusterRole", "cadastre-editor").await?["rules"].take();
    for resources in rules.as_array_mut().unwrap().iter_mut().filter_map(|rule| rule["resources"].as_array_mut()) {
        resources.retain(|resource| resource != "loadbalancerippools");
    }
    let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, "older");
    let binding =
        json!({"roleRef": {"kind": "ClusterRole", "name": "older"}, "subjects": [{"kind": "User", "name": "older"}]});
    scene.create(&rbac("ClusterRole").with(json!({"rules": rules}))).await?;
    scene.create(&rbac("ClusterRoleBinding").with(binding)).await?;
    let ipam = Ipam(scene.as_user("older", None).await?);
    eventually("the role is bound", async || Ok(ipam.0.list("IPAllocation", "").await?)).await?;

    scene.add_pool(&balancer_pool("edge", &["198.18.110.0/29"]).spec(json!({"holdFor": "1h"}))).await?;
    scene.create(&balancer("web")).await?;
    scene.until_ingress("web", &["198.18.110.0"]).await?;
    until_guarded_ranges(&scene, "198.18.110.0/29").await?;
    ipam.done("list --kind lb", &["in-use service/default/web", "you cannot list loadbalancerippools"]).await?;
    ipam.refused("describe lb/edge", &["error: you cannot list loadbalancerippools"]).await?;
    ipam.done("check --strict", &["note: NotChecked"]).await?;

    // Only the pool says that this is kept.
    scene.cadastre.kill();
    let held = json!({"origin": "Assigned", "use": "LoadBalancer", "pool": "edge", "ownerSeen": true});
    scene.create(&reservation("198.18.110.5", Some("service/default/gone")).spec(held)).await?;
    ipam.done("create service-pool a --range 10.96.1.0/24", &["created"]).await?;
    assert_eq!(faults(&ipam.json("check --fix", 1).await?), ["error WebhookUnreachable"]);
    scene.until_claimed_outside(&["198.18.110.0", "198.18.110.5"]).await?;
    until_guarded_ranges(&scene, "198.18.110.0/29").await
}
