//! A NetBox that cannot be used.

use cadastre_testkit::Port;
use cadastre_testkit::netbox::Fault;

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on with_netbox:
    each_failure_shows_on_the_pool_and_admission_goes_on,
    a_draw_that_fails_is_reported_until_one_succeeds,
}

async fn each_failure_shows_on_the_pool_and_admission_goes_on(scene: &mut Scene) -> Result<()> {
    let hub = Hub::of(scene).await?;
    hub.add_parent("10.150.0.0/16").await?;
    scene.add_pool(&growing(BALANCER_POOL, "edge", "10.150.0.0/16", 24)).await?;
    let mut program = hub.program(scene, "failing").await?.with(["--timeout=2s"]);
    program.spawn_logging("trace")?;
    until_has(scene, BALANCER_POOL, "edge", &["10.150.0.0/24"], 256).await?;
    let mut said = String::new();
    let mut expect = async |program: &Program, reason: &str, words: &[&str]| {
        said += &until_condition(scene, BALANCER_POOL, "edge", reason, words).await?;
        assert_eq!(scene.born_outside(&balancer(&format!("web-{}", fastrand::u32(..)))).await?.len(), 1);
        eventually("the metrics agree", async || {
            let metrics = program.metrics().await?;
            let trouble = metrics.get("cadastre_netbox_pool_trouble", &[("kind", "lb"), ("reason", reason)]);
            let wanted = if reason == "Synced" { (Some(1.0), None) } else { (Some(0.0), Some(1.0)) };
            ensure!((metrics.get("cadastre_netbox_up", &[]), trouble) == wanted, "{}", metrics.text);
            Ok(())
        })
        .await
    };

    for (fault, reason, words) in [
        (Fault::DropRequest, "Unreachable", "cannot reach NetBox"),
        (Fault::Fail(500), "Failing", "500 Internal Server Error"),
        (Fault::Fail(302), "Failing", "no redirect is followed"),
        (Fault::Fail(200), "Failing", "not from NetBox's API"),
        (Fault::Hold, "Slow", "did not answer within 2s"),
    ] {
        hub.proxy.inject(move |_| Some(fault));
        expect(&program, reason, &[words]).await?;
    }
    hub.proxy.heal();
    for (token, words) in [
        ("nbt_wrong.wrong", "Invalid v2 token"),
        ("", "holds no token"),
        (&hub.netbox.read_only_token, "POST /api/ipam/ip-addresses/"),
    ] {
        std::fs::write(&program.token_file, token)?;
        expect(&program, "TokenRefused", &[words]).await?;
    }
    std::fs::write(&program.token_file, format!("\u{feff}Bearer {}\r\n", hub.netbox.token))?;
    expect(&program, "Synced", &[]).await?;
    program.kill();

    let closed = Port::reserve()?;
    let refused =
        hub.program(scene, "failing").await?.with([format!("--url=http://{}", closed.address())]).started()?;
    expect(&refused, "Unreachable", &["refused"]).await?;
    drop(refused);
    let other = Proxy::start(&hub.netbox).await?;
    let mistrustful = hub.program(scene, "failing").await?.with([format!("--url={}", other.url())]).started()?;
    expect(&mistrustful, "Untrusted", &["netbox.caBundle"]).await?;
    assert_eq!(other.calls(), []);

    let (log, secret) = (program.log(), hub.netbox.token.rsplit('.').next().unwrap());
    assert_says(&log, &["TRACE", "Bearer nbt_"]);
    assert!(!log.contains(secret) && !said.contains(secret));
    until_has(scene, BALANCER_POOL, "edge", &["10.150.0.0/24"], 256).await.map(drop)
}

async fn a_draw_that_fails_is_reported_until_one_succeeds(scene: &mut Scene) -> Result<()> {
    let hub = Hub::of(scene).await?;
    hub.add_parent("10.151.0.0/16").await?;
    let field = json!({"name": "ticket", "type": "text", "required": true, "object_types": ["ipam.prefix"]});
    let field = hub.netbox.create("extras/custom-fields", field).await?;
    scene.add_pool(&growing(BALANCER_POOL, "edge", "10.151.0.0/16", 24)).await?;
    let program = hub.program(scene, "rejected").await?.started()?;
    until_condition(scene, BALANCER_POOL, "edge", "Rejected", &["ticket", "have a default"]).await?;
    // The cluster's own ServiceCIDR lies in this parent, and has no pool that could show why it is not recorded.
    let ticket = json!({"prefix": "10.96.0.0/13", "custom_fields": {"ticket": "1"}});
    let around = hub.netbox.create(PREFIXES, ticket).await?;
    scene.add_pool(&growing(BALANCER_POOL, "fenced", "10.96.0.0/13", 24)).await?;
    until_condition(scene, BALANCER_POOL, "fenced", "Rejected", &["record of 10.96.0.0/16", "ticket"]).await?;
    scene.delete(BALANCER_POOL, "fenced").await?;
    hub.delete(PREFIXES, &around).await?;
    hub.delete("extras/custom-fields", &field).await?;
    until_has(scene, BALANCER_POOL, "edge", &["10.151.0.0/24"], 256).await?;
    until_condition(scene, BALANCER_POOL, "edge", "Synced", &[]).await?;

    hub.proxy.inject(|_| Some(Fault::RemoveETag));
    scene.add_pool(&growing(BALANCER_POOL, "unguarded", "10.151.0.0/16", 24)).await?;
    until_condition(scene, BALANCER_POOL, "unguarded", "Failing", &["has no ETag"]).await?;
    hub.proxy.heal();
    until_has(scene, BALANCER_POOL, "unguarded", &["10.151.1.0/24"], 256).await?;

    // While the program waits to see whether such a draw lands, its looks at NetBox succeed.
    hub.proxy.inject(|call| call.is_draw().then_some(Fault::Fail(504)));
    scene.add_pool(&growing(BALANCER_POOL, "slow", "10.151.0.0/16", 24)).await?;
    until_condition(scene, BALANCER_POOL, "slow", "Slow", &[]).await?;
    hub.let_passes_go_by().await?;
    assert_eq!(program.metrics().await?.get("cadastre_netbox_pool_trouble", &[("pool", "slow")]), Some(1.0));
    Ok(())
}
