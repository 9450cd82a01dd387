//! Files of many objects: how they draw on the pools in `explain`, and how much is said about them.

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    services_and_nodes_draw_in_turn,
    load_balancers_share_and_clash_in_turn,
    the_replicas_of_a_new_workload_draw_in_turn,
    a_file_full_of_mistakes_gets_the_first_and_a_count,
}

async fn explained(ipam: &Ipam, objects: &[Value], code: i32) -> Result<Vec<Value>> {
    let output = ipam.fed(json!(objects).to_string(), "explain -f - -o json", code, &[]).await?;
    Ok(serde_json::from_str::<Value>(&output.stdout)?["items"].as_array().unwrap().clone())
}

/// The first address of an answer, or the reason why it has none.
fn outcome(answer: &Value) -> &str {
    answer["reason"].as_str().unwrap_or(text(&answer["addresses"][0]["address"]))
}

async fn services_and_nodes_draw_in_turn(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    scene.add_pool(&service_pool("two", "10.96.211.10-10.96.211.11").spec(only_namespace("shop"))).await?;
    scene.add_pool(&node_pool("nodes", "10.211.0.0/23", 24)).await?;
    let answers = explained(&ipam, &["shop/a", "shop/b", "shop/c"].map(service), 1).await?;
    assert_eq!(answers.iter().map(outcome).collect::<Vec<_>>(), ["10.96.211.10", "10.96.211.11", "Exhausted"]);
    assert_says(&answers[2].to_string(), &["2 in use", "counts 2 addresses"]);
    let answers = explained(&ipam, &["a", "b", "c"].map(node), 1).await?;
    assert_eq!(answers.iter().map(outcome).collect::<Vec<_>>(), ["10.211.0.0/24", "10.211.1.0/24", "Exhausted"]);
    let answers = explained(&ipam, &["shop/a", "shop/b"].map(|path| service_at(path, "10.96.211.11")), 1).await?;
    assert_says(text(&answers[1]["message"]), &["service/shop/a"]);
    let generated = service("shop/a").with(json!({"metadata": {"name": "", "generateName": "a-"}}));
    explained(&ipam, &[generated.clone(), generated.clone(), generated], 1).await?;

    // Neither an object that comes twice nor one that exists takes a further address.
    explained(&ipam, &["shop/a", "shop/a", "shop/b"].map(service), 0).await?;
    scene.create(&service("shop/a")).await?;
    explained(&ipam, &["shop/b", "shop/a"].map(service), 0).await?;
    scene.add_pool(&service_pool("rationed", "10.96.211.64/26").spec(only_namespace("default"))).await?;
    scene.edit_pool("ServiceIPPool", "rationed", json!({"quota": {"perNamespace": 1}})).await?;
    let answers = explained(&ipam, &["default/a", "default/b"].map(service), 1).await?;
    assert_eq!([&answers[0]["result"], &answers[1]["result"]], ["assigned", "refused"]);
    assert_eq!(ipam.listed("--pool two,rationed,nodes").await?.len(), 1, "nothing was written");
    Ok(())
}

async fn load_balancers_share_and_clash_in_turn(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    scene.add_pool(&balancer_pool("edge", &["198.18.212.1-198.18.212.2"])).await?;
    let sharing = |path, port| {
        balancer_on(path, port).with(json!({"metadata": {"annotations": {"ipam.cadastre.dev/sharing-key": "k"}}}))
    };
    let services =
        [sharing("shop/a", 80), sharing("shop/b", 53), sharing("shop/c", 80), balancer("shop/d"), balancer("shop/e")];
    let answers = explained(&ipam, &services, 1).await?;
    let outcomes: Vec<_> = answers.iter().map(|answer| outcome(&answer["loadBalancer"])).collect();
    assert_eq!(outcomes, ["198.18.212.1", "198.18.212.1", "CannotShare", "198.18.212.2", "Exhausted"]);
    Ok(())
}

async fn the_replicas_of_a_new_workload_draw_in_turn(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    scene.add_pool(&pod_pool("three", "10.213.0.0/24", "10.213.0.10-10.213.0.12")).await?;
    scene.create(&node_at("a", "10.8.1.5")).await?;
    let workload = |kind, replicas: u32| {
        let spec = json!({"replicas": replicas, "template": floating_pod("shop/any")});
        object("apps/v1", kind, "shop/db").spec(spec)
    };
    for kind in ["StatefulSet", "Deployment"] {
        assert_eq!(explained(&ipam, &[workload(kind, 3)], 0).await?.len(), 1);
        let answers = explained(&ipam, &[floating_pod("shop/first"), workload(kind, 3)], 1).await?;
        assert_eq!(answers.iter().map(outcome).collect::<Vec<_>>(), ["10.213.0.10", "10.213.0.11", "Exhausted"]);
        assert!(text(&answers[2]["owner"]).ends_with('2'), "{}", answers[2]);
    }
    Ok(())
}

async fn a_file_full_of_mistakes_gets_the_first_and_a_count(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::viewer(scene).await?;
    let (empty, long) = ("--- {}\n".repeat(3000), format!("kind: {}", "a".repeat(100_000)));
    for (input, line, words) in [
        (&empty, "import --dry-run=client -f -", "found 3000 errors, of which the first 50 are shown"),
        (&empty, "explain -f -", "found 3000 errors"),
        (&"--- {kind: A}\n".repeat(3000), "explain -f -", "Passed over 2980 more"),
        (&long, "import --dry-run=client -f -", "cannot be imported"),
    ] {
        let said = ipam.fed(input.as_str(), line, 1, &[words, "line 1:"]).await?.stderr;
        assert!(said.len() < 20_000, "{line}: {} bytes", said.len());
    }
    Ok(())
}
