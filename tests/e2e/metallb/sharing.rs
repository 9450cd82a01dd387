//! MetalLB serves the Services that we let share an address, and we refuse those that it would not.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on beside_metallb:
    services_share_an_address_by_our_key_and_by_its_keys,
    a_port_clash_is_refused_and_disturbs_nobody,
    local_traffic_shares_only_with_one_selector,
    a_service_that_gains_a_key_can_be_joined,
}

const OUR_KEY: &str = "ipam.cadastre.dev/sharing-key";
const KEYS: [&str; 3] = [OUR_KEY, "metallb.io/allow-shared-ip", "metallb.universe.tf/allow-shared-ip"];

fn sharer(name: &str, port: u32) -> Value {
    balancer_on(name, port).annotated(OUR_KEY, "mail")
}

async fn services_share_an_address_by_our_key_and_by_its_keys(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.10.1-198.18.10.9", "2001:db8:10::1-2001:db8:10::9"]).await?;
    let shared = ["198.18.10.1", "2001:db8:10::1"];
    let mut sharers = Vec::new();
    for (port, key) in (1..).zip([KEYS, KEYS].concat()) {
        let service = dual_stack(balancer_on(&format!("port-{port}"), port)).annotated(key, "mail");
        sharers.push(create_at(scene, &service, &shared).await?);
    }
    create_at(scene, &balancer("other").annotated(KEYS[1], "web"), &["198.18.10.2"]).await?;
    scene.delete("Service", "other").await?;

    let last = sharers.pop().unwrap();
    for sharer in sharers {
        scene.delete("Service", text(&sharer["metadata"]["name"])).await?;
    }
    scene.until_claimed_outside(&shared).await?;
    assert_never_moved(scene, &last).await?;
    scene.delete("Service", text(&last["metadata"]["name"])).await?;
    scene.until_nothing_is_claimed().await
}

async fn a_port_clash_is_refused_and_disturbs_nobody(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.11.1-198.18.11.9"]).await?;
    let smtp = create_at(scene, &sharer("smtp", 25), &["198.18.11.1"]).await?;
    let imap = create_at(scene, &sharer("imap", 993), &["198.18.11.1"]).await?;
    let clash = ["service/default/smtp", "25", "198.18.11.1"];
    for key in KEYS {
        assert_refused(scene.create(&balancer_on("rival", 25).annotated(key, "mail")).await, "CannotShare", &clash);
    }
    let onto_its_port = json!({"spec": {"ports": [{"port": 25}]}});
    assert_refused(scene.patch("Service", "imap", &onto_its_port).await, "CannotShare", &clash);

    let udp = sharer("udp", 25).spec(json!({"ports": [{"port": 25, "protocol": "UDP"}]}));
    create_at(scene, &udp, &["198.18.11.1"]).await?;
    assert_never_moved(scene, &smtp).await?;
    assert_never_moved(scene, &imap).await
}

async fn local_traffic_shares_only_with_one_selector(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.12.1-198.18.12.9"]).await?;
    let local =
        |name, port, app| sharer(name, port).spec(json!({"externalTrafficPolicy": "Local", "selector": {"app": app}}));
    create_at(scene, &local("smtp", 25, "mail"), &["198.18.12.1"]).await?;
    create_at(scene, &local("imap", 993, "mail"), &["198.18.12.1"]).await?;
    for other in [local("web", 80, "web"), sharer("web", 80)] {
        assert_refused(scene.create(&other).await, "CannotShare", &["externalTrafficPolicy"]);
    }
    Ok(())
}

async fn a_service_that_gains_a_key_can_be_joined(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.13.1-198.18.13.9"]).await?;
    let smtp = create_at(scene, &balancer_on("smtp", 25), &["198.18.13.1"]).await?;
    scene.patch("Service", "smtp", &json!({}).annotated(OUR_KEY, "mail")).await?;
    // No one can join until Cadastre has seen that the edit was stored.
    eventually("the address can be joined", async || Ok(scene.dry_run(&sharer("imap", 993)).await?)).await?;
    let imap = create_at(scene, &sharer("imap", 993), &["198.18.13.1"]).await?;

    // MetalLB would take the address from a sharer whose key is gone.
    let keyless = json!({"metadata": {"annotations": {OUR_KEY: null}}});
    assert_refused(scene.patch("Service", "smtp", &keyless).await, "CannotShare", &["service/default/imap"]);
    assert_never_moved(scene, &smtp).await?;
    assert_never_moved(scene, &imap).await
}
