//! `validate`, beside the cluster whose verdict it foretells.

use cadastre_testkit::Run;

use super::*;
use crate::harness::scenarios;

scenarios! {
    on with_roles:
    validate_and_a_cluster_agree_on_every_pool,
}

fn samples() -> Vec<(&'static str, Value, bool)> {
    let (pod, service, balancer, node) = (POD_POOL, SERVICE_POOL, BALANCER_POOL, NODE_POOL);
    let ranges = |ranges: &[&str]| json!({"ranges": ranges});
    let with = |field: &str, value: Value| json!({"ranges": ["10.219.0.0/24"], field: value});
    let on_subnet = |field: &str, value: Value| json!({"subnet": "10.219.0.0/24", field: value});
    let blocks = |cidr: &str, size: u8| json!({"ipv4": {"cidrs": [cidr], "blockSize": size}});
    let from =
        |entry: Value| json!({"growFrom": [json!({"netboxPrefix": "10.219.0.0/16", "prefixLength": 24}).with(entry)]});
    let twice = json!({"growFrom": [from(json!({}))["growFrom"][0], from(json!({"netboxPrefix": "10.219.0.0/20"}))["growFrom"][0]]});
    vec![
        (balancer, ranges(&["10.219.0.0/24", "fd00:219::1-fd00:219::9", "10.219.1.7"]), true),
        (balancer, ranges(&["FD00:219::/120"]), true),
        (balancer, ranges(&["10.218.0.128/25"]), false),
        (balancer, ranges(&["10.96.219.0/24"]), false),
        (balancer, ranges(&["10.219.0.5/24"]), false),
        (balancer, ranges(&["10.219.0.9-10.219.0.1"]), false),
        (balancer, ranges(&["10.219.0.1 - 10.219.0.9"]), false),
        (balancer, ranges(&["10.219.0.1~10.219.0.9"]), false),
        (balancer, ranges(&["10.219.0.1-fd00::1"]), false),
        (balancer, ranges(&["10.219.0.01"]), false),
        (balancer, ranges(&["10.219.0.0/024"]), false),
        (balancer, ranges(&["10.219.00.0/24"]), false),
        (balancer, ranges(&[" 10.219.0.0/24"]), false),
        (balancer, ranges(&["::ffff:10.219.0.1"]), false),
        (balancer, ranges(&["::ffff:10.219.0.0/120"]), false),
        (balancer, ranges(&["10.219.0.1", "10.219.0.1"]), false),
        (balancer, ranges(&[]), false),
        (balancer, json!({"ranges": ["10.219.0.1", null]}), false),
        (balancer, with("loadBalancerClass", json!("")), false),
        (balancer, with("delivery", json!("metallb")), false),
        (balancer, with("holdFor", json!("1h30m")), true),
        (balancer, with("holdFor", json!("1 week")), false),
        (balancer, with("priority", json!("1")), false),
        (balancer, with("quota", json!({"perNamespace": -1})), false),
        (balancer, with("range", json!([])), false),
        (balancer, with("namespaceSelector", json!({"matchExpressions": [{"key": "a", "operator": "Is"}]})), false),
        (service, ranges(&["10.96.219.0/24"]), true),
        (service, with("releasePolicy", json!("WithWorkload")), false),
        (service, json!({}), false),
        (service, from(json!({})), true),
        (service, from(json!({"whenUsedOver": 1, "maxRanges": 256})), true),
        (service, from(json!({"whenUsedOver": 80})), false),
        (service, from(json!({"whenUsedOver": 0})), false),
        (service, from(json!({"prefixLength": 16})), false),
        (service, from(json!({"prefixLength": 32})), false),
        (service, from(json!({"prefixLength": null})), false),
        (service, from(json!({"netboxPrefix": "10.219.0.1/16"})), false),
        (service, twice, false),
        (node, blocks("10.218.0.0/16", 24), true),
        (node, blocks("10.219.0.0/25", 24), false),
        (node, blocks("fd00::/16", 24), false),
        (node, blocks("10.219.0.0/16", 24).with(json!({"primaryFamily": "IPv6"})), false),
        (node, json!({"ipv4": {"blockSize": 24}}), false),
        (node, from(json!({})), true),
        (node, from(json!({"prefixLength": 25})), false),
        (
            node,
            from(json!({"prefixLength": 25})).with(json!({"ipv4": {"blockSize": 26}, "primaryFamily": "IPv4"})),
            true,
        ),
        (node, from(json!({})).with(json!({"ipv6": {"blockSize": 64}})), false),
        (pod, on_subnet("gateway", json!("169.254.1.1")), true),
        (pod, on_subnet("gateway", json!("10.219.1.1")), false),
        (pod, on_subnet("ranges", json!(["10.219.0.0/25", "10.219.0.200"])), true),
        (pod, on_subnet("ranges", json!(["10.219.0.200-10.219.1.5"])), false),
        (pod, on_subnet("vlan", json!(4095)), false),
        (pod, from(json!({})).with(json!({"subnet": "10.219.0.0/24"})), false),
    ]
}

async fn validate_and_a_cluster_agree_on_every_pool(scene: &mut Scene) -> Result<()> {
    let neighbour = balancer_pool("neighbour", &["10.218.0.0/24"]);
    scene.add_pool(&neighbour).await?;
    let mut disagreements = Vec::new();
    for (kind, spec, is_valid) in samples() {
        let pool = pool(kind, "sample", spec);
        let in_the_cluster = scene.create_with(&pool, "dryRun=All&fieldValidation=Strict").await;
        let validate =
            Run::new(workspace::program("kubectl-ipam")?).args(["validate", "-f", "-", "--service-cidr=10.96.0.0/16"]);
        let said =
            validate.env("KUBECONFIG", "/nonexistent").stdin(json!([neighbour, pool]).to_string()).output().await?;
        let has_the_warnings = in_the_cluster
            .iter()
            .flat_map(|reply| &reply.warnings)
            .all(|warning| said.stderr.contains(warning.split('"').nth(1).unwrap()));
        if (in_the_cluster.is_ok(), said.code, has_the_warnings) != (is_valid, i32::from(!is_valid), true) {
            disagreements.push(format!(
                "{}\n  cluster: {:?}\n  validate: {}",
                pool["spec"],
                in_the_cluster.map(|reply| reply.warnings).map_err(|it| it.message),
                said.stderr
            ));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    Ok(())
}
