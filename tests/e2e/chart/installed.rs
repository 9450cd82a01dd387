//! Stand-ins for what a control plane without nodes lacks when a test runs Helm itself.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cadastre_testkit::{Cluster, Port, Run, User, eventually, workspace};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

/// A control plane on which a Deployment of no replicas rolls out, so that Helm and kubectl can wait for it.
pub async fn cluster_with_rollouts() -> Result<Cluster> {
    let controllers = "--controllers=deployment-controller,replicaset-controller,serviceaccount-controller";
    Cluster::options().controller_manager_flags([controllers]).start().await
}

/// Runs the webhook with the arguments of the installed Deployment, but on loopback, and waits until it is ready.
pub async fn run_deployment(admin: &User, namespace: &str, listen: &Port) -> Result<Child> {
    let deployment = admin.get("Deployment", &format!("{namespace}/cadastre")).await?;
    let args: Vec<String> =
        serde_json::from_value(deployment["spec"]["template"]["spec"]["containers"][0]["args"].clone())?;
    let account = admin.as_service_account(namespace, "cadastre").await?;
    let (log, metrics) = (admin.dir().join("logs/deployment.log"), Port::reserve()?);
    let file = std::fs::File::options().create(true).append(true).open(log)?;
    let mut webhook = account
        .run(workspace::program("ipam-webhook")?)
        .args(args.iter().filter(|arg| !arg.contains("listen=")))
        .args([format!("--listen={}", listen.address()), format!("--metrics-listen={}", metrics.address())])
        .into_command()?;
    let webhook = webhook.stdout(file.try_clone()?).stderr(file).spawn()?;
    eventually("the webhook is ready", async || {
        let (mut stream, mut answer) = (tokio::net::TcpStream::connect(metrics.address()).await?, String::new());
        stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut answer).await?;
        ensure!(answer.starts_with("HTTP/1.0 200"), "{answer}");
        Ok(())
    })
    .await?;
    Ok(webhook)
}

/// A copy of the chart, after `edit` has changed each of its CRDs.
pub async fn chart_with_crds(to: &Path, edit: impl Fn(&mut Value)) -> Result<PathBuf> {
    Run::new("cp").arg("-r").arg(workspace::chart()).arg(to).ok().await?;
    for entry in to.join("crds").read_dir()? {
        let path = entry?.path();
        let mut crd: Value = serde_saphyr::from_str(&std::fs::read_to_string(&path)?)?;
        edit(&mut crd);
        std::fs::write(path, serde_saphyr::to_string(&crd)?)?;
    }
    Ok(to.to_owned())
}

/// Waits until the webhook has made every CRD part of the release. It takes them one by one.
pub async fn until_crds_belong_to(admin: &User, release: &str) -> Result<()> {
    eventually("the CRDs are part of the release", async || {
        let crds = admin.list("CustomResourceDefinition", "").await?;
        ensure!(!crds.is_empty());
        for metadata in crds.iter().map(|crd| &crd["metadata"]) {
            ensure!(metadata["annotations"]["meta.helm.sh/release-name"] == release, "not {}", metadata["name"]);
        }
        Ok(())
    })
    .await
}
