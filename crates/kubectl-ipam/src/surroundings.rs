//! What the rest of the cluster is configured to do with pod addresses.

use cadastre_core::{Address, Range};
use kube::api::ListParams;
use serde_json::Value;

use crate::api::{Api, ApiError};

/// The ranges that some program expects every node's block to be in.
pub struct Network {
    /// The setting, for messages.
    pub setting: &'static str,
    pub ranges: Vec<Range>,
}

#[derive(Default)]
pub struct Surroundings {
    pub networks: Vec<Network>,
    /// The controller managers that run with their node allocator on.
    pub allocating_managers: Vec<String>,
    /// The next `kubeadm upgrade` would switch that allocator on.
    pub kubeadm_allocates: bool,
    /// How many ClusterCIDR objects there are, which node-ipam-controller gives blocks from.
    pub cluster_cidrs: usize,
    /// What could not be read, and why.
    pub unread: Vec<String>,
}

impl Surroundings {
    pub async fn read(api: &Api) -> Self {
        let config_map =
            async |namespace: &str, name| api.get(&format!("/api/v1/namespaces/{namespace}/configmaps"), name).await;
        let managers = ListParams::default().labels("component=kube-controller-manager");
        let (flannel, older_flannel, kubeadm, managers, cluster_cidrs) = tokio::join!(
            config_map("kube-flannel", "kube-flannel-cfg"),
            config_map("kube-system", "kube-flannel-cfg"),
            config_map("kube-system", "kubeadm-config"),
            api.list("/api/v1/namespaces/kube-system/pods", managers),
            api.list_metadata("/apis/networking.x-k8s.io/v1/clustercidrs"),
        );
        let mut found = Self::default();
        for flannel in [flannel, older_flannel] {
            let settings = found.settings("Flannel's settings", flannel, "net-conf.json");
            found.add_network("Flannel's Network", [&settings["Network"], &settings["IPv6Network"]].map(Value::as_str));
        }
        let kubeadm = found.settings("kubeadm's settings", kubeadm, "ClusterConfiguration");
        let pod_subnet = kubeadm["networking"]["podSubnet"].as_str().filter(|subnet| !subnet.is_empty());
        found.add_network("kubeadm's podSubnet", [pod_subnet]);
        found.kubeadm_allocates = kubeadm_flag(&kubeadm, "allocate-node-cidrs").map_or(pod_subnet.is_some(), is_true);
        for manager in found.or_note("the controller managers' flags", managers) {
            if flag(&manager, "--allocate-node-cidrs").is_some_and(is_true) {
                found.allocating_managers.push(manager["metadata"]["name"].as_str().unwrap_or_default().into());
                found.add_network("kube-controller-manager's --cluster-cidr", [flag(&manager, "--cluster-cidr")]);
            }
        }
        found.cluster_cidrs = found.or_note("ClusterCIDRs", cluster_cidrs).len();
        found
    }

    fn or_note<T: Default>(&mut self, what: &str, result: Result<T, ApiError>) -> T {
        result.unwrap_or_else(|error| {
            self.unread.extend((!error.is_not_found()).then(|| format!("{what}: {error}")));
            T::default()
        })
    }

    fn settings(&mut self, what: &str, config_map: Result<Option<Value>, ApiError>, key: &str) -> Value {
        let config_map = self.or_note(what, config_map).unwrap_or_default();
        let parsed = config_map["data"][key].as_str().map(serde_saphyr::from_str::<Value>).transpose();
        parsed
            .map_err(|_| self.unread.push(format!("{what}: {key} is not valid YAML or JSON")))
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    fn add_network<const N: usize>(&mut self, setting: &'static str, lists: [Option<&str>; N]) {
        let cidrs = lists.into_iter().flatten().flat_map(|list| list.split(','));
        let ranges: Vec<_> = cidrs.filter_map(|cidr| Address::as_stored(cidr.trim())).map(Address::range).collect();
        if !ranges.is_empty() && self.networks.iter().all(|known| known.ranges != ranges) {
            self.networks.push(Network { setting, ranges });
        }
    }
}

pub fn is_true(text: &str) -> bool {
    ["true", "t", "1"].contains(&text.to_lowercase().as_str())
}

/// The last value of a flag on a pod's first container. A flag without one is true.
fn flag<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let container = &pod["spec"]["containers"][0];
    let words = ["command", "args"].into_iter().filter_map(|field| container[field].as_array()).flatten();
    let mut rests = words.filter_map(|word| word.as_str()?.strip_prefix(name));
    rests.rfind(|rest| rest.is_empty() || rest.starts_with('=')).map(|rest| rest.strip_prefix('=').unwrap_or("true"))
}

/// `extraArgs` is a map up to kubeadm's v1beta3, and a list after it.
fn kubeadm_flag<'a>(settings: &'a Value, name: &str) -> Option<&'a str> {
    let flags = &settings["controllerManager"]["extraArgs"];
    let listed = flags.as_array().into_iter().flatten().rfind(|flag| flag["name"] == name);
    listed.map_or(&flags[name], |flag| &flag["value"]).as_str()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_value_of_a_flag_counts_in_either_form() {
        let pod = |words: Value| json!({"spec": {"containers": [{"command": ["kcm", "--a=true"], "args": words}]}});
        assert_eq!(flag(&pod(json!(["--a=false", "--ab=1"])), "--a"), Some("false"));
        assert_eq!(flag(&pod(json!(["--b"])), "--b"), Some("true"));
        for flags in [json!({"a": "false"}), json!([{"name": "a", "value": "true"}, {"name": "a", "value": "false"}])] {
            assert_eq!(kubeadm_flag(&json!({"controllerManager": {"extraArgs": flags}}), "a"), Some("false"));
        }
    }
}
