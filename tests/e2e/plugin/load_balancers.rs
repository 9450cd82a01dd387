//! Load-balancer addresses and external IPs in every command but `import` and `export`.

use std::process::Stdio;

use anyhow::ensure;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on with_roles:
    a_pool_is_created_shown_edited_and_deleted,
    sharers_are_all_shown_and_are_no_fault,
    an_address_is_reserved_held_passed_on_and_released,
    explain_and_check_say_why_a_service_has_no_address,
    a_tenant_sees_its_own_external_addresses_and_no_others,
}

stand_alone! {
    external_addresses_are_traced_and_audited_without_cadastre,
    edits_reach_the_guard_where_cluster_ips_are_only_observed,
}

fn exposed(path: &str, addresses: &[&str], port: u32) -> Value {
    service(path).spec(json!({"externalIPs": addresses, "ports": [{"port": port}]}))
}

async fn external_addresses_are_traced_and_audited_without_cadastre() -> Result<()> {
    let cluster = &Cluster::start().await?;
    let ipam = Ipam(User::clone(cluster));
    for object in [
        node_at("a", "10.8.0.1").spec(json!({"podCIDR": "10.244.0.0/24"})),
        plain_pod("app").spec(on_node("a")),
        service_at("db", "10.96.0.9"),
        exposed("dns", &["10.8.0.1"], 53),
        exposed("kube-public/web", &["10.8.0.1"], 80),
        balancer("cloud"),
        balancer("pending"),
    ] {
        cluster.create(&object).await?;
    }
    run_on(cluster, "app", "10.244.0.5").await?;
    cluster.patch_status("Service", "cloud", &showing(&["203.0.113.9"])).await?;
    ipam.done("check --strict", &["0 errors, 0 warnings"]).await?;
    let both =
        ["in use by service/default/dns, service/kube-public/web", "own address of node/a", "externalIPs TCP/53"];
    ipam.done("whois 10.8.0.1", &both).await?;
    let answer = ipam.json("whois 203.0.113.9", 0).await?;
    assert_eq!([&answer["state"], &answer["owner"]], ["in-use", "service/default/cloud"]);
    let cloud = json!({
        "owner": "service/default/cloud", "address": "203.0.113.9", "via": ["ingress"], "ports": ["TCP/80"], "sharingKey": null,
    });
    assert_eq!(answer["services"], json!([cloud]));

    cluster.create(&exposed("thief", &["10.96.0.9", "10.244.0.5", "10.244.0.6", "203.0.113.9"], 80)).await?;
    let report = ipam.json("check", 1).await?;
    let overlap = "error ExternalAddressOverlap service/default/thief";
    assert_eq!(faults(&report), [overlap, overlap, overlap, "error ExternalPortClash service/default/cloud"]);
    assert_says(&report.to_string(), &["ClusterIP of service/default/db", "of pod/default/app", "block of node/a"]);
    ipam.done("whois 10.96.0.9", &["is in use by service/default/db", "external address of service/default/thief"])
        .await?;
    ipam.done("whois 10.244.0.5", &["in use by service/default/thief", "block of node/a", "app runs on it"])
        .await
        .map(drop)
}

async fn a_pool_is_created_shown_edited_and_deleted(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::editor(scene).await?;
    let flags =
        "--range 198.18.100.0/29 --delivery metallb --class example.org/edge --on-request --quota 3 --hold-for 1m";
    let spec = json!({
        "ranges": ["198.18.100.0/29"], "delivery": "MetalLB", "loadBalancerClass": "example.org/edge", "onRequest": true,
        "quota": {"perNamespace": 3}, "holdFor": "1m",
    });
    ipam.done(&format!("create lb-pool edge {flags}"), &["created"]).await?;
    assert_eq!(scene.get(BALANCER_POOL, "edge").await?["spec"], spec);
    ipam.fed("", "create lb-pool x --range 198.18.101.0/29 --delivery bgp", 2, &["MetalLB"]).await?;
    ipam.refused("create lb-pool x --range 10.96.7.0/29", &["overlaps ServiceCIDR"]).await?;
    ipam.refused("create lb-pool x --size /29", &["name one with --within"]).await?;
    scene.create(&exposed("shop/old", &["198.18.100.9"], 80)).await?;
    ipam.done("create lb-pool next --size /29 --within 198.18.100.0/24", &["created with 198.18.100.16/29"]).await?;

    scene.add_pool(&service_pool("edge", "10.96.100.0/29").spec(only_namespace("other"))).await?;
    ipam.refused("describe edge", &["several pools", "loadbalancerippool/edge"]).await?;
    ipam.done("describe lb/edge", &["Class: example.org/edge", "Delivery: MetalLB", "On request:", "0 of 8"]).await?;
    ipam.done("pools --kind lb -o wide", &["edge LoadBalancerIPPool 198.18.100.0/29", "class: example.org/edge"])
        .await?;
    assert_eq!(ipam.0.kubectl(["__complete", "ipam", "describe", "lb/e"]).ok().await?, "lb/edge\n:4\n");

    scene.ready_condition(BALANCER_POOL, "next").await?;
    assert_eq!(scene.born_outside(&balancer("shop/web")).await?, ["198.18.100.16"]);
    ipam.refused("remove-range lb/next 198.18.100.16/30", &["cut off 198.18.100.16 (in use by service/shop/web)"])
        .await?;
    ipam.done("remove-range lb/next 198.18.100.20/30", &[]).await?;
    ipam.done("add-range lb/next 198.18.100.32/30", &[]).await?;
    assert_eq!(ipam.json("pools lb/next", 0).await?["items"][0]["status"]["ipv4"]["free"], "7");
    ipam.done("disable lb/next", &["disabled"]).await?;
    scene.until_reason(BALANCER_POOL, "next", "Disabled", &[]).await?;
    ipam.done("enable lb/next", &["enabled"]).await?;
    ipam.done("delete lb/next", &["drains", "1 holder"]).await?;
    scene.delete("Service", "shop/web").await?;
    scene.until_gone(BALANCER_POOL, "next").await
}

async fn sharers_are_all_shown_and_are_no_fault(scene: &mut Scene) -> Result<()> {
    const SHARED: &str = "198.18.102.1";
    let ipam = Ipam::viewer(scene).await?;
    scene.add_pool(&balancer_pool("edge", &["198.18.102.1-198.18.102.9"])).await?;
    for (path, port) in [("shop/dns", 53), ("shop/web", 80)] {
        scene
            .create(&balancer_on(path, port).asking("sharing-key", "front").labelled("port", &port.to_string()))
            .await?;
        scene.until_ingress(path, &[SHARED]).await?;
    }
    scene.create(&exposed("shop/ext", &["203.0.113.7"], 443)).await?;
    ipam.done("check --strict", &["0 errors, 0 warnings"]).await?;
    let words =
        ["in use by service/shop/dns, service/shop/web", "LoadBalancerIPPool edge", "assigned,ingress TCP/80 front"];
    let said = ipam.done(&format!("whois {SHARED}"), &words).await?.stdout;
    assert!(!said.contains("Note:"), "{said}");
    assert_eq!(ipam.json("describe edge", 0).await?["details"]["claims"]["in-use"], 1);
    let third = balancer_on("shop/mail", 25).asking("sharing-key", "front");
    ipam.fed(third.to_string(), "explain -f -", 0, &[SHARED, "whom this owner would join"]).await?;

    let cluster_ip = addresses(&scene.get("Service", "shop/web").await?).concat();
    for (filters, expected) in [
        ("--kind lb", &[SHARED, SHARED, "203.0.113.7"][..]),
        ("--pool lb/edge --state in-use", &[SHARED, SHARED]),
        ("--owner service/shop/web", &[&cluster_ip, SHARED]),
        ("--kind lb -l port=80", &[SHARED]),
        ("--keyword FRONT", &[SHARED, SHARED]),
        ("--range 203.0.113.0/24 -n shop", &["203.0.113.7"]),
    ] {
        assert_eq!(ipam.listed(filters).await?, expected, "{filters}");
    }
    assert_eq!(
        ipam.done("list --kind lb -o name", &[]).await?.stdout,
        format!("ipallocation.ipam.cadastre.dev/{SHARED}\n")
    );
    let external = json!({"via": ["externalIPs"], "ports": ["TCP/443"], "sharingKey": null});
    let listed = ipam.json("list --kind lb", 0).await?;
    assert_eq!(listed["items"][2]["status"], json!({"state": "in-use", "claimed": false, "external": external}));
    assert_eq!(listed["items"][1]["status"]["claimed"], true);

    let mut watch = ipam.run("list --range 203.0.113.0/24 --watch --no-headers -o wide").into_command()?;
    let mut watch = watch.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    let mut rows = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert_says(&rows.next_line().await?.unwrap(), &["203.0.113.7", "service/shop/ext", "externalIPs", "TCP/443"]);
    scene.patch("Service", "shop/ext", &json!({"spec": {"externalIPs": ["203.0.113.8"]}})).await?;
    assert_says(&rows.next_line().await?.unwrap(), &["203.0.113.7", "released"]);
    assert_says(&rows.next_line().await?.unwrap(), &["203.0.113.8", "in-use"]);

    scene.patch_status("Service", "shop/web", &showing(&["203.0.113.66"])).await?;
    assert_eq!(faults(&ipam.json("check", 1).await?), ["error LoadBalancerIPMismatch service/shop/web"]);
    Ok(())
}

async fn an_address_is_reserved_held_passed_on_and_released(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::editor(scene).await?;
    scene
        .add_pool(&balancer_pool("edge", &["198.18.103.1-198.18.103.9"]).spec(json!({"releasePolicy": "Never"})))
        .await?;
    let abandon = async |path: &str| {
        let address = scene.born_outside(&balancer(path)).await?.concat();
        scene.until_ingress(path, &[&address]).await?;
        scene.delete("Service", path).await?;
        scene.until_held(&address).await.map(|_| address)
    };
    let until_offered = async |path: &str, address: &str| {
        eventually("the replica has seen the edit", async || {
            let offered = given(&scene.dry_run(&balancer(path)).await?);
            ensure!(offered == [address], "{offered:?}");
            Ok(())
        })
        .await
    };
    assert_eq!(ipam.done("reserve 198.18.103.7 --for service/shop/web", &["reserved for"]).await?.stderr, "");
    until_offered("shop/web", "198.18.103.7").await?;
    scene.create(&balancer("shop/web")).await?;
    ipam.done("reserve 198.18.103.7 --for service/shop/web", &["unchanged"]).await?;
    ipam.refused("reserve 198.18.103.7 --for service/shop/other", &["in use by service/shop/web"]).await?;
    ipam.refused("release 198.18.103.7", &["in use by service/shop/web"]).await?;

    let held = abandon("shop/old").await?;
    ipam.done(&format!("whois {held}"), &["held for service/shop/old"]).await?;
    ipam.done(&format!("transfer {held} -n shop --from svc/old --to svc/new"), &["transferred"]).await?;
    until_offered("shop/new", &held).await?;
    ipam.refused(&format!("release {held} --owner service/shop/old"), &["not for service/shop/old"]).await?;
    ipam.done(&format!("release {held}=service/shop/new"), &["released"]).await?;

    let (first, second) = (abandon("shop/one").await?, abandon("shop/two").await?);
    ipam.done(&format!("set-policy {first} OnDelete"), &["now has the policy OnDelete"]).await?;
    scene.until_gone("IPAllocation", &first).await?;
    ipam.done("release --held -n shop", &[&format!("{second} released")]).await?;
    assert_eq!(ipam.listed("--kind lb").await?, ["198.18.103.7"]);

    scene.create(&exposed("shop/ext", &["203.0.113.7"], 80)).await?;
    ipam.done("reserve 203.0.113.7 --dry-run", &["service/shop/ext has 203.0.113.7 as an external address"])
        .await
        .map(drop)
}

async fn explain_and_check_say_why_a_service_has_no_address(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    let explain =
        async |object: &Value, code, words: &[&str]| ipam.fed(object.to_string(), "explain -f -", code, words).await;
    for path in ["shop/cloud", "elsewhere"] {
        scene.create(&balancer(path)).await?;
    }
    scene.patch_status("Service", "shop/cloud", &showing(&["203.0.113.9"])).await?;
    scene.create(&balancer("shop/late")).await?;
    let chosen = only_namespace("shop").with(json!({"serviceSelector": {"matchLabels": {"edge": "yes"}}}));
    scene.add_pool(&balancer_pool("edge", &["198.18.104.1"]).spec(chosen)).await?;
    let matching = |path| balancer(path).labelled("edge", "yes");

    let words = ["would get 10.96.", "would get 198.18.104.1 from LoadBalancerIPPool edge", "edge won"];
    explain(&matching("shop/web"), 0, &words).await?;
    explain(&matching("default/web"), 0, &["no LoadBalancerIPPool serves it", "edge lost its namespaceSelector"])
        .await?;
    explain(&exposed("shop/x", &["198.18.104.1"], 80), 1, &["(OtherTenant)", "spec.externalIPs"]).await?;
    let plain = ipam.fed(service("shop/x").to_string(), "explain -f - -o json", 0, &[]).await?.stdout;
    assert_eq!(serde_json::from_str::<Value>(&plain)?["items"][0]["loadBalancer"], Value::Null);

    let web = scene.create(&matching("shop/web")).await?;
    let answer = ipam.json("explain service/shop/web", 0).await?["items"][0].take();
    assert_eq!(answer["has"], json!([{"address": addresses(&web)[0], "pool": null}]));
    let pooled = json!([{"address": "198.18.104.1", "pool": "edge"}]);
    assert_eq!([&answer["loadBalancer"]["has"], &answer["loadBalancer"]["addresses"]], [&pooled; 2], "{answer}");

    for path in ["shop/cloud", "shop/late"] {
        scene.patch("Service", path, &json!({}).labelled("edge", "yes")).await?;
    }
    ipam.done("explain service/shop/cloud", &["has 203.0.113.9 from no pool", "another allocator"]).await?;
    scene.until_event("late", "LoadBalancerIPNotAvailable", &[]).await?;
    ipam.refused("explain service/shop/late", &["no load-balancer address (Exhausted)", "LoadBalancerIPNotAvailable"])
        .await?;
    let answer = ipam.json("explain service/shop/late", 1).await?["items"][0].take();
    assert_eq!([&answer["result"], &answer["loadBalancer"]["reason"]], ["refused", "Exhausted"]);
    let report = ipam.json("check", 1).await?;
    assert_eq!(faults(&report), ["error ServiceWaiting service/shop/late", "warning PoolFull"]);
    assert_says(text(&report["findings"][0]["message"]), &["(Exhausted)", "1 of 1 used"]);

    scene.cadastre.kill();
    scene.patch(BALANCER_POOL, "edge", &json!({"spec": {"ranges": ["198.18.104.1-198.18.104.2"]}})).await?;
    ipam.refused("check", &["service/shop/late lacks a load-balancer address, though a pool has one"]).await?;
    ipam.done("explain service/shop/late", &["would get 198.18.104.2", "the webhook may be down"]).await.map(drop)
}

async fn a_tenant_sees_its_own_external_addresses_and_no_others(scene: &mut Scene) -> Result<()> {
    let binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", "shop/tenant").with(json!({
        "roleRef": {"kind": "ClusterRole", "name": "cadastre-viewer"},
        "subjects": [{"kind": "User", "name": "tenant"}],
    }));
    scene.create(&binding).await?;
    scene
        .add_pool(&balancer_pool("edge", &["198.18.105.1-198.18.105.4"]).spec(json!({"quota": {"perNamespace": 2}})))
        .await?;
    for object in [
        balancer_on("shop/dns", 53).asking("sharing-key", "front"),
        balancer_on("shop/web", 80).asking("sharing-key", "front"),
        balancer("secret"),
        exposed("shop/ext", &["203.0.113.7"], 80),
        exposed("secret-too", &["203.0.113.7", "203.0.113.8"], 80),
    ] {
        scene.create(&object).await?;
    }
    let ipam = Ipam(scene.as_user("tenant", None).await?);
    eventually("the summaries are current", async || {
        let pools = ipam.run("pools lb/edge -n shop -o json").json().await?;
        let usage = &pools["items"][0]["status"]["ipv4"];
        ensure!(
            usage["free"] == "2" && usage["namespace"]["used"] == 1 && usage["namespace"]["room"] == "1",
            "{pools}"
        );
        Ok(())
    })
    .await?;
    for (line, words) in [
        (
            "list --kind lb",
            &["198.18.105.1 edge in-use service/shop/dns", "edge in-use service/shop/web", "203.0.113.7"][..],
        ),
        ("whois 198.18.105.1", &["in use by service/shop/dns, service/shop/web"]),
        ("whois 198.18.105.2", &["neither an address of namespace shop"]),
        ("whois 203.0.113.7", &["in use by service/shop/ext"]),
        ("whois 203.0.113.8", &["neither an address of namespace shop"]),
        (
            "explain service/web",
            &["has 198.18.105.1 from LoadBalancerIPPool edge. Created anew, it would get 198.18.105.1"],
        ),
    ] {
        let output = ipam.done(&format!("{line} -n shop"), words).await?;
        let said = format!("{output:?}");
        assert!(!said.contains("secret") && !said.contains("duplicate") && output.stderr.is_empty(), "{said}");
    }
    Ok(())
}

async fn edits_reach_the_guard_where_cluster_ips_are_only_observed() -> Result<()> {
    let values = json!({"services": {"mode": "observe"}});
    let mut scene = Scene::start_with(Cluster::options(), Cadastre::options().values(values.clone())).await?;
    let pools = json!({"pools": {"loadBalancer": {"edge": {"ranges": ["198.18.106.0/29"]}}}});
    scene.cadastre.upgrade(&values.with(pools)).ok().await?;
    scene.ready_condition(BALANCER_POOL, "edge").await?;
    scene.create(&node_at("a", "198.18.106.9").spec(json!({"podCIDR": "10.244.0.0/24"}))).await?;
    scene.cadastre.kill();
    let ipam = Ipam(scene.cluster.clone());
    let until_guarded = async |address: &str| {
        eventually("the guard keeps the address", async || {
            let answer = scene.dry_run(&exposed("thief", &[address], 80)).await;
            ensure!(answer.as_ref().is_err_and(|refusal| refusal.message.contains("LoadBalancerIPPool")), "{answer:?}");
            Ok(())
        })
        .await
    };

    ipam.done("add-range lb/edge 198.18.106.8/29", &["is managed by Helm"]).await?;
    until_guarded("198.18.106.10").await?;
    scene.dry_run(&exposed("on-the-node", &["198.18.106.9"], 80)).await?;
    let report = ipam.json("check", 1).await?;
    assert_eq!(faults(&report), ["error WebhookUnreachable", "warning PoolDrift"]);
    assert_says(&report.to_string(), &["LoadBalancerIPPool edge is managed by Helm", "spec.ranges: 198.18.106.8/29"]);

    scene.create(&balancer_pool("by-hand", &["198.18.107.0/29"])).await?;
    ipam.refused("check", &["warning: GuardBehind"]).await?;
    ipam.refused("check --fix", &["fixed: GuardBehind"]).await?;
    until_guarded("198.18.107.1").await
}
