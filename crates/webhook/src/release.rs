//! Lets `helm upgrade` update the CRDs.
//!
//! Only CRDs in a chart's `crds/` folder can be installed together with pools, but Helm never upgrades those, and a
//! template may take one over only if it carries the release's name. So we write that name on them, and the chart's
//! `templates/crds.yaml` renders every CRD that has it.

use std::time::Duration;

use anyhow::Context;
use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;

use crate::tls::CONFIGURATION_NAME;

const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
const LONGEST_RETRY: Duration = Duration::from_mins(10);

/// Marks the CRDs as part of the Helm release that installed us, if one did. Tries until that is done.
pub async fn hand_over_crds(client: kube::Client) {
    let backoff = ExponentialBuilder::new().with_max_delay(LONGEST_RETRY).without_max_times();
    let marked = (|| mark_crds(&client)).retry(backoff).notify(|error, _| {
        tracing::warn!(error = format!("{error:#}"), "the CRDs are not part of the Helm release yet");
    });
    drop(marked.await);
}

async fn mark_crds(client: &kube::Client) -> anyhow::Result<()> {
    let configuration = Api::<MutatingWebhookConfiguration>::all(client.clone()).get(CONFIGURATION_NAME).await?;
    let release = [RELEASE_NAME, RELEASE_NAMESPACE].map(|key| configuration.annotations().get(key));
    let [Some(name), Some(namespace)] = release else { return Ok(()) };
    let patch = Patch::Merge(json!({"metadata": {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {RELEASE_NAME: name, RELEASE_NAMESPACE: namespace, "helm.sh/resource-policy": "keep"},
    }}));
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    for crd in cadastre_api::crds().iter().map(ResourceExt::name_any) {
        let stored = api.get_metadata(&crd).await?;
        if [RELEASE_NAME, RELEASE_NAMESPACE].map(|key| stored.annotations().get(key)) != release {
            api.patch_metadata(&crd, &PatchParams::default(), &patch).await.with_context(|| crd.clone())?;
            tracing::info!(crd, release = name, "made the CRD part of the Helm release");
        }
    }
    Ok(())
}
