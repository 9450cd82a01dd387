//! The mark that a replica leaves on a request which it has admitted.
//!
//! It is written to `metadata.selfLink`. That field passes through the rest of admission, and the API server clears it
//! as it stores the object. So unlike an annotation, a voucher is on no stored object, and on no honest copy of one.
//!
//! - The outage guard lets a Service with a voucher pass, however old its own rules are. The chart sends a Service that
//!   arrives with one to [`ForgedVoucherHook`] first, which fails closed.
//! - When a later webhook has changed the object, the API server calls us again. The voucher then tells the addresses
//!   that we chose from those that were asked for.

use async_trait::async_trait;
use cadastre_api::keys;
use cadastre_core::{Address, PoolKind, Reason, Refusal};
use cadastre_ledger::assign::add_namespace_labels;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{
    admission::{Call, Hook, Outcome, Route, read},
    all, choice,
    document::{remove, set, set_plural, text},
    object::AnyObject,
    watched::Ledger,
};

/// The chart's `cadastre.hasVoucher` looks for this.
const PREFIX: &str = "cadastre:";
const PLACE: [&str; 2] = ["metadata", "selfLink"];

#[derive(Serialize, Deserialize)]
struct Voucher {
    /// What the object had when we were done.
    addresses: Vec<String>,
    /// How many of those it came with.
    brought: usize,
    /// The values of [`Vouching::shape`].
    shape: Vec<Value>,
    /// What the other hooks of the same call have to remember.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    notes: Map<String, Value>,
}

impl Voucher {
    fn on(object: &Value) -> Option<Self> {
        serde_json::from_str(text(object, &PLACE).strip_prefix(PREFIX)?).ok()
    }

    fn put_on(&self, object: &mut Value) {
        set(object, &PLACE, format!("{PREFIX}{}", json!(self)));
    }
}

/// What a hook left on the voucher in an earlier call for this request.
pub(crate) fn note<T: DeserializeOwned>(object: &Value, name: &str) -> Option<T> {
    T::deserialize(Voucher::on(object)?.notes.get(name)?).ok()
}

pub(crate) fn take_off(object: &mut Value) {
    remove(object, "/metadata", PLACE[1]);
}

pub(crate) fn leave_note(object: &mut Value, name: &str, note: &impl Serialize) {
    if let Some(mut voucher) = Voucher::on(object) {
        voucher.notes.insert(name.into(), json!(note));
        voucher.put_on(object);
    }
}

/// Adds the voucher to what `hook` admits.
pub(crate) struct Vouching<H> {
    pub hook: H,
    pub kind: PoolKind,
    /// The field of the spec that has the first address. Its plural has them all.
    pub field: &'static str,
    /// The other fields of the spec that decide which addresses it needs.
    pub shape: &'static [&'static str],
}

impl<H> Vouching<H> {
    fn addresses(&self, object: &Value) -> Vec<String> {
        let listed = Vec::<String>::deserialize(&object["spec"][format!("{}s", self.field)]).unwrap_or_default();
        let first = Some(text(object, &["spec", self.field])).filter(|first| !first.is_empty());
        if listed.is_empty() { first.into_iter().map(Into::into).collect() } else { listed }
    }

    fn shape_of(&self, object: &Value) -> Vec<Value> {
        self.shape.iter().map(|field| object["spec"][field].clone()).collect()
    }

    /// Whether the pool that now ranks first, if there is one, has the first address.
    async fn is_from_its_best_pool(&self, ledger: &Ledger, call: &Call, addresses: &[String]) -> Result<bool, Refusal> {
        let Some(address) = addresses.first().and_then(|first| Address::as_stored(first)) else { return Ok(false) };
        let mut request = read::<AnyObject>(&call.object)?.metadata.request(self.kind)?;
        add_namespace_labels(ledger, &mut request).await?;
        let layout = ledger.read(|index| index.layout().clone());
        let pools = choice::candidates(&layout, &request, |pools, request| all::of(self.kind).rank(pools, request))?;
        Ok(pools
            .first()
            .map_or_else(|| layout.pool_around(address, None).is_none(), |best| best.ranges.contains(address)))
    }

    /// Leaves the object as it came. The claims lapse, unless the next plan uses them again.
    fn take_back(&self, object: &mut Value, mut earlier: Voucher) {
        earlier.addresses.truncate(earlier.brought);
        set_plural(object, self.field, &earlier.addresses);
        if earlier.addresses.is_empty() {
            remove(object, "/spec", self.field);
            remove(object, "/spec", &format!("{}s", self.field));
        }
        remove(object, "/metadata/annotations", keys::LAST_ADDRESSES);
    }
}

#[async_trait]
impl<H: Hook> Hook for Vouching<H> {
    fn route(&self) -> Route {
        self.hook.route()
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        let earlier = Voucher::on(&call.object);
        let notes = earlier.as_ref().map(|earlier| earlier.notes.clone()).unwrap_or_default();
        if let Some(earlier) = earlier.filter(|earlier: &Voucher| earlier.addresses == self.addresses(&call.object)) {
            if earlier.shape == self.shape_of(&call.object)
                && self.is_from_its_best_pool(ledger, call, &earlier.addresses).await?
            {
                return Ok(());
            }
            self.take_back(&mut call.object, earlier);
        }
        let brought = self.addresses(&call.object).len();
        self.hook.decide(ledger, call).await?;
        let voucher =
            Voucher { addresses: self.addresses(&call.object), brought, shape: self.shape_of(&call.object), notes };
        voucher.put_on(&mut call.object);
        Ok(())
    }

    fn outcome(&self, ledger: &Ledger, call: &mut Call, refusal: Refusal) -> Outcome {
        self.hook.outcome(ledger, call, refusal)
    }

    fn expects(&self, reason: Reason) -> bool {
        self.hook.expects(reason)
    }
}

/// Removes a voucher that a Service arrives with. The answer to a dry run has one, so this is no reason to refuse.
pub(crate) struct ForgedVoucherHook;

#[async_trait]
impl Hook for ForgedVoucherHook {
    fn route(&self) -> Route {
        Route { name: "voucher", path: "/mutate/vouchers", kind: Some("Service"), operations: &["CREATE", "UPDATE"] }
    }

    async fn decide(&self, _: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        take_off(&mut call.object);
        Ok(())
    }
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::{damaged, mutated};
    use proptest::prelude::*;

    use super::*;

    fn link() -> impl Strategy<Value = String> {
        let sound = json!({
            "addresses": ["10.96.0.5"], "brought": usize::MAX, "shape": [["IPv4"], null], "notes": {"old": "a"},
        });
        prop_oneof![
            mutated(Just(format!("{PREFIX}{sound}"))),
            damaged(Just(sound)).prop_map(|json| format!("{PREFIX}{json}"))
        ]
    }

    proptest! {
        #[test]
        fn fuzzed_vouchers_take_a_note_and_keep_the_rest_or_are_ignored(link in link(), words in any::<String>()) {
            let before = json!({"metadata": {"name": "a", "selfLink": link}});
            let mut object = before.clone();
            leave_note(&mut object, "new", &words);
            if let Some(earlier) = Voucher::on(&before) {
                prop_assert_eq!(note::<String>(&object, "new"), Some(words));
                let mut later = Voucher::on(&object).unwrap();
                later.notes.remove("new");
                prop_assert_eq!(json!(later), json!(earlier));
            } else {
                prop_assert_eq!(&object, &before);
            }
            take_off(&mut object);
            prop_assert_eq!(object, json!({"metadata": {"name": "a"}}));
        }
    }
}
