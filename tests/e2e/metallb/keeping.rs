//! Edits that ask for nothing leave the address where it is, and the two controllers come to rest.

use anyhow::Result;
use serde_json::json;

use super::*;
use crate::harness::scenarios;

scenarios! {
    #[ignore] on beside_metallb:
    the_address_survives_kubectl_replace,
    the_address_survives_server_side_apply_without_drift,
    the_address_survives_dropped_annotations,
    neither_controller_answers_the_others_writes,
}

async fn kubectl(scene: &Scene, line: &str, manifest: &Value) -> Result<String> {
    scene.kubectl(line.split(' ')).arg("--filename=-").stdin(manifest.to_string()).ok().await
}

/// Fails unless each version since `before` had its addresses in the status, in our annotation and in MetalLB's.
async fn assert_kept(scene: &Scene, before: &Value) -> Result<()> {
    until_shown(scene, text(&before["metadata"]["name"]), &given(before)).await?;
    let addresses = |service: &Value| (given(service), ingress(service), annotation(service, ITS_IPS).to_owned());
    let versions = versions_after(scene, before).await?;
    assert!(!versions.is_empty(), "the edit changed nothing");
    for version in versions {
        assert_eq!(addresses(&version), addresses(before), "{version}");
    }
    scene.until_claimed_outside(&given(before)).await
}

async fn the_address_survives_kubectl_replace(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.20.1-198.18.20.9", "2001:db8:20::1-2001:db8:20::9"]).await?;
    let before = create_at(scene, &dual_stack(balancer("web")), &["198.18.20.1", "2001:db8:20::1"]).await?;
    for port in [80, 8080] {
        kubectl(scene, "replace", &dual_stack(balancer_on("web", port))).await?;
        assert_kept(scene, &before).await?;
    }
    Ok(())
}

async fn the_address_survives_server_side_apply_without_drift(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.21.1-198.18.21.9"]).await?;
    kubectl(scene, "apply --server-side", &balancer("web").annotated(ITS_IPS, "198.18.21.5")).await?;
    let before = until_shown(scene, "web", &["198.18.21.5"]).await?;
    // The first of these gives up the annotation that the applier owned.
    for manifest in [balancer("web"), balancer_on("web", 8080).annotated("example.org/note", "new")] {
        kubectl(scene, "apply --server-side", &manifest).await?;
        assert_kept(scene, &before).await?;
        assert_eq!(kubectl(scene, "diff --server-side", &manifest).await?, "");
        let applied = scene.get("Service", "web").await?;
        kubectl(scene, "apply --server-side", &manifest).await?;
        assert_eq!(scene.get("Service", "web").await?, applied);
    }
    Ok(())
}

async fn the_address_survives_dropped_annotations(scene: &Scene) -> Result<()> {
    add_pools(scene, &["198.18.22.1-198.18.22.9"]).await?;
    let before = create_at(scene, &balancer("web"), &["198.18.22.1"]).await?;
    for annotations in [json!(null), json!({ITS_IPS: null}), json!({"ipam.cadastre.dev/load-balancer-ips": null})] {
        scene.patch("Service", "web", &json!({"metadata": {"annotations": annotations}})).await?;
        assert_kept(scene, &before).await?;
    }
    Ok(())
}

/// Makes both controllers work through what they have queued, since each deletion has MetalLB look at every Service.
async fn let_both_catch_up(scene: &Scene, claimed: &[&str]) -> Result<()> {
    for _ in 0..2 {
        until_shown(scene, "marker", &scene.born_outside(&balancer("marker")).await?).await?;
        scene.delete("Service", "marker").await?;
        scene.until_claimed_outside(claimed).await?;
    }
    Ok(())
}

async fn neither_controller_answers_the_others_writes(scene: &mut Scene) -> Result<()> {
    add_pools(scene, &["198.18.23.1-198.18.23.99", "2001:db8:23::1-2001:db8:23::9"]).await?;
    let six_first = dual_stack(balancer("six-first")).spec(json!({"ipFamilies": ["IPv6", "IPv4"]}));
    let old_prefix = balancer("old-prefix").annotated("metallb.universe.tf/loadBalancerIPs", "198.18.23.50");
    let mut claimed = Vec::new();
    for (service, addresses) in [
        (six_first, &["2001:db8:23::1", "198.18.23.1"][..]),
        (balancer_on("smtp", 25).asking("sharing-key", "mail"), &["198.18.23.2"]),
        (balancer_on("imap", 993).annotated("metallb.io/allow-shared-ip", "mail"), &["198.18.23.2"]),
        (old_prefix, &["198.18.23.50"]),
        (balancer("field").spec(json!({"loadBalancerIP": "198.18.23.51"})), &["198.18.23.51"]),
    ] {
        create_at(scene, &service, addresses).await?;
        claimed.extend(addresses);
    }
    claimed.dedup();
    let_both_catch_up(scene, &claimed).await?;
    // An empty patch leaves no new version, so ours are counted too.
    let state = async |scene: &Scene| {
        let patches = scene.requests(&[("resource", "services"), ("verb", "PATCH")]).await?;
        anyhow::Ok((scene.list("Service", "").await?, patches))
    };
    let at_rest = state(scene).await?;

    // Each of them looks at every Service again when it starts.
    scene.metallb.as_mut().unwrap().restart().await?;
    scene.cadastre.restart().await?;
    let_both_catch_up(scene, &claimed).await?;
    assert_eq!(state(scene).await?, at_rest);
    Ok(())
}
