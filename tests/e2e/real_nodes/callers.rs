//! Whom the replicas answer, on a real network. These are steps of the bootstrap test.

use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_testkit::real_nodes::{RealCluster, RealNode};
use cadastre_testkit::{NAMESPACE, User, eventually};
use futures::future::try_join_all;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::TlsConnector;

use super::{parse, replicas, wait_ready, web_pod};
use crate::fixtures::{addresses, service, service_review, text};

const WEBHOOK_PORT: u16 = 9743;
const RELAY_PORT: u16 = 8443;
/// A tenant's pods: one on the worker, and one on the API server's node.
const ON_WORKER: &str = "tenant-n2";
const ON_CONTROL_PLANE: &str = "tenant-n1";

/// Hides a node's pods behind its address whenever they send to another machine.
const MASQUERADE: &str = r#"add table inet masq
add chain inet masq out { type nat hook postrouting priority 110; }
add rule inet masq out iifname "cni0" oifname "eth0" masquerade"#;

pub async fn start_pods(admin: &User) -> Result<()> {
    admin.create(&web_pod("default", ON_CONTROL_PLANE, "n1")).await?;
    admin.create(&web_pod("default", ON_WORKER, "n2")).await?;
    Ok(admin.create(&web_pod("kube-system", "relay", "n2")).await.map(drop)?)
}

/// A tenant calls each replica in each family, and the Service, both from its own address and from its node's.
pub async fn tenants_are_refused(cluster: &RealCluster) -> Result<()> {
    let mut targets = vec![service_address(cluster).await?];
    for node in ["n1", "n2"] {
        targets.extend(replica_on(cluster, node).await?);
    }
    let all_refused = async |pod: &str| {
        wait_ready(cluster, "Pod", pod).await?;
        try_join_all(targets.iter().map(async |target| {
            ensure!(!makes_a_claim(cluster, pod, *target).await?, "{target} answered {pod}");
            Ok(())
        }))
        .await
    };
    tokio::try_join!(all_refused(ON_WORKER), all_refused(ON_CONTROL_PLANE))?;
    the_api_servers_proxy_is_refused(cluster).await?;

    for node in &cluster.nodes {
        nft(node, MASQUERADE).await?;
    }
    all_refused(ON_WORKER).await?;
    // This stays open, since the call has the API server's own address. It also shows that the calls above were sound.
    let on_n2 = replica_on(cluster, "n2").await?[0];
    ensure!(makes_a_claim(cluster, ON_CONTROL_PLANE, on_n2).await?, "the limit in docs/concepts/security.md is gone");
    for node in &cluster.nodes {
        nft(node, "delete table inet masq").await?;
    }
    Ok(())
}

/// A tenant writes a replica's address into its own pod's status, and has the API server pass a review on to that pod.
async fn the_api_servers_proxy_is_refused(admin: &User) -> Result<()> {
    let mut decoy = web_pod("default", "decoy", "");
    // No kubelet gets it, so none corrects its status.
    decoy["spec"]["schedulerName"] = json!("none");
    admin.create(&decoy).await?;
    let ip = replica_on(admin, "n2").await?[0].ip();
    admin.patch_status("Pod", "decoy", &json!({"status": {"podIP": ip, "podIPs": [{"ip": ip}]}})).await?;

    let path = format!("/api/v1/namespaces/default/pods/https:decoy:{WEBHOOK_PORT}/proxy/mutate/services");
    let answer = admin.request("POST", &path, Some(&service_review("proxied", &service("default/proxied")))).await;
    let refusal = answer.err().context("a review that came through the proxy was answered")?;
    ensure!(refusal.code == 403 && refusal.message.contains("not its proxy"), "{refusal:?}");
    Ok(admin.force_delete("Pod", "decoy").await.map(drop)?)
}

/// A relay in a pod of `kube-system` stands in for an agent of konnectivity, whose address a replica sees likewise.
pub async fn the_api_server_gets_through_a_tunnel(cluster: &RealCluster) -> Result<()> {
    let (front, replica) = (service_address(cluster).await?, replica_on(cluster, "n1").await?[0]);
    let relay = wait_ready(cluster, "Pod", "kube-system/relay").await?;
    let listen = format!("nc -ll -p {RELAY_PORT} -e /busybox nc {} {}", replica.ip(), replica.port());
    let exec =
        |line: &str| cluster.kubectl(["exec", "-n", "kube-system", "relay", "--", "/busybox"]).args(line.split(' '));
    let _relay = exec(&listen).into_command()?.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;

    let (n1, front) = (&cluster.nodes[0], front.ip().to_string());
    let detour = format!(
        "add table ip tunnel
        add chain ip tunnel out {{ type nat hook output priority -150; }}
        add rule ip tunnel out ip daddr {front} tcp dport 443 dnat to {}:{RELAY_PORT}",
        text(&relay["status"]["podIP"])
    );
    nft(n1, &detour).await?;
    // The API server's open connections would keep their old way. conntrack fails if one ends while it deletes them.
    let reconnect = || n1.run("conntrack").args(["--delete", "--orig-dst", &front]).output();
    let tunnelled = service("tunnelled");
    eventually("the calls pass the relay", async || {
        let deleted = reconnect().await?;
        eventually("a call is answered", async || Ok(cluster.dry_run(&tunnelled).await?)).await?;
        let connections = exec("netstat -tn").ok().await?;
        ensure!(connections.contains(&replica.to_string()), "{}{connections}", deleted.stderr);
        Ok(())
    })
    .await?;
    eventually("a pooled Service is created", async || Ok(cluster.create(&tunnelled).await?)).await?;
    ensure!(!makes_a_claim(cluster, ON_WORKER, replica).await?, "the relay's neighbour was answered");

    nft(n1, "delete table ip tunnel").await?;
    reconnect().await?;
    eventually("the Service carries the calls again", async || {
        Ok(cluster.dry_run(&service("direct")).await.map(drop)?)
    })
    .await
}

async fn nft(node: &RealNode, script: &str) -> Result<()> {
    node.run("nft").args(["-f", "-"]).stdin(format!("{script}\n")).ok().await.map(drop)
}

async fn service_address(admin: &User) -> Result<SocketAddr> {
    let service = admin.get("Service", &format!("{NAMESPACE}/cadastre")).await?;
    Ok(SocketAddr::new(addresses(&service)[0].parse()?, 443))
}

/// The IPv4 and IPv6 addresses of the replica on `node`.
async fn replica_on(admin: &User, node: &str) -> Result<[SocketAddr; 2]> {
    let pods = replicas(admin).await?;
    let pod =
        pods.iter().find(|pod| pod["spec"]["nodeName"] == node).with_context(|| format!("no replica on {node}"))?;
    let address =
        |family: usize| parse(&pod["status"]["podIPs"][family]["ip"]).map(|ip| SocketAddr::new(ip, WEBHOOK_PORT));
    Ok([address(0)?, address(1)?])
}

/// Sends a Service's review from inside `pod`. Fails unless that is either refused with 403 or leaves a claim.
async fn makes_a_claim(admin: &User, pod: &str, target: SocketAddr) -> Result<bool> {
    let name = format!("forged-{:08x}", fastrand::u32(..));
    let review = service_review(&name, &service(&format!("default/{name}")));
    let answer = tokio::time::timeout(std::time::Duration::from_mins(1), post(admin, pod, target, &review));
    let status =
        answer.await.unwrap_or_else(|late| Err(late.into())).with_context(|| format!("{pod} called {target}"))?;
    let owner = json!(format!("service/default/{name}"));
    let is_claimed = admin.list("IPAllocation", "").await?.iter().any(|claim| claim["spec"]["owner"] == owner);
    let expected = if is_claimed { "HTTP/1.1 200" } else { "HTTP/1.1 403" };
    ensure!(status.starts_with(expected), "{target} told {pod} {status:?}, not {expected}");
    Ok(is_claimed)
}

/// Returns the status line. The pod has only netcat, so TLS is spoken here and passed through that.
async fn post(admin: &User, pod: &str, target: SocketAddr, review: &Value) -> Result<String> {
    let netcat = admin.kubectl(["exec", "-i", pod, "--", "/busybox", "nc"]);
    let mut netcat = netcat.args([target.ip().to_string(), target.port().to_string()]).into_command()?;
    let mut netcat = netcat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let pipe = tokio::io::join(netcat.stdout.take().unwrap(), netcat.stdin.take().unwrap());
    let mut stream = connector(admin).await?.connect(format!("cadastre.{NAMESPACE}.svc").try_into()?, pipe).await?;

    let body = review.to_string();
    let head = "POST /mutate/services?timeout=4s HTTP/1.1\r\nhost: cadastre\r\ncontent-type: application/json";
    stream
        .write_all(format!("{head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())
        .await?;
    stream.flush().await?;
    let mut status = String::new();
    BufReader::new(stream).read_line(&mut status).await?;
    Ok(status)
}

async fn connector(admin: &User) -> Result<TlsConnector> {
    let configuration = admin.get("MutatingWebhookConfiguration", "cadastre").await?;
    let bundle = BASE64_STANDARD.decode(text(&configuration["webhooks"][0]["clientConfig"]["caBundle"]))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).flatten());
    #[allow(deprecated, reason = "ring is the provider that kube already links")]
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    Ok(Arc::new(config.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth())
        .into())
}
