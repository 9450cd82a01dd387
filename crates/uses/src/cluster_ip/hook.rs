//! Service creates, and the updates that gain an address.

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Address, Kind, PoolKind, Reason, Refusal, Request, list};
use cadastre_ledger::assign::{Grant, Mode, refuse_if_it_exists};

use super::{
    demand::ServiceDemand,
    object::ServiceObject,
    objection::{already_allocated, check_fields, find_allocated, may_fail_a_dry_run},
    outage,
};
use crate::{
    admission::{Call, Hook, Outcome, Route, read},
    document::{annotate, set_plural},
    watched::Ledger,
};

pub const SERVICES: Route =
    Route { name: "service", path: "/mutate/services", kind: Some("Service"), operations: &["CREATE", "UPDATE"] };

pub struct ServiceHook {
    pub is_enforcing: bool,
    pub exempt_namespaces: Vec<String>,
}

#[async_trait]
impl Hook for ServiceHook {
    fn route(&self) -> Route {
        SERVICES
    }

    fn outcome(&self, ledger: &Ledger, call: &mut Call, refusal: Refusal) -> Outcome {
        match refusal.reason {
            Reason::Unavailable => ledger.read(|index| outage::outcome(index, &self.exempt_namespaces, call, refusal)),
            _ => Outcome::Deny(refusal),
        }
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        // The API server must always be able to make its own Service. That is adopted afterwards.
        if !self.is_enforcing || call.path() == "default/kubernetes" {
            return Ok(());
        }
        let service: ServiceObject = call.read_named(ledger, Kind::Service)?;
        let stored: Option<ServiceObject> = (call.operation == "UPDATE").then(|| read(&call.old_object)).transpose()?;
        // The API server will refuse it before it looks at any address, and a claim would only be left over.
        if stored.as_ref().is_some_and(|stored| service.conflicts_with(stored)) {
            return Ok(());
        }
        let Some(mut demand) = service.demand(stored.as_ref())? else { return Ok(()) };
        let granted = match service.owners_request(stored.as_ref()) {
            Ok(request) => assign(ledger, call, request, &mut demand).await,
            // A name that exists goes before a fault in our annotations, as it does before our other refusals.
            Err(refusal) if refusal.field.is_none() && stored.is_none() => {
                let request = Request::new(PoolKind::Service, &call.owner(Kind::Service));
                refuse_if_it_exists(ledger, &request).await.and(Err(refusal))
            }
            Err(refusal) => Err(refusal),
        };
        match granted {
            Ok(grant) => {
                let picked = grant.picks.iter().map(|pick| pick.address);
                let picked: Vec<Address> = picked.filter(|address| !demand.numbers.contains(address)).collect();
                write_addresses(ledger, call, &service.cluster_ips(stored.as_ref()), &picked);
                annotate(&mut call.object, keys::LAST_ADDRESSES, joined(demand.numbers.iter().chain(&picked)));
                Ok(())
            }
            Err(refusal) => answer_as_the_api_server(ledger, call, &demand, refusal).await,
        }
    }
}

/// Tries once more if an address was freed just as it was being refused, since the API server would then accept it.
async fn assign(
    ledger: &Ledger,
    call: &mut Call,
    request: Request,
    demand: &mut ServiceDemand,
) -> Result<Grant, Refusal> {
    let granted = call.assign(ledger, request.clone(), demand).await;
    let is_freed = |refusal: &Refusal| {
        refusal.reason == Reason::Taken
            && ledger.read(|index| demand.new_numbers().any(|address| index.space().get(address).is_none()))
    };
    if granted.as_ref().is_err_and(is_freed) { call.assign(ledger, request, demand).await } else { granted }
}

fn joined<'a>(addresses: impl Iterator<Item = &'a Address>) -> String {
    addresses.map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// Adds `picked` to the Service's own addresses, which keep their spelling: a stored one may not change.
fn write_addresses(ledger: &Ledger, call: &mut Call, own: &[&str], picked: &[Address]) {
    if call.mode() == Mode::DryRun && ledger.read(|index| picked.iter().any(|pick| may_fail_a_dry_run(index, *pick))) {
        call.warnings.push(format!(
            "Cadastre: it would get {}; a dry run cannot show that in a cluster with several ServiceCIDRs",
            list(picked)
        ));
        return;
    }
    let texts: Vec<String> =
        own.iter().map(ToString::to_string).chain(picked.iter().map(ToString::to_string)).collect();
    set_plural(&mut call.object, "clusterIP", &texts);
}

/// Clients know the API server's refusals, so any that it has goes before ours.
async fn answer_as_the_api_server(
    ledger: &Ledger,
    call: &mut Call,
    demand: &ServiceDemand,
    ours: Refusal,
) -> Result<(), Refusal> {
    if ours.reason == Reason::Unavailable {
        return Err(ours);
    }
    ledger.read(|index| check_fields(index, demand))?;
    let Some(address) = find_allocated(ledger, &call.owner(Kind::Service), demand, &ours).await else {
        return Err(ours);
    };
    match call.mode() {
        Mode::Write => Err(ledger.read(|index| already_allocated(index, address, ours))),
        // The API server lets a dry run have an address that is taken.
        Mode::DryRun if ours.reason == Reason::Taken => {
            call.warnings
                .push(format!("Cadastre: {address} is taken, so only a dry run can succeed; choose another address"));
            Ok(())
        }
        Mode::DryRun => Err(ours),
    }
}
