//! `import`, `export` and `check` beside a load balancer. Its CRDs are stand-ins, and the tests write the status for it.

use super::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on with_their_crds:
    the_guide_moves_in_from_metallb_and_back,
    ciliums_pools_come_from_the_cluster_and_are_made_manual_safely,
    exported_pools_satisfy_check_and_import_back_unchanged,
    a_restore_gives_services_and_sharers_their_addresses_again,
}

stand_alone! {
    check_says_when_it_cannot_see_the_load_balancers_pools,
}

const METALLB: &str = "IPAddressPool";
const CILIUM: &str = "CiliumLoadBalancerIPPool";
const CALICO: &str = "IPPool";

async fn with_their_crds() -> Result<Scene> {
    let scene = with_roles().await?;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    for (group, version, kind, scope) in [
        ("metallb.io", "v1beta1", METALLB, "Namespaced"),
        ("cilium.io", "v2", CILIUM, "Cluster"),
        ("projectcalico.org", "v3", CALICO, "Cluster"),
    ] {
        let plural = format!("{}s", kind.to_lowercase());
        let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"));
        let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema}]);
        let names = json!({"kind": kind, "plural": plural});
        scene.create(&crd.spec(json!({"group": group, "names": names, "scope": scope, "versions": versions}))).await?;
        eventually("the CRD is served", async || Ok(scene.list(kind, "").await?)).await?;
    }
    for name in ["metallb-system", "other"] {
        scene.create(&namespace(name)).await?;
    }
    Ok(scene)
}

/// The harness does not know their kinds.
async fn without_their_pools(scene: &mut Scene) -> Result<Ipam> {
    scene.start_afresh().await?;
    let kinds = "ipaddresspools,ciliumloadbalancerippools,ippools";
    scene.kubectl(["delete", kinds, "--all", "-n", "metallb-system"]).ok().await?;
    Ipam::editor(scene).await
}

fn metallb_pool(name: &str, spec: Value) -> Value {
    object("metallb.io/v1beta1", METALLB, &format!("metallb-system/{name}")).spec(spec)
}

/// Makes a Service that the load balancer has given this address.
async fn running_on(scene: &Scene, service: Value, address: &str) -> Result<()> {
    let metadata = scene.create(&service).await?["metadata"].take();
    let path = format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"]));
    Ok(scene.patch_status("Service", &path, &showing(&[address])).await.map(drop)?)
}

/// What `check` finds about the load balancers' pools, as `REASON: MESSAGE; ADVICE`.
async fn findings(ipam: &Ipam) -> Result<Vec<String>> {
    let report: Value = serde_json::from_str(&ipam.run("check -o json").output().await?.stdout)?;
    let all = report["findings"].as_array().unwrap().iter();
    let worded = all.map(|it| format!("{}: {}; {}", text(&it["reason"]), text(&it["message"]), text(&it["advice"])));
    Ok(worded.filter(|finding| finding.starts_with("BalancerPool")).collect())
}

async fn only_finding(ipam: &Ipam, words: &[&str]) -> Result<String> {
    let found = findings(ipam).await?;
    assert_eq!(found.len(), 1, "{found:#?}");
    assert_says(&found[0], words);
    Ok(found.concat())
}

/// Runs the first command that a finding advises.
async fn follow(scene: &Scene, finding: &str) -> Result<()> {
    scene.run("bash").args(["-e", "-o", "pipefail", "-c", finding.split('`').nth(1).unwrap()]).ok().await.map(drop)
}

async fn the_guide_moves_in_from_metallb_and_back(scene: &mut Scene) -> Result<()> {
    let ipam = without_their_pools(scene).await?;
    let pools = sample("metallb.yaml")?;
    let (pools, _) = pools.rsplit_once("---").unwrap();
    scene.kubectl(["create", "-f", "-"]).stdin(pools).ok().await?;
    let sharing = |path, port| balancer_on(path, port).annotated("metallb.io/allow-shared-ip", "dns");
    let services = [
        ("shop/plain", balancer("shop/plain"), "198.51.100.9"),
        ("shop/pinned", balancer("shop/pinned").spec(json!({"loadBalancerIP": "198.51.100.20"})), "198.51.100.20"),
        ("shop/first", sharing("shop/first", 53), "198.51.100.30"),
        ("shop/second", sharing("shop/second", 54), "198.51.100.30"),
        ("shop/named", balancer("shop/named").annotated("metallb.io/address-pool", "costly"), "192.0.2.1"),
    ];
    for (_, service, address) in &services {
        running_on(scene, service.clone(), address).await?;
    }

    let across = ["shop/here", "other/there"];
    for (path, port) in across.into_iter().zip([80, 81]) {
        running_on(scene, balancer_on(path, port).annotated("metallb.io/allow-shared-ip", "all"), "198.51.100.1")
            .await?;
    }

    let guide = Manual::open("docs/guides/metallb.md", scene)?;
    assert_says(&guide.run("1. Preview").await?, &["kind: LoadBalancerIPPool", "onRequest: true"]);
    assert!(scene.list(BALANCER_POOL, "").await?.is_empty());
    guide.run("2. Import").await?;
    for (path, _, address) in &services {
        assert_eq!(given(&scene.until_given(path).await?), [*address], "{path}");
    }
    let assigning = findings(&ipam).await?;
    assert_eq!(assigning.len(), 2, "{assigning:#?}");
    assert_says(&assigning[0], &["BalancerPoolAssigns", "IPAddressPool general", r#"{"spec":{"autoAssign":false}}"#]);
    guide.run("3. Stop MetalLB from assigning").await?;
    assert_eq!(findings(&ipam).await?, [""; 0]);
    assert_eq!(scene.born_outside(&balancer("other/new")).await?, ["198.51.100.2"]);
    for path in across {
        let service = scene.get("Service", path).await?;
        assert!(given(&service).is_empty() && ingress(&service) == ["198.51.100.1"], "{service}");
    }
    assert_eq!(scene.born_outside(&balancer("shop/web").labelled("tier", "web")).await?, ["203.0.113.32"]);

    let manual = scene.kubectl(["get", "ipaddresspools", "-A", "-o", "yaml"]).ok().await?;
    ipam.fed(manual, "import -f - --overwrite", 0, &["general unchanged", "shop unchanged", "costly unchanged"])
        .await?;
    ipam.done("import --from-cluster --overwrite", &["general unchanged"]).await?;
    ipam.fed(sample("metallb.yaml")?, "import -f -", 0, &["general unchanged", "Passed over", "L2Advertisement"])
        .await?;

    guide.run("Going back").await?;
    assert!(scene.list(BALANCER_POOL, "").await?.is_empty());
    for (name, is_automatic) in [("general", true), ("shop", true), ("costly", false)] {
        assert_eq!(scene.get(METALLB, &format!("metallb-system/{name}")).await?["spec"]["autoAssign"], is_automatic);
    }
    eventually("a new Service is left to MetalLB", async || {
        anyhow::ensure!(given(&scene.dry_run(&balancer("other/later")).await?).is_empty());
        Ok(())
    })
    .await?;
    running_on(scene, balancer("other/later"), "198.51.100.3").await?;
    let edited = scene.patch("Service", "shop/plain", &json!({}).labelled("edited", "yes")).await?;
    assert_eq!(annotation(&edited, "metallb.io/loadBalancerIPs"), "198.51.100.9");
    Ok(())
}

async fn ciliums_pools_come_from_the_cluster_and_are_made_manual_safely(scene: &mut Scene) -> Result<()> {
    let ipam = without_their_pools(scene).await?;
    let pool = |name, cidr: &str| object("cilium.io/v2", CILIUM, name).spec(json!({"blocks": [{"cidr": cidr}]}));
    let by_name = json!({"serviceSelector": {"matchLabels": {"io.kubernetes.service.name": "web"}}});
    scene.create(&pool("blue", "198.19.0.0/28")).await?;
    scene.create(&pool("by-name", "198.19.1.0/28").spec(by_name)).await?;
    let classed = |path| balancer(path).spec(json!({"loadBalancerClass": "io.cilium/l2-announcer"}));
    running_on(scene, classed("shop/one"), "198.19.0.1").await?;
    running_on(scene, classed("shop/two"), "198.19.0.2").await?;
    running_on(scene, balancer("shop/classless"), "198.19.0.3").await?;

    let words = ["blue created", "left out CiliumLoadBalancerIPPool by-name", "differ in loadBalancerClass"];
    ipam.done("import --from-cluster", &words).await?;
    for (path, address) in [("shop/one", "198.19.0.1"), ("shop/two", "198.19.0.2")] {
        assert_eq!(given(&scene.until_given(path).await?), [address]);
    }
    only_finding(&ipam, &["BalancerPoolAssigns", "first let", "select service/shop/classless, or Cilium takes"])
        .await?;
    ipam.done("export -o cilium", &["would take 198.19.0.3 from service/shop/classless"]).await?;
    scene.delete("Service", "shop/classless").await?;
    follow(scene, &only_finding(&ipam, &["changes no Service's address"]).await?).await?;
    assert_eq!(findings(&ipam).await?, [""; 0]);
    ipam.done("import --from-cluster --overwrite", &["blue unchanged"]).await?;

    for (spec, words) in [
        (
            json!({"allowFirstLastIPs": "No"}),
            "leaves out 198.19.0.0, 198.19.0.15 of LoadBalancerIPPool blue, because of allowFirstLastIPs",
        ),
        (json!({"disabled": true}), "since it is disabled"),
    ] {
        scene.patch(CILIUM, "blue", &json!({"spec": spec})).await?;
        only_finding(&ipam, &["BalancerPoolIncomplete", words]).await?;
    }
    Ok(())
}

async fn exported_pools_satisfy_check_and_import_back_unchanged(scene: &mut Scene) -> Result<()> {
    let ipam = without_their_pools(scene).await?;
    ipam.refused("export -o metallb", &["nothing to write"]).await?;
    running_on(scene, balancer("other/old"), "198.18.0.5").await?;
    for (number, delivery) in ["MetalLB", "Cilium", "Calico", "Status"].into_iter().enumerate() {
        let exclude = [format!("198.18.{number}.4/30")];
        let pool = balancer_pool(&delivery.to_lowercase(), &[&format!("198.18.{number}.0/28")]);
        scene
            .add_pool(&pool.spec(json!({"delivery": delivery, "exclude": exclude})).spec(only_namespace("shop")))
            .await?;
    }
    let missing = findings(&ipam).await?;
    assert!(missing.len() == 3 && missing.iter().all(|it| it.starts_with("BalancerPoolMissing")), "{missing:#?}");
    for finding in &missing {
        follow(scene, finding).await?;
    }
    assert_eq!(findings(&ipam).await?, [""; 0]);
    let path = "metallb-system/metallb";
    assert_eq!(
        scene.get(METALLB, path).await?["spec"]["addresses"],
        json!(["198.18.0.0/30", "198.18.0.5/32", "198.18.0.8/29"])
    );
    assert_eq!(scene.list(CALICO, "").await?.len(), 2);

    let all = Ipam::viewer(scene).await?.done("export -o load-balancer", &["kept 198.18.0.5"]).await?.stdout;
    assert_eq!(all.matches("\nkind: ").count(), 4, "{all}");
    ipam.fed(all, "import -f - --overwrite", 0, &["metallb unchanged", "cilium unchanged"]).await?;
    ipam.done("export lb/status -o metallb -n edge", &["namespace: edge", "until its delivery is MetalLB"]).await?;

    for (spec, words) in [
        (json!({"serviceAllocation": {"namespaces": ["other"]}}), "BalancerPoolNarrower"),
        (
            json!({"serviceAllocation": null, "avoidBuggyIPs": true}),
            "leaves out 198.18.0.0 of LoadBalancerIPPool metallb, because of avoidBuggyIPs",
        ),
        (json!({"avoidBuggyIPs": false, "addresses": ["198.18.0.0/29"]}), "leaves out 198.18.0.8/29"),
    ] {
        scene.patch(METALLB, path, &json!({"spec": spec})).await?;
        only_finding(&ipam, &[words]).await?;
    }
    scene.patch(METALLB, path, &json!({"spec": {"addresses": ["198.18.0.0/28"]}})).await?;
    scene.patch(CALICO, "calico-198-18-2-8-29", &json!({"spec": {"assignmentMode": null}})).await?;
    follow(scene, &only_finding(&ipam, &["BalancerPoolAssigns", "198.18.2.8/29"]).await?).await?;
    scene.create(&metallb_pool("stray", json!({"addresses": ["198.18.3.0/24"]}))).await?;
    only_finding(&ipam, &["stray still assigns", "of LoadBalancerIPPool status", "the rest of that pool"])
        .await
        .map(drop)
}

async fn a_restore_gives_services_and_sharers_their_addresses_again(scene: &mut Scene) -> Result<()> {
    let ipam = without_their_pools(scene).await?;
    scene.add_pool(&balancer_pool("edge", &["198.18.9.0/28"])).await?;
    let sharing = |path, port| balancer_on(path, port).asking("sharing-key", "dns");
    let services = [
        balancer("shop/web"),
        balancer("shop/held").asking("release-policy", "Never"),
        sharing("shop/first", 53),
        sharing("shop/second", 54),
    ];
    let mut addresses = Vec::new();
    for service in &services {
        addresses.push(scene.born_outside(service).await?);
    }
    assert_eq!(addresses[2], addresses[3]);
    running_on(scene, balancer("shop/elsewhere").spec(json!({"loadBalancerClass": "a.b/c"})), "203.0.113.9").await?;
    scene.delete("Service", "shop/held").await?;
    scene.until_held(&addresses[1][0]).await?;
    ipam.fed(reservation("198.18.9.9", Some("service/shop/later")).to_string(), "import -f -", 0, &["1 claim created"])
        .await?;
    let export = ipam.done("export", &["kind: LoadBalancerIPPool", "sharingKey: dns"]).await?;
    assert_eq!(export.stderr, "");
    assert!(!export.stdout.contains("203.0.113.9"), "{}", export.stdout);
    // The claim has passed to the other sharer since.
    scene.delete("Service", "shop/first").await?;
    eventually("the claim names the other", async || {
        anyhow::ensure!(scene.claims().await?[&addresses[2][0]]["owner"] == "service/shop/second");
        Ok(())
    })
    .await?;
    ipam.fed(export.stdout.clone(), "import -f - --dry-run", 0, &["edge unchanged"]).await?;

    scene.clear_with_a_restart().await?;
    let said = ipam.fed(export.stdout.clone(), "import -f -", 0, &["edge created"]).await?;
    assert!(!said.stderr.contains("198.18.9."), "{}", said.stderr);
    scene.ready_condition(BALANCER_POOL, "edge").await?;
    assert_eq!(ipam.done("export", &[]).await?.stdout, export.stdout);
    // Strangers come first, and the sharer that the claim does not name comes before the one that it does.
    for stranger in [balancer("shop/stranger"), sharing("other/first", 53)] {
        assert!(!addresses.contains(&scene.born_outside(&stranger).await?));
    }
    for place in [3, 1, 2, 0] {
        assert_eq!(scene.born_outside(&services[place]).await?, addresses[place]);
    }
    assert_eq!(scene.born_outside(&balancer("shop/later")).await?, ["198.18.9.9"]);
    Ok(())
}

async fn check_says_when_it_cannot_see_the_load_balancers_pools() -> Result<()> {
    let scene = with_roles().await?;
    let ipam = Ipam::viewer(&scene).await?;
    scene.add_pool(&balancer_pool("edge", &["198.18.0.0/28"]).spec(json!({"delivery": "MetalLB"}))).await?;
    ipam.refused("check", &["BalancerPoolMissing", "no CRD for MetalLB's IPAddressPool", "install MetalLB"]).await?;
    ipam.done("export -o load-balancer", &["namespace: metallb-system"]).await?;

    let mut role = scene.get("ClusterRole", "cadastre-viewer").await?;
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["apiGroups"] != json!(["metallb.io"]));
    scene.replace(&role).await?;
    eventually("the right is gone", async || {
        let said = ipam.run("check").ok().await?;
        anyhow::ensure!(
            said.contains("NotChecked") && said.contains("MetalLB's IPAddressPools: permission denied"),
            "{said}"
        );
        Ok(())
    })
    .await?;
    ipam.done("import --from-cluster --dry-run=client", &["did not look for MetalLB's pools"]).await.map(drop)
}
