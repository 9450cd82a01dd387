//! Calls that no API server would make, sent straight to the webhook.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::fixtures::*;
use crate::harness::scenarios;
use crate::serving::client::{Connection, published_cas};

scenarios! {
    on Scene::start:
    malformed_and_oversized_calls_are_refused_and_write_nothing,
    fields_of_a_later_kubernetes_survive_the_patch,
}

const LIMIT: usize = 8 * 1024 * 1024;
const ROUTES: [&str; 5] = ["/mutate/nodes", "/mutate/services", "/mutate/pods", "/mutate/bindings", "/validate/pools"];

fn review(kind: &str, object: &Value) -> String {
    let request = json!({"uid": "1", "kind": {"kind": kind}, "operation": "CREATE", "object": object});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string()
}

/// Returns the answer's head, and its review's response or else its text.
async fn send(scene: &Scene, route: &str, framing: &str, body: &[u8]) -> Result<(String, Value)> {
    let mut connection = Connection::open(scene.cadastre.address(), &published_cas(scene).await?).await?;
    let head =
        format!("POST {route} HTTP/1.1\r\nhost: cadastre\r\ncontent-type: application/json\r\n{framing}\r\n\r\n");
    connection.send(&[head.as_bytes(), body].concat()).await?;
    connection.answer().await
}

async fn post(scene: &Scene, route: &str, body: impl AsRef<[u8]>) -> Result<(String, Value)> {
    send(scene, route, &format!("content-length: {}", body.as_ref().len()), body.as_ref()).await
}

async fn malformed_and_oversized_calls_are_refused_and_write_nothing(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.70.0.0/22", 24)).await?;
    let before = scene.claim_writes().await?;
    let deep = format!(r#"{{"request": {{"object": {}"#, "[".repeat(100_000));
    for body in [&b""[..], b"{", b"[]", b"{}", b"\xff\xfe", br#"{"request": {"uid": 7}}"#, deep.as_bytes()] {
        for route in ROUTES {
            let (head, text) = post(scene, route, body).await?;
            assert_says(&format!("{head}{text}"), &[" 400 ", "not an AdmissionReview"]);
        }
    }

    let kinds = ["Node", "Service", "Pod", "Binding", SERVICE_POOL];
    for (route, kind) in ROUTES.into_iter().zip(kinds) {
        let misshapen = json!({"metadata": {"name": ["a"]}, "spec": 7});
        for body in [review(kind, &json!(null)), review(kind, &misshapen), review("Secret", &node("a"))] {
            let (_, response) = post(scene, route, &body).await?;
            assert_eq!((&response["allowed"], &response["status"]["code"]), (&json!(false), &json!(400)), "{body}");
        }
    }

    // One is refused at its first byte, and the other as soon as it has gone on for too long.
    let declared = send(scene, ROUTES[0], &format!("content-length: {}", LIMIT + 1), b"{").await?;
    let chunk = format!("{:x}\r\n{}", LIMIT + 1, " ".repeat(LIMIT + 1));
    let chunked = send(scene, ROUTES[0], "transfer-encoding: chunked", chunk.as_bytes()).await?;
    for (head, text) in [declared, chunked] {
        assert_says(&format!("{head}{text}"), &[" 413 ", "8 MiB"]);
    }
    assert_eq!(scene.claim_writes().await?, before);

    let mut at_the_limit = review("Node", &node("large")).into_bytes();
    at_the_limit.resize(LIMIT, b' ');
    assert_eq!(post(scene, ROUTES[0], at_the_limit).await?.1["allowed"], true);
    assert_eq!(scene.born(&node("a")).await?, ["10.70.1.0/24"]);
    Ok(())
}

async fn fields_of_a_later_kubernetes_survive_the_patch(scene: &Scene) -> Result<()> {
    scene.add_pool(&node_pool("p", "10.71.0.0/22", 24)).await?;
    let unknown = json!({"novel": {"a/b~c": [1, 2.5, "three"]}});
    let sent =
        node("a").with(unknown.clone()).spec(unknown.clone()).with(json!({"metadata": unknown, "status": unknown}));
    let (_, response) = post(scene, ROUTES[0], review("Node", &sent)).await?;

    let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(text(&response["patch"]))?)?;
    let mut patched = sent.clone();
    json_patch::patch(&mut patched, &patch)?;
    let voucher = patched["metadata"].as_object_mut().unwrap().remove("selfLink").unwrap();
    assert!(text(&voucher).starts_with("cadastre:"), "{voucher}");
    let token = annotation(&patched, "ipam.cadastre.dev/claim");
    assert_eq!(
        patched,
        sent.asking("claim", token).spec(json!({"podCIDR": "10.71.0.0/24", "podCIDRs": ["10.71.0.0/24"]}))
    );
    Ok(())
}
