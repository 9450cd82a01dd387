//! `pools`, `describe`, `list`, `whois` and `explain`.

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    every_kind_of_pool_is_shown_listed_and_traced,
    explain_agrees_with_admission_and_writes_nothing,
    a_list_of_several_pages_is_read_whole,
}

/// Each of the three is how the addresses of that kind begin.
async fn populate(scene: &Scene, [nodes, services, pods]: [&str; 3]) -> Result<()> {
    let in_rack = |subnet: &str| json!({"nodeSubnets": [subnet], "releasePolicy": "Never"});
    for pool in [
        node_pool("nodes", &format!("{nodes}.0.0/23"), 24),
        service_pool("shop", &format!("{services}.8/29"))
            .spec(only_namespace("shop"))
            .spec(json!({"exclude": [format!("{services}.15")]})),
        service_pool("other", &format!("{services}.64/29")).spec(only_namespace("other")).labelled("tier", "low"),
        pod_pool("east", &format!("{pods}.1.0/24"), &format!("{pods}.1.10-{pods}.1.19")).spec(in_rack("10.8.1.0/24")),
        pod_pool("west", &format!("{pods}.2.0/24"), &format!("{pods}.2.10-{pods}.2.19")).spec(in_rack("10.8.2.0/24")),
    ] {
        scene.add_pool(&pool).await?;
    }
    for object in [
        node_at("a", "10.8.1.5"),
        node_at("b", "10.8.2.5"),
        node("c"),
        service_at("shop/web", &format!("{services}.10")).labelled("app", "web"),
        service_at("shop/db", &format!("{services}.9")),
        floating_pod("shop/db-0").spec(on_node("b")),
        reservation(&format!("{services}.12"), None).spec(json!({"note": "Old balancer"})),
    ] {
        scene.create(&object).await?;
    }
    scene.until_event("c", "CIDRNotAvailable", &[]).await
}

async fn every_kind_of_pool_is_shown_listed_and_traced(scene: &mut Scene) -> Result<()> {
    populate(scene, ["10.245", "10.96.25", "10.35"]).await?;
    let ipam = Ipam::viewer(scene).await?;
    let rows = [
        "nodes NodeCIDRPool 10.245.0.0/23 /24 ########## 100% 2 0 Full",
        "shop ServiceIPPool 10.96.25.8/29 - ####...... 42% 3 4 Ready",
        "west PodIPPool 10.35.2.10-10.35.2.19 - #......... 10% 1 9 Ready",
        "<default> ServiceCIDR",
    ];
    ipam.done("pools", &rows).await?;
    assert_eq!(ipam.done("pools -l tier=low -o name", &[]).await?.stdout, "serviceippool.ipam.cadastre.dev/other\n");
    assert_eq!(ipam.json("pools shop", 0).await?["items"][0]["status"]["ipv4"]["free"], "4");

    let shop = ["10.96.25.8 .##.#..x", "Ready True Ready", "10.96.25.13-10.96.25.14 2 addresses", "shop 2 addresses"];
    ipam.done("describe shop", &shop).await?;
    ipam.done("describe nodes", &["2 of 2 blocks used", "Warning CIDRNotAvailable node/c"]).await?;
    ipam.done("describe pod/west", &["Node subnets: 10.8.2.0/24 (1 node)", "Events: <none>"]).await?;
    assert_eq!(ipam.json("describe shop", 0).await?["details"]["claims"]["reserved"], 1);
    ipam.refused("describe absent", &["there is no pool absent"]).await?;

    for (filters, expected) in [
        ("--pool shop", &["10.96.25.9", "10.96.25.10", "10.96.25.12"][..]),
        ("--state reserved", &["10.96.25.12"]),
        ("-n shop", &["10.35.2.10", "10.96.25.9", "10.96.25.10"]),
        ("-n shop -A --kind node", &["10.245.0.0/24", "10.245.1.0/24"]),
        ("--node b", &["10.35.2.10", "10.245.1.0/24"]),
        ("-n shop --owner svc/db", &["10.96.25.9"]),
        ("--owner-prefix pod/shop/", &["10.35.2.10"]),
        ("--keyword BALANCER", &["10.96.25.12"]),
        ("--range 10.96.25.10~10.96.25.11", &["10.96.25.10"]),
        ("-l app=web", &["10.96.25.10"]),
    ] {
        assert_eq!(ipam.listed(filters).await?, expected, "{filters}");
    }

    ipam.done("whois 10.35.2.10", &["in use by pod/shop/db-0", "Pool: PodIPPool west", "Policy: Never", "Since: 2"])
        .await?;
    for (address, state, words) in [
        ("10.245.1.77", "in-use", "inside 10.245.1.0/24, which is in use by node/b"),
        ("10.96.25.11", "free", "free, in ServiceIPPool shop"),
        ("10.96.25.15", "excluded", "excluded by ServiceIPPool shop"),
        ("10.96.25.12", "reserved", "reserved for no one"),
        ("10.8.1.5", "node-address", "the own address of node/a"),
        ("192.0.2.1", "outside", "outside every pool"),
    ] {
        let answer = ipam.json(&format!("whois {address}"), 0).await?;
        assert_eq!(answer["state"], state, "{address}");
        assert_says(text(&answer["message"]), &[words]);
    }
    Ok(())
}

async fn explain_agrees_with_admission_and_writes_nothing(scene: &mut Scene) -> Result<()> {
    populate(scene, ["10.246", "10.96.26", "10.36"]).await?;
    let (ipam, before) = (Ipam::viewer(scene).await?, scene.claims().await?.into_keys().collect::<Vec<_>>());
    let explain = async |object: &Value, flags: &str, code, words: &[&str]| {
        ipam.fed(object.to_string(), &format!("explain -f - {flags}"), code, words).await
    };
    let given = addresses(&scene.dry_run(&service("shop/new")).await?).remove(0);
    let won = format!("service/shop/new would get {given} from ServiceIPPool shop");
    explain(&service("new"), "-n shop", 0, &[&won, "shop won", "other lost its namespaceSelector"]).await?;
    explain(&service_at("shop/new", "10.96.26.9"), "", 1, &["(Taken)", "in use by service/shop/db"]).await?;
    explain(&service_at("shop/new", "None"), "", 0, &["it is headless"]).await?;
    explain(&service("new").spec(json!({"clusterIPs": 7})), "", 1, &["standard input, line 1", "spec.clusterIPs"])
        .await?;
    ipam.done("explain service/shop/web", &["has 10.96.26.10 from ServiceIPPool shop"]).await?;
    ipam.refused("explain node/c", &["(Exhausted)", "nodes lost it is full in IPv4 (2 of 2 used)", "Events:"]).await?;
    ipam.refused("explain node/absent", &["there is no node/absent"]).await?;

    let pod = floating_pod("shop/new");
    explain(&pod, "", 0, &["Node subnets: 10.8.1.0-10.8.2.255", "Nodes: a, b"]).await?;
    let asking = |request| pod.clone().asking("request", request);
    explain(&asking(r#"[["10.36.2.15"]]"#), "", 0, &["get 10.36.2.15", "Node subnets: 10.8.2.0/24", "Nodes: b\n"])
        .await?;
    explain(&asking(r#"[["10.36.2.15"]]"#), "--node a", 1, &["(Unreachable)"]).await?;
    explain(&asking(r#"[["10.36.1.15"], ["10.36.2.15"]]"#), "", 1, &["(Unreachable)"]).await?;
    explain(&floating_pod("default/new"), "", 1, &["namespace default lacks the label"]).await?;
    scene.force_delete("Pod", "shop/db-0").await?;
    scene.until_held("10.36.2.10").await?;
    let set = object("apps/v1", "StatefulSet", "shop/db").spec(json!({"template": pod}));
    explain(&set, "", 0, &["pod/shop/db-0 would get 10.36.2.10", "for this owner already", "Nodes: b\n"]).await?;
    assert!(scene.claims().await?.keys().eq(&before));
    Ok(())
}

/// `-l` takes the claims from the ledger's list and their labels from the plugin's own.
async fn a_list_of_several_pages_is_read_whole(scene: &Scene) -> Result<()> {
    let addresses: Vec<String> = (0..600).map(|number| format!("10.50.{}.{}", number / 200, number % 200)).collect();
    for batch in addresses.chunks(50) {
        let create = async |address: &String| scene.create(&reservation(address, None).labelled("bulk", "yes")).await;
        futures::future::try_join_all(batch.iter().map(create)).await?;
    }
    assert_eq!(Ipam::viewer(scene).await?.listed("-l bulk=yes").await?, addresses);
    Ok(())
}
