//! What `whois` found, and how it is printed.

use std::collections::BTreeSet;

use cadastre_core::{Address, Claim, ClaimState, Owner, Pool, list};
use cadastre_uses::Index;
use serde_json::{Value, json};

use super::{details::details, external::Services, standing::standing};
use crate::{
    entry::Entry,
    output::{self, Line, Tone},
};

/// Beyond this many uses, `list --range` is the better tool.
const MOST_DETAILED: usize = 5;

pub struct Answer<'a> {
    address: Address,
    pub entries: Vec<Entry>,
    pool: Option<&'a Pool>,
    /// The nodes whose own address it is or includes.
    nodes: Vec<(Owner, Address)>,
    pods: Vec<Owner>,
    /// What it would be with no entry: a state, and words that follow "is".
    standing: (&'static str, String),
}

impl<'a> Answer<'a> {
    pub fn new(index: &'a Index, asked: Address, pods: Vec<Owner>) -> Self {
        // People write one address as a /32 too.
        let is_one_address = asked.range().size() == 1 && index.space().get(asked).is_none();
        let address = if is_one_address { asked.ip().into() } else { asked };
        let entries: Vec<Entry> = Entry::rows_at(index, address).collect();
        let nodes: Vec<_> = index.uses.nodes.at(address).map(|(ip, node)| (node.clone(), *ip)).collect();
        let around = index.layout().pools().iter().filter(|pool| pool.ranges.contains(address));
        let filed =
            entries.first().and_then(|entry| entry.pool.as_ref()).and_then(|id| index.layout().pool(id.kind, &id.name));
        let pool = filed.or_else(|| around.max_by_key(|pool| pool.id.kind)).map(AsRef::as_ref);
        let standing = match (standing(index, address, pool, &nodes), pods.first()) {
            (("free", _), Some(pod)) => ("in-use", format!("in use by {pod}, which did not get it from Cadastre")),
            (standing, _) => standing,
        };
        Self { address, entries, pool, nodes, pods, standing }
    }

    /// A tenant's view cannot tell what anything is that is neither its own nor free.
    pub fn keep_to(&mut self, index: &Index, namespace: &str) {
        let is_known = self.standing.0 == "free" && !index.space().taken().overlaps(self.address);
        if let Some(pod) = self.pods.first() {
            self.standing = ("in-use", format!("in use by {pod}"));
        } else if !is_known && !matches!(self.standing.0, "excluded" | "gateway") {
            let words = format!(
                "neither an address of namespace {namespace} nor known to be free for it; an operator can say more"
            );
            self.standing = ("unknown", words);
        }
    }

    /// The narrowest entries that cover the whole address.
    fn covering(&self) -> Option<&Entry> {
        let covering = self.entries.iter().filter(|entry| entry.claim.address.range().contains(self.address));
        covering.min_by_key(|entry| (entry.state != ClaimState::InUse, entry.claim.address.range().size()))
    }

    /// Of the Services on one external address, only the first. The table of Services has the rest.
    fn detailed(&self) -> Vec<&Entry> {
        let mut seen = BTreeSet::new();
        self.entries.iter().filter(|entry| entry.exposure.is_none() || seen.insert(entry.claim.address)).collect()
    }

    fn state(&self) -> &'static str {
        match self.covering() {
            Some(entry) => entry.state.as_str(),
            None if self.entries.is_empty() => self.standing.0,
            None => "partly-used",
        }
    }

    fn headline(&self) -> String {
        let address = self.address;
        let Some(entry) = self.covering() else {
            let noun = if self.entries.iter().any(|entry| entry.is_unmanaged) { "used address" } else { "claim" };
            return match self.detailed().len() {
                0 => format!("{address} is {}", self.standing.1),
                uses => format!("{address} is partly used: it contains {}", output::count(uses, noun)),
            };
        };
        let (claim, holder) = (&entry.claim, entry.claim.holder());
        let how = match entry.state {
            _ if entry.exposure.is_some() => {
                format!("in use by {}", Services::on(&self.entries, claim.address).names())
            }
            ClaimState::InUse => {
                let others =
                    self.entries.iter().filter(|it| *it != entry && it.state == entry.state && share(entry, it));
                format!("in use by {}", list([holder].into_iter().chain(others.map(|other| other.claim.holder()))))
            }
            state => format!("{state} for {holder}"),
        };
        if claim.address == address {
            format!("{address} is {how}")
        } else {
            format!("{address} is inside {}, which is {how}", claim.address)
        }
    }

    fn remarks(&self, index: &Index) -> Vec<String> {
        let is_said = self.entries.is_empty() && self.standing.0 == "node-address";
        let own = self.nodes.iter().skip(is_said.into()).take(MOST_DETAILED);
        let mut remarks: Vec<_> = own.map(|(node, ip)| format!("{ip} is the own address of {node}")).collect();
        if !self.entries.is_empty() && self.standing.0 == "excluded" {
            remarks.push(format!("{} is {}", self.address, self.standing.1));
        }
        let is_unsaid = |pod: &&Owner| {
            self.entries.iter().all(|entry| entry.claim.owner.as_ref() != Some(pod) || entry.state != ClaimState::InUse)
        };
        remarks.extend(self.pods.iter().filter(is_unsaid).take(MOST_DETAILED).map(|pod| format!("{pod} runs on it")));
        let is_user = |entry: &&Entry| {
            entry.state == ClaimState::InUse
                && !entry.is_unmanaged
                && entry.claim.address.range().contains(self.address)
        };
        let users: Vec<&Entry> = self.entries.iter().filter(is_user).collect();
        if users.iter().skip(1).any(|other| !share(users[0], other)) {
            let users = list(users.iter().map(|entry| entry.claim.holder()));
            remarks.push(format!("it is a duplicate: {users} all have it; see `kubectl ipam check`"));
        }
        remarks.extend(Services::on(&self.entries, self.address).faults(index).into_iter().take(MOST_DETAILED));
        remarks
    }

    pub fn lines(&self, index: &Index) -> Vec<Line> {
        let mut lines = vec![Line::styled(Tone::Strong, self.headline())];
        lines.extend(self.remarks(index).into_iter().map(|remark| Line::styled(Tone::Warning, "Note: ").then(remark)));
        let detailed = self.detailed();
        if detailed.len() > MOST_DETAILED {
            lines.push(format!("See them with `kubectl ipam list --range {}`.", self.address).into());
            return lines;
        }
        for entry in detailed {
            lines.push(Line::default());
            lines.extend(details(index, entry).into_lines());
        }
        lines.extend(Services::among(&self.entries).lines());
        lines
    }

    pub fn to_json(&self, index: &Index) -> Value {
        json!({
            "address": self.address.to_string(),
            "state": self.state(),
            "owner": self.covering().and_then(Entry::holder),
            "pool": self.pool.map(|pool| &pool.id.name),
            "message": self.headline(),
            "notes": self.remarks(index),
            "nodes": self.nodes.iter().map(|(node, _)| node.name()).collect::<Vec<_>>(),
            "pods": self.pods.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "services": Services::among(&self.entries).to_json(),
            "claims": self.entries.iter().map(Entry::to_json).collect::<Vec<_>>(),
        })
    }
}

/// Whether two Services, or two pods of a virtual machine, may both have an address, by its claim or by their key.
fn share(one: &Entry, other: &Entry) -> bool {
    let Some((this, that)) = one.exposure.as_ref().zip(other.exposure.as_ref()) else {
        let lists = |claim: &Claim, other: &Claim| other.owner.as_ref().is_some_and(|owner| claim.is_for(owner));
        return one.claim.sharing.is_some()
            && one.claim.address == other.claim.address
            && lists(&one.claim, &other.claim);
    };
    (one.claimed.is_some() && other.claimed.is_some())
        || (this.sharing_key.is_some() && this.sharing_key == that.sharing_key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::*;

    #[test]
    fn every_service_on_an_address_is_named_and_only_a_real_fault_is_noted() {
        let index = index_of([
            node("n", "10.244.0.0/24", "10.8.0.1"),
            service("db", &json!({"clusterIP": "10.96.0.9"})),
            exposed("dns", &["10.8.0.1"], 53),
            exposed("one", &["10.8.0.1", "192.0.2.1"], 80),
            exposed("two", &["192.0.2.1", "10.96.0.9", "10.244.0.7"], 80),
        ]);
        for (address, users, note) in [
            ("10.8.0.1", "service/a/dns, service/a/one", "the own address of node/n"),
            ("192.0.2.1", "service/a/one, service/a/two", "both take port TCP/80"),
            ("10.96.0.9", "service/a/db", "an external address of service/a/two, is the ClusterIP of service/a/db"),
            ("10.244.0.7", "service/a/two", "is inside 10.244.0.0/24, the block of node/n"),
        ] {
            let answer = Answer::new(&index, address.parse().unwrap(), Vec::new());
            assert_eq!(answer.headline(), format!("{address} is in use by {users}"));
            assert!(
                matches!(&answer.remarks(&index)[..], [only] if only.contains(note)),
                "{:?}",
                answer.remarks(&index)
            );
        }
    }
}
