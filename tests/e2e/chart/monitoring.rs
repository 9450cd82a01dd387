//! Alerts and the dashboard.

use anyhow::Result;
use cadastre_testkit::tools::{self, Program};
use cadastre_testkit::{Metrics, Run};
use serde_json::{Value, json};

use super::{find, render};
use crate::harness::stand_alone;

stand_alone! {
    alerts_fire_when_they_should_and_dashboard_queries_parse,
}

pub async fn monitoring_objects() -> Result<Vec<Value>> {
    let on = json!({"enabled": true});
    let alerts = json!({"enabled": true, "poolFullRatio": 0.8, "runbookUrl": "https://docs.example.com/on-call"});
    let netbox = json!({"url": "https://netbox.example.com", "tokenSecret": "netbox", "clusterName": "east"});
    render(&json!({"netbox": netbox, "metrics": {"alerts": alerts, "dashboard": on, "serviceMonitor": on}})).await
}

fn dashboard_queries(objects: &[Value]) -> Result<Vec<Value>> {
    let text = find(objects, "ConfigMap", "cadastre-dashboard")?["data"]["cadastre.json"].as_str().unwrap();
    let dashboard: Value = serde_json::from_str(text)?;
    Ok(dashboard["panels"].as_array().unwrap().iter().map(|panel| panel["targets"][0]["expr"].clone()).collect())
}

/// Every metric that an alert or a panel reads must be one that the webhook exports. Those of `cadastre-netbox` have
/// their own tests.
pub async fn assert_queried_metrics_exist(metrics: &Metrics) -> Result<()> {
    let objects = monitoring_objects().await?;
    let queries = json!([dashboard_queries(&objects)?, find(&objects, "PrometheusRule", "cadastre")?]).to_string();
    let words = queries.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    for name in words.filter(|word| word.starts_with("cadastre_") && !word.starts_with("cadastre_netbox_")) {
        let exported = metrics.text.lines().any(|line| line.split(['{', ' ']).next() == Some(name));
        assert!(exported, "{name} is not among\n{}", metrics.text);
    }
    Ok(())
}

async fn alerts_fire_when_they_should_and_dashboard_queries_parse() -> Result<()> {
    let (objects, dir, promtool) =
        (monitoring_objects().await?, tempfile::tempdir()?, tools::fetch(Program::Promtool).await?);
    let write =
        |name: &str, content: &str| std::fs::write(dir.path().join(name), content).map(|()| dir.path().join(name));

    write("rules.yaml", &find(&objects, "PrometheusRule", "cadastre")?["spec"].to_string())?;
    let tests = write("test.yaml", include_str!("alerts.test.yaml"))?;
    Run::new(&promtool).args(["test", "rules"]).arg(tests).ok().await?;

    let as_rule = |(index, query)| json!({"record": format!("panel_{index}"), "expr": query});
    let rules: Value = dashboard_queries(&objects)?.into_iter().enumerate().map(as_rule).collect();
    let panels = write("panels.yaml", &json!({"groups": [{"name": "panels", "rules": rules}]}).to_string())?;
    Run::new(&promtool).args(["check", "rules"]).arg(panels).ok().await?;

    let monitor = find(&objects, "ServiceMonitor", "cadastre")?;
    for (name, port) in [("cadastre", 1), ("cadastre-netbox", 0)] {
        let service = find(&objects, "Service", name)?;
        for (label, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(service["metadata"]["labels"][label], *value);
        }
        assert_eq!(monitor["spec"]["endpoints"][0]["port"], service["spec"]["ports"][port]["name"]);
    }
    Ok(())
}
