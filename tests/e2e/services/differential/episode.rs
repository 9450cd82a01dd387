//! Sends the requests about one pair of Services, and reduces each answer to what both sides must agree on.

use anyhow::{Context, Result};
use cadastre_testkit::{Refusal, User};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::requests::{Step, Verb};
use crate::fixtures::*;

const ALREADY_ALLOCATED: &str = "provided IP is already allocated";

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Deleted,
    Accepted {
        families: Value,
        policy: Value,
        /// For each address, whether it was `asked` for, `kept` or `picked`.
        addresses: Vec<&'static str>,
    },
    Refused {
        code: u16,
        reason: String,
        /// `None` if it asked for two addresses, since the API server then reports the fault of either.
        is_already_allocated: Option<bool>,
    },
}

#[derive(Debug)]
pub struct Answer {
    pub ending: Ending,
    pub refusal: Option<Refusal>,
    pub sent: Value,
}

impl Answer {
    pub fn says(&self, words: &str) -> bool {
        self.refusal.as_ref().is_some_and(|refusal| refusal.message.contains(words))
    }

    pub fn asked_for_two(&self) -> bool {
        addresses(&self.sent).len() > 1
    }
}

pub struct Episode<'a> {
    user: &'a User,
    /// The cluster's, as `4` and `6`.
    pub families: &'a [char],
    namespace: &'a str,
    /// The last byte of its first free address, which also tells its Services from those of other episodes.
    first: usize,
    stored: [Option<Value>; 2],
    /// A Service was given one of the free addresses without asking, which Cadastre does if it had that before.
    pub has_picked_a_free_address: bool,
    /// An update has given a Service an address.
    pub has_gained_an_address: bool,
}

impl<'a> Episode<'a> {
    pub fn new(user: &'a User, families: &'a [char], namespace: &'a str, first: usize) -> Self {
        Self {
            user,
            families,
            namespace,
            first,
            stored: [None, None],
            has_picked_a_free_address: false,
            has_gained_an_address: false,
        }
    }

    pub fn exists(&self) -> [bool; 2] {
        self.stored.each_ref().map(Option::is_some)
    }

    fn addresses_of(&self, service: usize) -> Vec<String> {
        self.stored[service].as_ref().map(addresses).unwrap_or_default()
    }

    fn address(&self, placeholder: &str, service: usize) -> String {
        let had = |service, place: usize, instead| {
            self.addresses_of(service).get(place).cloned().unwrap_or_else(|| self.address(instead, service))
        };
        let (first, second) = (self.first, self.first + 1);
        match placeholder {
            "free4a" => format!("10.96.0.{first}"),
            "free4b" => format!("10.96.0.{second}"),
            "free6a" => format!("fd00:96::{first:x}"),
            "free6b" => format!("fd00:96::{second:x}"),
            "padded4" => format!("010.096.000.{first:03}"),
            "mapped4" => format!("::ffff:10.96.0.{first}"),
            "upper6" => format!("FD00:0096::{first:04X}"),
            "overlong6" => format!("fd00:00096::{first:x}"),
            "api" => if self.families[0] == '4' { "10.96.0.1" } else { "fd00:96::1" }.to_owned(),
            "own0" => had(service, 0, "free4a"),
            "own1" => had(service, 1, "free6a"),
            "other0" => had(1 - service, 0, "free4b"),
            "other1" => had(1 - service, 1, "free6b"),
            literal => literal.to_owned(),
        }
    }

    fn filled_in(&self, value: &Value, service: usize) -> Value {
        match value {
            Value::String(text) => self.address(text, service).into(),
            Value::Array(items) => items.iter().map(|item| self.filled_in(item, service)).collect(),
            Value::Object(fields) => fields.iter().map(|(key, field)| (key, self.filled_in(field, service))).collect(),
            other => other.clone(),
        }
    }

    pub async fn take(&mut self, step: &Step) -> Result<Answer> {
        let name = format!("{}s{}-{}", step.name_prefix, self.first, step.service);
        let spec = self.filled_in(&step.spec, step.service);
        let stored = self.stored[step.service].clone().unwrap_or_default();
        let sent = match step.verb {
            Verb::Delete => json!({}),
            Verb::MergePatch => json!({"spec": spec}),
            Verb::Edit => stored.spec(spec),
            Verb::EditStale => stored.spec(spec).with(json!({"metadata": {"resourceVersion": "1"}})),
            _ => object("v1", "Service", &format!("{}/{name}", self.namespace)).spec(spec),
        };
        let (ending, refusal) =
            match self.send(step, &name, &sent).await.with_context(|| format!("{step:?} got no answer"))? {
                Ok(object) => (self.accept(step, &sent, object), None),
                Err(refusal) => {
                    let is_already_allocated =
                        (addresses(&sent).len() < 2).then(|| refusal.message.contains(ALREADY_ALLOCATED));
                    let ending =
                        Ending::Refused { code: refusal.code, reason: refusal.reason.clone(), is_already_allocated };
                    (ending, Some(refusal))
                }
            };
        Ok(Answer { ending, refusal, sent })
    }

    async fn send(&self, step: &Step, name: &str, body: &Value) -> Result<Result<Value, Refusal>> {
        let collection = format!("/api/v1/namespaces/{}/services", self.namespace);
        let (method, path, body) = match step.verb {
            Verb::Create => ("POST", collection, Some(body)),
            Verb::Replace | Verb::Edit | Verb::EditStale => ("PUT", format!("{collection}/{name}"), Some(body)),
            Verb::MergePatch => ("PATCH", format!("{collection}/{name}"), Some(body)),
            Verb::Delete => ("DELETE", format!("{collection}/{name}"), None),
            Verb::Apply | Verb::ForceApply => {
                let force = step.verb == Verb::ForceApply;
                let params = PatchParams { dry_run: step.is_dry_run, force, ..PatchParams::apply("git") };
                let request = kube::core::Request::new(collection).patch(name, &params, &Patch::Apply(body))?;
                return match self.user.client().request(request).await {
                    Err(kube::Error::Api(refusal)) => Ok(Err(refusal)),
                    other => Ok(Ok(other?)),
                };
            }
        };
        let query = if step.is_dry_run { "?dryRun=All" } else { "" };
        Ok(self.user.request(method, &format!("{path}{query}"), body).await.map(|reply| reply.object))
    }

    fn accept(&mut self, step: &Step, sent: &Value, object: Value) -> Ending {
        if step.verb == Verb::Delete {
            self.stored[step.service].take_if(|_| !step.is_dry_run);
            return Ending::Deleted;
        }
        let (had, asked) = (self.addresses_of(step.service), addresses(sent));
        let free = ["free4a", "free4b", "free6a", "free6b"].map(|placeholder| self.address(placeholder, 0));
        let origin = |(place, address): (usize, &String)| {
            if asked.get(place) == Some(address) || (place == 0 && sent["spec"]["clusterIP"] == **address) {
                "asked"
            } else if had.get(place) == Some(address) {
                "kept"
            } else {
                self.has_picked_a_free_address |= !step.is_dry_run && free.contains(address);
                "picked"
            }
        };
        let ending = Ending::Accepted {
            families: object["spec"]["ipFamilies"].clone(),
            policy: object["spec"]["ipFamilyPolicy"].clone(),
            addresses: addresses(&object).iter().enumerate().map(origin).collect(),
        };
        if !step.is_dry_run && step.name_prefix.is_empty() {
            self.has_gained_an_address |= self.stored[step.service].is_some() && addresses(&object).len() > had.len();
            self.stored[step.service] = Some(object);
        }
        ending
    }
}
