//! What the index is told of a claim that cannot be read.

use cadastre_core::{Claim, Origin};
use serde_json::{Value, json};

use crate::decode;

fn object(name: &str, spec: &Value) -> String {
    json!({"metadata": {"name": name, "uid": "first", "resourceVersion": "7"}, "spec": spec}).to_string()
}

fn spec_with(field: &str, value: impl Into<Value>) -> Value {
    let mut spec = json!({"address": "10.9.0.1", "owner": "pod/a/db-0", "origin": "Assigned"});
    spec[field] = value.into();
    spec
}

#[test]
fn a_claim_that_cannot_be_read_keeps_its_address_as_a_reservation_for_no_one() {
    for (label, spec) in [
        ("no spec", Value::Null),
        ("a spec that is no object", json!("10.9.0.1")),
        ("an origin from a later version", spec_with("origin", "Leased")),
        ("a policy from a later version", spec_with("releasePolicy", "Weekly")),
        ("an owner from a later version", spec_with("owner", "gateway/a/b")),
        ("a field of the wrong type", spec_with("ownerSeen", "yes")),
        ("an address that is none", spec_with("address", "nowhere")),
        ("another address than its name", spec_with("address", "10.9.0.2")),
    ] {
        let stored = decode::claim(&object("10.9.0.1", &spec)).unwrap();
        let reservation = Claim::new("10.9.0.1".parse().unwrap(), None, Origin::Reserved);
        assert_eq!(stored.claim, Claim { note: Some("this claim cannot be read".into()), ..reservation }, "{label}");
        assert_eq!((stored.uid, stored.revision), ("first".into(), 7), "{label}");
    }
}

#[test]
fn a_field_from_a_later_version_does_not_make_a_claim_unreadable() {
    let claim = decode::claim(&object("10.9.0.1", &spec_with("lease", "1h"))).unwrap().claim;
    assert_eq!(claim, Claim::new("10.9.0.1".parse().unwrap(), "pod/a/db-0".parse().ok(), Origin::Assigned));
}

#[test]
fn a_claim_that_is_not_named_after_an_address_is_an_error() {
    let error = decode::claim(&object("printer", &spec_with("note", ""))).unwrap_err();
    assert_eq!(error.to_string(), "IPAllocation printer is not named after an address");
}
