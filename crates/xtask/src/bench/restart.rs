//! How soon creates succeed again after the API server has restarted.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::User;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::objects::{Kind, NAMESPACE};
use super::plane::{PATIENCE, Plane};
use super::report::Target::AtMost;
use super::report::{Report, Series};

const PAUSE: Duration = Duration::from_millis(100);
/// A Node is admitted without its block if that cannot be confirmed, so it is timed both ways.
const MEASURES: [&str; 5] =
    ["the replica is ready", "a Service is created", "a pod is created", "a Node is created", "a Node gets a block"];

#[derive(Default)]
pub struct Recovery([Series; MEASURES.len()]);

/// When the first try that succeeded was answered.
async fn first_success(mut attempt: impl AsyncFnMut(usize) -> Result<()>) -> Result<Instant> {
    let mut last = None;
    let tries = async {
        for number in 0.. {
            last = attempt(number).await.err();
            if last.is_none() {
                break;
            }
            sleep(PAUSE).await;
        }
    };
    timeout(PATIENCE, tries).await.with_context(|| format!("the last try failed with {last:?}"))?;
    Ok(Instant::now())
}

fn pod(name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": {"ipam.cadastre.dev/floating-ip": "true"}});
    let spec = json!({"nodeName": "seeded-node-000000", "containers": [{"name": "web", "image": "web:1"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

impl Recovery {
    /// The API server has returned once its `/readyz` succeeds. No create is sent before that.
    pub async fn measure(&mut self, plane: &mut Plane) -> Result<()> {
        let (user, round) = (User::clone(&plane.cluster), self.0[0].0.len());
        plane.cluster.api_server().kill();
        let is_back = first_success(async |_| Ok(user.request("GET", "/readyz", None).await.map(drop)?));
        let ((), returned) = tokio::try_join!(plane.cluster.restart_api_server(), is_back)?;

        let (replica, name) = (&*plane.cadastre()?, |number| format!("after-{round}-{number}"));
        let ready = first_success(async |_| {
            let (status, body) = replica.http_get("/readyz").await?;
            ensure!(status == 200, body);
            Ok(())
        });
        // The guard refuses a Service that passes the webhook by, and the hook for pods fails closed.
        let service =
            first_success(async |number| Ok(user.create(&Kind::Service.object(&name(number))).await.map(drop)?));
        let pod = first_success(async |number| Ok(user.create(&pod(&name(number))).await.map(drop)?));
        let node = async {
            let mut joined = String::new();
            let created = first_success(async |number| {
                joined = name(number);
                Ok(user.create(&Kind::Node.object(&joined)).await.map(drop)?)
            });
            let created = created.await?;
            let served = first_success(async |_| {
                Kind::Node.address(&user.get("Node", &joined).await?).map(drop).context("it has no block")
            });
            anyhow::Ok((created, served.await?))
        };
        let (ready, service, pod, (node, block)) = tokio::try_join!(ready, service, pod, node)?;
        for (series, time) in self.0.iter_mut().zip([ready, service, pod, node, block]) {
            series.0.push((time - returned).as_secs_f64());
        }
        Ok(())
    }

    pub fn judge(&self, report: &mut Report) {
        for (what, series) in MEASURES.iter().zip(&self.0) {
            report.judge(&format!("After the API server's return, seconds until {what}"), series, AtMost(2.0));
        }
    }
}
