//! ServiceCIDRs in `export` and `import`.

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    an_export_restores_services_in_a_hand_made_service_cidr,
    a_service_cidr_that_cannot_be_imported_stops_the_import,
}

async fn exported_cidrs(ipam: &Ipam, line: &str) -> Result<Vec<Value>> {
    let items = ipam.json(line, 0).await?["items"].as_array().unwrap().clone();
    Ok(items.into_iter().filter(|item| item["kind"] == "ServiceCIDR").collect())
}

async fn an_export_restores_services_in_a_hand_made_service_cidr(scene: &mut Scene) -> Result<()> {
    let (admin, editor) = (Ipam(scene.cluster.clone()), Ipam::editor(scene).await?);
    let viewer = Ipam::viewer(scene).await?;
    let (extra, pooled) =
        (service_cidr("extra", "10.170.0.0/24").labelled("team", "a"), service_cidr("pooled", "10.171.0.0/24"));
    scene.create(&extra).await?;
    scene.create(&pooled).await?;
    for (name, range) in [("inside", "10.171.0.16/28"), ("outside", "10.172.0.0/24")] {
        scene
            .add_pool(&service_pool(name, range).spec(json!({"serviceSelector": {"matchLabels": {"pool": name}}})))
            .await?;
        scene.until_reason(SERVICE_POOL, name, "Ready", &[]).await?;
    }
    let services = [
        (service("shop/a"), "10.170.0.77"),
        (service("shop/b").labelled("pool", "inside"), "10.171.0.22"),
        (service("shop/c").labelled("pool", "outside"), "10.172.0.99"),
    ];
    for (service, address) in &services {
        let numbered = service.clone().spec(json!({"clusterIP": address}));
        eventually("the API server knows the ServiceCIDR", async || scene.born(&numbered).await).await?;
    }
    assert_eq!(exported_cidrs(&viewer, "export").await?, [extra, pooled.clone()]);
    assert_eq!(exported_cidrs(&viewer, "export inside").await?, [pooled]);
    assert_eq!(exported_cidrs(&viewer, "export outside").await?, [Value::Null; 0]);
    let export = viewer.done("export", &[]).await?.stdout;

    scene.clear_with_a_restart().await?;
    let without: Vec<_> = export.split("---\n").filter(|document| !document.contains("kind: ServiceCIDR")).collect();
    let warned = editor.fed(without.join("---\n"), "import -f - --dry-run", 0, &[]).await?.stderr;
    let warning = "service/shop/a cannot get 10.170.0.77: no ServiceCIDR allows it";
    assert!(warned.contains(warning) && warned.lines().count() == 1, "{warned}");

    editor.fed(export.clone(), "import -f -", 1, &["you cannot create ServiceCIDRs", "extra, pooled"]).await?;
    admin.fed(export.clone(), "import -f - --dry-run", 0, &["networking.k8s.io/extra created (dry run)"]).await?;
    assert!(scene.claims().await?.is_empty() && scene.list("ServiceCIDR", "").await?.len() == 1);
    let said = ["servicecidr.networking.k8s.io/extra created", "3 claims created"];
    assert_eq!(admin.fed(export.clone(), "import -f -", 0, &said).await?.stderr, "");
    editor
        .fed(export.clone(), "import -f -", 0, &["extra unchanged", "pooled unchanged", "4 claims unchanged"])
        .await?;

    scene.until_reason(SERVICE_POOL, "outside", "Ready", &[]).await?;
    for (service, address) in &services {
        let born = eventually("the API server knows the ServiceCIDR", async || scene.born(service).await).await?;
        assert_eq!(born, [*address]);
    }
    assert_eq!(viewer.done("export", &[]).await?.stdout, export);
    Ok(())
}

async fn a_service_cidr_that_cannot_be_imported_stops_the_import(scene: &mut Scene) -> Result<()> {
    let admin = Ipam(scene.cluster.clone());
    scene.create(&service_cidr("taken", "10.173.0.0/24")).await?;
    scene.create(&node_with_blocks("a", &["10.174.0.0/24"])).await?;
    let file = [
        service_cidr("taken", "10.173.1.0/24"),
        service_cidr("kubernetes", "10.97.0.0/16"),
        service_cidr("over-a-node", "10.174.0.0/16"),
        service_cidr("run", "10.175.0.1-10.175.0.9"),
        service_cidr("twins", "").spec(json!({"cidrs": ["10.176.0.0/24", "10.176.1.0/24"]})),
        service_cidr("typo", "").spec(json!({"cidrs": null, "cidr": "10.177.0.0/24"})),
        service_cidr("good", "10.178.0.0/24"),
        service_cidr("good", "10.179.0.0/24"),
    ];
    let errors = [
        "line 1: ServiceCIDR taken exists with 10.173.0.0/24, which cannot be changed",
        "line 2: ServiceCIDR kubernetes exists with 10.96.0.0/16, fd00:96::/112, which the API server's flags set",
        "line 3: ServiceCIDR over-a-node cannot be made: it would overlap the node block 10.174.0.0/24",
        "line 4: spec.cidrs[0]: 10.175.0.1-10.175.0.9 is not a CIDR",
        "line 5: spec.cidrs: it must have one CIDR, or one of each family",
        "line 6: spec.cidr: there is no such field",
        "line 8: ServiceCIDR good is also at standard input, line 7",
        "nothing was imported",
    ];
    admin.fed(file.map(|object| object.to_string()).join("\n"), "import -f - --overwrite", 1, &errors).await?;
    assert_eq!(scene.list("ServiceCIDR", "").await?.len(), 2);

    let listed = scene.kubectl(["get", "servicecidrs", "-o", "yaml"]).output().await?.stdout;
    admin.fed(listed, "import -f -", 0, &["kubernetes unchanged", "taken unchanged"]).await?;
    admin.fed(sample("servicecidrs.yaml")?, "import -f -", 0, &["extra created", "1 claim created"]).await?;
    assert_eq!(scene.get("ServiceCIDR", "extra").await?["spec"]["cidrs"], json!(["10.100.0.0/24", "fd00:100::/112"]));
    Ok(())
}
