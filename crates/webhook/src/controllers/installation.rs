//! Reports the parts of the chart that someone has deleted or disarmed. Without them a replica is ready, and nobody calls it.

use std::{sync::Arc, time::Duration};

use cadastre_api::{hooks, keys};
use cadastre_cluster::{TIMEOUT, bounded};
use cadastre_core::PoolKind;
use k8s_openapi::api::{
    admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
        ValidatingWebhookConfiguration,
    },
    core::v1::ServiceAccount,
};
use kube::{Api, ResourceExt};

use crate::context::Context;

const PERIOD: Duration = Duration::from_secs(10);

pub async fn run(context: Arc<Context>) {
    loop {
        // What cannot be read keeps its last value. The API server's own trouble has other alerts.
        if let Ok(parts) = bounded(TIMEOUT, look(&context)).await {
            for (part, is_there) in parts {
                let gauge = context.metrics.missing_parts.get_or_create(&vec![("part", part.into())]);
                if gauge.set(u8::from(!is_there).into()) < 1.0 && !is_there {
                    tracing::warn!(part, "a part of the chart is missing; kubectl ipam check says how to put it back");
                }
            }
        }
        tokio::time::sleep(PERIOD).await;
    }
}

async fn look(context: &Context) -> kube::Result<[(&'static str, bool); 4]> {
    let client = || context.client.clone();
    let mutating = Api::<MutatingWebhookConfiguration>::all(client()).get_opt(keys::OWN_NAME).await?;
    let mutating = mutating.and_then(|configuration| configuration.webhooks).unwrap_or_default();
    let mutating: Vec<_> = mutating.iter().map(|hook| hook.name.as_str()).collect();
    let validating = Api::<ValidatingWebhookConfiguration>::all(client()).get_opt(keys::OWN_NAME).await?;
    let validating = validating.and_then(|configuration| configuration.webhooks).unwrap_or_default();
    let accounts = Api::<ServiceAccount>::namespaced(client(), &context.options.namespace);
    let has_balancer_pools =
        context.ledger.read(|index| index.layout().pools_of(PoolKind::LoadBalancer).next().is_some());
    let has_guard = match accounts.get_metadata_opt(keys::GUARD_NAME).await? {
        Some(account)
            if has_balancer_pools || account.annotations().get(keys::ON_OUTAGE).is_some_and(|mode| mode == "guard") =>
        {
            has_policy(context, keys::GUARD_NAME).await?
        }
        account => account.is_some(),
    };
    let mut has_policies = true;
    for (name, _) in keys::POLICIES {
        has_policies &= has_policy(context, name).await?;
    }
    Ok([
        (
            "mutating-webhooks",
            context.ledger.read(|index| hooks::missing_mutating(&mutating, index.layout())).is_empty(),
        ),
        ("validating-webhooks", validating.iter().any(|hook| hook.name == hooks::POOLS)),
        ("guard", has_guard),
        ("policies", has_policies),
    ])
}

async fn has_policy(context: &Context, name: &str) -> kube::Result<bool> {
    let policy = Api::<ValidatingAdmissionPolicy>::all(context.client.clone()).get_metadata_opt(name).await?;
    let binding = Api::<ValidatingAdmissionPolicyBinding>::all(context.client.clone()).get_opt(name).await?;
    let actions = binding.and_then(|binding| binding.spec?.validation_actions).unwrap_or_default();
    Ok(policy.is_some() && actions.iter().any(|action| action == "Deny"))
}
