//! Service creates and updates. It runs after the hook for ClusterIPs, in the same call, and so knows the families.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Kind, PoolKind, Reason, Refusal, Request};
use cadastre_ledger::assign::{add_namespace_labels, refuse_if_it_exists};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    delivery, marks,
    object::BalancerObject,
    serve::{IfUnserved, serve},
};
use crate::{
    admission::{Call, Hook, Route, read},
    choice,
    cluster_ip::{SERVICES, ServiceObject},
    document::{annotate, remove, text},
    voucher,
    watched::Ledger,
};

const NOTE: &str = "loadBalancer";

/// What we leave on the voucher, for when a later webhook changes the object and the API server calls again. Our own
/// answer would otherwise read as a request by number.
#[derive(Serialize, Deserialize)]
struct Note {
    /// A hash of all that the answer depended on.
    grounds: u64,
    /// Each annotation that we changed, as it came and as we left it.
    changes: BTreeMap<String, [Option<String>; 2]>,
}

pub struct BalancerHook;

fn annotation(object: &Value, key: &str) -> Option<String> {
    object["metadata"]["annotations"][key].as_str().map(Into::into)
}

fn our_keys() -> impl Iterator<Item = &'static str> {
    marks::writable_keys().chain([keys::LOAD_BALANCER_TOKENS, keys::LOAD_BALANCER_PREVIOUS_IPS])
}

async fn grounds(ledger: &Ledger, object: &Value) -> Result<u64, Refusal> {
    let mut request = read::<BalancerObject>(object)?.request_for_matching();
    add_namespace_labels(ledger, &mut request).await?;
    let layout = ledger.read(|index| index.layout().clone());
    let pools = layout.pools_of(request.kind).filter(|pool| choice::mismatch(pool, &request).is_none());
    let keys = our_keys().chain([keys::SHARING_KEY]).chain(delivery::METALLB_POOL).chain(delivery::CALICO_POOLS);
    let grounds = (
        &object["spec"],
        pools.map(|pool| &pool.id).collect::<Vec<_>>(),
        keys.map(|key| annotation(object, key)).collect::<Vec<_>>(),
    );
    Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(grounds))
}

impl Note {
    /// Leaves the object as it came. The claims lapse, unless the next plan uses them again.
    fn take_back(self, object: &mut Value) {
        for (key, [came, left]) in self.changes {
            match came {
                _ if annotation(object, &key) != left => {}
                Some(value) => annotate(object, &key, value),
                None => drop(remove(object, "/metadata/annotations", &key)),
            }
        }
    }
}

#[async_trait]
impl Hook for BalancerHook {
    fn route(&self) -> Route {
        SERVICES
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        if let Some(earlier) = voucher::note::<Note>(&call.object, NOTE) {
            if earlier.grounds == grounds(ledger, &call.object).await? {
                return Ok(());
            }
            earlier.take_back(&mut call.object);
        }
        let is_balancer = |object| text(object, &["spec", "type"]) == "LoadBalancer";
        if !is_balancer(&call.object) && !is_balancer(&call.old_object) && call.object["spec"]["externalIPs"].is_null()
        {
            return Ok(());
        }
        // The API server will refuse it, and a claim would only be left over.
        if call.operation == "UPDATE" && read::<ServiceObject>(&call.object)?.conflicts_with(&read(&call.old_object)?) {
            return Ok(());
        }
        let came: Vec<_> = our_keys().map(|key| annotation(&call.object, key)).collect();
        if let Err(refusal) = serve(ledger, call, IfUnserved::Warn).await {
            // Its name may be one that no object can have, and must not become part of a path.
            let owner = call.owner(Kind::Service);
            let may_exist = call.operation == "CREATE" && owner.to_string().parse().as_ref() == Ok(&owner);
            if may_exist && refusal.field.is_none() && refusal.reason != Reason::Unavailable {
                refuse_if_it_exists(ledger, &Request::new(PoolKind::LoadBalancer, &owner)).await?;
            }
            return Err(refusal);
        }
        // The guard has nothing against an update that changes nothing, and `kubectl diff` would show the voucher.
        let parts = ["/spec", "/metadata/annotations", "/metadata/labels"];
        if parts.iter().all(|part| call.object.pointer(part) == call.old_object.pointer(part)) {
            voucher::take_off(&mut call.object);
            return Ok(());
        }
        let changes = our_keys().zip(came).map(|(key, came)| (key.to_owned(), [came, annotation(&call.object, key)]));
        let changes = changes.filter(|(_, [came, left])| came != left).collect();
        let note = Note { grounds: grounds(ledger, &call.object).await?, changes };
        voucher::leave_note(&mut call.object, NOTE, &note);
        Ok(())
    }
}
