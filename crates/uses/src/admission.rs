//! One admission request, and the steps that every hook takes with it.
//!
//! A hook edits the object's JSON, and the answer is the difference. So a patch touches our own fields only, and the
//! fields that we do not know survive.

use std::time::Duration;

use async_trait::async_trait;
use cadastre_core::{Kind, Owner, PoolId, Reason, Refusal, Request};
use cadastre_ledger::{
    assign::{Grant, Mode, assign},
    plan::Demand,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    discretion::for_namespace,
    document::{annotate, set, text},
    watched::{Ledger, Watched},
};

/// What the API server does with `generateName`.
const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const LONGEST_PREFIX: usize = 58;
const LONGEST_NAME: usize = 253;
const SUFFIX_LENGTH: usize = 5;
/// A user's name is stored on each claim, and an authenticator may make it any length.
const LONGEST_USER: usize = 512;
/// Members of these groups may read everything, so a refusal keeps nothing from them.
const ADMINISTRATORS: [&str; 2] = ["system:masters", "kubeadm:cluster-admins"];
/// A refusal may quote what a tenant wrote, and it is logged.
const LONGEST_REFUSAL: usize = 3000;
/// A refusal is worth more than the event about it.
const TIME_FOR_AN_EVENT: Duration = Duration::from_millis(500);

/// The webhook's flags that the uses obey.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent flags")]
pub struct Options {
    pub assigns_node_blocks: bool,
    pub assigns_cluster_ips: bool,
    pub wait_for_node_labels: Vec<String>,
    pub taints_nodes_without_block: bool,
    /// The namespaces whose Services are admitted whenever we fail.
    pub exempt_namespaces: Vec<String>,
    pub galaxy_compat: bool,
}

#[derive(Clone, Copy)]
pub struct Route {
    /// For logs and metrics.
    pub name: &'static str,
    pub path: &'static str,
    /// The kind of object that it takes. With `None` the hook checks that itself.
    pub kind: Option<&'static str>,
    pub operations: &'static [&'static str],
}

pub enum Outcome {
    Admit,
    Deny(Refusal),
    /// We are as good as down, so the hook's failure policy decides, as it would then.
    Fail(Refusal),
}

#[async_trait]
pub trait Hook: Send + Sync {
    fn route(&self) -> Route;

    /// Edits `call.object` into what is to be stored. It may be cancelled at any point.
    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal>;

    /// What becomes of a request that `decide` has refused.
    fn outcome(&self, _ledger: &Ledger, _call: &mut Call, refusal: Refusal) -> Outcome {
        if refusal.reason == Reason::Unavailable { Outcome::Fail(refusal) } else { Outcome::Deny(refusal) }
    }

    /// Whether this refusal is an everyday matter, which is neither logged nor counted.
    fn expects(&self, _reason: Reason) -> bool {
        false
    }
}

/// Two hooks on one route. A refusal by either ends the call, and the first says what becomes of it.
pub(crate) struct Chain(pub Box<dyn Hook>, pub Box<dyn Hook>);

#[async_trait]
impl Hook for Chain {
    fn route(&self) -> Route {
        self.0.route()
    }

    async fn decide(&self, ledger: &Ledger, call: &mut Call) -> Result<(), Refusal> {
        self.0.decide(ledger, call).await?;
        self.1.decide(ledger, call).await
    }

    fn outcome(&self, ledger: &Ledger, call: &mut Call, refusal: Refusal) -> Outcome {
        self.0.outcome(ledger, call, refusal)
    }

    fn expects(&self, reason: Reason) -> bool {
        self.0.expects(reason)
    }
}

#[derive(Default, Deserialize)]
pub struct KindName {
    pub kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
    groups: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    pub uid: String,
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

pub(crate) fn read<T: DeserializeOwned>(object: &Value) -> Result<T, Refusal> {
    let read = if object.is_object() {
        T::deserialize(object).map_err(|error| error.to_string())
    } else {
        Err("it is not a JSON object".into())
    };
    read.map_err(|problem| Reason::Invalid.because(format!("the object cannot be read: {problem}")))
}

impl Call {
    /// Has the hook decide, if this is a request that it is meant for.
    pub async fn put_to(&mut self, hook: &dyn Hook, ledger: &Ledger) -> Result<(), Refusal> {
        let (route, kind, operation) = (hook.route(), self.kind.kind.as_str(), self.operation.as_str());
        if route.kind.is_some_and(|wanted| wanted != kind) || !route.operations.contains(&operation) {
            return Err(Reason::Invalid.because(format!(
                "the {} hook does not handle {operation:?} of {kind:?}; restore the webhook configuration from the chart",
                route.name
            )));
        }
        let Err(mut refusal) = hook.decide(ledger, self).await else { return Ok(()) };
        if self.is_a_tenants() && refusal.reason == Reason::Exhausted {
            refusal.message += "; for anything outside this namespace, ask an operator";
        }
        Err(Refusal { message: self.as_its_user_may_read(ledger, &refusal.message), ..refusal })
    }

    /// A dry run of an update that changes nothing in the stored object.
    pub(crate) fn dry_update_of(stored: Value) -> Self {
        Self {
            operation: "UPDATE".into(),
            namespace: text(&stored, &["metadata", "namespace"]).into(),
            dry_run: Some(true),
            object: stored.clone(),
            old_object: stored,
            ..Self::default()
        }
    }

    fn is_a_tenants(&self) -> bool {
        let mut groups = self.user_info.groups.iter().flatten();
        !self.namespace.is_empty() && !groups.any(|group| ADMINISTRATORS.contains(&group.as_str()))
    }

    pub(crate) fn as_its_user_may_read(&self, ledger: &Ledger, message: &str) -> String {
        // It is shortened last, since a name that is cut in two would not be recognised.
        shortened(if self.is_a_tenants() { for_namespace(ledger, &self.namespace, message) } else { message.into() })
    }

    pub fn name(&self) -> &str {
        text(&self.object, &["metadata", "name"])
    }

    /// For logs. The API server has yet to check the name's length.
    pub fn path(&self) -> String {
        let name = &self.name()[..self.name().floor_char_boundary(LONGEST_NAME)];
        if self.namespace.is_empty() { name.into() } else { format!("{}/{name}", self.namespace) }
    }

    pub(crate) fn owner(&self, kind: Kind) -> Owner {
        Owner::new(kind, &self.namespace, self.name())
    }

    pub(crate) fn mode(&self) -> Mode {
        Mode::dry_run_if(self.dry_run == Some(true))
    }

    /// Reads the object, having first given it the name and the namespace that its claims need.
    pub(crate) fn read_named<T: DeserializeOwned>(&mut self, ledger: &Ledger, kind: Kind) -> Result<T, Refusal> {
        let prefix = text(&self.object, &["metadata", "generateName"]);
        if self.name().is_empty() && !prefix.is_empty() {
            let (prefix, mut random) = (&prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)], ledger.random());
            let mut letter = || random.choice(NAME_ALPHABET).map(|letter| char::from(*letter));
            let names = std::iter::repeat_with(|| {
                prefix.chars().chain(std::iter::from_fn(&mut letter).take(SUFFIX_LENGTH)).collect::<String>()
            });
            let name = ledger.read(|index| {
                names.take(64).find(|name| index.live(&Owner::new(kind, &self.namespace, name)).is_none())
            });
            set(&mut self.object, &["metadata", "name"], json!(name));
        }
        let is_namespaced = self.owner(kind).namespace().is_some() && self.object.is_object();
        if is_namespaced && text(&self.object, &["metadata", "namespace"]).is_empty() {
            set(&mut self.object, &["metadata", "namespace"], json!(self.namespace));
        }
        read(&self.object)
    }

    /// Claims what the request needs, and puts the token on the object.
    pub(crate) async fn assign(
        &mut self,
        ledger: &Ledger,
        request: Request,
        demand: &mut dyn Demand<Watched>,
    ) -> Result<Grant, Refusal> {
        let (owner, key) = (request.owner.clone(), crate::all::of(request.kind).token_annotation());
        let grant =
            assign(ledger, Request { requester: Some(self.requester().into()), ..request }, demand, self.mode()).await;
        if let Err(refusal) = &grant
            && self.mode() == Mode::Write
        {
            report(ledger, &owner, refusal).await;
        }
        let grant = grant?;
        self.warnings.extend(grant.warnings.iter().map(|warning| format!("Cadastre: {warning}")));
        // An update keeps the previous token, which speaks for the address that the object keeps.
        let previous = text(&self.old_object, &["metadata", "annotations", key]).rsplit(',').next();
        let tokens: Vec<&str> =
            previous.filter(|token| !token.is_empty()).into_iter().chain([grant.token.as_str()]).collect();
        annotate(&mut self.object, key, tokens.join(","));
        Ok(grant)
    }

    /// The control plane acts for every tenant, so it gets an allowance in each namespace.
    fn requester(&self) -> String {
        let user = &self.user_info.username[..self.user_info.username.floor_char_boundary(LONGEST_USER)];
        let is_shared = user.starts_with("system:kube-") || user.starts_with("system:serviceaccount:kube-system:");
        if is_shared && !self.namespace.is_empty() { format!("{user} in {}", self.namespace) } else { user.into() }
    }
}

/// A refused create leaves no object to put an event on, so the event goes on what could not serve it. A Node is
/// admitted all the same, and gets its own.
async fn report(ledger: &Ledger, owner: &Owner, refusal: &Refusal) {
    let Some(source) = refusal.source_id.as_ref().filter(|_| owner.namespace().is_some()) else { return };
    let id = source.pool.clone().map(|name| PoolId { kind: source.kind, name });
    let pool = id.and_then(|id| ledger.read(|index| index.uses.pools.get(&id).cloned()));
    tokio::time::timeout(TIME_FOR_AN_EVENT, ledger.store().report_refusal(pool.as_deref(), owner, refusal)).await.ok();
}

/// The cause stands at the start of a message and the advice at its end, so it is the middle that goes.
fn shortened(message: String) -> String {
    if message.len() <= LONGEST_REFUSAL {
        return message;
    }
    let (head, tail) = (
        message.floor_char_boundary(LONGEST_REFUSAL / 2),
        message.ceil_char_boundary(message.len() - LONGEST_REFUSAL / 2),
    );
    format!("{}…{}", &message[..head], &message[tail..])
}
