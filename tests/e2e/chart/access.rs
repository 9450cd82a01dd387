//! Who may do what: the roles and the admission policy.

use anyhow::{Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, NAMESPACE, Refusal, User, eventually, workspace};
use serde_json::{Value, json};

use super::monitoring::assert_queried_metrics_exist;
use super::pools;
use crate::fixtures::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on Scene::start:
    viewers_look_and_editors_edit,
    helm_test_passes_only_while_the_webhook_answers,
    alerts_and_panels_read_only_metrics_that_exist,
}

stand_alone! {
    only_the_webhook_writes_a_pods_addresses,
}

const ADDRESSES: &str = "ipam.cadastre.dev/addresses";
const FORGED: &str = r#"[{"address":"10.9.0.200/24"}]"#;

fn forged(manifest: Value) -> Value {
    manifest.annotated(ADDRESSES, FORGED)
}

#[track_caller]
fn assert_forbidden<T: std::fmt::Debug>(outcome: Result<T, Refusal>, cause: &str) {
    let refusal = outcome.unwrap_err();
    assert!(refusal.code == 403 && refusal.message.contains(cause), "{refusal:?}");
}

async fn only_the_webhook_writes_a_pods_addresses() -> Result<()> {
    let cluster = Cluster::start().await?;
    cluster.create(&opted_in(namespace("tenant"))).await?;
    let _cadastre = Cadastre::options().values(json!({"pools": pools()})).start(&cluster).await?;
    cluster.patch("Namespace", "kube-system", &opted_in(json!({}))).await?;
    cluster.create(&node("a")).await?;
    eventually("the policy is in force", async || {
        ensure!(cluster.dry_run(&forged(plain_pod("x"))).await.is_err());
        Ok(())
    })
    .await?;
    let bind = async |namespace: &str, path: &str, binding: Value| {
        cluster.request("POST", &format!("/api/v1/namespaces/{namespace}/{path}"), Some(&binding)).await
    };

    for bypassing in [plain_pod("tenant/x"), floating_pod("x"), floating_pod("kube-system/x")] {
        assert_forbidden(cluster.create(&forged(bypassing)).await, "only Cadastre writes");
    }
    cluster.create(&plain_pod("plain")).await?;
    for path in ["pods/plain/binding", "bindings"] {
        assert_forbidden(bind("default", path, forged(binding("plain", "a"))).await, "only Cadastre writes");
    }
    bind("default", "bindings", binding("plain", "a")).await?;

    cluster.create(&plain_pod("tenant/plain")).await?;
    let pending = cluster.create(&forged(floating_pod("tenant/db"))).await?;
    assert!(pending["metadata"]["annotations"][ADDRESSES].is_null());
    for (path, name) in [("bindings", "plain"), ("pods/db/binding", "db")] {
        let refusal = bind("tenant", path, forged(binding(name, "a"))).await.unwrap_err();
        assert!(refusal.message.contains("only Cadastre writes"), "{refusal}");
    }
    bind("tenant", "pods/db/binding", binding("tenant/db", "a")).await?;
    let given = cluster.get("Pod", "tenant/db").await?["metadata"]["annotations"][ADDRESSES].clone();
    assert!(given.is_string() && given != FORGED, "{given}");

    let annotation = |value: Value| json!({"metadata": {"annotations": {ADDRESSES: value}}});
    let unlabel = json!({"metadata": {"labels": {"ipam.cadastre.dev/floating-ip": null}}});
    for (name, patch, cause) in [
        ("plain", annotation(FORGED.into()), "cannot be added, changed or removed"),
        ("tenant/db", annotation(FORGED.into()), "cannot be added, changed or removed"),
        ("tenant/db", annotation(Value::Null), "cannot be added, changed or removed"),
        ("tenant/db", unlabel, "cannot change while the pod has floating IPs"),
    ] {
        assert_forbidden(cluster.patch("Pod", name, &patch).await, cause);
        assert_forbidden(cluster.patch_status("Pod", name, &patch).await, cause);
    }
    for subresource in ["ephemeralcontainers", "resize"] {
        let path = format!("/api/v1/namespaces/tenant/pods/db/{subresource}");
        // The API server may drop the change before the policy sees it. Either way it must not be stored.
        drop(cluster.request("PATCH", &path, Some(&annotation(FORGED.into()))).await);
    }
    cluster.patch_status("Pod", "tenant/db", &json!({"status": {"phase": "Running"}})).await?;
    let edited = cluster.patch("Pod", "tenant/db", &json!({"metadata": {"labels": {"tier": "db"}}})).await?;
    assert_eq!(edited["metadata"]["annotations"][ADDRESSES], given);
    cluster.force_delete("Pod", "tenant/db").await?;
    Ok(())
}

/// A pool of each kind, in ranges that `number` sets apart, with a node and a Service.
async fn populate(scene: &Scene, number: u8) -> Result<()> {
    scene.add_pool(&node_pool("nodes", &format!("10.{number}.0.0/17"), 24)).await?;
    scene
        .add_pool(
            &service_pool("services", &format!("10.96.{number}.0/24")).spec(json!({"quota": {"perNamespace": 9}})),
        )
        .await?;
    scene.add_pool(&pod_pool("pods", &format!("10.{number}.200.0/24"), &format!("10.{number}.200.16/28"))).await?;
    scene.create(&node("a")).await?;
    scene.create(&service("web")).await?;
    Ok(())
}

pub(super) async fn user_with_role(admin: &User, role: &str) -> Result<User> {
    admin.kubectl(["create", "clusterrolebinding", role, "--clusterrole", role, "--user", role]).ok().await?;
    let user = admin.as_user(role, None).await?;
    eventually("the role is in force", async || Ok(user.list("IPAllocation", "").await?)).await?;
    Ok(user)
}

fn is_about_rights(text: &str) -> bool {
    ["permission", "forbidden"].iter().any(|word| text.to_lowercase().contains(word))
}

async fn viewers_look_and_editors_edit(scene: &Scene) -> Result<()> {
    populate(scene, 80).await?;
    let (viewer, editor) =
        (user_with_role(scene, "cadastre-viewer").await?, user_with_role(scene, "cadastre-editor").await?);
    for look in ["pools", "list", "describe services", "whois 10.80.0.5", "explain node/a", "check", "export"] {
        let ipam = || ["ipam"].into_iter().chain(look.split(' '));
        let seen = viewer.kubectl(ipam()).output().await?;
        let said = format!("{}{}", seen.stdout, seen.stderr);
        assert!(seen.code == 0 && !is_about_rights(&said), "{look}: {seen:?}");
    }
    for task in ["ipam check --fix", "ipam import --from-cluster --dry-run"] {
        let seen = editor.kubectl(task.split(' ')).output().await?;
        assert!(seen.code == 0 && !is_about_rights(&format!("{seen:?}")), "{task}: {seen:?}");
    }
    for edit in ["reserve 10.96.80.200", "release 10.96.80.200", "add-range services 10.96.89.0/24", "disable services"]
    {
        let ipam = || ["ipam"].into_iter().chain(edit.split(' '));
        let refused = viewer.kubectl(ipam()).output().await?;
        assert!(refused.code == 1 && refused.stderr.contains("cadastre-editor"), "{edit}: {refused:?}");
        editor.kubectl(ipam()).ok().await?;
    }
    assert_forbidden(editor.delete("Node", "a").await, "cannot delete");
    Ok(())
}

/// With the hook's own rights, but without its pod.
async fn helm_test_passes_only_while_the_webhook_answers(scene: &mut Scene) -> Result<()> {
    populate(scene, 81).await?;
    let hooks = scene.helm(["get", "hooks", "cadastre", "-n", NAMESPACE]).ok().await?;
    scene.kubectl(["create", "-f", "-"]).stdin(hooks).ok().await?;
    let command = &scene.get("Pod", "ipam-system/cadastre-test").await?["spec"]["containers"][0]["command"];
    let command: Vec<String> = serde_json::from_value(command.clone())?;
    let (tester, program) =
        (scene.as_service_account(NAMESPACE, "cadastre-test").await?, workspace::program("ipam-webhook")?);
    tester.run(&program).args(&command[1..]).ok().await?;
    scene.cadastre.kill();
    let failed = tester.run(&program).args(&command[1..]).output().await?;
    assert!(failed.code == 1 && format!("{failed:?}").contains("does not reach the webhook"), "{failed:?}");
    Ok(())
}

async fn alerts_and_panels_read_only_metrics_that_exist(scene: &Scene) -> Result<()> {
    populate(scene, 82).await?;
    let misdirected = service("lost").asking("pool", "none");
    assert!(scene.create(&misdirected).await.unwrap_err().message.contains("none"));
    assert_queried_metrics_exist(&scene.cadastre.metrics().await?).await
}
