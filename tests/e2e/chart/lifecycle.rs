//! Install, upgrade, rollback, uninstall and reinstall.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cadastre_testkit::tools::{self, HELM_3, Program};
use cadastre_testkit::{Cluster, NAMESPACE, Port, Run, User, eventually, workspace};
use serde_json::{Value, json};
use tokio::process::Child;

use super::{pools, template};
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    helm_4_installs_pools_upgrades_crds_and_keeps_the_ledger_across_a_reinstall,
    helm_3_installs_pools_upgrades_crds_and_keeps_the_ledger_across_a_reinstall,
    rendered_manifests_work_without_helm_and_meet_the_restricted_pod_standard,
}

const CRD: &str = "serviceippools.ipam.cadastre.dev";

/// Runs the webhook with the arguments of the installed Deployment, but on loopback, until the API server calls it.
async fn run_deployment(admin: &User, namespace: &str, listen: &Port) -> Result<Child> {
    let deployment = admin.get("Deployment", &format!("{namespace}/cadastre")).await?;
    let args: Vec<String> =
        serde_json::from_value(deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone())?;
    let account = admin.as_service_account(namespace, "cadastre").await?;
    let log = admin.dir().join("deployment.log");
    let file = std::fs::File::create(&log)?;
    let mut webhook = account
        .run(workspace::program("ipam-webhook")?)
        .args(args.iter().filter(|arg| !arg.contains("listen=")))
        .args([format!("--listen={}", listen.address()), "--metrics-listen=127.0.0.1:0".to_owned()])
        .into_command()?;
    let webhook = webhook.stdout(file.try_clone()?).stderr(file).spawn()?;
    eventually("the API server calls the webhook", async || {
        let (node, service) = (admin.dry_run(&node("probe")).await?, admin.dry_run(&service("probe")).await);
        ensure!(node["spec"]["podCIDR"].is_string() && service.is_ok(), "{}", std::fs::read_to_string(&log)?);
        Ok(())
    })
    .await?;
    Ok(webhook)
}

/// A copy of the chart in which Service pools have one more column.
async fn next_version(dir: &Path) -> Result<PathBuf> {
    let chart = dir.join("next-chart");
    Run::new("cp").arg("-r").args([&workspace::chart(), &chart]).ok().await?;
    let path = chart.join("crds/serviceippools.yaml");
    let mut crd: Value = serde_saphyr::from_str(&std::fs::read_to_string(&path)?)?;
    let columns = crd["spec"]["versions"][0]["additionalPrinterColumns"].as_array_mut().unwrap();
    columns.push(json!({"name": "Novelty", "type": "string", "jsonPath": ".spec.holdFor"}));
    std::fs::write(path, serde_saphyr::to_string(&crd)?)?;
    Ok(chart)
}

async fn has_new_column(admin: &User) -> Result<bool> {
    Ok(admin.get("CustomResourceDefinition", CRD).await?["spec"].to_string().contains("Novelty"))
}

async fn ca_bundle(admin: &User) -> Result<Value> {
    let configuration = admin.get("MutatingWebhookConfiguration", "cadastre").await?;
    Ok(configuration["webhooks"][0]["clientConfig"]["caBundle"].clone())
}

async fn whole_life(helm: &Path, release: &str, home: &str) -> Result<()> {
    let cluster = Cluster::start().await?;
    let (listen, next) = (Port::reserve()?, next_version(cluster.dir()).await?);
    let values =
        json!({"replicaCount": 0, "webhook": {"url": format!("https://{}", listen.address())}, "pools": pools()});
    let helm = |verb: &str| cluster.run(helm).args([verb, release, "-n", home]);
    let deploy = |verb: &str, chart: &Path| helm(verb).arg(chart).arg("--values=-").stdin(values.to_string());

    let notes = deploy("install", &workspace::chart()).arg("--create-namespace").ok().await?;
    assert!(notes.contains("kubectl ipam check"), "{notes}");
    let mut webhook = run_deployment(&cluster, home, &listen).await?;
    let first = cluster.create(&node("a")).await?;
    let web = cluster.create(&service("web")).await?;
    assert!(web["spec"]["clusterIP"].as_str().unwrap().starts_with("10.96.7."), "{web}");
    eventually("the CRDs are part of the release", async || {
        // They are adopted one by one, and the upgrade leaves the right to patch while any is left.
        let crds = cluster.list("CustomResourceDefinition", "").await?;
        let ours: Vec<_> = crds.iter().filter(|crd| crd["spec"]["group"] == "ipam.cadastre.dev").collect();
        ensure!(!ours.is_empty());
        for crd in ours {
            let metadata = &crd["metadata"];
            ensure!(metadata["annotations"]["meta.helm.sh/release-name"] == release, "not {}", metadata["name"]);
        }
        Ok(())
    })
    .await?;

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
    helm("uninstall").ok().await?;
    cluster.create(&opted_in(namespace("tenant"))).await?;
    for object in [service("tenant/later"), floating_pod("tenant/later"), node("later")] {
        eventually("the cluster works without us", async || Ok(cluster.dry_run(&object).await?)).await?;
    }
    assert_eq!(cluster.list("IPAllocation", "").await?, claims);
    for (kind, name) in [("NodeCIDRPool", "nodes"), ("ServiceIPPool", "services"), ("PodIPPool", "pods")] {
        assert!(cluster.get(kind, name).await?["metadata"]["deletionTimestamp"].is_null(), "{kind}");
    }

    deploy("install", &workspace::chart()).ok().await?;
    assert!(!has_new_column(&cluster).await?, "a reinstall brings its own CRDs");
    let _webhook = run_deployment(&cluster, home, &listen).await?;
    assert_ne!(cluster.create(&node("b")).await?["spec"]["podCIDR"], first["spec"]["podCIDR"]);
    let now = cluster.list("IPAllocation", "").await?;
    for claim in &claims {
        assert!(now.iter().any(|kept| kept["metadata"]["uid"] == claim["metadata"]["uid"]), "{claim}");
    }
    deploy("upgrade", &next).ok().await?;
    assert!(has_new_column(&cluster).await?);
    Ok(())
}

async fn helm_4_installs_pools_upgrades_crds_and_keeps_the_ledger_across_a_reinstall() -> Result<()> {
    whole_life(&tools::fetch(Program::Helm).await?, "ipam", "kube-system").await
}

async fn helm_3_installs_pools_upgrades_crds_and_keeps_the_ledger_across_a_reinstall() -> Result<()> {
    whole_life(&tools::fetch_version(Program::Helm, HELM_3).await?, "cadastre", NAMESPACE).await
}

async fn rendered_manifests_work_without_helm_and_meet_the_restricted_pod_standard() -> Result<()> {
    let cluster = Cluster::options().service_ranges("10.96.0.0/16").start().await?;
    let (listen, helm) = (Port::reserve()?, tools::fetch(Program::Helm).await?);
    cluster.create(&namespace(NAMESPACE).labelled("pod-security.kubernetes.io/warn", "restricted")).await?;
    let values = json!({
        "webhook": {"url": format!("https://{}", listen.address())},
        "pools": pools(),
        "pods": {"galaxyCompat": true, "extraOwners": [{"apiGroup": "apps.kruise.io", "resource": "statefulsets"}]},
        "networkPolicy": {"enabled": true, "apiServerFrom": [{"ipBlock": {"cidr": "10.0.0.0/28"}}]},
        "metrics": {"dashboard": {"enabled": true}},
    });
    let crds = workspace::chart().join("crds");
    cluster.kubectl(["apply", "--server-side", "-f"]).arg(&crds).ok().await?;
    cluster.kubectl(["wait", "--for", "condition=Established", "-f"]).arg(&crds).ok().await?;
    let apply = |manifests: &str| cluster.kubectl(["apply", "--server-side", "-f", "-"]).stdin(manifests);
    apply(&template(&helm, &values).arg("--no-hooks").ok().await?).ok().await?;
    let mut webhook = run_deployment(&cluster, NAMESPACE, &listen).await?;
    assert_eq!(cluster.create(&node("a")).await?["spec"]["podCIDR"], "10.244.0.0/24");
    cluster.create(&service("half").spec(json!({"ipFamilyPolicy": "PreferDualStack"}))).await?;

    webhook.kill().await?;
    // Only a single-stack cluster can make such a Service. A change of type is when it would gain its second address.
    cluster.patch("Service", "half", &json!({"spec": {"ports": [{"port": 81}]}})).await?;
    let retyped = cluster.patch("Service", "half", &json!({"spec": {"type": "NodePort"}})).await;
    assert!(retyped.unwrap_err().message.contains("failed calling webhook"));

    let bundle = ca_bundle(&cluster).await?;
    let manifests = template(&helm, &values).args(["--include-crds", "--no-hooks"]).ok().await?;
    let synced = apply(&manifests).output().await?;
    assert_eq!((synced.code, synced.stderr.as_str()), (0, ""));
    assert_eq!(ca_bundle(&cluster).await?, bundle);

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
