//! Applying the documented reservation to a live cluster.

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Output, eventually};
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_two_tenants:
    the_documented_reservation_applies_for_the_present_owner_only,
    a_reservation_is_stored_in_the_form_that_older_versions_read,
    only_an_idle_claim_can_be_given_another_owner_by_hand,
}

const DNS: &str = "10.96.0.10";
const OWNER: &str = "service/kube-system/kube-dns";

fn documented(scene: &Scene) -> Result<Value> {
    Ok(serde_saphyr::from_str(&Manual::open("docs/guides/keeping-addresses.md", scene)?.block(
        "Reservations",
        "yaml",
        0,
    )?)?)
}

async fn apply(scene: &Scene, manifest: &Value, flags: &[&str]) -> Result<Output> {
    scene.kubectl(["apply", "-f", "-"]).args(flags).stdin(manifest.to_string()).output().await
}

async fn until_stored(scene: &Scene, address: &str, fields: Value) -> Result<Value> {
    eventually(&format!("the claim on {address} has {fields}"), async || {
        let spec = scene.get("IPAllocation", address).await?["spec"].take();
        ensure!(fields.as_object().into_iter().flatten().all(|(field, value)| spec[field] == *value), "{spec}");
        Ok(spec)
    })
    .await
}

async fn the_documented_reservation_applies_for_the_present_owner_only(scene: &Scene) -> Result<()> {
    scene.create(&service_at("kube-system/kube-dns", DNS)).await?;
    let live = scene.get("IPAllocation", DNS).await?;
    let mistyped = documented(scene)?.spec(json!({"owner": "service/kube-system/kube-dsn"}));
    for flags in [&["--server-side", "--force-conflicts"][..], &[]] {
        let refused = apply(scene, &mistyped, flags).await?;
        assert_says(&refused.stderr, &[&format!("{DNS} is or may be in use by {OWNER}"), "kubectl ipam whois"]);
    }
    assert_eq!(scene.get("IPAllocation", DNS).await?, live);

    // The second time, a replica has written the claim in between.
    for _ in 0..2 {
        let applied = apply(scene, &documented(scene)?, &["--server-side"]).await?;
        assert_eq!(applied.code, 0, "{applied:?}");
        until_stored(scene, DNS, json!({"origin": "Reserved", "reserved": true, "owner": OWNER})).await?;
    }
    let refused = apply(scene, &mistyped, &["--server-side", "--force-conflicts"]).await?;
    assert_says(&refused.stderr, &["is or may be in use"]);
    scene.delete("Service", "kube-system/kube-dns").await?;
    until_stored(scene, DNS, json!({"origin": "Reserved", "ownerSeen": null})).await?;
    assert_eq!(scene.born(&service("kube-system/kube-dns")).await?, [DNS]);

    // `release` names the command that ends the reservation alone.
    let advice = Ipam(scene.cluster.clone()).refused(&format!("release {DNS}"), &["end only"]).await?.stderr;
    let command = advice.split('`').find(|part| part.starts_with("kubectl patch")).context("it names no command")?;
    scene.run("sh").args(["-c", command]).ok().await?;
    scene.delete("Service", "kube-system/kube-dns").await?;
    scene.until_nothing_is_claimed().await
}

async fn a_reservation_is_stored_in_the_form_that_older_versions_read(scene: &Scene) -> Result<()> {
    scene.add_pool(&service_pool("kept", "10.96.75.0/28").spec(json!({"releasePolicy": "Never"}))).await?;
    let [used, held, released] = ["10.96.75.1", "10.96.75.2", "10.96.75.3"];
    for (name, address) in [("used", used), ("held", held), ("released", released)] {
        scene.create(&service_at(name, address)).await?;
        until_stored(scene, address, json!({"ownerSeen": true})).await?;
    }
    scene.delete("Service", "held").await?;
    scene.until_held(held).await?;
    for (name, address, form, force) in [
        ("used", used, json!({"reserved": true}), false),
        ("held", held, json!({"reserved": true}), false),
        ("released", released, json!({"origin": "Reserved"}), true),
    ] {
        let manifest = reservation(address, Some(&format!("service/default/{name}"))).spec(form);
        let applied = apply(scene, &manifest, &["--server-side", &format!("--force-conflicts={force}")]).await?;
        assert_eq!(applied.code, 0, "{applied:?}");
        until_stored(scene, address, json!({"origin": "Reserved", "heldSince": null})).await?;
    }
    Ipam(scene.cluster.clone()).done(&format!("release {held}"), &[]).await?;
    scene.until_claimed(&[used, released]).await
}

async fn only_an_idle_claim_can_be_given_another_owner_by_hand(scene: &Scene) -> Result<()> {
    let address = "10.96.76.1";
    let give_to = async |name: &str| {
        scene.patch("IPAllocation", address, &json!({"spec": {"owner": format!("service/default/{name}")}})).await
    };
    scene.create(&reservation(address, None)).await?;
    give_to("mistyped").await?;
    give_to("first").await?;
    eventually("a replica has seen the reservation", async || {
        ensure!(addresses(&scene.dry_run(&service("first")).await?) == [address]);
        Ok(())
    })
    .await?;
    assert_eq!(scene.born(&service("first")).await?, [address]);
    assert_says(&give_to("second").await.unwrap_err().message, &["in use by service/default/first"]);
    until_stored(scene, address, json!({"ownerSeen": true, "token": null})).await?;
    assert_eq!(give_to("second").await.unwrap_err().code, 403);
    let for_no_one = scene.patch("IPAllocation", address, &json!({"spec": {"owner": null}})).await;
    assert_eq!(for_no_one.unwrap_err().code, 403);

    scene.delete("Service", "first").await?;
    let given = eventually("the reservation is idle again", async || Ok(give_to("second").await?)).await?;
    assert_eq!(given["spec"]["owner"], "service/default/second");
    Ok(())
}
