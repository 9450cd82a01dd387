//! `list -l`: an entry has its IPAllocation's labels, and over them its live owner's.
//!
//! The index does not keep the labels of claims, so they are read here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use cadastre_core::{Address, Labels, Owner};

use super::key::key;
use crate::{
    api::CLAIMS,
    entry::Entry,
    selector::{LabelQuery, labels_of},
    session::{Session, Sight},
};

#[derive(Default)]
pub struct LabelFilter<'a> {
    query: Option<&'a LabelQuery>,
    of_claims: BTreeMap<Address, Labels>,
    /// A departed owner has no labels, and its address should still be seen to go.
    shown: BTreeSet<(Address, Option<Owner>)>,
}

impl<'a> LabelFilter<'a> {
    pub async fn load(session: &Session, query: Option<&'a LabelQuery>) -> Result<Self> {
        if query.is_none() {
            return Ok(Self::default());
        }
        let claims = match session.sight {
            Sight::Whole => session.api.list_metadata(CLAIMS).await?,
            Sight::OneNamespace => Vec::new(),
        };
        let of_claims = claims.iter().filter_map(|claim| {
            Some((Address::from_object_name(claim["metadata"]["name"].as_str()?)?, labels_of(claim)))
        });
        Ok(Self { query, of_claims: of_claims.collect(), shown: BTreeSet::new() })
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
    }

    pub fn matches(&mut self, session: &Session, entry: &Entry) -> bool {
        let Some(query) = self.query else { return true };
        let mut labels =
            self.of_claims.get(&entry.claim.address).filter(|_| !entry.is_unmanaged).cloned().unwrap_or_default();
        let index = session.index();
        if let Some(live) = entry.claim.owner.as_ref().and_then(|owner| index.live(owner)) {
            labels.extend(live.labels().unwrap_or_default());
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
