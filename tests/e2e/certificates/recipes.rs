//! The recipes in `certs/`, run as they are written.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_testkit::{Cadastre, Cluster, Run, User, eventually, workspace};
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::stored_certificate;
use crate::chart::{find, render};
use crate::fixtures::{addresses, node, node_pool, service};
use crate::harness::stand_alone;
use crate::serving::client::{Certificate, Connection, published_cas};

stand_alone! {
    certificates_from_an_own_ca_or_cert_manager_are_followed_without_a_restart,
    with_client_auth_only_the_api_server_is_answered,
}

fn recipe_file(recipe: &str, name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(workspace::root().join("certs").join(recipe).join(name))?)
}

fn values(recipe: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&recipe_file(recipe, "values.yaml")?)?)
}

/// Has `shell` run one of the recipe's code blocks in `dir`.
async fn follow(shell: Run, recipe: &str, block: usize, dir: &Path) -> Result<()> {
    let text = recipe_file(recipe, "README.md")?;
    let block = text.split("```sh\n").nth(block + 1).and_then(|rest| rest.split("```").next());
    std::fs::create_dir_all(dir)?;
    let script = format!("cd \"$0\"\n{}", block.context("the recipe has no such block")?);
    shell.args(["-ec", &script]).arg(dir).ok().await.map(drop)
}

/// The flags with these prefixes that the chart gives the webhook for `values`.
async fn chart_flags(values: &Value, prefix: &str) -> Result<Vec<String>> {
    let objects = render(values).await?;
    let args = &find(&objects, "Deployment", "cadastre")?["spec"]["template"]["spec"]["containers"][0]["args"];
    let args: Vec<String> = serde_json::from_value(args.clone())?;
    Ok(args.into_iter().filter(|arg| arg.starts_with(prefix)).collect())
}

async fn logs(cadastre: &Cadastre, text: &str) -> Result<()> {
    eventually("the webhook logs the cause", async || {
        ensure!(cadastre.log().contains(text), "no {text:?} in\n{}", cadastre.log());
        Ok(())
    })
    .await
}

async fn served(admin: &User, cadastre: &Cadastre) -> Result<Certificate> {
    Ok(Connection::open(cadastre.address(), &published_cas(admin).await?).await?.server_certificate())
}

async fn serves_the_file(admin: &User, cadastre: &Cadastre, dir: &Path) -> Result<Certificate> {
    let expected = Certificate::from_pem_file(dir.join("tls.crt"))?;
    eventually("the new certificate is served", async || {
        ensure!(served(admin, cadastre).await? == expected);
        Ok(())
    })
    .await?;
    Ok(expected)
}

fn encoded(path: &Path) -> Result<String> {
    Ok(BASE64_STANDARD.encode(std::fs::read(path)?))
}

async fn own_secret_is_reloaded_unless_it_is_bad(cluster: &Cluster, cadastre: &mut Cadastre, dir: &Path) -> Result<()> {
    const SECRET: &str = "ipam-system/cadastre-own-tls";
    let issue = async |name: &str| follow(cluster.run("sh").env("SAN", name), "own-ca", 1, dir).await;
    cadastre.spawn()?;
    logs(cadastre, "Secret ipam-system/cadastre-own-tls: it does not exist").await?;
    // Whoever issues the certificate may need a pod network first.
    cluster.create(&node_pool("nodes", "10.244.0.0/24", 24)).await?;
    cluster.create(&node("first")).await?;
    eventually("a node gets its block while there is no certificate", async || {
        ensure!(addresses(&cluster.get("Node", "first").await?) == ["10.244.0.0/24"]);
        Ok(())
    })
    .await?;
    assert_ne!(cadastre.http_get("/readyz").await?.0, 200);
    follow(cluster.run("sh"), "own-ca", 0, dir).await?;
    issue("IP:127.0.0.1").await?;
    cadastre.wait_ready().await?;
    cadastre.wait_until_called().await?;
    issue("IP:127.0.0.1").await?;
    let good = serves_the_file(cluster, cadastre, dir).await?;

    issue("DNS:elsewhere.example").await?;
    logs(cadastre, "tls.crt is not for 127.0.0.1").await?;
    for (key, content, cause) in [
        ("tls.key", encoded(&dir.join("ca.key"))?, "tls.key does not fit tls.crt"),
        ("tls.crt", BASE64_STANDARD.encode("nonsense"), "tls.crt holds no PEM certificate"),
    ] {
        cluster.patch("Secret", SECRET, &json!({"data": {key: content}})).await?;
        logs(cadastre, cause).await?;
        assert_eq!(served(cluster, cadastre).await?, good);
    }
    cluster.delete("Secret", SECRET).await?;
    cluster.create(&service("meanwhile")).await?;

    follow(cluster.run("sh"), "own-ca", 0, dir).await?;
    issue("IP:127.0.0.1").await?;
    serves_the_file(cluster, cadastre, dir).await?;
    assert!(published_cas(cluster).await?.contains(&stored_certificate(cluster, "cadastre-own-tls", "ca.crt").await?));
    cadastre.wait_until_called().await
}

/// Plays cert-manager and its injector, going only by what the chart asks of them.
async fn act_as_cert_manager(cluster: &Cluster, dir: &Path) -> Result<()> {
    let request = &cluster.get("Certificate", "ipam-system/cadastre").await?["spec"];
    cluster.get("Issuer", &format!("ipam-system/{}", request["issuerRef"]["name"].as_str().unwrap())).await?;
    follow(cluster.run("sh"), "own-ca", 0, dir).await?;
    let name = format!("IP:{}", request["ipAddresses"][0].as_str().unwrap());
    follow(cluster.run("sh").env("SAN", name), "own-ca", 1, dir).await?;
    let mut secret = cluster.get("Secret", "ipam-system/cadastre-own-tls").await?;
    secret["metadata"] = json!({"namespace": "ipam-system", "name": request["secretName"]});
    cluster.kubectl(["apply", "--server-side", "-f", "-"]).stdin(secret.to_string()).ok().await?;
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let mut configuration = cluster.get(kind, "cadastre").await?;
        assert_eq!(configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"], "ipam-system/cadastre");
        for webhook in configuration["webhooks"].as_array_mut().unwrap() {
            webhook["clientConfig"]["caBundle"] = secret["data"]["ca.crt"].clone();
        }
        cluster.replace(&configuration).await?;
    }
    Ok(())
}

fn schemaless_cert_manager_crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.cert-manager.io")},
        "spec": {
            "group": "cert-manager.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn certificates_from_an_own_ca_or_cert_manager_are_followed_without_a_restart() -> Result<()> {
    let cluster = Cluster::start().await?;
    let dir = cluster.dir().join("own-ca");
    for kind in ["Issuer", "Certificate"] {
        cluster.create(&schemaless_cert_manager_crd(kind)).await?;
    }
    let own = values("own-ca")?;
    let options = Cadastre::options().flags(chart_flags(&own, "--tls").await?).flags(["--ca-overlap=1m"]);
    let mut cadastre = options.values(own).install(&cluster).await?;
    own_secret_is_reloaded_unless_it_is_bad(&cluster, &mut cadastre, &dir).await?;

    cadastre.kill();
    cadastre.upgrade(&values("cert-manager")?).ok().await?;
    cadastre.flags = chart_flags(&values("cert-manager")?, "--tls").await?;
    act_as_cert_manager(&cluster, &dir).await?;
    cadastre.restart().await?;
    act_as_cert_manager(&cluster, &dir).await?;
    serves_the_file(&cluster, &cadastre, &dir).await?;
    cadastre.wait_until_called().await?;
    let account = cluster.as_service_account("ipam-system", "cadastre").await?;
    let edit = account.patch("MutatingWebhookConfiguration", "cadastre", &json!({})).await;
    assert!(edit.unwrap_err().message.contains("cannot patch"));
    Ok(())
}

async fn with_client_auth_only_the_api_server_is_answered() -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (dir, stranger) = (scratch.path().join("api-server"), scratch.path().join("stranger"));
    for dir in [&dir, &stranger] {
        // The webhook's port is not known yet, and `*` stands for any webhook.
        follow(Run::new("sh").env("DIR", dir).env("WEBHOOK", "*"), "client-auth", 0, dir).await?;
    }
    let admission = format!("--admission-control-config-file={}/admission.yaml", dir.display());
    let cluster = Cluster::options().api_server_flags([admission]).start().await?;
    let (values, ca_file) = (values("client-auth")?, dir.join("client-ca.crt"));
    let trust = format!("--client-ca-file={}", ca_file.display());
    let options = Cadastre::options().flags(chart_flags(&values, "--client-names").await?).flags([&trust]);
    let mut cadastre = options.values(values).start(&cluster).await?;
    follow(cluster.run("sh"), "client-auth", 1, &dir).await?;
    cluster.create(&service("web")).await?;

    let (address, cas) = (cadastre.address(), published_cas(&cluster).await?);
    let call = async |identity| Connection::open_as(address, &cas, identity).await?.review("direct", "10s").await;
    for (identity, cause) in
        [(None, "peer sent no certificates"), (Some(stranger.as_path()), "invalid peer certificate")]
    {
        eventually("the refusal is logged", async || {
            assert!(call(identity).await.is_err());
            ensure!(cadastre.log().contains(cause), "{}", cadastre.log());
            Ok(())
        })
        .await?;
    }

    let both = [std::fs::read(&ca_file)?, std::fs::read(stranger.join("client-ca.crt"))?].concat();
    std::fs::write(&ca_file, "nonsense")?;
    logs(&cadastre, "keeping the current client CAs").await?;
    assert_eq!(call(Some(&dir)).await?["allowed"], true);
    std::fs::write(&ca_file, both)?;
    eventually("the added CA is trusted", async || call(Some(&stranger)).await).await?;

    cadastre.flags = vec![trust, "--client-names=someone-else".to_owned()];
    cadastre.spawn()?;
    cadastre.wait_ready().await?;
    assert!(call(Some(&dir)).await.is_err());
    logs(&cadastre, "is not in --client-names").await
}
