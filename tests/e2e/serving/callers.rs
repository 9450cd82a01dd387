//! Only the API server is answered. Each address of 127.0.0.0/8 stands for another machine or pod.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Port, eventually};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::client::{Connection, published_cas, review_request};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    a_caller_is_answered_only_from_where_the_api_server_may_be,
    a_request_that_the_api_server_only_passes_on_is_refused,
    the_api_server_gets_through_a_tunnel_that_nothing_names,
    anyone_is_answered_only_while_the_first_version_keeps_probes_from_coming_back,
}

async fn connect_from(source: &str, to: SocketAddr) -> Result<TcpStream> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(format!("{source}:0").parse()?)?;
    Ok(socket.connect(to).await?)
}

async fn is_answered(scene: &Scene, source: &str, request: &[u8]) -> Result<bool> {
    let stream = connect_from(source, scene.cadastre.address()).await?;
    let mut connection = Connection::over(stream, &published_cas(scene).await?, None).await?;
    connection.send(request).await?;
    let (head, answer) = connection.answer().await?;
    ensure!(
        answer["allowed"].is_boolean() || (head.contains(" 403 ") && text(&answer).contains(source)),
        "{head}{answer}"
    );
    Ok(answer["allowed"].is_boolean())
}

async fn add_pod(scene: &Scene, path: &str, spec: Value, ip: &str, phase: &str) -> Result<()> {
    scene.create(&plain_pod(path).spec(spec)).await?;
    scene.patch_status("Pod", path, &json!({"status": {"phase": phase, "podIP": ip, "podIPs": [{"ip": ip}]}})).await?;
    Ok(())
}

async fn a_caller_is_answered_only_from_where_the_api_server_may_be(scene: &mut Scene) -> Result<()> {
    for (name, ip) in [("worker", "127.0.1.1"), ("relay", "127.0.1.2")] {
        scene.create(&node_at(name, ip)).await?;
    }
    let on = |node: &str| json!({"nodeName": node, "hostNetwork": true});
    add_pod(scene, "kube-system/kube-proxy", on("worker"), "127.0.1.1", "Running").await?;
    add_pod(scene, "default/konnectivity-agent", on("worker"), "127.0.1.1", "Running").await?;
    add_pod(scene, "kube-system/konnectivity-agent", on("relay"), "127.0.1.2", "Running").await?;
    add_pod(scene, "default/tenant", json!({}), "127.0.2.1", "Running").await?;
    add_pod(scene, "kube-system/ended", json!({}), "127.0.2.2", "Succeeded").await?;
    add_pod(scene, "kube-system/agent", json!({}), "127.0.2.3", "Running").await?;
    // A tenant that claims the agent's address for its own pod must not lock the API server out.
    add_pod(scene, "default/liar", json!({}), "127.0.2.3", "Running").await?;
    scene.restart_with("--allow-from=127.0.4.0/24").await?;

    let scene = &*scene;
    let call = async |source: &str| {
        is_answered(scene, source, &review_request(&format!("from-{}", source.replace('.', "-")), "10s")).await
    };
    for source in ["127.0.1.2", "127.0.2.3", "127.0.4.7"] {
        eventually(&format!("{source} is answered"), async || call(source).await?.then_some(()).context("it is not"))
            .await?;
    }

    // While probes are under way, a stranger sends one of its own.
    let probe =
        json!({"request": {"uid": "u", "object": {"metadata": {"labels": {"ipam.cadastre.dev/probe": "guess"}}}}});
    let probe =
        format!("POST /probe HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{probe}", probe.to_string().len());
    let strangers = ["127.0.1.1", "127.0.2.1", "127.0.2.2", "127.0.3.1"];
    let (answered, _) =
        tokio::try_join!(try_join_all(strangers.map(call)), is_answered(scene, "127.0.3.1", probe.as_bytes()))?;
    assert_eq!(answered, [false; 4]);
    let claims = json!(scene.claims().await?).to_string();
    assert!(strangers.iter().all(|source| !claims.contains(&source.replace('.', "-"))), "{claims}");
    assert!(scene.cadastre.metrics().await?.get("cadastre_refused_callers_total", &[]) >= Some(4.0));
    assert_says(&scene.cadastre.log(), &["refused a caller"]);
    Ok(())
}

async fn a_request_that_the_api_server_only_passes_on_is_refused(scene: &Scene) -> Result<()> {
    let request = String::from_utf8(review_request("passed-on", "10s"))?;
    for header in ["X-Forwarded-Uri: /api/v1/namespaces/a/pods/b/proxy", "Connection: keep-alive, Upgrade"] {
        let stream = connect_from("127.0.0.1", scene.cadastre.address()).await?;
        let mut connection = Connection::over(stream, &published_cas(scene).await?, None).await?;
        connection.send(request.replacen("\r\n", &format!("\r\n{header}\r\n"), 1).as_bytes()).await?;
        let (head, answer) = connection.answer().await?;
        assert!(head.contains(" 403 "), "{header}: {head}{answer}");
    }
    assert!(is_answered(scene, "127.0.0.1", request.as_bytes()).await?);
    Ok(())
}

async fn relay(listener: TcpListener, source: &'static str, to: SocketAddr) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (mut outside, _) = listener.accept().await?;
        let mut inside = connect_from(source, to).await?;
        connections.spawn(async move { tokio::io::copy_bidirectional(&mut outside, &mut inside).await });
    }
}

async fn point_the_hooks_at(scene: &Scene, from: SocketAddr, to: SocketAddr) -> Result<()> {
    eventually("the hooks are rewritten", async || {
        let hooks = scene.get("MutatingWebhookConfiguration", "cadastre").await?.to_string();
        Ok(scene.replace(&serde_json::from_str(&hooks.replace(&from.to_string(), &to.to_string()))?).await.map(drop)?)
    })
    .await
}

/// As with a CNI's tunnel device, whose address is in no object that we read.
async fn the_api_server_gets_through_a_tunnel_that_nothing_names(scene: &Scene) -> Result<()> {
    let (port, direct, source) = (Port::reserve()?, scene.cadastre.address(), "127.0.5.1");
    let mut tunnel = JoinSet::new();
    tunnel.spawn(relay(TcpListener::bind(port.address()).await?, source, direct));
    scene.add_pool(&service_pool("all", "10.96.79.0/24")).await?;
    assert!(!is_answered(scene, source, &review_request("early", "2s")).await?);

    point_the_hooks_at(scene, direct, port.address()).await?;
    let mut number = 0;
    eventually("the API server calls through the tunnel", async || {
        number += 1;
        scene.create(&service(&format!("s{number}"))).await.expect("no create fails meanwhile");
        ensure!(is_answered(scene, source, &review_request("late", "10s")).await?);
        Ok(())
    })
    .await?;
    assert!(scene.born(&service("through")).await?[0].starts_with("10.96.79."));

    point_the_hooks_at(scene, port.address(), direct).await?;
    drop(tunnel);
    scene.cadastre.wait_until_called().await
}

async fn anyone_is_answered_only_while_the_first_version_keeps_probes_from_coming_back(scene: &Scene) -> Result<()> {
    let kind = "MutatingWebhookConfiguration";
    let installed = scene.get(kind, "cadastre").await?["webhooks"].take();
    let mut without_the_hook = installed.clone();
    without_the_hook.as_array_mut().unwrap().retain(|hook| hook["name"] != "probes.ipam.cadastre.dev");
    let route = format!("{}/probe", scene.cadastre.url());
    let without_the_route = serde_json::from_str(&installed.to_string().replace(&route, &format!("{route}-unknown")))?;
    for hooks in [without_the_hook, without_the_route] {
        for (hooks, expected) in [(&hooks, true), (&installed, false)] {
            scene.patch(kind, "cadastre", &json!({"webhooks": hooks})).await?;
            eventually(&format!("a stranger being answered is {expected}"), async || {
                ensure!(is_answered(scene, "127.0.6.1", &review_request("stranger", "2s")).await? == expected);
                Ok(())
            })
            .await?;
        }
    }
    Ok(())
}
