//! Certificates that Cadastre makes itself.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Cadastre, Cluster, User, eventually};
use serde_json::json;

use super::stored_certificate;
use crate::fixtures::service;
use crate::harness::stand_alone;
use crate::serving::client::{Certificate, Connection, published_cas};

stand_alone! {
    renewal_upgrades_and_a_deleted_secret_fail_no_admission_and_restart_nothing,
}

const SECRET: &str = "cadastre-tls";
/// The curve's object identifier, 1.2.840.10045.3.1.7, in DER.
const P256: [u8; 8] = [0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];

/// Waits until every replica serves the Secret's certificate, and that is not `previous`.
async fn all_serve_other_than(
    admin: &User,
    cadastre: &Cadastre,
    previous: Option<&Certificate>,
) -> Result<Certificate> {
    eventually("all replicas serve a new certificate", async || {
        let (stored, cas) = (stored_certificate(admin, SECRET, "tls.crt").await?, published_cas(admin).await?);
        ensure!(previous != Some(&stored), "not renewed yet");
        for replica in &cadastre.replicas {
            ensure!(Connection::open(replica.address(), &cas).await?.server_certificate() == stored);
        }
        Ok(stored)
    })
    .await
}

/// Ends only on a failure. The API server keeps its connections open, so new handshakes are checked separately.
async fn keep_creating_services(admin: &User, cadastre: &Cadastre) -> Result<()> {
    let mut pace = tokio::time::interval(Duration::from_millis(200));
    for (number, replica) in cadastre.replicas.iter().cycle().enumerate() {
        pace.tick().await;
        admin.create(&service(&format!("load-{number}"))).await?;
        if Connection::open(replica.address(), &published_cas(admin).await?).await.is_err() {
            // On a busy machine a whole change of CA can pass between reading the bundle and connecting.
            Connection::open(replica.address(), &published_cas(admin).await?)
                .await
                .context("an untrusted certificate")?;
        }
    }
    Ok(())
}

async fn renewal_upgrades_and_a_deleted_secret_fail_no_admission_and_restart_nothing() -> Result<()> {
    let cluster = Cluster::start().await?;
    let options =
        Cadastre::options().replicas(3).flags(["--cert-lifetime=60s", "--ca-lifetime=75s", "--ca-overlap=40s"]);
    let mut cadastre = options.start(&cluster).await?;
    let first = all_serve_other_than(&cluster, &cadastre, None).await?;
    assert!(first.windows(P256.len()).any(|bytes| bytes == P256), "the key is on another curve");
    let issued = cadastre.replicas.iter().map(|replica| replica.log().matches("issued a certificate").count());
    assert_eq!(issued.sum::<usize>(), 1, "replicas that start together share one certificate");
    let first_expiry = cadastre.metrics().await?.get("cadastre_certificate_expiry_timestamp_seconds", &[]);

    let changes = async {
        let old_ca = stored_certificate(&cluster, SECRET, "ca.crt").await?;
        cluster.delete("Secret", "ipam-system/cadastre-tls").await?;
        let second = all_serve_other_than(&cluster, &cadastre, Some(&first)).await?;
        let new_ca = stored_certificate(&cluster, SECRET, "ca.crt").await?;
        let overlapping = published_cas(&cluster).await?;
        assert!(old_ca != new_ca && overlapping.contains(&old_ca) && overlapping.contains(&new_ca));

        cadastre.upgrade(&json!({"webhook": {"timeoutSeconds": 20}})).ok().await?;
        all_serve_other_than(&cluster, &cadastre, Some(&second)).await?;
        cadastre.upgrade(&json!({"pods": {"galaxyCompat": true}})).ok().await?;
        eventually("the first CA is dropped and the second renewed", async || {
            ensure!(!published_cas(&cluster).await?.contains(&old_ca), "not dropped yet");
            ensure!(stored_certificate(&cluster, SECRET, "ca.crt").await? != new_ca, "not renewed yet");
            Ok(())
        })
        .await?;
        all_serve_other_than(&cluster, &cadastre, None).await.map(drop)
    };
    tokio::select! {
        failure = keep_creating_services(&cluster, &cadastre) => failure?,
        done = changes => done?,
    }
    assert!(cadastre.metrics().await?.get("cadastre_certificate_expiry_timestamp_seconds", &[]) > first_expiry);

    // As a GitOps tool does when it replaces an object instead of patching it.
    let manifest = cluster.helm(["get", "manifest", "cadastre", "-n", "ipam-system"]).ok().await?;
    let objects: Vec<serde_json::Value> = serde_saphyr::from_multiple(&manifest)?;
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let bare = crate::chart::find(&objects, kind, "cadastre")?;
        cluster.kubectl(["replace", "-f", "-"]).stdin(bare.to_string()).ok().await?;
    }
    all_serve_other_than(&cluster, &cadastre, None).await?;
    cadastre.wait_until_called().await?;
    cadastre.replicas.iter_mut().try_for_each(|replica| replica.process()?.ensure_running())
}
