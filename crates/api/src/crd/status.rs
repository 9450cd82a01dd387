//! The status that every kind of pool has.

use cadastre_core::{Range, Usage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    /// Ready says whether the pool can give addresses, and if not, why. NetBox says whether it agrees with NetBox.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv4: Option<FamilyUsage>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipv6: Option<FamilyUsage>,
    /// What cadastre-netbox has drawn and found for the pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub netbox: Option<NetBoxStatus>,
}

impl PoolStatus {
    pub fn condition(&self, of_type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == of_type)
    }

    /// The ranges that the pool has drawn from NetBox.
    pub fn drawn(&self) -> impl Iterator<Item = Range> {
        self.netbox.iter().flat_map(|netbox| &netbox.ranges).filter_map(|drawn| drawn.prefix.parse().ok())
    }

    /// All that a copy of the pool needs of its status, if anything.
    pub fn portable(&self) -> Option<Self> {
        let bare = |range: Range| DrawnRange { prefix: range.to_string(), ..DrawnRange::default() };
        let netbox = NetBoxStatus { ranges: self.drawn().map(bare).collect(), ..NetBoxStatus::default() };
        (!netbox.ranges.is_empty()).then(|| Self { netbox: Some(netbox), ..Self::default() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetBoxStatus {
    /// The ranges that the pool has drawn. It gives from them as from those in its spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ranges: Vec<DrawnRange>,
    /// A range that has been asked for, while the answer is not known. No other is asked for meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drawing: Option<Drawing>,
    /// What someone else has recorded inside the pool. It is given to no new owner.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_by_others: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drawing {
    /// Counts the pool's draws, and is part of the prefix's mark.
    #[schemars(schema_with = "super::rules::count")]
    pub number: u32,
    pub since: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DrawnRange {
    /// Such as 10.128.16.0/20.
    pub prefix: String,
    /// The prefix's id in NetBox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<i64>,
    /// Counts the pool's draws, and is part of the prefix's mark. It is 0 for a range that the pool has taken over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "super::rules::count")]
    pub number: Option<u32>,
    /// The start of the UIDs of the cluster and of the pool that marked the prefix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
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
