//! The `AdmissionReview` envelope.
//!
//! kube's own types read the object into a struct, and a patch has to be made against all of it.

use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_api::keys;
use cadastre_core::{Kind, Owner, Reason, Refusal, Request};
use cadastre_ledger::Grant;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::document::{annotate, remove, set, text};
use crate::context::Context;

/// What the API server does with `generateName`.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const LONGEST_PREFIX: usize = 58;
const SUFFIX_LENGTH: usize = 5;

pub enum Outcome {
    Admit,
    Deny(Refusal),
    /// We are as good as down, so the hook's failure policy decides, as it would then.
    Fail(Refusal),
}

#[derive(Deserialize)]
pub struct KindName {
    pub kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

/// One admission request. Hooks answer by editing `object` and adding `warnings`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    uid: String,
    pub kind: KindName,
    pub operation: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    user_info: User,
    #[serde(default)]
    dry_run: Option<bool>,
    #[serde(default)]
    pub object: Value,
    #[serde(default)]
    pub old_object: Value,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

pub fn read<T: DeserializeOwned>(object: &Value) -> Result<T, Refusal> {
    let read = if object.is_object() {
        T::deserialize(object).map_err(|error| error.to_string())
    } else {
        Err("it is not a JSON object".into())
    };
    read.map_err(|problem| Reason::Invalid.because(format!("the object cannot be read: {problem}")))
}

impl Call {
    pub fn decode(body: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Review {
            request: Call,
        }
        let Review { mut request } =
            serde_json::from_slice(body).map_err(|error| format!("this is not an AdmissionReview request: {error}"))?;
        // It is about half of an object. No hook reads it, so the patch comes out the same without it.
        remove(&mut request.object, "/metadata", "managedFields");
        Ok(request)
    }

    pub fn name(&self) -> &str {
        text(&self.object, &["metadata", "name"])
    }

    pub fn path(&self) -> String {
        if self.namespace.is_empty() { self.name().into() } else { format!("{}/{}", self.namespace, self.name()) }
    }

    pub fn owner(&self, kind: Kind) -> Owner {
        Owner::new(kind, &self.namespace, self.name())
    }

    /// Reads the object, having first given it the name and namespace that its claims need.
    pub fn read_named<T: DeserializeOwned>(&mut self, context: &Context, kind: Kind) -> Result<T, Refusal> {
        let prefix = text(&self.object, &["metadata", "generateName"]);
        if self.name().is_empty() && !prefix.is_empty() {
            let prefix = &prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)];
            let letter = || fastrand::choice(NAME_ALPHABET).map(|letter| char::from(*letter));
            let names = std::iter::repeat_with(|| {
                prefix.chars().chain(std::iter::from_fn(letter).take(SUFFIX_LENGTH)).collect::<String>()
            });
            let index = context.ledger.index();
            let name = names.take(64).find(|name| index.live(&Owner::new(kind, &self.namespace, name)).is_none());
            set(&mut self.object, &["metadata", "name"], json!(name));
        }
        if kind != Kind::Node && self.object.is_object() && text(&self.object, &["metadata", "namespace"]).is_empty() {
            set(&mut self.object, &["metadata", "namespace"], json!(self.namespace));
        }
        read(&self.object)
    }

    /// Claims what the request needs, and puts the token on the object.
    pub async fn assign(&mut self, context: &Context, mut request: Request) -> Result<Grant, Refusal> {
        request.requester = Some(self.requester());
        let mut grant = context.ledger.assign(request, self.is_dry_run()).await?;
        self.warnings.extend(grant.warnings.drain(..).map(|warning| format!("Cadastre: {warning}")));
        // An update keeps the previous token, which speaks for the address that the object keeps.
        let previous = text(&self.old_object, &["metadata", "annotations", keys::CLAIM_TOKENS]).rsplit(',').next();
        let tokens: Vec<&str> =
            previous.filter(|token| !token.is_empty()).into_iter().chain([grant.token.as_str()]).collect();
        annotate(&mut self.object, keys::CLAIM_TOKENS, tokens.join(","));
        Ok(grant)
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }

    /// The control plane acts for every tenant, so it gets an allowance in each namespace.
    fn requester(&self) -> String {
        let user = &self.user_info.username;
        let is_shared = user.starts_with("system:kube-") || user.starts_with("system:serviceaccount:kube-system:");
        if is_shared && !self.namespace.is_empty() { format!("{user} in {}", self.namespace) } else { user.clone() }
    }

    pub fn admit(self, received: &Value) -> Value {
        let patch = json_patch::diff(received, &self.object);
        let mut response = json!({"allowed": true});
        if !patch.is_empty() {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(BASE64_STANDARD.encode(patch.to_string()));
        }
        self.respond(response)
    }

    pub fn deny(self, refusal: &Refusal) -> Value {
        let status = match refusal.reason {
            Reason::AlreadyExists => {
                let details = json!({"name": self.name(), "kind": format!("{}s", self.kind.kind.to_lowercase())});
                json!({"code": 409, "reason": "AlreadyExists", "message": refusal.message, "details": details})
            }
            Reason::Invalid => json!({"code": 400, "reason": "BadRequest", "message": format!("Invalid: {refusal}")}),
            // Events and logs show the message alone, so it repeats the reason.
            reason => json!({"code": 403, "reason": reason.to_string(), "message": format!("{reason}: {refusal}")}),
        };
        self.respond(json!({"allowed": false, "status": status}))
    }

    fn respond(self, mut response: Value) -> Value {
        response["uid"] = json!(self.uid);
        if !self.warnings.is_empty() {
            response["warnings"] = json!(self.warnings);
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
