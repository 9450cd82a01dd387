//! The CNI versions that we speak, and the names under which a pod's addresses reach us.

use serde_json::Value;

/// Oldest first.
pub const VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];
pub const CAPABILITY: &str = "io.kubernetes.cri.pod-annotations";
pub const ADDRESSES: &str = "ipam.cadastre.dev/addresses";

/// The version to answer in, even when the input is unusable.
pub fn stated_version(input: &[u8]) -> String {
    let config: Value = serde_json::from_slice(input).unwrap_or_default();
    config["cniVersion"].as_str().unwrap_or(VERSIONS[VERSIONS.len() - 1]).to_owned()
}
