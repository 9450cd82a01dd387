//! What appears in NetBox, and what others have recorded there.

use futures::{StreamExt, TryStreamExt, stream};

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on with_another_netbox:
    records_follow_the_ledger_and_no_one_elses_is_touched,
    what_someone_else_has_recorded_goes_to_no_new_owner,
    many_addresses_travel_in_bulk_and_nothing_is_written_while_nothing_changes,
}

async fn records_follow_the_ledger_and_no_one_elses_is_touched(scene: &mut Scene) -> Result<()> {
    let hub = Hub::of(scene).await?;
    let note = hub.netbox.create(PREFIXES, json!({"prefix": "10.140.1.0/28", "description": "Ingress"})).await?;
    let similar = json!({"address": "10.140.9.9/32", "description": "[cadastre shown-2] in-use service/a/b"});
    let similar = hub.netbox.create(ADDRESSES, similar).await?;
    scene.add_pool(&node_pool("nodes", "10.141.0.0/22", 24)).await?;
    scene.add_pool(&balancer_pool("edge", &["10.140.1.0/28"]).spec(json!({"releasePolicy": "Never"}))).await?;
    scene.add_pool(&pod_pool("pods", "10.140.2.0/24", "10.140.2.10-10.140.2.20")).await?;
    let private = service_pool("private", "10.96.140.0/24").asking("netbox", "ignore");
    scene.add_pool(&private).await?;
    scene.create(&reservation("10.96.140.200", None)).await?;
    scene.create(&reservation("10.96.0.140", Some("service/kube-system/dns"))).await?;
    scene.create(&node("a")).await?;
    scene.create(&floating_pod("shop/db").spec(json!({"nodeName": "a"}))).await?;
    for (name, port) in [("shop/tcp", 53), ("shop/web", 80)] {
        scene.create(&balancer_on(name, port).asking("sharing-key", "front")).await?;
    }
    let _program = hub.program(scene, "shown").await?.started()?;
    let lasting = [
        "10.141.0.0/22 container: range node/nodes",
        "10.140.2.10/24 active: range pod/pods",
        "10.96.0.140/32 reserved: reserved service/kube-system/dns",
    ];
    let live = [
        "10.141.0.0/24 active: in-use node/a (node/nodes)",
        "10.140.2.10/24 active: in-use pod/shop/db (pod/pods)",
        "10.140.1.0/32 active: in-use service/shop/tcp, service/shop/web (lb/edge)",
    ];
    hub.until_published("shown", &[lasting, live].concat()).await?;
    until_condition(scene, BALANCER_POOL, "edge", "Synced", &[]).await?;

    let block = hub.netbox.list(PREFIXES, "prefix=10.141.0.0/24").await?.remove(0);
    hub.delete(PREFIXES, &block).await?;
    hub.until_published("shown", &[lasting, live].concat()).await?;
    let of_pod = hub.netbox.list(ADDRESSES, "address=10.140.2.10").await?.remove(0);
    let adopted = hub.describe(ADDRESSES, &of_pod, "The database, which is mine now").await?;
    scene.force_delete("Pod", "shop/db").await?;
    scene.delete("Service", "shop/tcp").await?;
    hub.until_published(
        "shown",
        &[&lasting[..], &[live[0], "10.140.1.0/32 active: in-use service/shop/web (lb/edge)"]].concat(),
    )
    .await?;
    scene.delete("Service", "shop/web").await?;
    scene.delete("Node", "a").await?;
    hub.until_published(
        "shown",
        &[&lasting[..], &["10.140.1.0/32 reserved: held service/shop/web (lb/edge)"]].concat(),
    )
    .await?;
    scene.delete(NODE_POOL, "nodes").await?;
    hub.until_published(
        "shown",
        &[&lasting[1..], &["10.140.1.0/32 reserved: held service/shop/web (lb/edge)"]].concat(),
    )
    .await?;

    for (table, before) in [(PREFIXES, note), (ADDRESSES, similar), (ADDRESSES, adopted)] {
        let now = hub.netbox.request("GET", &format!("{table}/{}/", before["id"]), None).await?;
        assert_eq!(now["last_updated"], before["last_updated"], "{before}");
    }
    assert!(!scene.get(SERVICE_POOL, "private").await?["status"].to_string().contains("NetBox"));
    Ok(())
}

async fn what_someone_else_has_recorded_goes_to_no_new_owner(scene: &mut Scene) -> Result<()> {
    let (hub, ipam) = (Hub::of(scene).await?, Ipam(scene.cluster.clone()));
    scene.add_pool(&balancer_pool("edge", &["10.142.0.0/29"])).await?;
    scene.add_pool(&node_pool("nodes", "10.143.0.0/22", 24)).await?;
    let kept = balancer("kept").asking("release-policy", "Never");
    assert_eq!(scene.born_outside(&kept).await?, ["10.142.0.0"]);
    let printer = hub
        .netbox
        .create(ADDRESSES, json!({"address": "10.142.0.1/24", "description": "[cadastre polite] held: a printer"}))
        .await?;
    for address in ["10.142.0.0/24", "10.143.0.77/16"] {
        hub.netbox.create(ADDRESSES, json!({"address": address})).await?;
    }
    hub.netbox.create(RANGES, json!({"start_address": "10.142.0.3/24", "end_address": "10.142.0.99/24"})).await?;
    hub.netbox.create(PREFIXES, json!({"prefix": "10.143.1.0/25"})).await?;
    let mut program = hub.program(scene, "polite").await?.started()?;
    scene.until_usage(BALANCER_POOL, "edge", "ipv4", 7, 8).await?;
    scene.until_usage(NODE_POOL, "nodes", "ipv4", 2, 4).await?;
    until_condition(scene, BALANCER_POOL, "edge", "Conflict", &["10.142.0.0 is in use by service/default/kept"])
        .await?;

    assert_eq!(scene.born(&node("a")).await?, ["10.143.2.0/24"]);
    let by_number = balancer("by-number").asking("load-balancer-ips", "10.142.0.1");
    assert_refused(scene.create(&by_number).await, "Taken", &["someone else has recorded it in NetBox"]);
    ipam.done("whois 10.142.0.1", &["someone else has a record on it in NetBox"]).await?;
    assert_eq!(scene.born_outside(&balancer("next")).await?, ["10.142.0.2"]);
    ipam.fed(balancer("more").to_string(), "explain -f -", 1, &["6 recorded by others in NetBox"]).await?;
    scene.delete("Service", "kept").await?;
    scene.until_held("10.142.0.0").await?;
    assert_eq!(scene.born_outside(&kept).await?, ["10.142.0.0"]);

    hub.delete(ADDRESSES, &printer).await?;
    scene.until_usage(BALANCER_POOL, "edge", "ipv4", 7, 8).await?;
    eventually("the address can be had", async || Ok(scene.dry_run(&by_number).await?)).await?;
    assert_eq!(scene.born_outside(&by_number).await?, ["10.142.0.1"]);

    let published = eventually("the address is published", async || {
        hub.netbox.list(ADDRESSES, "address=10.142.0.2").await?.pop().context("it is not")
    })
    .await?;
    hub.describe(ADDRESSES, &published, &text(&published["description"]).replace("[cadastre polite] ", "")).await?;
    eventually("a record that has lost its first word is someone else's", async || {
        let recorded = scene.get(BALANCER_POOL, "edge").await?["status"]["netbox"]["recordedByOthers"].take();
        ensure!(recorded == json!(["10.142.0.0", "10.142.0.2-10.142.0.7"]), "{recorded}");
        Ok(())
    })
    .await?;

    program.kill();
    Manual::open("docs/guides/netbox.md", scene)?
        .replacing("nodecidrpool default", "nodecidrpool nodes")
        .run("Turning it off")
        .await?;
    scene.until_usage(NODE_POOL, "nodes", "ipv4", 1, 4).await
}

async fn many_addresses_travel_in_bulk_and_nothing_is_written_while_nothing_changes(scene: &mut Scene) -> Result<()> {
    let hub = Hub::of(scene).await?;
    scene.add_pool(&balancer_pool("edge", &["10.144.0.0/23"])).await?;
    let addresses: Vec<String> = (0..300).map(|number| format!("10.144.{}.{}", number / 256, number % 256)).collect();
    let reserve = async |address: &str| scene.create(&reservation(address, None)).await;
    stream::iter(&addresses).map(|address| reserve(address)).buffer_unordered(16).try_collect::<Vec<_>>().await?;
    // Outside every pool no one has looked for this, so NetBox rejects the request that has ours.
    hub.netbox.create(ADDRESSES, json!({"address": "10.139.0.1/24"})).await?;
    reserve("10.139.0.1").await?;

    let mut program = hub.program(scene, "bulk").await?.started()?;
    let lines = addresses.iter().map(|address| format!("{address}/32 reserved: reserved for no one (lb/edge)"));
    hub.until_published("bulk", &lines.chain(["10.144.0.0/23 active: range lb/edge".into()]).collect::<Vec<_>>())
        .await?;
    assert_eq!(hub.count(Call::is_write), 4, "the range, the rejected request, and two more");

    scene.delete("IPAllocation", "10.139.0.1").await?;
    scene.until_usage(BALANCER_POOL, "edge", "ipv4", 300, 512).await?;
    until_condition(scene, BALANCER_POOL, "edge", "Synced", &[]).await?;
    let version = scene.get(BALANCER_POOL, "edge").await?["metadata"]["resourceVersion"].clone();
    program.spawn()?;
    hub.let_passes_go_by().await?;
    assert_eq!(hub.count(Call::is_write), 4);
    assert_eq!(scene.get(BALANCER_POOL, "edge").await?["metadata"]["resourceVersion"], version);
    Ok(())
}
