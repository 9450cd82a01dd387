//! Giving tenants pools in a cluster whose ClusterIPs lie scattered already.

use anyhow::Result;
use cadastre_testkit::User;

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_tenants:
    pools_are_cut_around_old_services_which_keep_their_addresses,
}

async fn pools_are_cut_around_old_services_which_keep_their_addresses(scene: &mut Scene) -> Result<()> {
    scene.start_afresh().await?;
    let ((alpha, beta), admin) = (tenants(scene).await?, Ipam(User::clone(scene)));
    let old = [(&alpha, service_at("alpha/old", "10.96.200.7")), (&beta, service_at("beta/old", "10.96.1.7"))];
    for (user, service) in &old {
        user.create(service).await?;
    }
    let create = "create service-pool of-alpha --size /24 --namespace-selector kubernetes.io/metadata.name=alpha";
    admin
        .done(&format!("{create} --quota 9 --max-hold 30d --description NET-112"), &["created with 10.96.2.0/24"])
        .await?;
    admin
        .done("add-range of-alpha --size 24 --within 10.96.0.0/23", &["has the fewest: 1", "now has 10.96.1.0/24"])
        .await?;
    admin.refused("add-range of-alpha --size /24 --within 10.96.0.0/23", &["no /24 is left"]).await?;
    admin.done("describe of-alpha", &["NET-112", "9 for each namespace", "Max hold: 30d"]).await?;
    until_all_replicas(scene, "cadastre_pool_capacity", "of-alpha", 512.0).await?;

    let words = [
        "note: Bystander",
        "service/beta/old",
        "note: OutsideItsPools",
        "service/alpha/old",
        "0 errors",
        "reserve --bystanders",
    ];
    admin.done("check", &words).await?;
    admin
        .done("reserve --bystanders -n beta --dry-run", &["10.96.1.7 reserved for service/beta/old (dry run)"])
        .await?;
    admin
        .done("reserve --bystanders", &["10.96.1.7 reserved for service/beta/old", "10.96.200.7 reserved for"])
        .await?;
    assert!(!admin.done("check", &[]).await?.stdout.contains("/old"));
    for (user, service) in &old {
        user.kubectl(["replace", "--force", "-f", "-"]).stdin(service.to_string()).ok().await?;
    }
    admin.done("reserve --bystanders", &["Every Service has an address that it could be given again"]).await.map(drop)
}
