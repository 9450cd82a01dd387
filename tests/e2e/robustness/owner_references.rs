//! A claim records its pod's workload, and the API server puts no limit on the fields of an ownerReference.

use anyhow::{Context, Result};
use cadastre_testkit::eventually;
use serde_json::{Value, json};

use super::{NODE, bind, placed_pod};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_a_node_for_pods:
    an_owner_reference_over_the_limits_is_refused,
    an_owner_reference_that_grew_before_the_binding_is_refused,
    an_owner_reference_that_grew_after_the_binding_is_not_copied_into_a_claim,
}

/// The most bytes that each field may have.
const LIMITS: [(&str, usize); 3] = [("name", 253), ("kind", 63), ("apiVersion", 317)];
const HUGE: usize = 1_000_000;
/// Far more than any claim or message needs, and far less than [`HUGE`].
const MODEST: usize = 4096;

/// A patch that gives a pod a controller, whose `field` has `length` bytes.
fn controlled_with(field: &str, length: usize) -> Value {
    let value = match field {
        "apiVersion" => format!("{}/{}", "a".repeat(length - 64), "v".repeat(63)),
        _ => "a".repeat(length),
    };
    let reference =
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
    json!({"metadata": {"ownerReferences": [reference.with(json!({field: value}))]}})
}

async fn an_owner_reference_over_the_limits_is_refused(scene: &Scene) -> Result<()> {
    scene.add_pool(&pod_pool("p", "10.211.0.0/24", "10.211.0.10-10.211.0.19")).await?;
    for (field, limit) in LIMITS {
        for pod in [placed_pod("db"), floating_pod("db")] {
            for length in [limit + 1, HUGE] {
                let created = scene.create(&pod.clone().with(controlled_with(field, length))).await;
                let Err(refusal) = created else {
                    panic!("a pod whose owner's {field} has {length} bytes was admitted")
                };
                assert!(refusal.message.len() < MODEST, "the message has {} bytes", refusal.message.len());
                assert_refused(Err::<(), _>(refusal), "Invalid", &["ownerReferences", &limit.to_string()]);
            }
        }
    }
    assert!(scene.claims().await?.is_empty());

    for (field, limit) in LIMITS {
        let pod = placed_pod(&field.to_lowercase()).with(controlled_with(field, limit));
        assert_eq!(scene.born(&pod).await?.len(), 1, "{field}");
    }
    Ok(())
}

async fn an_owner_reference_that_grew_before_the_binding_is_refused(scene: &Scene) -> Result<()> {
    scene.add_pool(&pod_pool("p", "10.211.1.0/24", "10.211.1.10")).await?;
    scene.create(&floating_pod("db")).await?;
    scene.patch("Pod", "db", &controlled_with("name", HUGE)).await?;
    let bound = bind(scene, &binding("db", NODE)).await;
    assert_refused(bound.map(|pod| addresses(&pod)), "Invalid", &["ownerReferences", "253"]);
    assert!(scene.claims().await?.is_empty());
    Ok(())
}

/// The webhook sees no update of a pod, so it cannot refuse this one. The address must still get its claim back.
async fn an_owner_reference_that_grew_after_the_binding_is_not_copied_into_a_claim(scene: &Scene) -> Result<()> {
    scene.add_pool(&pod_pool("p", "10.211.2.0/24", "10.211.2.10")).await?;
    scene.create(&placed_pod("db")).await?;
    scene.patch("Pod", "db", &controlled_with("name", HUGE)).await?;
    scene.delete("IPAllocation", "10.211.2.10").await?;

    let claim = eventually("the address is adopted", async || {
        scene.claims().await?.remove("10.211.2.10").context("it has no claim")
    });
    let claim = claim.await?;
    assert_eq!(claim["owner"], "pod/default/db");
    let size = claim.to_string().len();
    assert!(size < MODEST, "the claim has {size} bytes");
    Ok(())
}
