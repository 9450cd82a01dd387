//! The `AdmissionReview` envelope.
//!
//! `kube::core::admission` cannot do two things that this needs. It reads the object only into a typed resource, while
//! a patch must be made against the JSON as it was sent. And it writes the patch as an array of numbers, where the API
//! specifies base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_core::{Reason, Refusal};
use cadastre_uses::{admission::Call, document::remove};
use serde::Deserialize;
use serde_json::{Value, json};

pub fn decode(body: &[u8]) -> Result<Call, String> {
    #[derive(Deserialize)]
    struct Review {
        request: Call,
    }
    let Review { mut request } = serde_json::from_slice(body)
        .map_err(|error| format!("the call is not an AdmissionReview that can be decoded: {error}"))?;
    // It is about half of an object. No hook reads it, so the patch comes out the same without it.
    remove(&mut request.object, "/metadata", "managedFields");
    Ok(request)
}

/// The UID of a review that cannot be decoded, or that is not all there. The API server writes it first.
pub fn uid_at_the_start(body: &[u8]) -> Option<String> {
    let start = String::from_utf8_lossy(&body[..body.len().min(256)]);
    let (uid, _) = start.split_once(r#""request":{"uid":""#)?.1.split_once('"')?;
    Some(uid.into())
}

pub fn admit(call: &Call, received: &Value) -> Value {
    let patch = json_patch::diff(received, &call.object);
    let mut response = json!({"allowed": true});
    if !patch.is_empty() {
        response["patchType"] = json!("JSONPatch");
        response["patch"] = json!(BASE64_STANDARD.encode(patch.to_string()));
    }
    respond(call, response)
}

pub fn deny(call: &Call, refusal: &Refusal) -> Value {
    // Events and logs show the message alone, so it repeats the reason.
    let message = format!("{}: {refusal}", refusal.reason);
    let status = match (refusal.reason, refusal.field) {
        // For this code kubectl prints the causes and not the message.
        (_, Some(field)) => {
            let causes = json!([{"reason": "FieldValueInvalid", "field": field, "message": message}]);
            let details = json!({"name": call.name(), "kind": call.kind.kind, "causes": causes});
            json!({"code": 422, "reason": "Invalid", "message": message, "details": details})
        }
        (Reason::AlreadyExists, None) => {
            let details = json!({"name": call.name(), "kind": format!("{}s", call.kind.kind.to_lowercase())});
            json!({"code": 409, "reason": "AlreadyExists", "message": refusal.message, "details": details})
        }
        (Reason::Invalid, None) => json!({"code": 400, "reason": "BadRequest", "message": message}),
        // As when the call itself fails, which clients try again.
        (Reason::Unavailable, None) => json!({"code": 500, "reason": "InternalError", "message": message}),
        (reason, None) => json!({"code": 403, "reason": reason.to_string(), "message": message}),
    };
    respond(call, json!({"allowed": false, "status": status}))
}

pub fn respond(call: &Call, mut response: Value) -> Value {
    response["uid"] = json!(call.uid);
    if !call.warnings.is_empty() {
        response["warnings"] = json!(call.warnings);
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
