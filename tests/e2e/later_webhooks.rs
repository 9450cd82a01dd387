//! Another program's mutating webhook, whose configuration sorts after ours and so runs later.

use anyhow::{Result, ensure};
use axum::Json;
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_testkit::{Port, eventually};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    what_a_later_webhook_changes_still_chooses_the_pool,
}

/// The annotation that says what the other webhook is to merge into the object.
const CHANGE: &str = "example.com/change";

async fn mutate(Json(review): Json<Value>) -> Json<Value> {
    let object = &review["request"]["object"];
    let changed = object.clone().with(serde_json::from_str(annotation(object, CHANGE)).unwrap_or(json!({})));
    let patch = BASE64_STANDARD.encode(json_patch::diff(object, &changed).to_string());
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

/// It borrows Cadastre's certificate, which names the loopback address.
async fn start_the_other_webhook(scene: &Scene, port: &Port) -> Result<JoinSet<std::io::Result<()>>> {
    let secret = scene.get("Secret", "ipam-system/cadastre-tls").await?["data"].take();
    let [chain, key] = ["tls.crt", "tls.key"].map(|name| BASE64_STANDARD.decode(text(&secret[name])).unwrap());
    let server = axum_server::bind_rustls(port.address(), RustlsConfig::from_pem(chain, key).await?);
    let mut task = JoinSet::new();
    task.spawn(server.serve(axum::Router::new().fallback(mutate).into_make_service()));
    let hook = json!({
        "name": "policy.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "clientConfig": {"url": format!("https://{}", port.address()), "caBundle": secret["ca.crt"]},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes", "services"], "operations": ["CREATE"]}],
    });
    let configuration = object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "policy");
    scene.create(&configuration.with(json!({"webhooks": [hook]}))).await?;
    Ok(task)
}

async fn what_a_later_webhook_changes_still_chooses_the_pool(scene: &Scene) -> Result<()> {
    let port = Port::reserve()?;
    let _other = start_the_other_webhook(scene, &port).await?;
    let gold = json!({"matchExpressions": [{"key": "gold", "operator": "Exists"}]});
    scene.add_pool(&pool(SERVICE_POOL, "any", json!({"ranges": ["10.96.74.0/28", "fd00:96::7400/124"]}))).await?;
    scene
        .add_pool(&service_pool("gold", "10.96.75.0/28").spec(json!({"serviceSelector": gold, "priority": 1})))
        .await?;
    scene.add_pool(&node_pool("any", "10.74.0.0/22", 24)).await?;
    scene
        .add_pool(&node_pool("gold", "10.75.0.0/22", 24).spec(json!({"nodeSelector": {"nodeSelectorTerms": [gold]}})))
        .await?;
    let later = |object: Value, change: Value| object.annotated(CHANGE, &change.to_string());
    let label = |key: &str| json!({}).labelled(key, "");
    eventually("the API server calls the other webhook", async || {
        let labels = scene.dry_run(&later(service("probe"), label("seen"))).await?["metadata"]["labels"].take();
        ensure!(labels["seen"] == "");
        Ok(())
    })
    .await?;

    let writes = scene.claim_writes().await?;
    assert_eq!(scene.born(&later(service("same"), label("other"))).await?, ["10.96.74.0"]);
    assert_eq!(scene.claim_writes().await? - writes, 1.0, "a label that chooses no pool costs a second write");
    assert_eq!(scene.born(&later(service("gold"), label("gold"))).await?, ["10.96.75.0"]);
    assert_eq!(scene.born(&later(node("gold"), label("gold"))).await?, ["10.75.0.0/24"]);
    assert_eq!(scene.born(&later(service_at("asked", "10.96.74.9"), label("gold"))).await?, ["10.96.74.9"]);
    let dual = scene.born(&later(service("dual"), json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}}))).await?;
    assert_eq!(dual[1], "fd00:96::7400");
    let moved = json!({"spec": {"clusterIP": "10.96.75.9", "clusterIPs": ["10.96.75.9"]}});
    assert_refused(scene.create(&later(service("moved"), moved)).await, "OtherTenant", &["10.96.75.9"]);

    scene.until_claimed(&["10.96.74.0", "10.96.75.0", "10.75.0.0/24", "10.96.74.9", &dual[0], &dual[1]]).await?;

    scene.add_pool(&balancer_pool("any", &["198.18.74.0/28"]).spec(json!({"delivery": "MetalLB"}))).await?;
    scene
        .add_pool(&balancer_pool("gold", &["198.18.75.0"]).spec(json!({"serviceSelector": gold, "priority": 1})))
        .await?;
    assert_eq!(scene.born_outside(&later(balancer("same-lb"), label("other"))).await?, ["198.18.74.0"]);
    let golden = scene.create(&later(balancer("gold-lb"), label("gold"))).await?;
    assert_eq!((given(&golden), annotation(&golden, "metallb.io/loadBalancerIPs")), (vec!["198.18.75.0".into()], ""));
    let capturing = later(service("thief"), json!({"spec": {"externalIPs": ["198.18.74.0"]}}));
    assert_refused(scene.create(&capturing).await, "OtherTenant", &["externalIPs"]);
    scene.until_claimed_outside(&["198.18.74.0", "198.18.75.0"]).await?;
    Ok(scene.delete("MutatingWebhookConfiguration", "policy").await.map(drop)?)
}
