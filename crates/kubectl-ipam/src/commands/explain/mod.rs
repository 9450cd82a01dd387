//! `kubectl ipam explain`

mod answer;
mod balancer;
mod nodes;
mod pod;
mod subject;
mod turns;
mod workload;

use std::{path::PathBuf, str::FromStr};

use anyhow::{Context, Result, ensure};
use cadastre_core::{Kind, Owner, PoolKind, Request};
use cadastre_ledger::plan::Demand;
use cadastre_uses::{Feed, Watched, cluster_ip::ServiceObject, explain::explain, node_block::NodeObject};
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use self::{
    answer::{Answer, Prospect},
    subject::Subject,
    workload::WorkloadName,
};
use super::Outcome;
use crate::{
    connection::Connection,
    events,
    files::{self, Document, Problems},
    hooks::Hooks,
    names::{self, OwnerName},
    output::{self, Encoding, Line},
    session::{ADDRESS_SPACE, Session, Sight},
};

const MOST_PASSED_OVER_NAMED: usize = 20;

/// Say which pool would serve a Node, Service, pod or workload, and why
///
/// Runs the code that admission runs, and writes nothing. For a workload it explains a pod made from its template, and
/// the pod of it that has waited longest for a node. For a pod it also says which nodes could take it. A pod that is
/// Pending is explained as it stands, with the affinity that it was given. For a Service of type `LoadBalancer` it
/// explains the ClusterIPs and then the load-balancer addresses. Fails if either would be refused.
/// The objects of -f draw in turn, as if each had been created before the next, and so do the replicas of a new workload.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true), after_help = "Examples:
  kubectl ipam explain node/worker-3
  kubectl ipam explain deploy/web -n shop
  kubectl ipam explain -f service.yaml -n shop
  kubectl ipam explain -f statefulset.yaml --node worker-3")]
pub struct Args {
    /// A live object: node/NAME, service/NAMESPACE/NAME, pod/NAMESPACE/NAME, or a workload such as deploy/NAMESPACE/NAME
    #[arg(group = "subject")]
    owner: Option<Live>,
    /// Manifests in YAML or JSON, or - for standard input; may be repeated
    #[arg(short, long, value_name = "FILE", group = "subject")]
    filename: Vec<PathBuf>,
    /// Explain pods as if they were bound to this node
    #[arg(long, value_parser = names::object_name)]
    node: Option<String>,
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Encoding>,
}

#[derive(Clone)]
enum Live {
    Owner(OwnerName),
    Workload(WorkloadName),
}

impl FromStr for Live {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_one_of_ours = names::kind(text.split('/').next().unwrap_or_default()).is_ok();
        let workload = WorkloadName::parse(text).filter(|_| !is_one_of_ours);
        workload.map_or_else(|| text.parse().map(Self::Owner), |workload| Ok(Self::Workload(workload)))
    }
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let mut problems = Problems::default();
        let documents = files::read(&self.filename, &mut problems)?;
        std::mem::take(&mut problems).stop("nothing was explained")?;
        let session = Session::open_for_anyone(
            connection,
            &[&ADDRESS_SPACE[..], &[Feed::IpAddresses, Feed::Namespaces]].concat(),
        )
        .await?;
        let explainer = Explainer {
            hooks: Hooks::read(&session.api).await.ok(),
            session: &session,
            node: self.node.as_deref(),
            nodes: OnceCell::new(),
            outage: OnceCell::new(),
        };
        let mut answers = Vec::new();
        match &self.owner {
            Some(Live::Owner(owner)) => answers.push(explainer.of_live(owner.in_namespace(&session.namespace)).await?),
            Some(Live::Workload(name)) => answers.extend(explainer.of_workload(name).await?),
            None => {}
        }
        let (mut subjects, mut places, mut passed_over) = (Vec::new(), Vec::new(), 0);
        for manifest in documents.iter().flat_map(Document::objects) {
            if !manifest.value["kind"].is_string() {
                manifest.blame(&mut problems, "this has no kind, so it is not a manifest");
            } else if let Some(mut subject) = Subject::of_manifest(manifest.value, &session.namespace) {
                workload::link_to_stored_owner(&session.api, &mut subject).await;
                subjects.push((subject, manifest.value));
                places.push(manifest);
            } else {
                passed_over += 1;
                if passed_over <= MOST_PASSED_OVER_NAMED {
                    let (place, kind) = (manifest.place(), &manifest.value["kind"]);
                    output::note(output::abridged(format!("{place}: passed over kind {kind}, which gets no address.")));
                }
            }
        }
        for (manifest, answered) in places.iter().zip(turns::explain_all(&explainer, subjects).await) {
            let answered = answered.map_err(|error| format!("{error:#}"));
            answers.extend(manifest.checked(&mut problems, answered).into_iter().flatten());
        }
        if passed_over > MOST_PASSED_OVER_NAMED {
            output::note(format!("Passed over {} more.", passed_over - MOST_PASSED_OVER_NAMED));
        }
        problems.stop("nothing was explained")?;
        ensure!(!answers.is_empty(), "the input has no Node, Service, pod or workload to explain");
        if let Some(encoding) = self.output {
            output::print_object(encoding, &output::list_object(answers.iter().map(Answer::to_json)))?;
        } else {
            output::print(answers.iter().map(Answer::lines).collect::<Vec<_>>().join(&Line::default()))?;
        }
        Ok(Outcome::done_if(answers.iter().all(Answer::is_served)))
    }
}

struct Explainer<'a> {
    session: &'a Session,
    /// `None` if the user may not read them.
    hooks: Option<Hooks>,
    node: Option<&'a str>,
    /// These two are read when the first pod needs them.
    nodes: OnceCell<Vec<nodes::Node>>,
    outage: OnceCell<Option<String>>,
}

fn decode<T: DeserializeOwned>(subject: &Subject) -> Result<T> {
    serde_path_to_error::deserialize(&subject.object).with_context(|| format!("cannot read {}", subject.owner))
}

/// What an object asks for, or why it asks for nothing.
type Asked<D = Box<dyn Demand<Watched>>> = Result<(Request, D), Prospect>;

fn boxed((request, demand): (Request, impl Demand<Watched> + 'static)) -> (Request, Box<dyn Demand<Watched>>) {
    (request, Box::new(demand))
}

fn nothing<D>(why: impl Into<String>) -> Asked<D> {
    Err(Prospect::Nothing(why.into()))
}

impl Explainer<'_> {
    async fn of_live(&self, owner: Owner) -> Result<Answer> {
        let (api, kind) = (&self.session.api, owner.kind());
        let object = api.get(&cadastre_cluster::collection_of(&owner), owner.name()).await?;
        let object = object.with_context(|| {
            format!("there is no {owner}; to explain one before it exists, pass its manifest with -f")
        })?;
        let fields =
            format!("type=Warning,involvedObject.uid={}", object["metadata"]["uid"].as_str().unwrap_or_default());
        let mut answer = self.of_subject(&Subject::of_stored(owner, object.clone())).await?;
        if self.may_have_a_balancer(&answer.owner) {
            answer.balancer = balancer::of_stored(self.session, &answer.owner, &object).await?.map(Box::new);
        }
        {
            let index = self.session.index();
            let addresses = index.live(&answer.owner).into_iter().flat_map(|live| &live.addresses);
            answer.has =
                addresses.map(|address| (*address, index.pool_of(*address).map(|pool| pool.id.clone()))).collect();
        }
        if answer.has.is_empty() {
            answer.events = events::latest(api, answer.owner.namespace(), &[(&fields, &|_| true)]).await;
            if kind == Kind::Node && answer.is_served() && self.hooks.as_ref().is_none_or(|hooks| hooks.enforces(kind))
            {
                let why =
                    "it has no block yet, so the webhook is down or is waiting for labels; see `kubectl ipam check`";
                answer.notes.push(why.into());
            }
        }
        Ok(answer)
    }

    async fn of_workload(&self, name: &WorkloadName) -> Result<Vec<Answer>> {
        let Session { api, namespace, .. } = self.session;
        let workload = name.read(api, namespace).await?;
        let subject = Subject::of_manifest(&workload, namespace).with_context(|| {
            format!("{name} has no pod template; name one of its pods, as pod/NAME, or the workload that makes them")
        })?;
        let mut answers = vec![self.of_subject(&subject).await?];
        if let Some(pod) = workload::longest_waiting_pod(api, &workload).await? {
            answers.push(self.of_live(pod).await?);
        }
        Ok(answers)
    }

    /// Where the load-balancer pools cannot be listed, any answer about them would be a guess.
    fn may_have_a_balancer(&self, owner: &Owner) -> bool {
        owner.kind() == Kind::Service && self.session.require_pools_of(PoolKind::LoadBalancer).is_ok()
    }

    async fn of_manifest(&self, subject: &Subject) -> Result<Answer> {
        let mut answer = self.of_subject(subject).await?;
        if self.may_have_a_balancer(&subject.owner) {
            answer.balancer = balancer::of_manifest(self.session, subject).await?.map(Box::new);
        }
        Ok(answer)
    }

    async fn of_subject(&self, subject: &Subject) -> Result<Answer> {
        let (owner, kind) = (subject.owner.clone(), subject.owner.kind());
        let is_tenant = self.session.sight == Sight::OneNamespace;
        ensure!(
            !is_tenant || (owner.namespace() == Some(&self.session.namespace) && self.node.is_none()),
            "with rights in namespace {} alone, only its own Services and pods can be explained, and without --node; \
             name another namespace with -n, or ask for the ClusterRole cadastre-viewer",
            self.session.namespace
        );
        let asked: Asked = match kind {
            Kind::Node => decode::<NodeObject>(subject)?.request().map(boxed).map_err(Prospect::Refused),
            Kind::Service if owner.to_string() == "service/default/kubernetes" => {
                nothing("the API server numbers it itself")
            }
            Kind::Service => match decode::<ServiceObject>(subject)?.request(None).transpose() {
                Some(request) => request.map(boxed).map_err(Prospect::Refused),
                None => nothing("it is headless, or of type ExternalName"),
            },
            Kind::Pod => return self.of_pod(subject).await,
        };
        let mut answer = self.of_request(&owner, asked).await?;
        if kind == Kind::Service
            && matches!(&answer.prospect, Prospect::Gets(given) if given.iter().all(|(_, pool)| pool.is_none()))
        {
            answer.notes.push(
                "an address from no pool is from the default Service range: the ServiceCIDRs, less every pool".into(),
            );
        }
        Ok(answer)
    }

    async fn of_request(&self, owner: &Owner, asked: Asked) -> Result<Answer> {
        let (request, mut demand) = match asked {
            Ok(asked) => asked,
            Err(prospect) => return Ok(Answer::new(owner.clone(), prospect)),
        };
        let explanation = explain(&self.session.ledger, request, demand.as_mut()).await?;
        let (mut answer, kind) = (Answer::explained(owner.clone(), explanation), owner.kind());
        if self.hooks.as_ref().is_some_and(|hooks| !hooks.enforces(kind)) {
            answer
                .notes
                .push(format!("Cadastre only observes {kind}s here, so this holds once {kind}s.mode is enforce"));
        }
        Ok(answer)
    }
}
