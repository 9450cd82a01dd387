//! `export` and `import`. The sample files dictate the ranges, so each scenario starts afresh.

use super::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on with_roles:
    an_export_gives_owners_their_addresses_again,
    an_export_of_the_first_version_is_still_read,
    a_file_with_errors_imports_nothing,
    galaxys_pods_keep_their_addresses,
}

stand_alone! {
    pools_are_proposed_and_helms_are_guarded,
}

async fn versions(scene: &Scene) -> Result<Vec<Value>> {
    let mut versions = Vec::new();
    for kind in [NODE_POOL, SERVICE_POOL, POD_POOL, "IPAllocation"] {
        versions.extend(
            scene.list(kind, "").await?.iter().map(|it| json!([it["metadata"]["uid"], it["metadata"]["generation"]])),
        );
    }
    Ok(versions)
}

async fn an_export_gives_owners_their_addresses_again(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let (ipam, viewer) = (Ipam::editor(scene).await?, Ipam::viewer(scene).await?);
    ipam.fed(
        sample("cadastre.yaml")?,
        "import -f -",
        0,
        &["podippool.ipam.cadastre.dev/db created", "1 claim created"],
    )
    .await?;
    scene.ready_condition(POD_POOL, "db").await?;
    let owners = [
        node_at("a", "10.8.0.1"),
        node_at("b", "10.8.0.2"),
        service("shop/web"),
        service("shop/db"),
        floating_pod("shop/db-0").spec(on_node("a")),
        floating_pod("shop/db-1").spec(on_node("a")),
    ];
    let mut given = Vec::new();
    for owner in &owners {
        given.push(scene.born(owner).await?);
    }
    let export = viewer.done("export", &["origin: Imported", "note: Café"]).await?.stdout;
    assert_eq!(viewer.json("export db", 0).await?["items"].as_array().unwrap().len(), 3);
    ipam.fed(export.clone(), "import -f -", 0, &["10 claims unchanged"]).await?;

    // As if the export were taken to a new cluster.
    scene.clear_with_a_restart().await?;
    let utf16: Vec<u8> =
        format!("\u{feff}{}", export.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    ipam.fed(utf16.clone(), "import -f - --dry-run", 0, &["9 claims created (dry run)"]).await?;
    viewer.fed(utf16.clone(), "import -f -", 1, &["permission denied"]).await?;
    assert!(scene.claims().await?.is_empty() && scene.list(NODE_POOL, "").await?.is_empty());
    ipam.fed(utf16, "import -f -", 0, &["9 claims created"]).await?;
    scene.ready_condition(POD_POOL, "db").await?;
    let before = versions(scene).await?;
    ipam.fed(export.clone(), "import -f -", 0, &["nodes unchanged", "10 claims unchanged"]).await?;
    assert_eq!(versions(scene).await?, before);
    assert_eq!(viewer.done("export", &[]).await?.stdout, export);
    viewer.done("check", &["AwaitingOwner", "8 imported or transferred claims"]).await?;

    // Out of order and after a stranger, so that no address is right by luck.
    assert_eq!(scene.born(&node("stranger")).await?[0], "10.244.2.0/24");
    for place in [1, 0, 3, 2, 5, 4] {
        assert_eq!(scene.born(&owners[place]).await?, given[place]);
    }
    Ok(())
}

/// The file is what version 0.1.0 wrote. Never edit it: every later version must read it.
async fn an_export_of_the_first_version_is_still_read(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let ipam = Ipam::editor(scene).await?;
    ipam.fed(include_str!("export-v1.yaml"), "import -f -", 0, &["15 claims created", "1 claim unchanged"]).await?;
    scene.ready_condition(POD_POOL, "galaxy-10-19-0-100").await?;
    let rows = [
        "10.19.0.22 galaxy-10-19-0-10 held deployment/shop/api Never",
        "fd00:96::a <none> reserved service/kube-system/kube-dns",
    ];
    ipam.done("list", &rows).await?;
    assert_eq!(scene.born(&node("worker-3")).await?, ["10.244.2.0/24", "fd00:244:0:2::/64"]);
    assert_eq!(scene.born(&service("shop/db")).await?, ["10.96.1.11"]);
    Ok(())
}

async fn a_file_with_errors_imports_nothing(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let ipam = Ipam::editor(scene).await?;
    scene.add_pool(&node_pool("nodes", "10.1.0.0/16", 24)).await?;
    scene.create(&service_at("squatter", "10.96.0.10")).await?;
    let (good, before) = (sample("cadastre.yaml")?, versions(scene).await?);
    let bad = format!("{}---\nkind: a: b\n", good.replace("10m", "10 min").replace("10.8.0.0/16", "10.8.0.7/16"));
    let errors = [
        "line 2: NodeCIDRPool nodes exists with another spec",
        "line 10: ServiceIPPool.ipam.cadastre.dev \"team-a\" is invalid: spec.holdFor",
        "line 31: spec.nodeSubnets[0]: \"10.8.0.7/16\" has host bits",
        "line 33: 10.96.0.10 is taken: it is in use by service/default/squatter",
        "line 40: this is not valid YAML",
        "found 5 errors; nothing was imported",
    ];
    ipam.fed(bad, "import -f -", 1, &errors).await?;
    ipam.fed("# nothing\n---\n", "import -f -", 1, &["no pool or claim"]).await?;
    let huge = scene.dir().join("huge.yaml");
    std::fs::File::create(&huge)?.set_len((64 << 20) + 1)?;
    ipam.refused(&format!("import -f {}", huge.display()), &["over the limit of 64 MiB"]).await?;
    assert_eq!(versions(scene).await?, before);

    ipam.fed(good, "import -f - --overwrite --skip-taken", 0, &["nodes changed", "left out: 10.96.0.10"]).await?;
    ipam.fed(sample("clustercidrs.yaml")?, "import -f -", 0, &["edge created", "core created"]).await?;
    scene.ready_condition(NODE_POOL, "core").await?;
    assert_eq!(scene.born(&node("a").labelled("zone", "edge")).await?, ["10.250.0.0/26", "fd00:250::/122"]);
    Ok(())
}

async fn galaxys_pods_keep_their_addresses(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let (ipam, galaxy) = (Ipam::editor(scene).await?, sample("galaxy.yaml")?);
    let galaxy = galaxy.replace("web-5d-abcde, policy: 0", "web-5d-abcde, policy: 2");
    let mut owners: Vec<Value> = Vec::new();
    for (kind, name) in [
        ("StatefulSet", "db"),
        ("Deployment", "api"),
        ("ReplicaSet", "api-5d"),
        ("Deployment", "web"),
        ("ReplicaSet", "web-5d"),
    ] {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": plain_pod("")["spec"]});
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
        let above = json!({"metadata": {"ownerReferences": owners.last().filter(|_| kind == "ReplicaSet").as_slice()}});
        let mut stored = scene.create(&object("apps/v1", kind, &format!("shop/{name}")).spec(spec).with(above)).await?;
        let uid = stored["metadata"]["uid"].take();
        owners.push(json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}));
    }
    let of = |pod: Value, kind: &str, name: &str| {
        let owner = owners.iter().find(|owner| owner["kind"] == kind && owner["name"] == name);
        pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
            .labelled("pod-template-hash", "5d")
            .spec(on_node("a"))
    };
    let asking = |path: &str| {
        let resources = json!({"limits": {"tke.cloud.tencent.com/eni-ip": "1"}});
        plain_pod(path).spec(json!({"containers": [{"name": "main", "image": "none", "resources": resources}]}))
    };
    scene.create(&node_at("a", "10.8.0.5")).await?;
    scene.create(&of(plain_pod("shop/web-5d-abcde"), "ReplicaSet", "web-5d")).await?;
    ipam.fed(galaxy.clone(), "import -f -", 0, &["galaxy-10-9-0-100 created", "5 claims created"]).await?;
    scene.ready_condition(POD_POOL, "galaxy-10-9-0-100").await?;

    assert_eq!(scene.born(&of(asking("shop/db-0"), "StatefulSet", "db")).await?, ["10.9.0.20"]);
    assert_eq!(scene.born(&of(asking("shop/api-5d-a"), "ReplicaSet", "api-5d")).await?, ["10.9.0.22"]);
    let blue = asking("shop/blue").annotated("tke.cloud.tencent.com/eni-ip-pool", "blue").spec(on_node("a"));
    assert_eq!(scene.born(&blue).await?, ["10.9.0.23"]);
    // The pod that Galaxy numbered still runs, so its successor must not get its address yet.
    let successor = of(asking("shop/web-5d-next"), "ReplicaSet", "web-5d");
    assert_eq!(addresses(&scene.dry_run(&successor).await?), ["10.9.0.10"]);
    ipam.refused("release 10.9.0.21", &["in use by pod/shop/web-5d-abcde"]).await?;
    ipam.done("whois 10.9.0.21", &["under another IPAM"]).await?;
    scene.force_delete("Pod", "shop/web-5d-abcde").await?;
    assert_eq!(scene.born(&successor).await?, ["10.9.0.21"]);
    ipam.fed(galaxy, "import -f -", 0, &["5 claims unchanged"]).await?;

    let exported = ipam.done("export -o galaxy", &[]).await?.stdout;
    let expected = json!([
        {"nodeSubnets": ["10.8.0.0/24"], "ips": ["10.9.0.10~10.9.0.99"], "subnet": "10.9.0.0/24", "gateway": "10.9.0.1", "vlan": 3},
        {"nodeSubnets": ["10.8.1.0/24"], "ips": ["10.9.0.100", "10.9.0.110~10.9.0.119"], "subnet": "10.9.0.0/24", "gateway": "10.9.0.1"},
    ]);
    assert_eq!(serde_json::from_str::<Value>(&exported)?, expected);
    ipam.fed(exported, "import -f -", 0, &["galaxy-10-9-0-10 unchanged", "galaxy-10-9-0-100 unchanged"]).await.map(drop)
}

async fn pools_are_proposed_and_helms_are_guarded() -> Result<()> {
    let cluster = &Cluster::start().await?;
    cluster.create(&node_with_blocks("a", &["10.244.0.0/24"])).await?;
    add_kubeadm_cluster_with_faults(cluster).await?;
    let ipam = Ipam(User::clone(cluster));
    let proposal = ipam.done("import --from-cluster --dry-run -o yaml", &["name: nodes"]).await?.stdout;
    let values = json!({"pools": {"service": {"helms": {"ranges": ["10.96.8.0/24"]}}}});
    let cadastre = Cadastre::options().values(values.clone()).start(cluster).await?;
    let said = ["runs with --allocate-node-cidrs", "`kubeadm upgrade` would switch"];
    ipam.refused("check", &said).await?;

    cluster.kubectl(["apply", "--dry-run=server", "-f", "-"]).stdin(proposal).ok().await?;
    ipam.done("import --from-cluster", &["nodes created", "nodes-2 created"]).await?;
    ipam.done("import --from-cluster", &["Nothing to import"]).await?;
    let spec = async |name| anyhow::Ok(cluster.get(NODE_POOL, name).await?["spec"].take());
    assert_eq!(spec("nodes").await?, json!({"ipv4": {"cidrs": ["10.96.4.0/23", "10.244.0.0/16"], "blockSize": 24}}));
    assert_eq!(
        spec("nodes-2").await?,
        json!({"ipv4": {"cidrs": ["10.244.0.0/16"], "blockSize": 25}, "disabled": true})
    );

    let galaxy = "floatingips.galaxy.k8s.io";
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    cluster
        .create(
            &object("apiextensions.k8s.io/v1", "CustomResourceDefinition", galaxy)
                .annotated("api-approved.kubernetes.io", "unapproved")
                .spec(json!({
                    "group": "galaxy.k8s.io",
                    "names": {"kind": "FloatingIP", "plural": "floatingips"},
                    "scope": "Cluster",
                    "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
                })),
        )
        .await?;
    eventually("Galaxy's objects are stored", async || {
        cluster.kubectl(["apply", "-f", "-"]).stdin(sample("galaxy.yaml")?).ok().await
    })
    .await?;
    ipam.done("import --from-cluster --network floating --dry-run -o yaml", &["network: floating"]).await?;
    ipam.done("import --from-cluster --delivery native", &["galaxy-10-9-0-10 created", "5 claims created"]).await?;
    assert_eq!(cluster.get(POD_POOL, "galaxy-10-9-0-10").await?["spec"]["delivery"], "Native");

    ipam.done("add-range helms 10.96.9.0/24", &["is managed by Helm (release cadastre)"]).await?;
    cadastre.upgrade(&values).ok().await?;
    assert_eq!(cluster.get(SERVICE_POOL, "helms").await?["spec"]["ranges"], json!(["10.96.8.0/24", "10.96.9.0/24"]));
    let manifest = cluster.helm(["get", "manifest", "cadastre", "-n", "ipam-system"]).output().await?.stdout;
    ipam.fed(manifest, "import --declared -f -", 0, &["helms changed"]).await?;
    assert_eq!(cluster.get(SERVICE_POOL, "helms").await?["spec"]["ranges"], json!(["10.96.8.0/24"]));
    Ok(())
}
