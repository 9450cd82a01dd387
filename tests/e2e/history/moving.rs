//! The history in an export, and in the form in which it was first stored.

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster};
use serde_json::{Value, json};

use super::{a_quiet_second, ipam, start, tenures};
use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    an_export_carries_the_history_on_request,
    pages_of_the_first_format_open_whole,
}

async fn an_export_carries_the_history_on_request() -> Result<()> {
    let old = start(1, json!({})).await?;
    old.create(&service_at("gone", "10.96.1.1")).await?;
    let time = a_quiet_second().await?;
    old.delete("Service", "gone").await?;
    assert!(!ipam(&old).done("export", &[]).await?.stdout.contains("IPHistoryPage"));
    let export = ipam(&old).done("export --history", &["IPHistoryPage"]).await?.stdout;
    ipam(&old).fed(export.clone(), "import -f -", 0, &["0 records added"]).await?;
    old.kubectl(["delete", "iphistorypages", "--all"]).ok().await?;
    ipam(&old).fed(export.clone(), "import -f -", 0, &[]).await?;
    old.create(&service("later")).await?;
    assert_eq!(tenures(&ipam(&old), "svc/later").await?.len(), 1);
    assert_eq!(tenures(&ipam(&old), "10.96.0.1").await?, ["in-use service/default/kubernetes"], "it is one tenure");
    drop(old);

    let new = start(1, json!({})).await?;
    let ipam = ipam(&new);
    ipam.fed(export.replace("data: ", "data: AAAA"), "import -f -", 1, &["line ", "cannot be read"]).await?;
    for (line, added) in
        [("import -f - --dry-run", "2 records"), ("import -f -", "2 records"), ("import -f -", "0 records")]
    {
        ipam.fed(export.clone(), line, 0, &[added]).await?;
    }
    new.create(&service_at("next", "10.96.1.1")).await?;
    assert_eq!(tenures(&ipam, "10.96.1.1").await?, ["in-use service/default/gone", "in-use service/default/next"]);
    let answer = ipam.json(&format!("whois 10.96.1.1 --at {time}"), 0).await?;
    assert_eq!([&answer["owner"], &answer["exact"]], [&json!("service/default/gone"), &json!(true)]);
    Ok(())
}

/// The pages are put back as a backup tool would, so their cursors are of another cluster.
async fn pages_of_the_first_format_open_whole() -> Result<()> {
    let cluster = Cluster::start().await?;
    let cadastre = Cadastre::options().values(json!({"history": {"keep": "36500d"}})).install(&cluster).await?;
    for page in serde_saphyr::from_multiple::<Value>(include_str!("../stored/v1/history.yaml"))? {
        cluster.create_with(&page, "fieldValidation=Strict").await?;
    }
    let mut scene = Scene::of(cluster, cadastre);
    let ipam = ipam(&scene);
    let expected = ["in-use service/default/web", "held service/default/web"];
    assert_eq!(tenures(&ipam, "svc/web").await?, expected);
    let stored = tenures(&ipam, "198.18.0.0/15").await?.len();
    assert_eq!(stored, 301);

    scene.cadastre.restart().await?;
    let list = ipam.json("history svc/web", 0).await?;
    assert!(list["items"][1]["until"].is_string() && list["notes"].to_string().contains("there is a gap"), "{list}");
    assert_eq!(tenures(&ipam, "198.18.0.0/15").await?.len(), stored);
    Ok(())
}
