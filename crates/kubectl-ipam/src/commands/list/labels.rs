//! `list -l`: an entry has its IPAllocation's labels, and over them its live owner's.
//!
//! The index keeps the labels of nodes and pods only, so those of Services and claims are read here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use cadastre_core::{Address, Kind, Labels, LiveDetail, Owner};

use super::key;
use crate::{
    api::CLAIMS,
    entry::Entry,
    selector::{LabelQuery, labels_of},
    session::Session,
};

#[derive(Default)]
pub struct LabelFilter<'a> {
    query: Option<&'a LabelQuery>,
    of_services: BTreeMap<Owner, Labels>,
    of_claims: BTreeMap<Address, Labels>,
    /// A departed owner has no labels, and its address should still be seen to go.
    shown: BTreeSet<(Address, Option<Owner>)>,
}

impl<'a> LabelFilter<'a> {
    pub async fn load(session: &Session, query: Option<&'a LabelQuery>) -> Result<Self> {
        if query.is_none() {
            return Ok(Self::default());
        }
        let (of_services, claims) = tokio::try_join!(session.service_labels(), session.api.list_metadata(CLAIMS))?;
        let of_claims = claims.iter().filter_map(|claim| {
            Some((Address::from_object_name(claim["metadata"]["name"].as_str()?)?, labels_of(claim)))
        });
        Ok(Self { query, of_services, of_claims: of_claims.collect(), shown: BTreeSet::new() })
    }

    /// Reads the labels of one entry again. A failed read leaves the old ones.
    pub async fn refresh(&mut self, session: &Session, entry: &Entry) {
        if self.query.is_none() {
            return;
        }
        let address = entry.claim.address;
        if let Ok(Some(claim)) = session.api.get(CLAIMS, &address.object_name()).await {
            self.of_claims.insert(address, labels_of(&claim));
        }
        if let Some(owner) = entry.claim.owner.as_ref().filter(|owner| owner.kind() == Kind::Service)
            && let Ok(Some(service)) = session.ledger.store().read_object(owner).await
        {
            self.of_services.insert(owner.clone(), labels_of(&service));
        }
    }

    pub fn matches(&mut self, session: &Session, entry: &Entry) -> bool {
        let Some(query) = self.query else { return true };
        let mut labels = self.of_claims.get(&entry.claim.address).cloned().unwrap_or_default();
        let index = session.ledger.index();
        if let Some(live) = entry.claim.owner.as_ref().and_then(|owner| index.live(owner)) {
            labels.extend(match &live.detail {
                LiveDetail::Node(node) => node.labels.clone(),
                LiveDetail::Pod(pod) => pod.label_map(),
                LiveDetail::Service(_) => self.of_services.get(&live.owner).cloned().unwrap_or_default(),
            });
        }
        let matches = query.matches(&labels);
        if matches {
            self.shown.insert(key(entry));
        }
        matches
    }

    pub fn was_shown(&self, entry: &Entry) -> bool {
        self.query.is_none() || self.shown.contains(&key(entry))
    }
}
