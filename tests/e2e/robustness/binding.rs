//! A pod that changes between the webhook's read and its binding.
//!
//! The webhook watches only pods with the floating-ip label. One that was bound with an address and without the label
//! would be invisible, and its address could be given again.

use anyhow::Result;
use cadastre_testkit::Refusal;
use cadastre_testkit::proxy::{Fault, Proxy, Verb};
use serde_json::{Value, json};

use super::{NODE, bind};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on super::with_a_node_for_pods:
    a_pod_that_loses_its_label_while_it_is_being_bound_gets_no_address,
    a_pod_that_is_edited_while_it_is_being_bound_is_served_on_the_next_try,
    a_binding_for_an_older_version_of_the_pod_claims_nothing,
}

/// Binds the pod `db`, and patches it after the webhook has read it and before the webhook answers.
async fn bind_during_edit(scene: &Scene, proxy: &Proxy, patch: &Value) -> Result<Result<Value, Refusal>> {
    proxy.forget_calls();
    proxy.inject(Fault::Hold, |call| call.is(Verb::Write, "ipallocations"));
    let edit = async {
        proxy.until_called(Verb::Write, "ipallocations").await?;
        scene.patch("Pod", "db", patch).await?;
        proxy.heal();
        anyhow::Ok(())
    };
    let binding = binding("db", NODE);
    let (bound, edited) = tokio::join!(bind(scene, &binding), edit);
    edited.map(|()| bound)
}

async fn a_pod_that_loses_its_label_while_it_is_being_bound_gets_no_address(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    scene.add_pool(&pod_pool("p", "10.210.0.0/24", "10.210.0.10")).await?;
    scene.create(&floating_pod("db")).await?;

    let unlabel = json!({"metadata": {"labels": {"ipam.cadastre.dev/floating-ip": null}}});
    let outcome = bind_during_edit(scene, &proxy, &unlabel).await?;
    let given = addresses(&scene.get("Pod", "db").await?);
    assert!(given.is_empty(), "a pod without the label has {given:?}");
    assert_eq!(outcome.unwrap_err().reason, "Conflict");

    let retried = bind(scene, &binding("db", NODE)).await?;
    assert_eq!(retried["spec"]["nodeName"], NODE);
    assert!(addresses(&retried).is_empty(), "{retried}");
    scene.until_nothing_is_claimed().await
}

async fn a_pod_that_is_edited_while_it_is_being_bound_is_served_on_the_next_try(scene: &mut Scene) -> Result<()> {
    let proxy = scene.restart_behind_a_proxy().await?;
    // With one address, the next try succeeds only if the first one has wasted nothing.
    scene.add_pool(&pod_pool("p", "10.210.1.0/24", "10.210.1.10")).await?;
    scene.create(&floating_pod("db")).await?;

    let outcome = bind_during_edit(scene, &proxy, &json!({}).labelled("team", "a")).await?;
    assert_eq!(outcome.map(|pod| addresses(&pod)).map_err(|refusal| refusal.reason), Err("Conflict".to_owned()));
    assert_eq!(addresses(&bind(scene, &binding("db", NODE)).await?), ["10.210.1.10"]);
    scene.until_claimed(&["10.210.1.10"]).await
}

async fn a_binding_for_an_older_version_of_the_pod_claims_nothing(scene: &Scene) -> Result<()> {
    scene.add_pool(&pod_pool("p", "10.210.2.0/24", "10.210.2.10")).await?;
    let older = scene.create(&floating_pod("db")).await?;
    let current = scene.patch("Pod", "db", &json!({}).labelled("team", "a")).await?;
    let binding_for = |pod: &Value| {
        binding("db", NODE).with(json!({"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}}))
    };

    let refusal = bind(scene, &binding_for(&older)).await.unwrap_err();
    assert!(scene.claims().await?.is_empty(), "a claim is left after: {}", refusal.message);
    assert_eq!(addresses(&bind(scene, &binding_for(&current)).await?), ["10.210.2.10"]);
    Ok(())
}
