//! What `whois --at` found, and how it is printed.

use cadastre_api::keys;
use cadastre_core::{Address, ClaimState, PoolKind, UnixTime, list};
use cadastre_history::{
    Period, Role, Row, State,
    answer::{Doubt, Verdict},
    store::Coverage,
};
use serde_json::{Value, json};

use crate::{
    entry::claim_reference,
    history, manifest,
    output::{self, Fields, Line, Tone},
};

/// Beyond this many tenures, `history` is the better tool.
const MOST_DETAILED: usize = 5;

pub struct PastAnswer<'a> {
    address: Address,
    time: UnixTime,
    coverage: &'a Coverage,
    verdict: Verdict<'a>,
}

fn text(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn holder(row: &Row) -> &str {
    text(&row.holder).unwrap_or("no one")
}

fn is_a_running_pod(row: &Row) -> bool {
    row.state.as_shown() == ClaimState::InUse && row.holder.starts_with("pod/")
}

impl<'a> PastAnswer<'a> {
    pub fn new(tenures: &'a [Row], coverage: &'a Coverage, asked: Address, time: UnixTime) -> Self {
        // People write one address as a /32 too.
        let is_one_address = asked.range().size() == 1 && tenures.iter().all(|row| row.address != asked);
        let address = if is_one_address { asked.ip().into() } else { asked };
        Self { address, time, coverage, verdict: Verdict::new(tenures, coverage, address, time) }
    }

    /// Whether it would say that no one had the address, though no ordinary pod's could have been recorded.
    pub fn may_miss_a_pod(&self) -> bool {
        self.verdict.tenures.is_empty() && !self.coverage.has_pods(Period::at(self.time))
    }

    /// Outside our ranges, a CNI's own IPAM may give addresses to pods.
    pub fn note_outside(&mut self) {
        self.verdict.doubts.push(Doubt::OrdinaryPods);
    }

    fn covering(&self) -> Option<&'a Row> {
        self.verdict.tenures.first().copied().filter(|row| row.address.range().contains(self.address))
    }

    fn is_exact(&self) -> bool {
        self.verdict.doubts.is_empty()
    }

    fn state(&self) -> &'static str {
        match self.covering() {
            Some(row) if row.role == Role::NodeAddress => "node-address",
            Some(row) => row.state.as_shown().as_str(),
            None if !self.verdict.tenures.is_empty() => "partly-used",
            None if self.is_exact() => "free",
            None => "unknown",
        }
    }

    fn pods(&self) -> impl Iterator<Item = &'a Row> {
        self.verdict.tenures.iter().copied().filter(|row| row.address == self.address && is_a_running_pod(row))
    }

    fn headline(&self) -> String {
        let (address, time, tenures) = (self.address, output::timestamp(self.time), &self.verdict.tenures);
        let Some(row) = self.covering() else {
            return match tenures.len() {
                0 if self.is_exact() => format!("At {time}, no one had {address}"),
                0 => format!("It is not known who had {address} at {time}"),
                count => {
                    format!("At {time}, {address} was partly used: it contained {}", output::count(count, "claim"))
                }
            };
        };
        let is_certain = |row: &Row| Verdict::is_certain(row, self.coverage, self.time);
        let how = match (row.role, row.state.as_shown()) {
            (Role::NodeAddress, _) => format!("the own address of {}", holder(row)),
            (role, ClaimState::InUse) => {
                let is_alike = |other: &Row| (other.address, other.state, other.role) == (row.address, row.state, role);
                let has_changed_hands = self.verdict.doubts.contains(&Doubt::Change);
                let sharers = tenures[1..].iter().filter(|it| is_alike(it) && is_certain(it) && !has_changed_hands);
                let how = if role == Role::Listed { "listed in the externalIPs of" } else { "in use by" };
                format!("{how} {}", list([row].into_iter().chain(sharers.copied()).map(holder)))
            }
            (_, state) => format!("{state} for {}", holder(row)),
        };
        let was = if is_certain(row) { "was" } else { "may have been" };
        if row.address == address {
            format!("At {time}, {address} {was} {how}")
        } else {
            format!("At {time}, {address} was inside {}, which {was} {how}", row.address)
        }
    }

    fn notes(&self) -> Vec<String> {
        let doubts = self.verdict.doubts.iter().map(|doubt| format!("this is not exact: {}", history::in_words(doubt)));
        let pods =
            self.pods().filter(|pod| self.covering() != Some(pod)).map(|pod| format!("{} ran on it", pod.holder));
        pods.take(MOST_DETAILED).chain(doubts).collect()
    }

    pub fn lines(&self) -> Vec<Line> {
        let mut lines = vec![Line::styled(Tone::Strong, self.headline())];
        lines.extend(self.notes().into_iter().map(|note| Line::styled(Tone::Warning, "Note: ").then(note)));
        if self.verdict.tenures.len() > MOST_DETAILED {
            let time = output::timestamp(self.time);
            lines.push(
                format!("See them with `kubectl ipam history {} --since {time} --until {time}`.", self.address).into(),
            );
        } else {
            lines.extend(self.verdict.tenures.iter().flat_map(|row| [vec![Line::default()], details(row)].concat()));
        }
        lines.extend([Line::default(), history::reach(self.coverage).into()]);
        lines
    }

    pub fn references(&self) -> Vec<String> {
        manifest::distinct(self.verdict.tenures.iter().map(|row| claim_reference(row.address)))
    }

    /// It has every field of an answer about the present.
    pub fn to_json(&self) -> Value {
        let tenures = || self.verdict.tenures.iter().copied();
        let services = tenures().filter(|row| {
            matches!(row.role, Role::Listed | Role::For(PoolKind::LoadBalancer)) && row.state == State::InUse
        });
        let nodes =
            tenures().filter(|row| row.role == Role::NodeAddress).filter_map(|row| row.holder.strip_prefix("node/"));
        json!({
            "address": self.address.to_string(),
            "state": self.state(),
            "owner": self.covering().and_then(|row| text(&row.holder)),
            "pool": self.covering().and_then(|row| text(&row.details.pool)),
            "message": self.headline(),
            "notes": self.notes(),
            "nodes": nodes.collect::<Value>(),
            "pods": self.pods().map(holder).collect::<Value>(),
            "services": services.map(|row| json!({"owner": holder(row), "address": row.address.to_string()})).collect::<Value>(),
            "claims": tenures().filter(|row| !matches!(row.role, Role::OrdinaryPod | Role::NodeAddress)).map(claim_json).collect::<Value>(),
            "at": output::timestamp(self.time),
            "exact": self.is_exact(),
            "tenures": tenures().map(history::tenure_json).collect::<Value>(),
            "history": history::coverage_json(self.coverage),
        })
    }
}

fn details(row: &Row) -> Vec<Line> {
    let (mut fields, [from, until]) = (Fields::default(), history::span_cells(row));
    fields.add(if row.address.is_block() { "Block" } else { "Address" }, Line::plain(row.address));
    fields.add("Owner", Line::or_none(text(&row.holder)));
    fields.add_each("UID", text(&row.uid));
    fields.add("State", Line::plain(row.state.as_shown()));
    fields.add_each("Pool", text(&row.details.pool));
    fields.add("From", from);
    fields.add("Until", until);
    fields.add_each("Requester", text(&row.details.by));
    fields.add_each("Node", text(&row.node));
    fields.add_each("Workload", text(&row.details.workload));
    fields.into_lines()
}

/// As much of the IPAllocation as the history has.
fn claim_json(row: &Row) -> Value {
    let mut spec = json!({"address": row.address.to_string()});
    let Row { holder, uid, node, details, .. } = row;
    for (field, value) in
        [("owner", &**holder), ("ownerUID", uid), ("node", node), ("pool", &details.pool), ("requester", &details.by)]
    {
        if !value.is_empty() {
            spec[field] = value.into();
        }
    }
    json!({
        "apiVersion": keys::API_VERSION,
        "kind": "IPAllocation",
        "metadata": {"name": row.address.object_name(), "creationTimestamp": output::timestamp(row.from.earliest())},
        "spec": spec,
        "status": {"state": row.state.as_shown().as_str()},
    })
}
