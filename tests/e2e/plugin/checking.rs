//! `check`.

use super::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on with_roles:
    faults_are_found_and_only_the_safe_ones_fixed,
    the_webhook_and_its_certificate_are_checked,
    a_cloud_controllers_allocator_is_named,
}

stand_alone! {
    a_bare_cluster_is_audited,
}

async fn a_bare_cluster_is_audited() -> Result<()> {
    let cluster = &Cluster::start().await?;
    let ipam = Ipam(User::clone(cluster));
    cluster.create(&node_with_blocks("a", &["10.244.0.0/24"])).await?;
    ipam.done("check", &["Cadastre is not installed", "0 errors, 0 warnings"]).await?;
    ipam.done("whois 10.244.0.9", &["in use by node/a"]).await?;

    add_kubeadm_cluster_with_faults(cluster).await?;
    ipam.done("whois 10.244.0.9", &["pod/default/one runs on it", "pod/default/two runs on it"]).await?;
    let expected = [
        "error DuplicateAddress node/b",
        "error DuplicateAddress pod/default/two",
        "error NodeWaiting node/e",
        "error OutsideClusterNetwork node/c",
        "error OutsideClusterNetwork node/d",
        "error OutsideClusterNetwork node/c",
        "error RangeOverlap node/c",
    ];
    assert_eq!(faults(&ipam.json("check --fix", 1).await?), expected);
    ipam.refused("check", &["10.244.200.0/24 of node/d is outside Flannel's Network (10.244.0.0/17)", "To do: "])
        .await
        .map(drop)
}

async fn faults_are_found_and_only_the_safe_ones_fixed(scene: &mut Scene) -> Result<()> {
    let (ipam, viewer) = (Ipam::editor(scene).await?, Ipam::viewer(scene).await?);
    scene.create(&service_at("early", "10.96.1.2")).await?;
    scene.add_pool(&node_pool("nodes", "10.244.0.0/24", 24)).await?;
    scene
        .add_pool(&pod_pool("db", "10.9.0.0/24", "10.9.0.10-10.9.0.19").spec(json!({"releasePolicy": "Never"})))
        .await?;
    for object in
        [node("a"), floating_pod("shop/db-0").spec(on_node("a")), floating_pod("shop/db-1").spec(on_node("a"))]
    {
        scene.create(&object).await?;
    }
    scene.force_delete("Pod", "shop/db-1").await?;
    scene.until_held("10.9.0.11").await?;
    assert_eq!(faults(&ipam.json("check", 0).await?), ["warning PoolFull"]);
    viewer.refused("check --strict", &["NodeCIDRPool nodes is full in IPv4: 1 of 1 used"]).await?;

    scene.add_pool(&service_pool("shop", "10.96.1.0/28").spec(only_namespace("shop"))).await?;
    for object in [node("b"), service_at("shop/web", "10.96.1.3"), plain_pod("shop/plain").spec(on_node("b"))] {
        scene.create(&object).await?;
    }
    run_on(scene, "shop/db-0", "10.244.0.7").await?;
    run_on(scene, "shop/plain", "10.9.0.15").await?;
    cadastre_testkit::eventually("it is adopted", async || Ok(scene.get("IPAllocation", "10.9.0.15").await?)).await?;
    scene.cadastre.kill();
    scene.delete("IPAllocation", "10.96.1.3").await?;
    let long_ago = "2020-01-01T00:00:00Z";
    for (address, spec) in [
        ("10.96.1.4", json!({"origin": "Adopted", "ownerSeen": true})),
        ("10.96.1.5", json!({"origin": "Assigned", "token": "01", "updatedAt": long_ago})),
        ("10.96.1.6", json!({"origin": "Assigned", "token": "02"})),
    ] {
        scene.create(&reservation(address, Some("service/shop/gone")).spec(spec).spec(json!({"pool": "shop"}))).await?;
    }
    let mut expected = vec![
        "error AddressMismatch pod/shop/db-0",
        "error LeakedClaim service/shop/gone",
        "error LeakedClaim service/shop/gone",
        "error MissingClaim service/shop/web",
        "error NodeWaiting node/b",
        "error Trespasser pod/shop/plain",
        "error WebhookUnreachable",
        "warning PoolFull",
    ];
    let (report, _) =
        tokio::try_join!(ipam.json("check --fix --dry-run", 1), viewer.refused("check --fix", &["permission denied"]))?;
    assert_eq!(faults(&report), expected);
    assert_says(
        &report.to_string(),
        &["was given 10.9.0.10 but runs on 10.244.0.7", "no free IPv4 block (1 of 1 used)", "Bystander"],
    );

    let fixed: Vec<_> = expected.drain(2..4).map(|fault| fault.replace("error", "fixed")).collect();
    assert_eq!(
        faults(&ipam.json("check --fix", 1).await?),
        [expected, fixed.iter().map(String::as_str).collect()].concat()
    );
    let claims = scene.claims().await?;
    assert!(claims.keys().eq([
        "10.244.0.0/24",
        "10.9.0.10",
        "10.9.0.11",
        "10.9.0.15",
        "10.96.1.2",
        "10.96.1.3",
        "10.96.1.5",
        "10.96.1.6"
    ]));
    assert_eq!(
        [&claims["10.96.1.5"]["releaseRequested"], &claims["10.96.1.6"]["releaseRequested"]],
        [&json!(true), &Value::Null]
    );
    Ok(())
}

async fn a_cloud_controllers_allocator_is_named(scene: &mut Scene) -> Result<()> {
    let viewer = Ipam::viewer(scene).await?;
    let controller = |name: &str, provider: &str| {
        let args = [format!("--cloud-provider={provider}"), "--allocate-node-cidrs=true".into()];
        let container = json!({"name": "main", "image": "none", "command": ["cloud-controller-manager"], "args": args});
        plain_pod(&format!("kube-system/{name}")).spec(json!({"containers": [container]}))
    };
    scene.create(&controller("routes", "hcloud")).await?;
    viewer.done("check --strict", &["note: OtherAllocator", "routes, a cloud controller"]).await?;
    scene.create(&controller("ccm", "azure")).await?;
    viewer.refused("check", &["ccm, a cloud controller, runs with --allocate-node-cidrs, so two allocators"]).await?;
    scene.force_delete("Pod", "kube-system/ccm").await?;

    let allocate = async |admin: &User, name: &str, block: &str, manager: &str| {
        let path = format!("/api/v1/nodes/{name}?fieldManager={manager}");
        admin.request("PATCH", &path, Some(&json!({"spec": {"podCIDR": block, "podCIDRs": [block]}}))).await
    };
    // The API server records no managers on an object that was created with nothing but a name.
    let node = |name: &str| node(name).labelled("kubernetes.io/hostname", name);
    scene.create(&node("seen")).await?;
    scene.until_event("seen", "CIDRNotAvailable", &[]).await?;
    allocate(scene, "seen", "10.190.0.0/24", "azure-ccm").await?;
    scene.until_event("seen", "OtherAllocator", &[]).await?;
    viewer.refused("check", &["the field manager azure-ccm has set the podCIDR of 1 node, such as node/seen"]).await?;

    // No replica sees these two, and only one was served by an allocator.
    scene.cadastre.kill();
    for (name, block, manager) in
        [("unseen", "10.190.1.0/24", "cloud-controller-manager"), ("by-hand", "10.190.2.0/24", "kubectl-patch")]
    {
        scene.create(&node(name)).await?;
        allocate(scene, name, block, manager).await?;
    }
    scene.cadastre.restart().await?;
    let said = viewer
        .refused("check", &["warning: OtherAllocator", "cloud-controller-manager has set the podCIDR of 1 node"])
        .await?;
    assert!(!said.stdout.contains("kubectl-patch"), "{}", said.stdout);
    Ok(())
}

async fn the_webhook_and_its_certificate_are_checked(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam(scene.cluster.clone());
    ipam.done("check --strict", &["0 errors, 0 warnings"]).await?;
    scene.cadastre.kill();
    ipam.refused("check", &["WebhookUnreachable", "connection refused"]).await?;

    let installed = scene.get("MutatingWebhookConfiguration", "cadastre").await?["webhooks"].take();
    let behind_service = json!({"service": {"namespace": "ipam-system", "name": "cadastre"}});
    let patch = json!([{"op": "replace", "path": "/webhooks/0/clientConfig", "value": behind_service}]);
    scene.patch("MutatingWebhookConfiguration", "cadastre", &patch).await?;
    let said = ["no CA certificate in its caBundle", "no ready replica is behind the Service ipam-system/cadastre"];
    Ipam::viewer(scene).await?.refused("check", &said).await?;

    scene.patch("MutatingWebhookConfiguration", "cadastre", &json!({"webhooks": installed})).await?;
    scene.cadastre.restart().await
}
