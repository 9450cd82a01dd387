//! The flags and commands that kubectl's users reach for.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    templates_print_what_kubectl_prints,
    rows_are_sorted_and_claims_are_selected_by_field,
    a_watch_of_pools_shows_each_change,
    a_table_fits_a_narrow_terminal_and_not_a_pipe,
    versions_and_completions_come_from_the_cluster,
    an_edit_records_who_asked,
}

async fn templates_print_what_kubectl_prints(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    let first = service_pool("a", "10.96.205.0/26").labelled("example.com/the-tier", "gold");
    scene.add_pool(&first.spec(json!({"quota": {"perNamespace": 5}, "disabled": false}))).await?;
    let second = json!({"ranges": ["10.96.205.64/26", "10.96.205.192/26"], "quota": {"perNamespace": 20}});
    scene.add_pool(&service_pool("b", "10.96.205.64/26").spec(second)).await?;
    for format in [
        "jsonpath={.kind} of {.items[*].metadata.name}, {.items[-1].spec.ranges[0:2]}",
        r#"jsonpath={range .items[*]}{.metadata.name}{"\t"}{range .spec.ranges[*]}[{@}]{end}{'\n'}{end}"#,
        r"jsonpath={.items[0].metadata.labels.example\.com/the-tier} {.items[0].metadata.labels['example\.com/the-tier']}",
        "jsonpath={.items[*]['metadata.name', 'spec.quota']} {.items[1].spec.ranges} {.items[*].absent}{..perNamespace}",
        "jsonpath={.items[?(@.spec.quota.perNamespace>=6)].metadata.name} {.items[?(@.metadata.labels)].metadata.name}",
        r#"jsonpath={.items[?(@.metadata.labels.example\.com/the-tier!="tin")].metadata.name}"#,
        "jsonpath={.items[?(@.spec.disabled==false)].metadata.name} {.items[?(@.metadata.name == 'b')].spec.quota.*}",
        r#"jsonpath={.items[?(@.status.conditions[*].type=="Ready")].metadata.name}{"{\\\"}"}"#,
        r#"custom-columns=NAME:metadata.name,RANGES:.spec.ranges,EACH:{.spec.ranges[*]},LABELS:.metadata.labels,STATE:.status.conditions[?(@.type=="Ready")].type"#,
    ] {
        let theirs = ipam.0.kubectl(["get", "serviceippools", "-o", format]).ok().await?;
        assert_eq!(ipam.run("pools --kind service -o").arg(format).ok().await?, theirs, "{format}");
    }
    for (line, expected) in [
        ("pools a -o custom-columns=N:.metadata.name --no-headers", "a\n"),
        ("describe a -o custom-columns=N:.metadata.name", "N\na\n"),
        ("whois 10.96.205.9 -o jsonpath={.state}", "free"),
        ("list -o jsonpath={.kind}", "List"),
        ("explain service/default/kubernetes -o jsonpath={.items[0].result}", "not-needed"),
        ("check -o jsonpath={.checked.pools}", "2"),
        ("reserve 10.96.205.9 --dry-run=client -o jsonpath={.spec.pool}", "a"),
    ] {
        assert_eq!(ipam.run(line).output().await?.stdout, expected, "{line}");
    }
    ipam.fed("", "pools -o jsonpath={.items[", 2, &["is not closed"]).await?;
    ipam.fed("", "check -o name", 2, &["use one of wide, json, yaml, jsonpath="]).await.map(drop)
}

async fn rows_are_sorted_and_claims_are_selected_by_field(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    scene.add_pool(&service_pool("large", "10.96.206.0/25").spec(only_namespace("shop"))).await?;
    scene.add_pool(&service_pool("small", "10.96.206.128/29").spec(only_namespace("other"))).await?;
    for (name, address) in [("shop/db-10", "10.96.206.9"), ("shop/db-9", "10.96.206.10")] {
        scene.create(&service_at(name, address)).await?;
    }
    assert_eq!(ipam.listed("--pool large --sort-by .spec.owner").await?, ["10.96.206.10", "10.96.206.9"]);
    assert_eq!(ipam.listed("--pool large --sort-by spec.address").await?, ["10.96.206.9", "10.96.206.10"]);
    ipam.done("pools --sort-by .status.ipv4.free -o jsonpath={.items[*].metadata.name}", &["small large"]).await?;
    ipam.refused("pools --sort-by .spec.mistyped", &["no item has that field"]).await?;
    for (selector, expected) in
        [("spec.pool=large", "10.96.206.10 10.96.206.9"), ("spec.owner=service/shop/db-9", "10.96.206.10")]
    {
        let get = ["get", "ipallocations", "--field-selector", selector, "-o", "jsonpath={.items[*].spec.address}"];
        assert_eq!(ipam.0.kubectl(get).ok().await?, expected);
    }
    Ok(())
}

async fn a_watch_of_pools_shows_each_change(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    scene.add_pool(&service_pool("first", "10.96.207.8/29")).await?;
    let mut watches = Vec::new();
    for line in [
        "pools -w --kind service",
        "pools -w -l tier -o custom-columns=NAME:.metadata.name,TIER:.metadata.labels.tier,WHY:..reason",
        "pools -w first -n shop -o jsonpath={.status.ipv4.used}{\"\\n\"}",
    ] {
        let mut child = ipam.run(line).into_command()?.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        watches.push((BufReader::new(child.stdout.take().unwrap()).lines(), child));
    }
    let mut until = async |watch: usize, words: &[&str]| {
        let row = async {
            while let Some(row) = watches[watch].0.next_line().await? {
                if words.iter().all(|word| row.split(' ').any(|cell| cell == *word)) {
                    return Ok(());
                }
            }
            anyhow::bail!("the watch ended before it showed {words:?}")
        };
        tokio::time::timeout(std::time::Duration::from_mins(1), row).await?
    };
    until(0, &["first", "0%"]).await?;
    until(2, &["0"]).await?;
    scene.create(&reservation("10.96.207.9", None)).await?;
    until(0, &["first", "1", "7"]).await?;
    until(2, &["1"]).await?;
    scene.add_pool(&service_pool("second", "10.96.207.16/29").labelled("tier", "gold")).await?;
    until(0, &["second", "Ready"]).await?;
    until(1, &["second", "gold", "Ready"]).await?;
    scene.delete("ServiceIPPool", "second").await?;
    until(0, &["second", "Deleted"]).await?;
    until(1, &["second", "Deleted"]).await
}

async fn a_table_fits_a_narrow_terminal_and_not_a_pipe(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    scene.add_pool(&service_pool("the-shop", "10.96.208.100-10.96.208.199")).await?;
    scene.create(&service_at("shop/a-rather-long-name", "10.96.208.123")).await?;
    for (line, whole) in
        [("pools", "10.96.208.100-10.96.208.199"), ("list", "10.96.208.123"), ("list -o wide", "Assigned")]
    {
        for width in [40, 80] {
            let inside = format!("stty rows 24 cols {width}; kubectl ipam {line}");
            let script = ipam.0.run("script").args(["-qec", &inside, "/dev/null"]).env("SHELL", "sh");
            let shown = script.env("NO_COLOR", "1").env("COLUMNS", "").ok().await?;
            let rows = shown.lines().filter(|row| !row.contains('\x1b'));
            assert!(rows.map(|row| row.chars().count()).max() <= Some(width) && shown.contains(whole), "{shown}");
        }
    }
    let piped = ipam.run("pools").env("COLUMNS", "40").ok().await?;
    assert_says(piped.lines().next().unwrap(), &["NAME", "KIND", "BLOCK", "IN-POOLS"]);
    Ok(())
}

async fn versions_and_completions_come_from_the_cluster(scene: &mut Scene) -> Result<()> {
    let (ipam, version) = (Ipam::viewer(scene).await?, env!("CARGO_PKG_VERSION"));
    ipam.done("version", &[&format!("Plugin: {version}"), &format!("Cluster: {version}"), "Chart: cadastre-"]).await?;
    ipam.done("version --kubeconfig /dev/null", &[&format!("Plugin: {version}"), "version is unknown"]).await?;
    assert_eq!(ipam.json("version --client", 0).await?, json!({"plugin": {"version": version}, "cluster": null}));

    scene.create(&service("shop/web")).await?;
    scene.create(&node("worker")).await?;
    scene.create(&reservation("198.18.209.1", Some("service/shop/was"))).await?;
    let context = ipam.0.kubectl(["config", "current-context"]).ok().await?;
    for (words, expected) in [
        (&["list", "--context", ""][..], format!("{context}:4").as_str()),
        (&["explain", ""], "node/\nservice/\npod/\n:6"),
        (&["list", "--owner", "node/"], "node/worker\n:4"),
        (&["transfer", "--from", "svc/sh"], "svc/shop/was\nsvc/shop/web\n:4"),
        (&["reserve", "--for=service/shop/we"], "service/shop/web\n:4"),
        (&["explain", "-n", "shop", "service/we"], "service/web\n:4"),
    ] {
        let offered = ipam.0.kubectl(["__complete", "ipam"].iter().chain(words)).ok().await?;
        assert_eq!(offered.trim_end(), expected, "{words:?}");
    }
    Ok(())
}

async fn an_edit_records_who_asked(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::editor(scene).await?;
    let requester = async |address| anyhow::Ok(scene.get("IPAllocation", address).await?["spec"]["requester"].take());
    assert_eq!(ipam.json("reserve 198.18.210.1 --dry-run=client", 0).await?["spec"]["requester"], Value::Null);
    ipam.done("reserve 198.18.210.1", &[]).await?;
    for address in ["198.18.210.2", "198.18.210.3", "198.18.210.4"] {
        scene.create(&reservation(address, Some("service/shop/a")).spec(json!({"requester": "someone"}))).await?;
    }
    ipam.done("transfer 198.18.210.2 --from service/shop/a --to service/shop/b", &[]).await?;
    ipam.done("reserve 198.18.210.3 --for service/shop/a --note again", &[]).await?;
    for address in ["198.18.210.1", "198.18.210.2", "198.18.210.3"] {
        assert_eq!(requester(address).await?, "editor", "{address}");
    }

    // Every user has the right to ask for their own name through this role.
    let role = scene.get("ClusterRole", "system:basic-user").await?;
    scene.patch("ClusterRole", "system:basic-user", &json!({"rules": [role["rules"][0]]})).await?;
    let without_the_right = async {
        eventually("the right is gone", async || {
            anyhow::ensure!(ipam.0.kubectl(["auth", "whoami"]).output().await?.code != 0);
            Ok(())
        })
        .await?;
        ipam.run("transfer 198.18.210.4 --from service/shop/a --to service/shop/b").ok().await
    };
    let transferred = without_the_right.await;
    scene.patch("ClusterRole", "system:basic-user", &json!({"rules": role["rules"]})).await?;
    transferred?;
    assert_eq!(requester("198.18.210.4").await?, Value::Null);
    Ok(())
}
