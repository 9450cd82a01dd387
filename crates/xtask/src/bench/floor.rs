//! The least that an allocator in a webhook can do: count up, write one small object, and answer.
//!
//! It has no watch, no pools and no release, and its CRD has no schema to check.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, ensure};
use axum::Json;
use axum::extract::State;
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_testkit::{Port, User, eventually};
use http::{StatusCode, header::CONTENT_TYPE};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::process::Child;

use super::objects::Kind;

const GROUP: &str = "floor.example.org";

#[derive(clap::Args)]
pub struct Args {
    listen: SocketAddr,
    /// The test kit's `pki` folder. The API server's certificate is good for any server on loopback.
    pki: PathBuf,
}

struct Floor {
    client: kube::Client,
    next: AtomicU32,
}

pub async fn serve(args: &Args) -> Result<()> {
    let floor = Floor { client: kube::Client::try_default().await?, next: AtomicU32::new(0) };
    let router = axum::Router::new().fallback(admit).with_state(Arc::new(floor));
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls(&args.pki)?));
    let listener = tokio::net::TcpListener::bind(args.listen).await?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (handshake, service) = (acceptor.accept(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
            server.serve_connection(TokioIo::new(handshake.await?), service).await
        });
    }
}

#[expect(deprecated, reason = "ring, which kube brings, is the only provider")]
fn tls(pki: &Path) -> Result<rustls::ServerConfig> {
    let certificate = CertificateDer::from_pem_file(pki.join("apiserver.crt"))?;
    let key = PrivateKeyDer::from_pem_file(pki.join("apiserver.key"))?;
    let mut config = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(config)
}

async fn admit(
    State(floor): State<Arc<Floor>>,
    Json(review): Json<Value>,
) -> Result<Json<Value>, (StatusCode, String)> {
    let request = &review["request"];
    let number = floor.next.fetch_add(1, Ordering::Relaxed);
    let after = |first: Ipv4Addr, steps| Ipv4Addr::from_bits(first.to_bits() + steps);
    let (field, address) = if request["kind"]["kind"] == "Node" {
        ("podCIDR", format!("{}/24", after(Ipv4Addr::new(10, 128, 0, 0), number << 8)))
    } else if let Some(wanted) = Kind::Service.address(&request["object"]) {
        ("clusterIP", wanted.to_owned())
    } else {
        ("clusterIP", after(Ipv4Addr::new(10, 96, 1, 0), number).to_string())
    };
    let mark = json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": "Mark",
        "metadata": {"name": address.replace('/', "-")},
        "spec": {"owner": request["name"]},
    });
    let write = async {
        let post = http::Request::post(format!("/apis/{GROUP}/v1/marks")).header(CONTENT_TYPE, "application/json");
        anyhow::Ok(floor.client.request_text(post.body(mark.to_string().into_bytes())?).await?)
    };
    write.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let patch = json!([
        {"op": "add", "path": format!("/spec/{field}"), "value": address},
        {"op": "add", "path": format!("/spec/{field}s"), "value": [address]},
    ]);
    let patch = BASE64_STANDARD.encode(patch.to_string());
    let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

/// Starts the floor under a ServiceAccount, and waits until the API server calls it.
pub(super) async fn start(admin: &User, port: &Port) -> Result<Child> {
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("marks.{GROUP}")},
        "spec": {"group": GROUP, "scope": "Cluster", "names": {"kind": "Mark", "plural": "marks"}, "versions": [{
            "name": "v1",
            "served": true,
            "storage": true,
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        }]},
    });
    admin.create(&crd).await?;
    admin.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "floor"}})).await?;
    let binding = "create clusterrolebinding floor --clusterrole=cluster-admin --serviceaccount=default:floor";
    admin.kubectl(binding.split(' ')).ok().await?;

    let pki = admin.dir().join("pki");
    let account = admin.as_service_account("default", "floor").await?;
    let run = account.run(std::env::current_exe()?).args(["floor", &port.address().to_string()]).arg(&pki);
    let process = run.into_command()?.spawn()?;
    let bundle = BASE64_STANDARD.encode(std::fs::read(pki.join("ca.crt"))?);
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": "floor"},
        "webhooks": [{
            "name": GROUP,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "NoneOnDryRun",
            "clientConfig": {"url": format!("https://{}", port.address()), "caBundle": bundle},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes", "services"], "operations": ["CREATE"]}],
        }],
    });
    admin.create(&configuration).await?;
    eventually("the API server calls the floor", async || {
        ensure!(Kind::Node.address(&admin.dry_run(&Kind::Node.object("probe")).await?).is_some(), "it gave no block");
        Ok(())
    })
    .await?;
    Ok(process)
}
