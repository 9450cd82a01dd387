//! Edits of pools.

use futures::future::try_join_all;

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    a_pool_is_created_edited_and_drained,
    concurrent_edits_all_land,
}

async fn a_pool_is_created_edited_and_drained(scene: &mut Scene) -> Result<()> {
    let (ipam, viewer) = (Ipam::editor(scene).await?, Ipam::viewer(scene).await?);
    let spec = async |kind, name| anyhow::Ok(scene.get(kind, name).await?["spec"].take());
    let create = "create service-pool a --range 10.96.22.120/29 --namespace-selector team=a --hold-for 0";
    ipam.done(&format!("{create} --dry-run -o yaml"), &["kind: ServiceIPPool", "- 10.96.22.120/29"]).await?;
    viewer.done(&format!("{create} --dry-run=client"), &["created (dry run)"]).await?;
    viewer.refused(create, &["permission denied", "cadastre-editor"]).await?;
    ipam.done(create, &["serviceippool.ipam.cadastre.dev/a created"]).await?;
    ipam.refused(create, &["ServiceIPPool a already exists"]).await?;
    ipam.refused("create service-pool b --range 10.96.22.0/24", &["overlaps ServiceIPPool a"]).await?;
    for (range, cause) in
        [("10.0.0.7/24", "host bits"), ("010.0.0.1", "leading zero"), ("10.0.0.9-10.0.0.1", "backwards")]
    {
        ipam.fed("", &format!("add-range a {range}"), 2, &[cause]).await?;
    }
    scene.ready_condition(SERVICE_POOL, "a").await?;
    scene.create(&service_at("shop/web", "10.96.22.121")).await?;

    ipam.done("add-range a 10.96.22.128~10.96.22.135", &["now has 10.96.22.128/29"]).await?;
    ipam.done("add-range a 10.96.22.130", &["unchanged"]).await?;
    ipam.done("remove-range a 10.96.22.122 --dry-run -o yaml", &["- 10.96.22.123-10.96.22.127"]).await?;
    ipam.done("remove-range a 10.96.22.124-10.96.22.125", &["no longer has"]).await?;
    ipam.refused("remove-range a 10.96.22.120/30", &["10.96.22.121 (in use by service/shop/web)"]).await?;
    ipam.refused("add-range a 10.96.22.121 --exclude", &["in use by service/shop/web"]).await?;
    ipam.refused("remove-range a 10.96.7.0/24", &["has no part of 10.96.7.0/24"]).await?;
    assert_eq!(
        spec(SERVICE_POOL, "a").await?["ranges"],
        json!(["10.96.22.120/30", "10.96.22.126/31", "10.96.22.128/29"])
    );

    ipam.done("disable a", &["disabled"]).await?;
    scene.until_reason(SERVICE_POOL, "a", "Disabled", &[]).await?;
    ipam.done("enable a", &["enabled"]).await?;
    scene.until_reason(SERVICE_POOL, "a", "Ready", &[]).await?;

    ipam.done("create node-pool a --cidr 10.242.0.0/22 --node-selector zone=x --node-selector metadata.name=n", &[])
        .await?;
    ipam.refused("disable a", &["several pools are named a", "nodecidrpool/a"]).await?;
    ipam.refused("add-range node/a FD00:0244:0000::/48", &["--block-size"]).await?;
    ipam.done("add-range node/a FD00:0244:0000::/48 --block-size 64", &["fd00:244::/48"]).await?;
    ipam.done("remove-range node/a 10.242.0.128/25", &[]).await?;
    scene.ready_condition(NODE_POOL, "a").await?;
    assert_eq!(scene.born(&node("n")).await?, ["10.242.1.0/24", "fd00:244::/64"]);

    ipam.done("create pod-pool p --subnet 10.32.0.0/24 --gateway 10.32.0.1 --vlan 3 --delivery calico", &[]).await?;
    ipam.done("remove-range p 10.32.0.128/25", &[]).await?;
    ipam.refused("add-range p 10.32.1.0/28", &["outside subnet 10.32.0.0/24"]).await?;
    let expected = json!({"subnet": "10.32.0.0/24", "ranges": ["10.32.0.0/25"], "gateway": "10.32.0.1", "vlan": 3, "delivery": "Calico"});
    assert_eq!(spec(POD_POOL, "p").await?, expected);

    ipam.done("delete service/a --dry-run", &["deleted (dry run)"]).await?;
    assert!(scene.get(SERVICE_POOL, "a").await?["metadata"]["deletionTimestamp"].is_null());
    ipam.done("delete service/a", &["drains", "1 holder"]).await?;
    scene.until_reason(SERVICE_POOL, "a", "Draining", &["service/shop/web"]).await?;
    scene.delete("Service", "shop/web").await?;
    scene.until_gone(SERVICE_POOL, "a").await
}

async fn concurrent_edits_all_land(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::editor(scene).await?;
    scene.add_pool(&service_pool("a", "10.96.31.0/24").annotated("argocd.argoproj.io/tracking-id", "app")).await?;
    let lines: Vec<_> = (32..40).map(|third| format!("add-range a 10.96.{third}.0/24")).collect();
    try_join_all(lines.iter().map(|line| ipam.done(line, &["Warning: ServiceIPPool a is managed by Argo CD"]))).await?;
    scene.until_usage(SERVICE_POOL, "a", "ipv4", 0, 9 * 256).await
}
