//! How the chart has told the API server to call the webhook.

use cadastre_api::{DefaultRangeSpec, hooks::LOAD_BALANCERS, keys};
use cadastre_core::Kind;
use serde_json::Value;

use crate::api::{Api, ApiError};

/// The two webhook configurations. One that does not exist is null.
pub struct Hooks {
    pub mutating: Value,
    pub validating: Value,
}

impl Hooks {
    pub async fn read(api: &Api) -> Result<Self, ApiError> {
        let read = async |phase: &str| {
            let collection = format!("/apis/admissionregistration.k8s.io/v1/{phase}webhookconfigurations");
            Ok(api.get(&collection, keys::OWN_NAME).await?.unwrap_or_default())
        };
        let (mutating, validating) = tokio::try_join!(read("mutating"), read("validating"))?;
        Ok(Self { mutating, validating })
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        [&self.mutating, &self.validating].into_iter().filter_map(|hooks| hooks["webhooks"].as_array()).flatten()
    }

    pub fn names(&self) -> Vec<&str> {
        self.all().filter_map(|hook| hook["name"].as_str()).collect()
    }

    fn of(&self, kind: Kind) -> &Value {
        self.all().find(|hook| hook["name"] == format!("{kind}s.ipam.cadastre.dev")).unwrap_or(&Value::Null)
    }

    /// Whether Cadastre assigns to this kind, rather than only observing it.
    pub fn enforces(&self, kind: Kind) -> bool {
        self.of(kind)["rules"].is_array()
    }

    /// Whether a Service that no replica answers is left to the outage guard.
    pub fn guards_services(&self) -> bool {
        self.enforces(Kind::Service) && self.of(Kind::Service)["failurePolicy"] == "Ignore"
    }

    /// Whether the chart is recent enough to have load-balancer pools.
    pub fn serves_load_balancers(&self) -> bool {
        self.names().contains(&LOAD_BALANCERS)
    }

    /// Whether the outage guard judges anything. It keeps load-balancer addresses in every mode.
    pub fn has_a_guard(&self) -> bool {
        self.guards_services() || self.serves_load_balancers()
    }

    pub fn serves_galaxy_pods(&self) -> bool {
        self.of(Kind::Pod)["matchConditions"].to_string().contains(keys::GALAXY_RESOURCE)
    }

    pub fn default_range(&self) -> Result<DefaultRangeSpec, String> {
        DefaultRangeSpec::read(self.mutating["metadata"]["annotations"][keys::DEFAULT_RANGE].as_str())
    }

    /// The namespace of the Helm release.
    pub fn namespace(&self) -> Option<&str> {
        let of_service = self.all().find_map(|hook| hook["clientConfig"]["service"]["namespace"].as_str());
        of_service.or(self.mutating["metadata"]["annotations"]["meta.helm.sh/release-namespace"].as_str())
    }

    /// The namespaces in which no pod gets a floating IP.
    pub fn exempts_pods_in(&self, namespace: &str) -> bool {
        let mut exemptions =
            self.of(Kind::Pod)["namespaceSelector"]["matchExpressions"].as_array().into_iter().flatten();
        exemptions
            .any(|exemption| exemption["values"].as_array().is_some_and(|names| names.contains(&namespace.into())))
    }
}
