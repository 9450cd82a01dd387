//! What no hook sees: requests during an outage, and writes to the status.

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Refusal, eventually};
use serde_json::{Value, json};

use super::{after_many, at, keyed, on_ports};
use crate::fixtures::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on super::with_two_replicas:
    nobody_takes_anothers_address_and_the_rest_are_served_afterwards,
    a_tenant_cannot_take_an_address_through_the_status,
    the_ledger_is_rebuilt_from_the_services,
    an_address_in_use_is_guarded_though_its_pool_excludes_it,
}

stand_alone! {
    load_balancers_are_served_and_guarded_while_cluster_ips_are_only_observed,
}

#[track_caller]
fn assert_guarded(outcome: Result<Value, Refusal>, words: &str) {
    assert_says(&outcome.unwrap_err().message, &["'cadastre-guard'", words]);
}

async fn until_guarded(scene: &Scene, address: &str) -> Result<()> {
    eventually("the API server has the guard's rules", async || {
        let outcome = scene.dry_run(&at(balancer("b/probe"), address)).await;
        ensure!(outcome.as_ref().is_err_and(|refusal| refusal.message.contains("'cadastre-guard'")), "{outcome:?}");
        Ok(())
    })
    .await
}

async fn nobody_takes_anothers_address_and_the_rest_are_served_afterwards(scene: &mut Scene) -> Result<()> {
    const TAKEN: &str = "198.18.60.1";
    scene.add_pool(&balancer_pool("edge", &["198.18.60.0/28"]).spec(json!({"delivery": "MetalLB"}))).await?;
    let marked = [("a/calico", "Calico", "198.18.60.16"), ("a/cilium", "Cilium", "198.18.60.17")];
    for (path, delivery, address) in marked {
        let spec = json!({"delivery": delivery, "onRequest": true});
        scene.add_pool(&balancer_pool(&delivery.to_lowercase(), &[address]).spec(spec)).await?;
        scene.create(&at(balancer(path), address)).await?;
        scene.patch_status("Service", path, &showing(&[address])).await?;
    }
    scene.create(&at(balancer("a/shown"), TAKEN)).await?;
    scene.patch_status("Service", "a/shown", &showing(&[TAKEN])).await?;
    scene.create(&keyed(at(balancer("a/shared"), "198.18.60.2"))).await?;
    scene.create(&at(service("b/dormant"), TAKEN).asking("load-balancer-claim", "1")).await?;
    scene.cadastre.kill();
    until_guarded(scene, "198.18.60.17").await?;
    for (path, _, address) in marked {
        assert_guarded(scene.replace(&balancer(path)).await, address);
    }

    let thief = || balancer("b/thief");
    let mut ways = vec![
        thief().spec(json!({"loadBalancerIP": TAKEN})),
        service("b/thief").spec(json!({"externalIPs": [TAKEN]})),
        at(thief(), TAKEN).asking("load-balancer-claim", "0123456789abcdef"),
        thief().annotated("metallb.io/loadBalancerIPs", &format!("::ffff:{TAKEN}")),
        thief().annotated("metallb.io/loadBalancerIPs", "::ffff:c612:3c01"),
        thief().annotated("projectcalico.org/loadBalancerIPs", r#"["198.18.6\u0030.1"]"#),
        thief().annotated("projectcalico.org/loadBalancerIPs", &json!([TAKEN]).to_string()),
        thief().annotated("metallb.io/address-pool", "edge"),
        thief().annotated("projectcalico.org/ipv4pools", r#"["calico-198-18-60-16-32"]"#),
        thief().labelled("ipam.cadastre.dev/load-balancer-delivery", "Cilium"),
    ];
    let keys = [
        "metallb.universe.tf/loadBalancerIPs",
        "kube-vip.io/loadbalancerIPs",
        "lbipam.cilium.io/ips",
        "io.cilium/lb-ipam-ips",
    ];
    ways.extend(keys.map(|key| thief().annotated(key, &format!("203.0.113.1, {TAKEN}"))));
    for way in ways {
        assert_guarded(scene.create(&way).await, "Cadastre");
    }
    assert_guarded(scene.patch("Service", "b/dormant", &json!({"spec": {"type": "LoadBalancer"}})).await, TAKEN);
    assert_guarded(scene.patch("Service", "a/shared", &at(json!({}), TAKEN)).await, TAKEN);
    assert_guarded(scene.patch("Service", "a/shared", &on_ports(&[80, 81])).await, "the shared address 198.18.60.2");
    // Nothing else shows that it has the address.
    assert_guarded(scene.replace(&keyed(balancer("a/shared"))).await, "198.18.60.2");

    scene.patch("Service", "a/shared", &json!({}).labelled("edited", "yes")).await?;
    scene.patch_status("Service", "a/shared", &showing(&["198.18.60.2"])).await?;
    // MetalLB would take the address from it without its own key, or with another traffic policy.
    let local = json!({"spec": {"externalTrafficPolicy": "Local"}});
    assert_guarded(scene.replace(&keyed(balancer("a/shared"))).await, "the shared address 198.18.60.2");
    assert_guarded(scene.patch("Service", "a/shared", &local).await, "the shared address 198.18.60.2");
    assert_guarded(scene.patch("Service", "a/shown", &json!({}).asking("load-balancer-pool", "calico")).await, TAKEN);
    assert_guarded(scene.patch("Service", "a/shown", &after_many(TAKEN)).await, "more than 256");
    scene.replace(&keyed(balancer("a/shared")).annotated("metallb.io/allow-shared-ip", "door")).await?;
    assert_guarded(scene.patch("Service", "a/shared", &on_ports(&[80, 81])).await, "the shared address 198.18.60.2");
    assert!(given(&scene.replace(&balancer_on("a/shown", 443)).await?).is_empty());
    assert!(scene.born_outside(&balancer("a/late")).await?.is_empty());
    scene.create(&keyed(balancer_on("a/joining", 81))).await?;
    let of_another = json!({"loadBalancerClass": "example.com/other", "loadBalancerIP": "203.0.113.60"});
    scene.create(&balancer("b/foreign").spec(of_another)).await?;

    scene.cadastre.restart().await?;
    assert_eq!(annotation(&scene.until_given("a/shown").await?, "metallb.io/loadBalancerIPs"), TAKEN);
    assert_eq!(given(&scene.until_given("a/joining").await?), ["198.18.60.2"]);
    let late = given(&scene.until_given("a/late").await?);
    scene.until_claimed_outside(&[TAKEN, "198.18.60.2", "198.18.60.16", "198.18.60.17", &late[0]]).await
}

async fn a_tenant_cannot_take_an_address_through_the_status(scene: &Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.61.0/29"]).spec(only_namespace("a"))).await?;
    scene
        .kubectl("create rolebinding everything -n b --clusterrole cluster-admin --user tenant".split(' '))
        .ok()
        .await?;
    let tenant = scene.as_user("tenant", None).await?;
    scene.create(&balancer("b/thief")).await?;
    let forged = at(json!({}), "198.18.61.1").asking("load-balancer-claim", "1");
    let vouched = showing(&["198.18.61.1"]).with(json!({"metadata": {"selfLink": "cadastre:{}"}}));
    let url = format!("{}/status?dryRun=All", scene.path("Service", "b/thief").await?);
    for patch in [showing(&["198.18.61.1"]), forged, vouched] {
        eventually("the guard refuses it", async || {
            let outcome = tenant.request("PATCH", &url, Some(&patch)).await;
            ensure!(outcome.as_ref().is_err_and(|refusal| refusal.message.contains("LoadBalancerIPPool")), "{patch}");
            Ok(())
        })
        .await?;
    }
    tenant.patch_status("Service", "b/thief", &showing(&["203.0.113.61"])).await?;
    // Outside the pools it can forge our answer, which gains it no claim.
    tenant.patch_status("Service", "b/thief", &at(json!({}), "10.96.61.61").asking("load-balancer-claim", "1")).await?;
    tenant.patch("Service", "b/thief", &keyed(json!({}))).await?;
    assert!(!scene.claims().await?.contains_key("10.96.61.61"));
    scene.delete("RoleBinding", "b/everything").await?;
    Ok(())
}

async fn the_ledger_is_rebuilt_from_the_services(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.62.1"]).spec(json!({"delivery": "KubeVIP"}))).await?;
    scene.create(&keyed(balancer("a/one"))).await?;
    scene.create(&keyed(balancer_on("a/two", 81))).await?;
    scene.cadastre.kill();
    scene.delete("IPAllocation", "198.18.62.1").await?;
    scene.cadastre.restart().await?;
    assert_refused(scene.create(&balancer("b/web")).await, "Exhausted", &["1 in use"]);
    assert_refused(scene.create(&keyed(balancer_on("a/three", 81))).await, "CannotShare", &["service/a/two"]);
    assert_eq!(scene.born_outside(&keyed(balancer_on("a/three", 82))).await?, ["198.18.62.1"]);
    Ok(())
}

async fn load_balancers_are_served_and_guarded_while_cluster_ips_are_only_observed() -> Result<()> {
    let pools = json!({"loadBalancer": {"edge": {"ranges": ["198.18.63.1"]}}});
    let values = json!({"services": {"mode": "observe"}, "pools": pools});
    let mut scene =
        super::with_two_tenants(Cadastre::options().values(values).flags(["--service-mode=observe"])).await?;
    scene.ready_condition(BALANCER_POOL, "edge").await?;
    let service = scene.create(&balancer("a/web")).await?;
    assert_eq!(
        (given(&service), annotation(&service, "ipam.cadastre.dev/claim")),
        (vec!["198.18.63.1".to_owned()], "")
    );
    assert_eq!(scene.create(&balancer("a/web")).await.unwrap_err().code, 409);
    scene.cadastre.kill();
    until_guarded(&scene, "198.18.63.1").await?;
    scene.create(&balancer("b/late")).await?;
    Ok(())
}

async fn an_address_in_use_is_guarded_though_its_pool_excludes_it(scene: &mut Scene) -> Result<()> {
    scene.add_pool(&balancer_pool("edge", &["198.18.64.0/29"])).await?;
    scene.create(&at(balancer("a/web"), "198.18.64.1")).await?;
    scene.cadastre.kill();
    scene.patch(BALANCER_POOL, "edge", &json!({"spec": {"exclude": ["198.18.64.1", "198.18.64.2"]}})).await?;
    scene.cadastre.restart().await?;
    scene.ready_condition(BALANCER_POOL, "edge").await?;
    scene.cadastre.kill();
    eventually("the unused address is open", async || {
        Ok(scene.dry_run(&at(balancer("b/probe"), "198.18.64.2")).await?)
    })
    .await?;
    assert_guarded(scene.create(&at(balancer("b/thief"), "198.18.64.1")).await, "198.18.64.1");
    Ok(())
}
