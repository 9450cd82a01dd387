//! Moving in on a cluster whose addresses MetalLB has assigned.

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster, User};
use serde_json::json;

use super::*;
use crate::fixtures::{Ipam, Manual};
use crate::harness::stand_alone;

stand_alone! {
    #[ignore] no_service_changes_its_address_when_cadastre_takes_over,
    #[ignore] the_guide_leads_in_and_back_with_no_change_of_address,
}

const RANGES: [&str; 2] = ["198.18.50.1-198.18.50.20", "2001:db8:50::1-2001:db8:50::20"];

/// A cluster without Cadastre, on which MetalLB assigns [`RANGES`] from its pool [`POOL`].
struct LiveCluster {
    metallb: MetalLb,
    cluster: Cluster,
    /// As MetalLB left them. They have asked in each of its ways, and two share an address.
    services: Vec<Value>,
}

impl LiveCluster {
    async fn start() -> Result<Self> {
        let cluster = Cluster::start().await?;
        let metallb = MetalLb::start(&cluster).await?;
        metallb.set_pool(POOL, &RANGES, Assignment::Automatic).await?;
        let sharer = |name, port| balancer_on(name, port).annotated("metallb.io/allow-shared-ip", "mail");
        let mut services = Vec::new();
        for (service, addresses) in [
            (balancer("plain"), &["198.18.50.1"][..]),
            (dual_stack(balancer("dual")), &["198.18.50.2", "2001:db8:50::1"]),
            (balancer("by-pool").annotated("metallb.io/address-pool", POOL), &["198.18.50.3"]),
            (sharer("smtp", 25), &["198.18.50.4"]),
            (sharer("imap", 993), &["198.18.50.4"]),
            (balancer("by-annotation").annotated(ITS_IPS, "198.18.50.10"), &["198.18.50.10"]),
            (balancer("by-field").spec(json!({"loadBalancerIP": "198.18.50.11"})), &["198.18.50.11"]),
        ] {
            cluster.create(&service).await?;
            services.push(until_shown(&cluster, text(&service["metadata"]["name"]), addresses).await?);
        }
        Ok(Self { metallb, cluster, services })
    }

    /// Waits until each Service has its old addresses from us, and fails if its status ever showed others.
    async fn until_all_are_adopted(&self) -> Result<()> {
        for before in &self.services {
            let name = text(&before["metadata"]["name"]);
            eventually(&format!("{name} is adopted"), async || {
                let service = self.cluster.get("Service", name).await?;
                ensure!(given(&service) == ingress(before), "{service}");
                Ok(())
            })
            .await?;
        }
        let checks = self.services.iter().map(|before| assert_never_moved(&self.cluster, before));
        futures::future::try_join_all(checks).await.map(drop)
    }
}

async fn no_service_changes_its_address_when_cadastre_takes_over() -> Result<()> {
    let mut live = LiveCluster::start().await?;
    live.metallb.set_pool(POOL, &RANGES, Assignment::Manual).await?;
    let pool = json!({"ranges": RANGES, "delivery": "MetalLB"});
    let _cadastre =
        Cadastre::options().values(json!({"pools": {"loadBalancer": {POOL: pool}}})).start(&live.cluster).await?;
    live.until_all_are_adopted().await?;

    live.metallb.restart().await?;
    let new = given(&live.cluster.create(&balancer("new")).await?);
    until_shown(&live.cluster, "new", &new).await?;
    live.until_all_are_adopted().await
}

async fn the_guide_leads_in_and_back_with_no_change_of_address() -> Result<()> {
    let mut live = LiveCluster::start().await?;
    let observing = json!({"services": {"mode": "observe"}});
    let options = Cadastre::options().values(observing).flags(["--service-mode=observe"]);
    let _cadastre = options.start(&live.cluster).await?;
    let (guide, ipam) = (Manual::open("docs/guides/metallb.md", &live.cluster)?, Ipam(User::clone(&live.cluster)));

    assert_says(&guide.run("1. Preview").await?, &["kind: LoadBalancerIPPool", "delivery: MetalLB"]);
    guide.run("2. Import").await?;
    live.until_all_are_adopted().await?;
    ipam.refused("check", &["BalancerPoolAssigns"]).await?;
    guide.run("3. Stop MetalLB from assigning").await?;
    ipam.done("check", &["0 errors"]).await?;

    // What we export is a pool that MetalLB takes, and that keeps every Service where it is.
    let exported = ipam.done("export -o metallb", &["autoAssign: false"]).await?.stdout;
    live.cluster.kubectl(["apply", "-f", "-"]).stdin(exported).ok().await?;
    live.metallb.restart().await?;
    let ours = given(&live.cluster.create(&balancer("ours")).await?);
    live.services.push(until_shown(&live.cluster, "ours", &ours).await?);
    live.until_all_are_adopted().await?;

    guide.run("Going back").await?;
    eventually("new Services are left to MetalLB", async || {
        ensure!(given(&live.cluster.dry_run(&balancer("theirs")).await?).is_empty());
        Ok(())
    })
    .await?;
    live.cluster.create(&balancer("theirs")).await?;
    until_shown(&live.cluster, "theirs", &["198.18.50.6"]).await?;
    live.until_all_are_adopted().await
}
