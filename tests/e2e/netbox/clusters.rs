//! Two control planes on one NetBox.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cadastre_testkit::netbox::Fault;
use tokio::sync::Notify;

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on with_another_netbox:
    two_clusters_draw_disjoint_ranges_under_kills_and_lost_replies_and_leave_none_over,
    a_rebuilt_cluster_gets_its_ranges_back_and_one_that_still_runs_notices,
}

const PARENT: &str = "10.160.0.0/16";
/// With a threshold of a half and four addresses to a range, these need exactly five ranges.
const SERVICES: usize = 9;
const RANGES_NEEDED: usize = 5;

async fn second_cluster() -> Result<Scene> {
    Scene::start_with(Cluster::options(), cadastre()).await
}

/// Fills the pool, and returns its ranges once it needs no more.
async fn fill(scene: &Scene) -> Result<Vec<String>> {
    scene.create(&growing(BALANCER_POOL, "edge", PARENT, 30)).await?;
    for number in 0..SERVICES {
        let name = format!("web-{number}");
        eventually("the Service is admitted", async || Ok(scene.create(&balancer(&name)).await?)).await?;
        scene.until_given(&name).await?;
    }
    eventually("the pool has grown enough", async || {
        let pool = scene.get(BALANCER_POOL, "edge").await?;
        ensure!(drawn_by(&pool).len() >= RANGES_NEEDED, "{}", pool["status"]);
        Ok(drawn_by(&pool).into_iter().map(Into::into).collect())
    })
    .await
}

fn faults(writing: Arc<Notify>) -> impl FnMut(&Call) -> Option<Fault> + Send {
    move |call| {
        if call.is_write() && fastrand::bool() {
            writing.notify_one();
        }
        match fastrand::u8(..100) {
            0..35 if call.is_write() => Some(Fault::DropReply),
            35..40 if call.is_write() => Some(Fault::DropRequest),
            0 => Some(Fault::DropReply),
            _ => None,
        }
    }
}

/// Kills fall at any time, and more often while a write is on its way, which is when they can do harm.
async fn kill_at_random(programs: &mut [Program], writing: &Notify, kills: &mut usize) -> Result<()> {
    let mut random = fastrand::Rng::new();
    loop {
        tokio::time::timeout(Duration::from_millis(random.u64(500..4000)), writing.notified()).await.ok();
        programs[random.usize(..programs.len())].spawn()?;
        *kills += 1;
    }
}

async fn two_clusters_draw_disjoint_ranges_under_kills_and_lost_replies_and_leave_none_over(
    east: &mut Scene,
) -> Result<()> {
    let (hub, west) = (Hub::of(east).await?, second_cluster().await?);
    hub.add_parent(PARENT).await?;
    let (writing, mut programs, mut kills) = (Arc::new(Notify::new()), Vec::new(), 0);
    for (scene, name) in [(&*east, "east"), (&*east, "east"), (&west, "west"), (&west, "west")] {
        programs.push(hub.program(scene, name).await?.with(["--timeout=2s", "--interval=3s"]).started()?);
    }
    hub.proxy.inject(faults(writing.clone()));
    let (of_east, of_west) = tokio::select! {
        filled = async { tokio::try_join!(fill(east), fill(&west)) } => filled?,
        failed = kill_at_random(&mut programs, &writing, &mut kills) => return failed,
    };
    hub.proxy.heal();
    eprintln!("{kills} kills, and {} draws sent.", hub.count(Call::is_draw));
    let all: BTreeSet<&String> = of_east.iter().chain(&of_west).collect();
    assert_eq!((of_east.len(), of_west.len(), all.len()), (RANGES_NEEDED, RANGES_NEEDED, 2 * RANGES_NEEDED));
    eventually("NetBox has these ranges under their clusters' names, and no other", async || {
        let drawn = hub.drawn_from(PARENT).await?;
        for (name, ranges) in [("east", &of_east), ("west", &of_west)] {
            let marked = drawn
                .iter()
                .filter(|it| text(&it["description"]).starts_with(&format!("[cadastre {name}] drawn lb/edge ")));
            ensure!(marked.map(|it| text(&it["prefix"])).eq(ranges), "{name} has {ranges:?}, and NetBox {drawn:?}");
        }
        let published = hub.netbox.list(ADDRESSES, &format!("parent={PARENT}&fields=id")).await?.len();
        ensure!(
            drawn.len() == all.len() && published == 2 * SERVICES,
            "{} ranges and {published} addresses",
            drawn.len()
        );
        Ok(())
    })
    .await?;

    hub.proxy.inject(faults(writing.clone()));
    let emptied = async {
        for scene in [&*east, &west] {
            scene.delete(BALANCER_POOL, "edge").await?;
            for number in 0..SERVICES {
                scene.delete("Service", &format!("web-{number}")).await?;
            }
        }
        hub.until_drawn_from(PARENT, &[]).await?;
        hub.until_published("east", &[""; 0]).await?;
        hub.until_published("west", &[""; 0]).await
    };
    tokio::select! {
        emptied = emptied => emptied,
        failed = kill_at_random(&mut programs, &writing, &mut kills) => failed,
    }
}

async fn a_rebuilt_cluster_gets_its_ranges_back_and_one_that_still_runs_notices(old: &mut Scene) -> Result<()> {
    let (hub, new, parent) = (Hub::of(old).await?, second_cluster().await?, "10.161.0.0/16");
    hub.add_parent(parent).await?;
    let mut first = hub.program(old, "phoenix").await?.started()?;
    for (name, range) in [("applied", "10.161.0.0/28"), ("imported", "10.161.0.16/28")] {
        old.add_pool(&growing(BALANCER_POOL, name, parent, 28)).await?;
        until_has(old, BALANCER_POOL, name, &[range], 16).await?;
    }
    let web = balancer("web").asking("load-balancer-pool", "imported");
    old.create(&web.clone().asking("load-balancer-ips", "10.161.0.21")).await?;
    let export = Ipam(old.cluster.clone()).done("export imported", &["10.161.0.16/28"]).await?.stdout;
    first.kill();

    // An import needs no NetBox.
    let ipam = Ipam(new.cluster.clone());
    ipam.fed(export.clone(), "import -f -", 0, &["imported created"]).await?;
    until_has(&new, BALANCER_POOL, "imported", &["10.161.0.16/28"], 16).await?;
    assert_eq!(new.born_outside(&web).await?, ["10.161.0.21"]);
    let second = hub.program(&new, "phoenix").await?.started()?;
    until_condition(&new, BALANCER_POOL, "imported", "Synced", &[]).await?;
    ipam.fed(export, "import -f -", 0, &["imported unchanged"]).await?;
    hub.let_passes_go_by().await?;
    assert_eq!(
        second.metrics().await?.get("cadastre_netbox_ranges", &[("pool", "applied"), ("state", "awaiting-pool")]),
        Some(1.0)
    );
    new.add_pool(&growing(BALANCER_POOL, "applied", parent, 28)).await?;
    until_has(&new, BALANCER_POOL, "applied", &["10.161.0.0/28"], 16).await?;
    hub.until_published("phoenix", &["10.161.0.21/32 active: in-use service/default/web (lb/imported)"]).await?;
    assert_eq!(hub.count(Call::is_draw), 2);

    let writes = hub.count(Call::is_write);
    old.create(&balancer("only-in-the-old")).await?;
    first.spawn()?;
    until_condition(old, BALANCER_POOL, "applied", "NameInUse", &["another cluster that is named phoenix"]).await?;
    hub.let_passes_go_by().await?;
    assert_eq!(hub.count(Call::is_write), writes);

    // Two clusters of one name that draw nothing notice each other by what they publish.
    drop((first, second));
    for scene in [&*old, &new] {
        for pool in ["applied", "imported"] {
            scene.patch(BALANCER_POOL, pool, &json!({"spec": {"disabled": true}})).await?;
        }
    }
    old.add_pool(&balancer_pool("of-old", &["10.162.0.0/28"])).await?;
    let first = hub.program(old, "twins").await?.started()?;
    eventually("the old cluster has recorded its range", async || {
        hub.netbox.list(PREFIXES, "prefix=10.162.0.0/28").await?.pop().context("it has not")
    })
    .await?;
    new.add_pool(&balancer_pool("of-new", &["10.162.1.0/28"])).await?;
    let second = hub.program(&new, "twins").await?.started()?;
    until_condition(old, BALANCER_POOL, "of-old", "NameInUse", &["named twins"]).await?;
    assert_eq!(hub.netbox.list(PREFIXES, "within=10.162.0.0/16").await?.len(), 2);

    // And by what they draw, so that a later pool of the same name does not take a range that is in use.
    drop((first, second));
    for (scene, pool) in [(&*old, "of-old"), (&new, "of-new")] {
        scene.delete(BALANCER_POOL, pool).await?;
    }
    hub.add_parent("10.163.0.0/16").await?;
    let _first = hub.program(old, "drawers").await?.with(["--publish=false"]).started()?;
    until_condition(old, BALANCER_POOL, "applied", "RangeMissing", &[]).await?;
    let _second = hub.program(&new, "drawers").await?.with(["--publish=false"]).started()?;
    let pool = growing(BALANCER_POOL, "both", "10.163.0.0/16", 28);
    new.add_pool(&pool).await?;
    until_has(&new, BALANCER_POOL, "both", &["10.163.0.0/28"], 16).await?;
    old.add_pool(&pool).await?;
    until_condition(old, BALANCER_POOL, "both", "NameInUse", &["named drawers has recorded 10.163.0.0/28"]).await?;
    assert_eq!(drawn_by(&old.get(BALANCER_POOL, "both").await?), [""; 0]);
    Ok(())
}
