//! Install, upgrade, rollback, uninstall and reinstall.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cadastre_testkit::tools::{self, HELM_3, OLDEST_KUBERNETES, Program};
use cadastre_testkit::{Cluster, NAMESPACE, Port, User, eventually, workspace};
use serde_json::{Value, json};
use tokio::process::Child;

use super::installed::{chart_with_crds, cluster_with_rollouts, run_deployment, until_crds_belong_to};
use super::{pools, replaced_crds, template};
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    helm_4_installs_pools_upgrades_crds_and_keeps_the_ledger_across_a_reinstall,
    helm_3_installs_pools_upgrades_crds_and_keeps_the_ledger_across_a_reinstall,
    rendered_manifests_work_without_helm_and_meet_the_restricted_pod_standard,
}

const CRD: &str = "serviceippools.ipam.cadastre.dev";

/// Runs the installed Deployment until the API server calls it.
async fn serve(admin: &User, namespace: &str, listen: &Port) -> Result<Child> {
    let webhook = run_deployment(admin, namespace, listen).await?;
    eventually("the API server calls the webhook", async || {
        ensure!(admin.dry_run(&node("probe")).await?["spec"]["podCIDR"].is_string());
        Ok(admin.dry_run(&service("probe")).await?)
    })
    .await?;
    Ok(webhook)
}

/// A copy of the chart in which the CRDs have one more column.
async fn next_version(dir: &Path) -> Result<PathBuf> {
    chart_with_crds(&dir.join("next-chart"), |crd| {
        let columns = crd["spec"]["versions"][0]["additionalPrinterColumns"].as_array_mut().unwrap();
        columns.push(json!({"name": "Novelty", "type": "string", "jsonPath": ".spec.holdFor"}));
    })
    .await
}

/// The chart as a release publishes it.
async fn packaged_chart(admin: &User, dir: &Path) -> Result<PathBuf> {
    admin.helm(["package", "--destination"]).arg(dir).arg(workspace::chart()).ok().await?;
    Ok(dir.join(format!("cadastre-{}.tgz", env!("CARGO_PKG_VERSION"))))
}

async fn has_new_column(admin: &User) -> Result<bool> {
    Ok(admin.get("CustomResourceDefinition", CRD).await?["spec"].to_string().contains("Novelty"))
}

async fn ca_bundle(admin: &User) -> Result<Value> {
    let configuration = admin.get("MutatingWebhookConfiguration", "cadastre").await?;
    Ok(configuration["webhooks"][0]["clientConfig"]["caBundle"].clone())
}

/// A disabled pool is not `Ready`, which must not hold up the upgrade that the manual gives.
async fn upgrade_with_a_disabled_pool(admin: &User, manual: &Manual, values: &Value) -> Result<()> {
    let values = values.clone().with(json!({"pools": {"pod": {"pods": {"disabled": true}}}}));
    manual.write("values.yaml", &values.to_string())?;
    manual.run("Upgrade").await?;
    eventually("the pool says that it is disabled", async || {
        let ready = &admin.get(POD_POOL, "pods").await?["status"]["conditions"][0];
        ensure!(ready["type"] == "Ready" && ready["status"] == "False" && ready["reason"] == "Disabled", "{ready}");
        Ok(())
    })
    .await?;
    assert_says(&manual.run("Upgrade").await?, &["STATUS: deployed", "successfully rolled out"]);
    Ok(())
}

/// `wait` is the flag with which this version of Helm waits for the replicas and not for the pools.
async fn whole_life(helm_version: &str, wait: &str, release: &str, home: &str) -> Result<()> {
    let control_plane = cluster_with_rollouts().await?;
    let cluster = control_plane.with_helm(helm_version).await?;
    let manual = Manual::open("docs/guides/upgrade.md", &cluster)?
        .replacing("upgrade cadastre", &format!("upgrade {release}"))
        .replacing(NAMESPACE, home);
    let uninstall = Manual::open("docs/guides/uninstall.md", &cluster)?
        .replacing("uninstall cadastre", &format!("uninstall {release}"))
        .replacing(NAMESPACE, home);
    let (listen, next) = (Port::reserve()?, next_version(cluster.dir()).await?);
    let values =
        json!({"replicaCount": 0, "webhook": {"url": format!("https://{}", listen.address())}, "pools": pools()});
    let helm = |verb: &str| cluster.helm([verb, release, "-n", home]);
    let deploy = |verb: &str, chart: &Path| helm(verb).arg(chart).arg("--values=-").stdin(values.to_string());

    let notes = deploy("install", &workspace::chart()).arg("--create-namespace").ok().await?;
    assert!(notes.contains("kubectl ipam check"), "{notes}");
    let mut webhook = serve(&cluster, home, &listen).await?;
    let first = cluster.create(&node("a")).await?;
    let web = cluster.create(&service("web")).await?;
    assert!(web["spec"]["clusterIP"].as_str().unwrap().starts_with("10.96.7."), "{web}");
    until_crds_belong_to(&cluster, release).await?;

    upgrade_with_a_disabled_pool(&cluster, &manual, &values).await?;
    helm("upgrade").arg(workspace::chart()).args(["--reuse-values", wait, "--timeout=1m"]).ok().await?;

    // With the webhook gone, nothing can repair what an upgrade resets.
    webhook.kill().await?;
    let bundle = ca_bundle(&cluster).await?;
    assert!(!has_new_column(&cluster).await?);
    deploy("upgrade", &next).ok().await?;
    assert!(has_new_column(&cluster).await?);
    assert_eq!(ca_bundle(&cluster).await?, bundle);
    let account = format!("--as=system:serviceaccount:{home}:cadastre");
    eventually("the webhook may no longer edit CRDs", async || {
        let answer = cluster.kubectl(["auth", "can-i", "patch", &format!("crd/{CRD}"), &account]).output().await?;
        ensure!(answer.stdout.trim() == "no", "{answer:?}");
        Ok(())
    })
    .await?;
    helm("rollback").arg("1").ok().await?;
    assert_eq!(ca_bundle(&cluster).await?, bundle);

    let claims = cluster.list("IPAllocation", "").await?;
    assert!(claims.len() >= 2, "{claims:?}");
    uninstall.step("Uninstall", 0)?.ok().await?;
    cluster.create(&opted_in(namespace("tenant"))).await?;
    for object in [service("tenant/later"), floating_pod("tenant/later"), node("later")] {
        eventually("the cluster works without us", async || Ok(cluster.dry_run(&object).await?)).await?;
    }
    assert_eq!(cluster.list("IPAllocation", "").await?, claims);
    for (kind, name) in [("NodeCIDRPool", "nodes"), ("ServiceIPPool", "services"), ("PodIPPool", "pods")] {
        assert!(cluster.get(kind, name).await?["metadata"]["deletionTimestamp"].is_null(), "{kind}");
    }

    deploy("install", &packaged_chart(&cluster, control_plane.dir()).await?).ok().await?;
    assert!(!has_new_column(&cluster).await?, "a reinstall brings its own CRDs");
    let mut webhook = serve(&cluster, home, &listen).await?;
    assert_ne!(cluster.create(&node("b")).await?["spec"]["podCIDR"], first["spec"]["podCIDR"]);
    let now = cluster.list("IPAllocation", "").await?;
    for claim in &claims {
        assert!(now.iter().any(|kept| kept["metadata"]["uid"] == claim["metadata"]["uid"]), "{claim}");
    }
    deploy("upgrade", &next).ok().await?;
    assert!(has_new_column(&cluster).await?);

    // The remaining steps are slow, and depend on the version of Helm rather than on that of Kubernetes.
    if Program::KubeApiserver.version() == OLDEST_KUBERNETES {
        return Ok(());
    }
    webhook.kill().await?;
    let mark = async || {
        let mut webhook = run_deployment(&cluster, home, &listen).await?;
        until_crds_belong_to(&cluster, release).await?;
        Ok(webhook.kill().await?)
    };
    replaced_crds::no_replacement_loses_the_ledger(&cluster, &manual, helm, mark).await
}

async fn helm_4_installs_pools_upgrades_crds_and_keeps_the_ledger_across_a_reinstall() -> Result<()> {
    whole_life(&Program::Helm.version(), "--wait=legacy", "ipam", "kube-system").await
}

async fn helm_3_installs_pools_upgrades_crds_and_keeps_the_ledger_across_a_reinstall() -> Result<()> {
    whole_life(HELM_3, "--wait", "cadastre", NAMESPACE).await
}

async fn rendered_manifests_work_without_helm_and_meet_the_restricted_pod_standard() -> Result<()> {
    let cluster = Cluster::options().service_ranges("10.96.0.0/16").start().await?;
    let (listen, helm) = (Port::reserve()?, tools::fetch(Program::Helm).await?);
    let values = json!({
        "webhook": {"url": format!("https://{}", listen.address())},
        "pools": pools(),
        "services": {"onOutage": "refuse"},
        "pods": {"galaxyCompat": true, "extraOwners": [{"apiGroup": "apps.kruise.io", "resource": "statefulsets"}]},
        "networkPolicy": {"enabled": true, "apiServerFrom": [{"ipBlock": {"cidr": "10.0.0.0/28"}}]},
        "metrics": {"dashboard": {"enabled": true}},
    });
    let manual = Manual::open("docs/guides/gitops.md", &cluster)?;
    manual.write("values.yaml", &values.to_string())?;
    manual.run("Without Helm in the cluster").await?;
    Manual::open("docs/guides/install.md", &cluster)?.run("Give people access").await?;
    let editor = cluster.as_user("someone", Some("network-team")).await?;
    eventually("the team may read pools", async || Ok(editor.get(NODE_POOL, "nodes").await?)).await?;
    let warn = json!({}).labelled("pod-security.kubernetes.io/warn", "restricted");
    cluster.patch("Namespace", NAMESPACE, &warn).await?;
    let apply = |manifests: &str| cluster.kubectl(["apply", "--server-side", "-f", "-"]).stdin(manifests);
    let mut webhook = serve(&cluster, NAMESPACE, &listen).await?;
    assert_eq!(cluster.create(&node("a")).await?["spec"]["podCIDR"], "10.244.0.0/24");
    cluster.create(&service("half").spec(json!({"ipFamilyPolicy": "PreferDualStack"}))).await?;

    webhook.kill().await?;
    // Only a single-stack cluster can make such a Service. A change of type is when it would gain its second address.
    cluster.patch("Service", "half", &json!({"spec": {"ports": [{"port": 81}]}})).await?;
    let retyped = cluster.patch("Service", "half", &json!({"spec": {"type": "NodePort"}})).await;
    assert!(retyped.unwrap_err().message.contains("failed calling webhook"));

    let bundle = ca_bundle(&cluster).await?;
    // Pod Security warns only of a pod template that changes.
    let values = values.with(json!({"podAnnotations": {"sync": "2"}}));
    let manifests = template(&helm, &values).args(["--include-crds", "--no-hooks"]).ok().await?;
    let synced = apply(&manifests).output().await?;
    assert_eq!((synced.code, synced.stderr.as_str()), (0, ""));
    assert_eq!(ca_bundle(&cluster).await?, bundle);

    for (kind, name) in [("CustomResourceDefinition", CRD), (NODE_POOL, "nodes")] {
        let object = cluster.get(kind, name).await?;
        assert_eq!(annotation(&object, "argocd.argoproj.io/sync-options"), "Prune=false,Delete=false", "{kind}");
    }

    // What is left needs privileges, so it only has to be valid.
    let values = json!({
        "hostNetwork": true,
        "cni": {"enabled": true},
        "criticalPodQuota": true,
        "clientAuth": {"caConfigMap": "ca", "names": ["kube-apiserver"]},
    });
    apply(&template(&helm, &values).ok().await?).arg("--dry-run=server").ok().await?;
    Ok(())
}
