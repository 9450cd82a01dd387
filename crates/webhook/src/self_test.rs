//! `helm test`: proves that the API server reaches, trusts and obeys a ready replica.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use cadastre_api::hooks::POOLS;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, PostParams};
use serde_json::json;

/// A replica that has just turned ready may not be behind the Service yet.
const PATIENCE: Duration = Duration::from_secs(20);

/// Dry-runs a pool that only the webhook refuses. That hook is on in every mode, and nothing is written.
pub async fn run(client: kube::Client) -> anyhow::Result<()> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("ipam.cadastre.dev", "v1", "ServiceIPPool"));
    let api = Api::<DynamicObject>::all_with(client, &resource);
    let backwards = json!({"spec": {"ranges": ["192.0.2.9-192.0.2.1"]}});
    let pool = DynamicObject::new("cadastre-self-test", &resource).data(backwards);
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let started = Instant::now();
    loop {
        match api.create(&dry_run, &pool).await {
            Err(kube::Error::Api(status)) if status.message.contains(&format!(r#""{POOLS}" denied the request"#)) => {
                tracing::info!("the API server reaches the webhook");
                return Ok(());
            }
            _ if started.elapsed() < PATIENCE => tokio::time::sleep(Duration::from_secs(1)).await,
            Ok(_) => bail!("the API server does not reach the webhook; `kubectl ipam check` looks for the cause"),
            Err(error) => return Err(error).context("cannot dry-run a pool"),
        }
    }
}
