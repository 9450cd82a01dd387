//! The stored form of the history. Its contents are the business of `cadastre-history`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rules;

/// A part of the history.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "ipam.cadastre.dev", version = "v1", kind = "IPHistoryPage")]
#[kube(doc = "A part of the record of who had which address when. Cadastre writes it, for the plugin to read.")]
pub struct IPHistoryPageSpec {
    /// The version of the format of the other fields.
    #[schemars(schema_with = "rules::count")]
    pub format: u32,
    /// On the page named head, the table of contents, and the times that the history covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "rules::copy")]
    pub contents: Option<Value>,
    /// Records or their index, as deflated JSON in base64.
    pub data: String,
}
