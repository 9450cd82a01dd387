//! `check --contexts`.

use cadastre_testkit::Port;

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    check_reports_what_two_clusters_share_and_which_it_could_not_reach,
}

/// The user's own kubeconfig, with its parts named after `context`.
fn kubeconfig_of(user: &User, context: &str) -> Result<Value> {
    let mut file: Value = serde_saphyr::from_str(&std::fs::read_to_string(user.kubeconfig())?)?;
    for list in ["clusters", "users", "contexts"] {
        file[list][0]["name"] = context.into();
    }
    file["contexts"][0]["context"] = json!({"cluster": context, "user": context});
    Ok(file.with(json!({"current-context": null})))
}

async fn check_reports_what_two_clusters_share_and_which_it_could_not_reach(scene: &mut Scene) -> Result<()> {
    let (bare, closed, dir) = (Cluster::start().await?, Port::reserve()?, tempfile::tempdir()?);
    let viewer = scene.as_user("viewer", None).await?;
    let mut gone = kubeconfig_of(&viewer, "gone")?;
    gone["clusters"][0]["cluster"]["server"] = format!("https://{}", closed.address()).into();
    let mut paths = Vec::new();
    for file in [kubeconfig_of(&viewer, "east")?, kubeconfig_of(scene, "admin")?, kubeconfig_of(&bare, "west")?, gone] {
        paths.push(dir.path().join(text(&file["contexts"][0]["name"])));
        std::fs::write(paths.last().unwrap(), file.to_string())?;
    }
    let check = async |flags: &str| {
        let run = Ipam(viewer.clone())
            .run(&format!("check -o json {flags}"))
            .env("KUBECONFIG", std::env::join_paths(&paths)?);
        let output = run.output().await?;
        let report: Value = serde_json::from_str(&output.stdout)?;
        let reasons: Vec<_> =
            report["findings"].as_array().unwrap().iter().map(|it| text(&it["reason"]).to_owned()).collect();
        anyhow::Ok((output.code, reasons.join(" "), report))
    };

    scene.add_pool(&node_pool("nodes", "10.217.0.0/22", 24).spec(json!({"exclude": ["10.217.3.0/24"]}))).await?;
    bare.create(&node_with_blocks("apart", &["10.217.3.0/24"])).await?;
    let (code, reasons, _) = check("--contexts east,west").await?;
    assert_eq!((code, reasons.as_str()), (0, "SharedPrivateRange"));
    assert_eq!(check("--contexts east,west --strict").await?.0, 1);

    bare.create(&node_with_blocks("inside", &["10.217.1.0/24"])).await?;
    let (code, reasons, report) = check("--all-contexts").await?;
    assert_eq!((code, reasons.as_str()), (1, "ClusterUnreachable SharedRange SharedPrivateRange SameCluster"));
    assert_eq!(
        report["findings"][1]["message"],
        "10.217.1.0/24 is in NodeCIDRPool nodes of east and in the nodes' podCIDRs of west"
    );
    assert_eq!((&report["unreachable"], &report["checked"]["clusters"]), (&json!(["gone"]), &json!(2)));
    let (code, _, report) = check("--contexts east,mistyped").await?;
    assert_eq!((code, &report["unreachable"]), (1, &json!(["mistyped"])));
    Ok(())
}
