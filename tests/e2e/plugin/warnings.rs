//! What edits warn of.

use cadastre_testkit::Output;

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    a_pool_over_the_nodes_is_warned_of_as_kubectl_warns,
    the_warnings_of_other_policies_are_shown,
    bystanders_are_judged_by_their_namespace,
}

fn warnings(output: &Output) -> Vec<&str> {
    output.stderr.lines().filter_map(|line| line.strip_prefix("Warning: ")).collect()
}

async fn a_pool_over_the_nodes_is_warned_of_as_kubectl_warns(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::editor(scene).await?;
    for node in [node_at("a", "10.163.0.5"), node_at("b", "10.163.0.6"), node_at("c", "10.96.163.1")] {
        scene.create(&node).await?;
    }
    let expected = [
        "ServiceIPPool wide includes 10.163.0.5, the address of node/a, and 1 more of the nodes' own; no Service gets those, but one may get the address of a node that has yet to join, so exclude the nodes' addresses, or move the pool",
        "ServiceIPPool wide needs the ServiceCIDR 10.163.0.0/24, which cannot be made: it would overlap 10.163.0.5, the address of node/a; the pool gives nothing there until you move it",
    ];
    eventually("kubectl is warned", async || {
        let manifest = service_pool("wide", "10.163.0.0/24").to_string();
        let output = scene.kubectl(["create", "--dry-run=server", "-f", "-"]).stdin(manifest).output().await?;
        anyhow::ensure!(warnings(&output) == expected, "{}", output.stderr);
        Ok(())
    })
    .await?;
    let create = "create service-pool wide --range 10.163.0.0/24";
    assert_eq!(warnings(&ipam.done(&format!("{create} --dry-run"), &[]).await?), expected);

    let pods = "create pod-pool pods --subnet 10.163.0.0/24 --dry-run";
    ipam.done(pods, &["Warning: PodIPPool pods includes 10.163.0.5, the address of node/a"]).await?;
    assert_eq!(warnings(&ipam.done(&format!("{pods} --exclude 10.163.0.0/28"), &[]).await?), [""; 0]);
    let nodes = "create node-pool nodes --cidr 10.163.0.0/24 --block-size 26 --dry-run";
    ipam.done(nodes, &["Warning: NodeCIDRPool nodes includes 10.163.0.5", "its blocks skip those"]).await?;

    // Inside the cluster's own ServiceCIDR, nothing else stands in the way.
    let inside = "10.96.163.1, the address of node/c";
    ipam.done("create service-pool inside --range 10.96.163.0/28", &[inside]).await?;
    scene.until_reason(SERVICE_POOL, "inside", "Ready", &[inside]).await?;
    assert_refused(scene.create(&service_at("thief", "10.96.163.1")).await, "Taken", &["node/c"]);
    assert_eq!(warnings(&ipam.done("add-range inside 10.96.163.1 --exclude", &[]).await?), [""; 0]);
    assert_eq!(scene.ready_condition(SERVICE_POOL, "inside").await?["message"], "");

    scene.cadastre.kill();
    assert_eq!(warnings(&ipam.done(create, &[]).await?), expected);
    Ok(())
}

async fn the_warnings_of_other_policies_are_shown(scene: &mut Scene) -> Result<()> {
    let (ipam, api) = (Ipam::editor(scene).await?, "admissionregistration.k8s.io/v1");
    let rule =
        json!({"apiGroups": ["ipam.cadastre.dev"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]});
    let policy = object(api, "ValidatingAdmissionPolicy", "tickets").spec(json!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "false", "message": "name a \"ticket\""}],
    }));
    let binding = object(api, "ValidatingAdmissionPolicyBinding", "tickets")
        .spec(json!({"policyName": "tickets", "validationActions": ["Warn"]}));
    scene.create(&policy).await?;
    scene.create(&binding).await?;
    let probe = reservation("10.96.164.1", None);
    eventually("the policy is in force", async || {
        anyhow::ensure!(!scene.create_with(&probe, "dryRun=All").await?.warnings.is_empty());
        Ok(())
    })
    .await?;

    let file = format!("{}\n{}", service_pool("b", "10.96.165.0/24"), reservation("10.96.165.1", None));
    for (line, times) in [
        ("create service-pool a --range 10.96.164.0/25", 1),
        ("add-range a 10.96.164.128/25 --dry-run", 1),
        ("disable a", 1),
        ("reserve 10.96.164.1", 1),
        ("release 10.96.164.1", 1),
        ("import -f -", 1),
        ("delete a", 1),
        // Its probe of the webhook is no write of the user's.
        ("check", 0),
    ] {
        let output = ipam.fed(file.clone(), line, 0, &[]).await?;
        assert_eq!(output.stderr.matches("name a \"ticket\"").count(), times, "{line}: {}", output.stderr);
    }
    scene.permit("tickets", &probe).await
}

async fn bystanders_are_judged_by_their_namespace(scene: &mut Scene) -> Result<()> {
    let ipam = Ipam::editor(scene).await?;
    for (path, address) in [("one", "10.96.166.1"), ("two", "10.96.166.2"), ("three", "10.96.166.129")] {
        scene.create(&service_at(path, address)).await?;
    }
    // With no replica to send the warnings, they are the plugin's own.
    scene.cadastre.kill();
    let created = ipam.done("create service-pool a --range 10.96.166.0/25 --namespace-selector team=a", &[]).await?;
    assert_eq!(
        warnings(&created),
        ["ServiceIPPool a does not select service/default/one, which has 10.96.166.1 and keeps it, as do 1 more"]
    );
    ipam.done("add-range a 10.96.166.128/25 --dry-run", &["does not select service/default/three"]).await?;
    let other = service_pool("b", "10.96.166.128/25").spec(only_namespace("shop"));
    ipam.fed(other.to_string(), "import -f - --dry-run", 0, &["does not select service/default/three"]).await?;
    assert_eq!(warnings(&ipam.done("delete a", &["deleted"]).await?), [""; 0]);
    scene.until_gone(SERVICE_POOL, "a").await
}
