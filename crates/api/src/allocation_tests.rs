//! How the stored fields of a claim spell its handout and its tenure.

use cadastre_core::{Claim, Handout, Origin, Tenure};
use serde_json::{Value, from_value, json};

use crate::IPAllocationSpec;

const SINCE: &str = "1970-01-01T00:01:40Z";

/// A spec with these fields beside those that every assigned claim has.
fn spec(mut fields: Value) -> Value {
    (fields["address"], fields["origin"], fields["releasePolicy"]) =
        ("10.9.0.1".into(), "Assigned".into(), "OnDelete".into());
    fields
}

fn read(fields: &Value) -> Claim {
    from_value::<IPAllocationSpec>(spec(fields.clone())).unwrap().try_into().unwrap()
}

fn assert_is_stored_as(claim: &Claim, fields: &Value) {
    assert_eq!(json!(IPAllocationSpec::from(claim)), spec(fields.clone()));
    assert_eq!(&read(fields), claim);
}

fn plain() -> Claim {
    Claim::new("10.9.0.1".parse().unwrap(), None, Origin::Assigned)
}

#[test]
fn each_handout_has_one_stored_form() {
    for (handout, fields) in [
        (Handout::AtRest, json!({})),
        (Handout::Once("0123".into()), json!({"token": "0123"})),
        (Handout::Again("0123".into()), json!({"token": "0123", "reissued": true})),
        // Without its token it must still not count as at rest.
        (Handout::Again("".into()), json!({"reissued": true})),
    ] {
        assert_is_stored_as(&Claim { handout, ..plain() }, &fields);
    }
}

#[test]
fn an_empty_token_means_the_same_after_it_is_written_back() {
    let claim = read(&json!({"token": ""}));
    assert_eq!(Claim::try_from(IPAllocationSpec::from(&claim)), Ok(claim));
}

#[test]
fn each_tenure_has_one_stored_form() {
    for (tenure, fields) in [
        (Tenure::Unconfirmed, json!({})),
        (Tenure::Confirmed, json!({"ownerSeen": true})),
        (Tenure::Held { since: 100 }, json!({"ownerSeen": true, "heldSince": SINCE})),
        (Tenure::Quarantined { since: 100 }, json!({"ownerSeen": true, "heldSince": SINCE, "quarantined": true})),
        (Tenure::AwaitingOwner, json!({"awaitingOwner": true})),
        (Tenure::Foreign, json!({"awaitingOwner": true, "foreignPod": true})),
    ] {
        assert_is_stored_as(&Claim { tenure, ..plain() }, &fields);
        assert!(fields.as_object().unwrap().keys().all(|key| IPAllocationSpec::TENURE_FIELDS.contains(&key.as_str())));
    }
}

#[test]
fn where_the_fields_disagree_the_reading_that_keeps_the_address_longest_wins() {
    for (fields, expected) in [
        (json!({"foreignPod": true}), Tenure::Foreign),
        (json!({"foreignPod": true, "ownerSeen": true, "heldSince": SINCE}), Tenure::Foreign),
        (json!({"awaitingOwner": true, "ownerSeen": true}), Tenure::AwaitingOwner),
        (json!({"awaitingOwner": true, "heldSince": SINCE, "quarantined": true}), Tenure::AwaitingOwner),
        // Upkeep begins the quarantine afresh, if the node is still not ready.
        (json!({"ownerSeen": true, "quarantined": true}), Tenure::Confirmed),
    ] {
        assert_eq!(read(&fields).tenure, expected, "{fields}");
    }
}

/// Only a claim whose owner really had the address is ever held.
#[test]
fn a_hold_or_a_quarantine_means_nothing_without_owner_seen() {
    for fields in [json!({"heldSince": SINCE}), json!({"heldSince": SINCE, "quarantined": true})] {
        assert_eq!(read(&fields).tenure, Tenure::Unconfirmed, "{fields}");
    }
}
