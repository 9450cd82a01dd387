//! The two webhook configurations: which hosts the API server dials, and which CAs it trusts there.

use std::collections::BTreeSet;

use anyhow::Context;
use axum::http::Uri;
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
};
use kube::api::{Api, ApiResource, DynamicObject, Patch, PatchParams};
use serde::Deserialize;
use serde_json::json;

use super::bundle::Bundle;

/// The name of both webhook configurations, and of the Service.
pub const NAME: &str = cadastre_api::keys::OWN_NAME;

pub fn apis(client: &kube::Client) -> [Api<DynamicObject>; 2] {
    [ApiResource::erase::<MutatingWebhookConfiguration>(&()), ApiResource::erase::<ValidatingWebhookConfiguration>(&())]
        .map(|resource| Api::all_with(client.clone(), &resource))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: WebhookClientConfig,
}

impl Webhook {
    fn host(&self) -> Option<String> {
        if let Some(service) = &self.client_config.service {
            return Some(format!("{}.{}.svc", service.name, service.namespace));
        }
        let url: Uri = self.client_config.url.as_ref()?.parse().ok()?;
        Some(url.host()?.trim_matches(['[', ']']).to_owned())
    }

    fn bundle(&self) -> Bundle {
        self.client_config.ca_bundle.as_ref().map(|pem| Bundle::from_pem(&pem.0)).unwrap_or_default()
    }
}

struct Configuration {
    api: Api<DynamicObject>,
    resource_version: Option<String>,
    webhooks: Vec<Webhook>,
}

/// The configurations as just read. Either may be absent: Helm makes them last, and an operator may delete them.
pub struct Configurations(Vec<Configuration>);

impl Configurations {
    pub async fn read(client: &kube::Client) -> anyhow::Result<Self> {
        let mut found = Vec::new();
        for api in apis(client) {
            let object = api.get_opt(NAME).await.context("cannot read the webhook configurations")?;
            let Some(object) = object else { continue };
            let webhooks = Option::deserialize(&object.data["webhooks"])?.unwrap_or_default();
            found.push(Configuration { api, resource_version: object.metadata.resource_version, webhooks });
        }
        Ok(Self(found))
    }

    fn webhooks(&self) -> impl Iterator<Item = &Webhook> {
        self.0.iter().flat_map(|configuration| &configuration.webhooks)
    }

    pub fn hosts(&self) -> BTreeSet<String> {
        self.webhooks().filter_map(Webhook::host).collect()
    }

    /// Every CA that any webhook trusts.
    pub fn bundle(&self) -> Bundle {
        self.webhooks().flat_map(|webhook| webhook.bundle().iter()).collect()
    }

    /// Sets `bundle` on every webhook, provided that nothing changed since the read.
    pub async fn publish(&self, bundle: &Bundle) -> anyhow::Result<()> {
        for configuration in &self.0 {
            if configuration.webhooks.iter().all(|webhook| webhook.bundle() == *bundle) {
                continue;
            }
            let client_config = json!({"caBundle": ByteString(bundle.to_pem().into_bytes())});
            let entry = |hook: &Webhook| json!({"name": hook.name, "clientConfig": client_config});
            let webhooks: Vec<_> = configuration.webhooks.iter().map(entry).collect();
            let patch = json!({
                "metadata": {"resourceVersion": configuration.resource_version},
                "webhooks": webhooks,
            });
            let params = PatchParams { field_manager: Some(NAME.to_owned()), ..PatchParams::default() };
            let patched = configuration.api.patch(NAME, &params, &Patch::Strategic(patch)).await;
            patched.context("cannot publish the CA bundle")?;
            tracing::info!(cas = bundle.iter().count(), "published the CA bundle");
        }
        Ok(())
    }
}
