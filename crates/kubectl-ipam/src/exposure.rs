//! How a Service has an address by which it is reached from outside.

use cadastre_core::{Address, Live, Ports};
use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exposure {
    /// Some of `assigned`, `ingress` and `externalIPs`.
    pub via: Vec<&'static str>,
    pub ports: Ports,
    pub sharing_key: Option<String>,
}

impl Exposure {
    /// `None` unless `live` is a Service with this external address.
    pub fn of(live: &Live, address: Address) -> Option<Self> {
        let facts = live.balancer().filter(|_| live.holds(address))?;
        let ways = [("assigned", &facts.assigned), ("ingress", &facts.ingress), ("externalIPs", &facts.external_ips)];
        let via = ways.into_iter().filter(|(_, addresses)| addresses.contains(&address)).map(|(way, _)| way).collect();
        Some(Self { via, ports: facts.ports.clone(), sharing_key: facts.sharing_key.clone() })
    }

    /// In one word, for a table.
    pub fn ways(&self) -> String {
        self.via.join(",")
    }

    pub fn to_json(&self) -> Value {
        let ports = self.ports.to_string();
        let ports: Vec<_> = ports.split(',').filter(|run| !run.is_empty()).collect();
        json!({"via": self.via, "ports": ports, "sharingKey": self.sharing_key})
    }
}
