//! Service creates, and the updates that gain an address.

use cadastre_api::{keys, objects::ServiceObject};
use cadastre_core::{Demand, Kind, Refusal};

use super::{
    document::{annotate, set_plural},
    review::{Call, read},
};
use crate::context::Context;

pub async fn admit(context: &Context, call: &mut Call) -> Result<(), Refusal> {
    let service: ServiceObject = call.read_named(context, Kind::Service)?;
    // The API server must always be able to make its own Service. It is adopted afterwards.
    if call.path() == "default/kubernetes" {
        return Ok(());
    }
    let stored: Option<ServiceObject> = (call.operation == "UPDATE").then(|| read(&call.old_object)).transpose()?;
    let Some(request) = service.request(stored.as_ref())? else { return Ok(()) };
    let mut addresses = if let Demand::Service(demand) = &request.demand { demand.numbers.clone() } else { Vec::new() };

    for assigned in call.assign(context, request).await?.addresses {
        if !addresses.contains(&assigned.address) {
            addresses.push(assigned.address);
        }
    }
    let addresses: Vec<String> = addresses.iter().map(ToString::to_string).collect();
    set_plural(&mut call.object, "clusterIP", &addresses);
    annotate(&mut call.object, keys::LAST_ADDRESSES, addresses.join(","));
    Ok(())
}
