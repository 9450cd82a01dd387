//! What kubectl's users expect of any command.

use std::process::Stdio;

use cadastre_testkit::Port;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;
use crate::harness::{scenarios, stand_alone};

scenarios! {
    on with_roles:
    it_behaves_in_a_terminal_a_pipe_and_a_shell,
}

stand_alone! {
    each_obstacle_gets_one_sentence,
}

async fn each_obstacle_gets_one_sentence() -> Result<()> {
    let cluster = &Cluster::start().await?;
    let ipam = Ipam(User::clone(cluster));
    let (closed, silent) = (Port::reserve()?, std::net::TcpListener::bind("127.0.0.1:0")?);
    let kubeconfig = cluster.dir().join("elsewhere");
    let servers = [("closed", closed.address()), ("silent", silent.local_addr()?)];
    let config = json!({
        "current-context": "closed",
        "clusters": servers.map(|(name, address)| json!({"name": name, "cluster": {"server": format!("http://{address}")}})),
        "contexts": servers.map(|(name, _)| json!({"name": name, "context": {"cluster": name}})),
    });
    std::fs::write(&kubeconfig, config.to_string())?;
    let elsewhere = format!("--kubeconfig {}", kubeconfig.display());
    for (line, words) in [
        ("pools".into(), "Cadastre is not installed"),
        ("reserve 10.96.0.9".into(), "Cadastre is not installed"),
        ("list --as nobody".into(), "permission denied: User \"nobody\" cannot list"),
        ("check --as nobody".into(), "permission denied"),
        (format!("pools {elsewhere}"), "cannot reach the cluster"),
        (format!("check {elsewhere}"), "cannot reach the cluster"),
        (
            format!("pools {elsewhere} --context silent --request-timeout 200ms"),
            "within 200ms, which --request-timeout",
        ),
        (format!("pools {elsewhere} --context absent"), "cannot use the kubeconfig"),
        (format!("pools {elsewhere}.absent"), "no cluster is configured"),
    ] {
        let output = ipam.refused(&line, &[words]).await?;
        assert_eq!((output.stdout.as_str(), output.stderr.lines().count()), ("", 1), "{line}: {}", output.stderr);
    }
    ipam.done(
        &format!("create node-pool a --cidr 10.0.0.0/16 --dry-run=client -o yaml {elsewhere}"),
        &["blockSize: 24"],
    )
    .await?;
    ipam.done("release --help", &["Usage: kubectl ipam release", "Examples:"]).await?;
    ipam.fed("", "whois", 2, &["Usage: kubectl ipam whois"]).await.map(drop)
}

async fn it_behaves_in_a_terminal_a_pipe_and_a_shell(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    for pool in [
        service_pool("team-a", "10.96.23.0/24"),
        service_pool("twin", "10.96.24.0/24"),
        node_pool("twin", "10.1.0.0/16", 24),
    ] {
        scene.add_pool(&pool).await?;
    }
    for (words, expected) in [
        (&["describe", "te"][..], "team-a\n"),
        (&["list", "--pool", ""], "node/twin\nteam-a\nservice/twin\n"),
        (&["describe", "--as", "nobody", ""], ""),
        (&["add-range", "svc/tw"], "svc/twin\n"),
        (&["list", "--namespace=sh"], "shop\n"),
        (&["wh"], "whois\n"),
    ] {
        let offered = ipam.0.kubectl(["__complete", "ipam"].iter().chain(words)).ok().await?;
        assert_eq!(offered, format!("{expected}:4\n"), "{words:?}");
    }

    scene.create(&reservation("10.96.23.1", None).spec(json!({"note": "\u{1b}[2Jwiped\u{9b}"}))).await?;
    let in_terminal = |no_color| {
        let script = ipam.0.run("script").args(["-qec", "kubectl ipam whois 10.96.23.1", "/dev/null"]);
        script.env("TERM", "xterm").env("SHELL", "sh").env("NO_COLOR", no_color).ok()
    };
    let (coloured, plain) = (in_terminal("").await?, in_terminal("1").await?);
    assert!(coloured.contains("\x1b[36mreserved") && !coloured.contains("\x1b[2Jwiped"), "{coloured:?}");
    assert!(!plain.contains("\x1b[36m") && !plain.contains("\x1b[1m"), "{plain:?}");
    for line in ["list -o wide", "list -o yaml", "whois 10.96.23.1 -o json", "export"] {
        assert!(!ipam.done(line, &["wiped"]).await?.stdout.contains(['\x1b', '\u{9b}']), "{line}");
    }

    let mut watch = ipam
        .run("list --pool team-a --watch --no-headers")
        .into_command()?
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut rows = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert_says(&rows.next_line().await?.unwrap(), &["10.96.23.1", "reserved"]);
    scene.delete("IPAllocation", "10.96.23.1").await?;
    assert_says(&rows.next_line().await?.unwrap(), &["10.96.23.1", "released"]);
    drop(rows);
    scene.create(&reservation("10.96.23.2", None)).await?;
    let ended = watch.wait_with_output().await?;
    assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]), "the reader's leaving is no error");

    // More than one page.
    scene.cadastre.kill();
    let many: Vec<String> = (0..1001).map(|number| format!("192.168.{}.{}", number / 256, number % 256)).collect();
    let creates = stream::iter(&many).map(async |address| scene.create(&reservation(address, None)).await.map(drop));
    creates.buffer_unordered(16).try_collect::<()>().await?;
    assert_eq!(ipam.listed("--range 192.168.0.0/16").await?, many);
    Ok(())
}
