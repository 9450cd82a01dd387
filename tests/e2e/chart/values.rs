//! What the chart accepts and renders, with no cluster.

use std::collections::BTreeSet;

use anyhow::Result;
use cadastre_testkit::tools::{self, HELM_3, Program};
use cadastre_testkit::workspace;
use serde_json::{Value, json};

use super::{find, render, template};
use crate::harness::stand_alone;

stand_alone! {
    typos_and_contradictions_are_refused_by_name_on_helm_3_and_4,
    the_values_schema_knows_exactly_the_fields_of_each_pool_kind,
    the_defaults_keep_a_replica_serving_and_render_the_same_each_time,
    on_the_host_network_replicas_need_no_ready_node_no_service_and_no_spare_node,
}

async fn typos_and_contradictions_are_refused_by_name_on_helm_3_and_4() -> Result<()> {
    let cases = [
        (json!({"replicas": 3}), "replicas"),
        (json!({"webhook": {"ulr": "https://a"}}), "ulr"),
        (json!({"webhook": {"url": "http://a"}}), "/webhook/url"),
        (json!({"webhook": {"allowFrom": ["10.0.0.0/8", "fd00::1-fd00::9", "10.1.2"]}}), "/webhook/allowFrom/2"),
        (json!({"nodes": {"mode": "audit"}}), "/nodes/mode"),
        (json!({"claimGrace": 90}), "/claimGrace"),
        (json!({"claimGrace": "30s"}), "/claimGrace"),
        (json!({"log": {"level": "inof"}}), "/log/level"),
        (json!({"pools": {"nodes": {}}}), "nodes"),
        (json!({"pools": {"node": {"a": {"ipv4": {"cidr": "10.0.0.0/8"}}}}}), "cidr"),
        (json!({"networkPolicy": {"enabled": true}}), "apiServerFrom must say"),
        (json!({"networkPolicy": {"enabled": true}, "hostNetwork": true}), "does not apply to pods on the host"),
        (json!({"clientAuth": {"names": ["a"]}}), "needs clientAuth.caConfigMap"),
        (json!({"tls": {"caBundle": "-----BEGIN CERTIFICATE-----"}}), "only for tls.mode=secret"),
    ];
    for helm in [tools::fetch(Program::Helm).await?, tools::fetch_version(Program::Helm, HELM_3).await?] {
        for (values, cause) in &cases {
            let output = template(&helm, values).output().await?;
            assert!(output.code != 0 && output.stderr.contains(cause), "{values}: {}", output.stderr);
        }
    }
    Ok(())
}

async fn the_values_schema_knows_exactly_the_fields_of_each_pool_kind() -> Result<()> {
    let schema: Value = serde_json::from_slice(&tokio::fs::read(workspace::chart().join("values.schema.json")).await?)?;
    let fields = |schema: &Value| schema["properties"].as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();
    for (key, plural) in [
        ("node", "nodecidrpools"),
        ("service", "serviceippools"),
        ("pod", "podippools"),
        ("loadBalancer", "loadbalancerippools"),
    ] {
        let crd = tokio::fs::read_to_string(workspace::chart().join(format!("crds/{plural}.yaml"))).await?;
        let crd: Value = serde_saphyr::from_str(&crd)?;
        let in_crd = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        let in_chart = &schema["properties"]["pools"]["properties"][key]["additionalProperties"];
        assert_eq!(fields(in_chart), fields(in_crd), "{plural}");
    }
    Ok(())
}

async fn the_defaults_keep_a_replica_serving_and_render_the_same_each_time() -> Result<()> {
    let objects = render(&json!({})).await?;
    assert_eq!(objects, render(&json!({})).await?);
    let deployment = &find(&objects, "Deployment", "cadastre")?["spec"];
    assert_eq!(deployment["replicas"], 2);
    assert_eq!(deployment["strategy"]["rollingUpdate"]["maxUnavailable"], 0);
    let pod = &deployment["template"]["spec"];
    assert_eq!(pod["priorityClassName"], "system-cluster-critical");
    assert_eq!(pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
    assert_eq!(find(&objects, "PodDisruptionBudget", "cadastre")?["spec"]["selector"], deployment["selector"]);
    Ok(())
}

async fn on_the_host_network_replicas_need_no_ready_node_no_service_and_no_spare_node() -> Result<()> {
    let objects = render(&json!({"hostNetwork": true, "apiServer": {"host": "10.0.0.1"}})).await?;
    let deployment = &find(&objects, "Deployment", "cadastre")?["spec"];
    assert_eq!(deployment["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
    let pod = &deployment["template"]["spec"];
    let holds = |list: &Value, item: Value| list.as_array().unwrap().contains(&item);
    assert!(holds(&pod["tolerations"], json!({"key": "node.kubernetes.io/not-ready", "operator": "Exists"})));
    assert!(holds(&pod["containers"][0]["env"], json!({"name": "KUBERNETES_SERVICE_HOST", "value": "10.0.0.1"})));
    assert!(holds(&pod["containers"][0]["env"], json!({"name": "KUBERNETES_SERVICE_PORT", "value": "6443"})));
    Ok(())
}
