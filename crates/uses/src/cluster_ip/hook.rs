//! Service creates, and the updates that gain an address.

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Kind, Refusal};

use super::object::ServiceObject;
use crate::{
    admission::{Call, Hook, Route, read},
    document::{annotate, set_plural},
    watched::Ledger,
};

pub struct ServiceHook {
    pub is_enforcing: bool,
}

#[async_trait]
impl Hook for ServiceHook {
    fn route(&self) -> Route {
        Route { name: "service", path: "/mutate/services", kind: Some("Service"), operations: &["CREATE", "UPDATE"] }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        // The API server must always be able to make its own Service. That is adopted afterwards.
        if !self.is_enforcing || call.path() == "default/kubernetes" {
            return Ok(());
        }
        let service: ServiceObject = call.read_named(ledger, Kind::Service)?;
        let stored: Option<ServiceObject> = (call.operation == "UPDATE").then(|| read(&call.old_object)).transpose()?;
        let Some((request, mut demand)) = service.request(stored.as_ref())? else { return Ok(()) };
        let picks = call.assign(ledger, request, &mut demand).await?.picks;
        let picked = picks.iter().map(|pick| &pick.address).filter(|address| !demand.numbers.contains(address));
        let addresses: Vec<String> = demand.numbers.iter().chain(picked).map(ToString::to_string).collect();
        set_plural(&mut call.object, "clusterIP", &addresses);
        annotate(&mut call.object, keys::LAST_ADDRESSES, addresses.join(","));
        Ok(())
    }
}
