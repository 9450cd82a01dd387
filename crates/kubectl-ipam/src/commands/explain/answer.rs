//! What `explain` found, and how it is printed.

use cadastre_core::{Address, Owner, PoolId, PoolKind, RangeSet, Refusal, Request, list};
use cadastre_ledger::plan::{Pick, Plan};
use cadastre_uses::explain::{Explanation, Verdict};
use serde_json::{Value, json};

use crate::{
    events::{self, Event},
    output::{self, Fields, Line, Table, Tone},
};

const MOST_NODES_NAMED: usize = 10;

pub type Filed = (Address, Option<PoolId>);

pub enum Prospect {
    Gets(Vec<Filed>),
    /// Why it needs nothing from Cadastre.
    Nothing(String),
    Refused(Refusal),
}

impl Prospect {
    /// It is worded to follow its subject. `what` is the kind of address.
    pub fn in_words(&self, what: &str) -> String {
        match self {
            Self::Gets(addresses) => format!("would get {}", in_words(addresses)),
            Self::Nothing(why) => format!("needs no {what} from Cadastre: {why}"),
            Self::Refused(refusal) => format!("would get no {what} ({}): {refusal}", refusal.reason),
        }
    }

    /// With the plan's warnings.
    fn of(outcome: Result<Plan, Refusal>) -> (Self, Vec<String>) {
        match outcome {
            Ok(plan) => {
                let filed = plan.picks.into_iter().map(|pick| (pick.address, pick.pool.map(|pool| pool.id.clone())));
                (Self::Gets(filed.collect()), plan.warnings)
            }
            Err(refusal) => (Self::Refused(refusal), Vec::new()),
        }
    }
}

/// Where a pod could run.
pub struct Reach {
    /// `None` if anywhere.
    pub node_subnets: Option<RangeSet>,
    pub nodes: Vec<String>,
}

pub struct Answer {
    pub owner: Owner,
    /// The addresses of the live object, if it is one that was asked about.
    pub has: Vec<Filed>,
    pub prospect: Prospect,
    /// The prospect is that of the stored object, and not of one that is created anew.
    pub is_as_it_stands: bool,
    pub verdicts: Vec<Verdict>,
    pub reach: Option<Reach>,
    pub notes: Vec<String>,
    pub events: Vec<Event>,
    /// The same for a Service's load-balancer addresses.
    pub balancer: Option<Box<Answer>>,
    /// What creating it would take from the pools.
    pub draw: Option<(Request, Vec<Pick>)>,
}

fn in_words(addresses: &[Filed]) -> String {
    list(addresses.iter().map(|(address, pool)| match pool {
        Some(pool) => format!("{address} from {pool}"),
        None => format!("{address} from no pool"),
    }))
}

impl Answer {
    pub fn new(owner: Owner, prospect: Prospect) -> Self {
        Self {
            owner,
            prospect,
            has: Vec::new(),
            verdicts: Vec::new(),
            reach: None,
            notes: Vec::new(),
            events: Vec::new(),
            is_as_it_stands: false,
            balancer: None,
            draw: None,
        }
    }

    pub fn explained(owner: Owner, Explanation { request, verdicts, outcome }: Explanation) -> Self {
        let draw = outcome.as_ref().ok().map(|plan| (request, plan.picks.clone()));
        let (prospect, notes) = Prospect::of(outcome);
        Self { verdicts, notes, draw, ..Self::new(owner, prospect) }
    }

    /// The pools would serve the pod, but it cannot get to their nodes.
    pub fn find_no_node(&mut self, refusal: Refusal) {
        self.prospect = Prospect::Refused(refusal);
        for verdict in self.verdicts.iter_mut().filter(|verdict| verdict.chosen) {
            (verdict.chosen, verdict.why) = (false, "it matches and has room, but no node can host the pod".into());
        }
    }

    pub fn is_served(&self) -> bool {
        let has_enough = !self.has.is_empty() && !self.is_as_it_stands;
        (has_enough || !matches!(self.prospect, Prospect::Refused(_)))
            && self.balancer.as_deref().is_none_or(Self::is_served)
    }

    /// The answer that decides the result. A create that is refused its load-balancer address gets no ClusterIP either.
    fn decisive(&self) -> &Self {
        let is_refused = |answer: &Self| matches!(answer.prospect, Prospect::Refused(_));
        self.balancer.as_deref().filter(|balancer| is_refused(balancer) && !is_refused(self)).unwrap_or(self)
    }

    fn headline(&self) -> String {
        let is_balancer = self.owner.its_use() == PoolKind::LoadBalancer;
        let (what, subject) = if is_balancer {
            ("load-balancer address", format!("As a load balancer, {}", self.owner))
        } else {
            ("address", self.owner.to_string())
        };
        let prospect = self.prospect.in_words(what);
        if self.has.is_empty() {
            return format!("{subject} {prospect}");
        }
        let when = if self.is_as_it_stands { "As it stands" } else { "Created anew" };
        format!("{subject} has {}. {when}, it {prospect}", in_words(&self.has))
    }

    pub fn lines(&self) -> Vec<Line> {
        let mut lines = vec![Line::styled(if self.is_served() { Tone::Strong } else { Tone::Bad }, self.headline())];
        lines.extend(self.notes.iter().map(|note| Line::styled(Tone::Warning, "Note: ").then(note.as_str())));
        if let Some(Reach { node_subnets, nodes }) = &self.reach {
            let mut fields = Fields::default();
            let subnets = node_subnets.as_ref().map_or("any".into(), ToString::to_string);
            fields.add("Node subnets", Line::or_none(Some(subnets).filter(|subnets| !subnets.is_empty())));
            let more = nodes.len().checked_sub(MOST_NODES_NAMED + 1).map(|more| format!("and {} more", more + 1));
            let names = list(nodes.iter().take(MOST_NODES_NAMED).chain(&more));
            fields.add("Nodes", Line::or_none(Some(names).filter(|names| !names.is_empty())));
            lines.extend(fields.into_lines());
        }
        if !self.verdicts.is_empty() {
            let mut table = Table::new(&["POOL", "RESULT", "WHY"], true);
            for Verdict { pool, chosen, why } in &self.verdicts {
                let result = if *chosen { Line::styled(Tone::Good, "won") } else { Line::styled(Tone::Faint, "lost") };
                table.push([Line::plain(&pool.name), result, Line::plain(why)]);
            }
            lines.extend([Line::default()].into_iter().chain(table.take_lines()));
        }
        if !self.events.is_empty() {
            lines.extend(output::section("Events", events::table(&self.events)));
        }
        lines.extend(self.balancer.iter().flat_map(|balancer| [vec![Line::default()], balancer.lines()].concat()));
        lines
    }

    pub fn to_json(&self) -> Value {
        let listed = |addresses: &[Filed]| -> Value {
            let write = |(address, pool): &Filed| json!({"address": address.to_string(), "pool": pool.as_ref().map(|id| &id.name)});
            addresses.iter().map(write).collect()
        };
        let (result, addresses, reason) = match &self.decisive().prospect {
            Prospect::Gets(addresses) => ("assigned", &addresses[..], None),
            Prospect::Nothing(_) => ("not-needed", &[][..], None),
            Prospect::Refused(refusal) => ("refused", &[][..], Some(refusal.reason.to_string())),
        };
        let pools = self.verdicts.iter().map(|it| json!({"name": it.pool.name, "chosen": it.chosen, "why": it.why}));
        let subnets = self.reach.as_ref().and_then(|reach| reach.node_subnets.as_ref());
        json!({
            "owner": self.owner.to_string(),
            "has": listed(&self.has),
            "result": result,
            "addresses": listed(addresses),
            "reason": reason,
            "message": self.decisive().headline(),
            "pools": pools.collect::<Vec<_>>(),
            "nodeSubnets": subnets.map(|subnets| crate::manifest::distinct(subnets.iter())),
            "nodes": self.reach.as_ref().map(|reach| &reach.nodes),
            "notes": self.notes,
            "events": self.events.iter().map(Event::to_json).collect::<Vec<_>>(),
            "loadBalancer": self.balancer.as_deref().map(Self::to_json),
        })
    }
}
