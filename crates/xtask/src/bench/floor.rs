//! The least that an allocator in a webhook can do: count up, write one small object, and answer.
//!
//! It has no watch, no pools and no release, and its CRD has no schema to check. With more
//! [`Duties`] it asks of the API server what Cadastre's protocol does, and still decides nothing.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use axum::Json;
use axum::extract::State;
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_api::keys;
use cadastre_testkit::{Port, User, eventually};
use clap::ValueEnum;
use http::StatusCode;
use http::header::{ACCEPT, CONTENT_TYPE};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::process::Child;

use super::objects::Kind;

const GROUP: &str = "floor.example.org";
const CLAIMS: &str = "/apis/ipam.cadastre.dev/v1/ipallocations";
const WATCHED: [&str; 2] = [CLAIMS, "/api/v1/nodes"];

/// Each includes the one before it. Those beyond the first are for Nodes only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Duties {
    /// Write one small object
    Write,
    /// Make that a real claim, and put its token on the object
    Claim,
    /// Receive the watch events that a create causes, and drop them
    Watch,
}

#[derive(clap::Args)]
pub struct Args {
    duties: Duties,
    listen: SocketAddr,
    /// The test kit's `pki` folder. The API server's certificate is good for any server on loopback.
    pki: PathBuf,
}

struct Floor {
    duties: Duties,
    client: kube::Client,
    next: AtomicU32,
}

pub async fn serve(args: &Args) -> Result<()> {
    let floor = Floor { duties: args.duties, client: kube::Client::try_default().await?, next: AtomicU32::new(0) };
    if args.duties == Duties::Watch {
        for collection in WATCHED {
            tokio::spawn(drain(floor.client.clone(), collection));
        }
    }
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

async fn drain(client: kube::Client, collection: &str) {
    let get = |query: &str| http::Request::get(format!("{collection}?{query}")).body(Vec::new());
    let watch = async || {
        let list: Value = client.request(get("limit=1")?).await?;
        let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
        let events = client.request_stream(get(&format!("watch=true&resourceVersion={version}"))?).await?;
        anyhow::Ok(futures::io::copy_buf(events, &mut futures::io::sink()).await?)
    };
    loop {
        // The claims' CRD may not be served yet.
        if watch().await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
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
    let mut patch = vec![
        json!({"op": "add", "path": format!("/spec/{field}"), "value": address}),
        json!({"op": "add", "path": format!("/spec/{field}s"), "value": [address]}),
    ];
    let name = address.replace('/', "-");
    let (collection, object) = if floor.duties == Duties::Write {
        let (metadata, spec) = (json!({"name": name}), json!({"owner": request["name"]}));
        let mark = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Mark", "metadata": metadata, "spec": spec});
        (format!("/apis/{GROUP}/v1/marks"), mark)
    } else {
        let token = format!("{number:016x}");
        patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": {keys::CLAIM_TOKENS: token}}));
        (CLAIMS.to_owned(), claim(request, &name, &address, &token))
    };
    let write = async {
        let post = http::Request::post(collection).header(CONTENT_TYPE, "application/json");
        // The cheapest reply, which Cadastre asks for too.
        let post = post.header(ACCEPT, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
        anyhow::Ok(floor.client.request_text(post.body(object.to_string().into_bytes())?).await?)
    };
    write.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let patch = BASE64_STANDARD.encode(Value::Array(patch).to_string());
    let response = json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

/// With the fields that Cadastre writes.
fn claim(request: &Value, name: &str, address: &str, token: &str) -> Value {
    let owner = format!("node/{}", request["name"].as_str().unwrap_or_default());
    let spec = json!({
        "address": address,
        "pool": "floor",
        "owner": owner,
        "origin": "Assigned",
        "releasePolicy": "OnDelete",
        "token": token,
        "requester": request["userInfo"]["username"],
        "updatedAt": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
    });
    json!({"apiVersion": keys::API_VERSION, "kind": "IPAllocation", "metadata": {"name": name}, "spec": spec})
}

/// Starts the floor under a ServiceAccount, and waits until the API server calls it.
pub(super) async fn start(admin: &User, port: &Port, duties: Duties) -> Result<Child> {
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
    let claims =
        || serde_json::to_value(cadastre_api::crds().into_iter().find(|crd| crd.spec.names.kind == "IPAllocation"));
    admin.create(&if duties == Duties::Write { crd } else { claims()? }).await?;
    admin.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "floor"}})).await?;
    let binding = "create clusterrolebinding floor --clusterrole=cluster-admin --serviceaccount=default:floor";
    admin.kubectl(binding.split(' ')).ok().await?;

    let pki = admin.dir().join("pki");
    let account = admin.as_service_account("default", "floor").await?;
    let run = account
        .run(std::env::current_exe()?)
        .args(["floor", &format!("{duties:?}").to_lowercase(), &port.address().to_string()])
        .arg(&pki);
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
