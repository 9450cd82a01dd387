//! The status that every kind of pool has.

use cadastre_core::Usage;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    /// Ready says whether the pool can give addresses, and if not, why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv4: Option<FamilyUsage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6: Option<FamilyUsage>,
}

/// Exact counts of blocks or addresses, as strings because IPv6 counts overflow int64.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FamilyUsage {
    pub capacity: String,
    pub used: String,
    pub free: String,
}

impl From<Usage> for FamilyUsage {
    fn from(usage: Usage) -> Self {
        Self { capacity: usage.capacity.to_string(), used: usage.used.to_string(), free: usage.free.to_string() }
    }
}

impl FamilyUsage {
    pub fn read(&self) -> Option<Usage> {
        Some(Usage {
            capacity: self.capacity.parse().ok()?,
            used: self.used.parse().ok()?,
            free: self.free.parse().ok()?,
        })
    }
}
