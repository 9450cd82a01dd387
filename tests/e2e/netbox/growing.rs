//! Drawing ranges, and giving them back.

use cadastre_testkit::netbox::Fault;

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on with_netbox:
    a_pool_grows_until_its_limit_and_returns_its_ranges_once_it_is_gone_and_empty,
    node_and_service_pools_grow_beside_helm_and_server_side_apply,
    a_lost_reply_or_a_late_answer_leaves_one_range,
    a_range_that_is_deleted_in_netbox_is_reported_and_stays_with_its_holders,
    the_clusters_own_ranges_are_not_drawn_and_a_parent_may_be_in_a_vrf,
}

async fn a_pool_grows_until_its_limit_and_returns_its_ranges_once_it_is_gone_and_empty(
    scene: &mut Scene,
) -> Result<()> {
    let (hub, ipam, parent) = (Hub::of(scene).await?, Ipam(scene.cluster.clone()), "10.128.0.0/29");
    scene.add_pool(&growing(BALANCER_POOL, "edge", parent, 30)).await?;
    scene.until_reason(BALANCER_POOL, "edge", "AwaitingRange", &[parent]).await?;
    ipam.refused("check", &["NetBoxNotRunning"]).await?;
    let program = hub.program(scene, "limits").await?.started()?;
    until_condition(scene, BALANCER_POOL, "edge", "ParentMissing", &[parent]).await?;
    let barren = hub.add_parent("10.96.0.0/20").await?;
    scene.add_pool(&growing(BALANCER_POOL, "barren", "10.96.0.0/20", 30).spec(json!({"onRequest": true}))).await?;
    until_condition(scene, BALANCER_POOL, "barren", "Overlap", &["lies in ServiceCIDR kubernetes"]).await?;
    scene.delete(BALANCER_POOL, "barren").await?;
    hub.delete(PREFIXES, &barren).await?;
    hub.add_parent(parent).await?;
    until_has(scene, BALANCER_POOL, "edge", &["10.128.0.0/30"], 4).await?;

    for name in ["a", "b"] {
        scene.create(&balancer(name)).await?;
    }
    hub.let_passes_go_by().await?;
    assert_eq!(hub.count(Call::is_draw), 1, "half is not over half");
    scene.create(&balancer("c")).await?;
    until_has(scene, BALANCER_POOL, "edge", &["10.128.0.0/30", "10.128.0.4/30"], 8).await?;
    scene.create(&balancer("d")).await?;
    assert_eq!(scene.born_outside(&balancer("e")).await?, ["10.128.0.4"]);
    until_condition(scene, BALANCER_POOL, "edge", "ParentFull", &[parent, "/30"]).await?;
    assert_eq!(
        program.metrics().await?.get("cadastre_netbox_pool_trouble", &[("pool", "edge"), ("reason", "ParentFull")]),
        Some(1.0)
    );
    assert_eq!(hub.count(Call::is_draw), 2, "a full prefix is only looked at");
    ipam.done("describe edge", &["2 of 8 drawn", "NetBox False ParentFull"]).await?;
    ipam.refused("remove-range edge 10.128.0.7", &["has drawn 10.128.0.4/30", "--exclude"]).await?;

    hub.add_parent("10.128.1.0/24").await?;
    let entry =
        |parent, most| json!({"netboxPrefix": parent, "prefixLength": 31, "whenUsedOver": 0.1, "maxRanges": most});
    scene.edit_pool(BALANCER_POOL, "edge", json!({"growFrom": [entry(parent, 8), entry("10.128.1.0/24", 1)]})).await?;
    until_has(scene, BALANCER_POOL, "edge", &["10.128.0.0/30", "10.128.0.4/30", "10.128.1.0/31"], 10).await?;
    until_condition(scene, BALANCER_POOL, "edge", "ParentFull", &["raise maxRanges"]).await?;

    scene.create(&reservation("10.128.0.7", None)).await?;
    scene.delete(BALANCER_POOL, "edge").await?;
    hub.let_passes_go_by().await?;
    assert_eq!(hub.drawn_from("10.128.0.0/16").await?.len(), 3, "a pool that drains is not gone");
    for name in ["a", "b", "c", "d", "e"] {
        scene.delete("Service", name).await?;
    }
    hub.until_drawn_from("10.128.0.0/16", &["10.128.0.4/30"]).await?;
    hub.let_passes_go_by().await?;
    assert_eq!(program.metrics().await?.get("cadastre_netbox_ranges", &[("state", "occupied")]), Some(1.0));
    ipam.done("release 10.128.0.7", &[]).await?;
    hub.until_drawn_from("10.128.0.0/16", &[]).await?;
    hub.until_published("limits", &[""; 0]).await
}

async fn node_and_service_pools_grow_beside_helm_and_server_side_apply(scene: &mut Scene) -> Result<()> {
    let (hub, ipam) = (Hub::of(scene).await?, Ipam(scene.cluster.clone()));
    hub.add_parent("10.129.0.0/16").await?;
    hub.add_parent("10.130.0.0/16").await?;
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["other"]}]});
    let nodes = growing(NODE_POOL, "nodes", "10.129.0.0/16", 23)
        .spec(json!({"nodeSelector": {"nodeSelectorTerms": [term]}}))["spec"]
        .take();
    let chart = values().with(json!({"pools": {"node": {"nodes": nodes}}}));
    scene.cadastre.upgrade(&chart).ok().await?;
    let services = growing(SERVICE_POOL, "shop", "10.130.0.0/16", 29)
        .spec(json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}}));
    let with_services = |verb| scene.kubectl([verb, "--server-side", "-f", "-"]).stdin(services.to_string());
    with_services("apply").ok().await?;
    scene.until_reason(SERVICE_POOL, "shop", "AwaitingRange", &[]).await?;
    let waiting = ["is waiting for its first IPv4 range from the NetBox prefix 10.130.0.0/16", "describe service/shop"];
    assert_refused(scene.create(&service("shop/early")).await, "Exhausted", &waiting);
    scene.until_reason(NODE_POOL, "nodes", "AwaitingRange", &[]).await?;
    scene.add_pool(&node_pool("for-any-node", "10.133.0.0/16", 24)).await?;
    assert_eq!(scene.born(&node("first")).await?, [""; 0]);

    let _program = hub.program(scene, "kinds").await?.started()?;
    assert_eq!(scene.served("Node", "first").await?, ["10.129.0.0/24"]);
    scene.create(&node("second")).await?;
    until_has(scene, NODE_POOL, "nodes", &["10.129.0.0/23", "10.129.2.0/23"], 4).await?;
    scene.until_reason(SERVICE_POOL, "shop", "Ready", &[]).await?;
    until_has(scene, SERVICE_POOL, "shop", &["10.130.0.0/29"], 6).await?;
    for name in ["a", "b", "c", "d"] {
        assert!(scene.born(&service(&format!("shop/{name}"))).await?[0].starts_with("10.130.0."));
    }
    until_has(scene, SERVICE_POOL, "shop", &["10.130.0.0/29", "10.130.0.8/29"], 12).await?;

    assert_eq!(with_services("diff").ok().await?, "");
    with_services("apply").ok().await?;
    scene
        .kubectl(["replace", "-f", "-"])
        .stdin(services.clone().with(json!({"metadata": {"finalizers": ["ipam.cadastre.dev/drain"]}})).to_string())
        .ok()
        .await?;
    scene.cadastre.upgrade(&chart.with(json!({"pools": {"node": {"nodes": {"description": "edited"}}}}))).ok().await?;
    let declared = scene.helm(["get", "manifest", "cadastre", "-n", "ipam-system"]).ok().await?;
    ipam.fed(declared, "import --declared -f -", 0, &["unchanged"]).await?;
    assert!(!ipam.run("check -o json").output().await?.stdout.contains("Drift"));
    ipam.done("pools -n shop", &["10.130.0.0/28"]).await?;
    hub.let_passes_go_by().await?;
    until_has(scene, NODE_POOL, "nodes", &["10.129.0.0/23", "10.129.2.0/23"], 4).await?;
    until_has(scene, SERVICE_POOL, "shop", &["10.130.0.0/29", "10.130.0.8/29"], 12).await?;
    assert_eq!(hub.count(Call::is_draw), 4);
    scene.cadastre.upgrade(&values()).ok().await.map(drop)
}

async fn a_lost_reply_or_a_late_answer_leaves_one_range(scene: &mut Scene) -> Result<()> {
    let hub = Hub::of(scene).await?;
    hub.add_parent("10.131.0.0/24").await?;
    hub.proxy.inject(|call| call.is_draw().then_some(Fault::DropReply));
    let copies = [hub.program(scene, "lost").await?.started()?, hub.program(scene, "lost").await?.started()?];
    hub.let_passes_go_by().await?;
    scene.add_pool(&growing(BALANCER_POOL, "lost", "10.131.0.0/24", 28)).await?;
    until_has(scene, BALANCER_POOL, "lost", &["10.131.0.0/28"], 16).await?;
    hub.let_passes_go_by().await?;
    assert_eq!(hub.count(Call::is_draw), 1);
    drop(copies);

    let mut first = Some(Fault::Hold);
    hub.proxy.inject(move |call| first.take_if(|_| call.is_draw()));
    let program = hub.program(scene, "lost").await?.with(["--timeout=2s"]).started()?;
    scene.add_pool(&growing(BALANCER_POOL, "late", "10.131.0.0/24", 28)).await?;
    until_has(scene, BALANCER_POOL, "late", &["10.131.0.16/28"], 16).await?;
    hub.proxy.heal();
    eventually("the late answer is given back", async || {
        ensure!(program.log().contains("gave back a second answer"), "it is not");
        Ok(())
    })
    .await?;
    hub.until_drawn_from("10.131.0.0/24", &["10.131.0.0/28", "10.131.0.16/28"]).await?;
    until_has(scene, BALANCER_POOL, "late", &["10.131.0.16/28"], 16).await.map(drop)
}

async fn a_range_that_is_deleted_in_netbox_is_reported_and_stays_with_its_holders(scene: &mut Scene) -> Result<()> {
    let (hub, range) = (Hub::of(scene).await?, "10.132.0.0/28");
    hub.add_parent("10.132.0.0/24").await?;
    let _program = hub.program(scene, "deleted").await?.started()?;
    scene.add_pool(&growing(BALANCER_POOL, "edge", "10.132.0.0/24", 28)).await?;
    until_has(scene, BALANCER_POOL, "edge", &[range], 16).await?;
    scene.create(&balancer("web")).await?;

    let drawn = hub.drawn_from("10.132.0.0/24").await?.remove(0);
    let clone =
        hub.netbox.create(PREFIXES, json!({"prefix": "10.132.0.128/28", "description": drawn["description"]})).await?;
    let elsewhere = hub.netbox.create("ipam/vrfs", json!({"name": "elsewhere"})).await?;
    let edit = async |patch| hub.netbox.request("PATCH", &format!("{PREFIXES}/{}/", drawn["id"]), Some(patch)).await;
    for patch in [json!({"prefix": "10.132.0.0/27"}), json!({"vrf": elsewhere["id"]})] {
        edit(patch).await?;
        until_condition(scene, BALANCER_POOL, "edge", "RangeMissing", &[range, "change it back"]).await?;
        edit(json!({"prefix": range, "vrf": null})).await?;
        until_condition(scene, BALANCER_POOL, "edge", "Synced", &[]).await?;
    }
    hub.delete(PREFIXES, &clone).await?;

    hub.delete(PREFIXES, &drawn).await?;
    until_condition(scene, BALANCER_POOL, "edge", "RangeMissing", &[range, "deleted"]).await?;
    Ipam(scene.cluster.clone()).refused("check", &["NetBoxTrouble", range]).await?;
    assert_eq!(scene.born_outside(&balancer("meanwhile")).await?, ["10.132.0.1"]);

    let successor = hub.netbox.create(PREFIXES, json!({"prefix": range, "description": "Printers"})).await?;
    let message = until_condition(scene, BALANCER_POOL, "edge", "RangeMissing", &["Printers"]).await?;
    until_has(scene, BALANCER_POOL, "edge", &[range, "10.132.0.16/28"], 32).await?;
    assert_eq!(scene.born_outside(&balancer("later")).await?, ["10.132.0.16"]);
    scene.until_ingress("web", &["10.132.0.0"]).await?;

    hub.describe(PREFIXES, &successor, advised_in(&message)).await?;
    until_condition(scene, BALANCER_POOL, "edge", "Synced", &[]).await?;
    scene.until_usage(BALANCER_POOL, "edge", "ipv4", 3, 32).await
}

async fn the_clusters_own_ranges_are_not_drawn_and_a_parent_may_be_in_a_vrf(scene: &mut Scene) -> Result<()> {
    let (hub, parent) = (Hub::of(scene).await?, "10.96.0.0/14");
    let vrf = hub.netbox.create("ipam/vrfs", json!({"name": "blue"})).await?;
    hub.netbox.create(PREFIXES, json!({"prefix": parent, "vrf": vrf["id"]})).await?;
    hub.netbox.create(ADDRESSES, json!({"address": "10.97.0.16/24", "vrf": vrf["id"]})).await?;
    hub.netbox.create(ADDRESSES, json!({"address": "10.97.0.17/24"})).await?;
    scene
        .add_pool(&balancer_pool("by-hand", &["10.97.0.0-10.97.0.8", "192.0.2.0/28"]).spec(json!({"onRequest": true})))
        .await?;
    scene.add_pool(&growing(BALANCER_POOL, "edge", parent, 28)).await?;
    let _program = hub.program(scene, "quiet").await?.with(["--publish=false"]).started()?;

    let pool = until_has(scene, BALANCER_POOL, "edge", &["10.97.0.16/28"], 16).await?;
    assert_eq!(pool["status"]["netbox"]["recordedByOthers"], json!(["10.97.0.16"]));
    assert_eq!(scene.born_outside(&balancer("web")).await?, ["10.97.0.17"]);
    hub.let_passes_go_by().await?;
    let fences = [
        "10.96.0.0/16 active: range servicecidr/kubernetes",
        "10.97.0.0/29 active: range lb/by-hand",
        "10.97.0.8/32 active: range lb/by-hand",
    ];
    hub.until_published("quiet", &fences).await?;
    let all = hub.netbox.list(PREFIXES, &format!("within={parent}")).await?;
    assert!(all.len() == 4 && all.iter().all(|record| record["vrf"]["id"] == vrf["id"]), "{all:?}");

    // The same prefix in the global table does not lead the pool away from the VRF that it has drawn from.
    hub.add_parent(parent).await?;
    hub.let_passes_go_by().await?;
    assert_eq!(scene.get(BALANCER_POOL, "edge").await?["status"]["netbox"], pool["status"]["netbox"]);
    assert_eq!(hub.netbox.list(PREFIXES, &format!("within={parent}")).await?, all);
    Ok(())
}
