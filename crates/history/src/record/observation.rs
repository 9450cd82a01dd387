//! What one version of a claim or an object means for history. This is pure.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use cadastre_core::{Address, Claim, Evidence, Live, Origin, Placement, Policy, Tenure, Text};
use cadastre_ledger::Stored;
use cadastre_uses::feed::Record;

use crate::{Details, Moment, Role, Row, State};

/// The object or the claim that a set of open rows comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Object(Text),
    Claim(Address),
}

impl Source {
    /// Stands in for it where there is one for every pod.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }
}

/// What a claim knows of a use of its address that the object itself does not show.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    pub(super) holders: Vec<Text>,
    pub(super) details: Details,
}

impl Grant {
    pub fn of(claim: &Claim) -> Self {
        let mut details = details(claim);
        // Otherwise the requester is the operator who reserved or imported it.
        if claim.is_at_rest() && claim.origin != Origin::Assigned {
            details.by.clear();
        }
        Self { holders: claim.owners().map(|owner| owner.text().clone()).collect(), details }
    }
}

#[derive(Clone, Debug)]
pub struct Observation {
    pub source: Source,
    /// All that it has now. Each begins when the object or the claim was created, which is the earliest that it can.
    pub rows: Vec<Row>,
    pub grant: Option<Grant>,
}

fn workload(placement: &Placement) -> String {
    placement.workload.as_deref().map(|workload| format!("{}/{}", workload.kind, workload.name)).unwrap_or_default()
}

fn details(claim: &Claim) -> Details {
    Details {
        pool: claim.pool.clone().unwrap_or_default().into(),
        by: claim.requester.clone().unwrap_or_default().into(),
        workload: workload(&claim.placement),
    }
}

fn row_of_claim(Stored { claim, created, .. }: &Stored) -> Option<Row> {
    let state = match claim.tenure {
        _ if claim.origin == Origin::Reserved => State::Reserved,
        Tenure::Foreign => State::Found,
        _ if !claim.shares().is_empty() => return None,
        Tenure::Held { .. } | Tenure::Quarantined { .. } | Tenure::AwaitingOwner => State::Held,
        // It is held from the moment that its owner goes, even if no replica is there to say so.
        Tenure::Confirmed if claim.policy != Policy::OnDelete => State::Held,
        Tenure::Confirmed | Tenure::Unconfirmed => return None,
    };
    let of_pod = |text: &Option<Text>| text.clone().filter(|_| state == State::Found).unwrap_or_default();
    Some(Row {
        address: claim.address,
        holder: claim.holder_in_one_word().unwrap_or_default().into(),
        uid: of_pod(&claim.owner_uid),
        state,
        role: claim.kind().map_or(Role::Unstated, Role::For),
        from: Moment::at(*created),
        until: None,
        node: of_pod(&claim.placement.host),
        details: details(claim).into(),
    })
}

fn roles(live: &Live, with_ordinary_pods: bool) -> impl Iterator<Item = (Address, Role)> {
    let is_only_listed = |address: &Address| {
        live.balancer().is_some_and(|facts| !facts.assigned.contains(address) && !facts.ingress.contains(address))
    };
    let role = move |address: &Address| match live.evidence(*address) {
        None if is_only_listed(address) => Some(Role::Listed),
        None => Some(Role::For(live.kind())),
        Some(Evidence::Status) => with_ordinary_pods.then_some(Role::OrdinaryPod),
        Some(Evidence::Annotation) => None,
    };
    let own = live.node().into_iter().flat_map(|node| &node.own_ips).map(|address| (*address, Role::NodeAddress));
    live.addresses.iter().filter_map(move |address| Some((*address, role(address)?))).chain(own)
}

fn rows_of_object(holder: &Text, uses: &[Arc<Live>], with_ordinary_pods: bool) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for (live, (address, role)) in
        uses.iter().flat_map(|live| roles(live, with_ordinary_pods).map(move |it| (live, it)))
    {
        if rows.iter().all(|row| row.address != address) {
            rows.push(Row {
                address,
                holder: holder.clone(),
                uid: live.uid.clone(),
                state: State::InUse,
                role,
                from: Moment::at(live.created),
                until: None,
                node: live.placement.host.clone().unwrap_or_default(),
                details: Details { workload: workload(&live.placement), ..Details::default() }.into(),
            });
        }
    }
    rows
}

impl Observation {
    pub fn of(record: &Record, with_ordinary_pods: bool) -> Option<Self> {
        match record {
            Record::Claim(stored) => Some(Self {
                source: Source::Claim(stored.claim.address),
                rows: row_of_claim(stored).into_iter().collect(),
                grant: Some(Grant::of(&stored.claim)),
            }),
            Record::Object(uses) => {
                let holder = uses.first()?.owner.text().clone();
                let rows = rows_of_object(&holder, uses, with_ordinary_pods);
                Some(Self { source: Source::Object(holder), rows, grant: None })
            }
            _ => None,
        }
    }

    pub fn of_deletion(self) -> Self {
        Self { source: self.source, rows: Vec::new(), grant: None }
    }

    /// It is the same for two versions of its source that differ in nothing that is recorded.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.grant.hash(&mut hasher);
        for row in &self.rows {
            (row.key(), &*row.details).hash(&mut hasher);
        }
        hasher.finish()
    }
}
