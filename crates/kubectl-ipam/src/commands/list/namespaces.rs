//! The namespaces that `-n` and `--namespace-selector` keep a list to.

use std::collections::BTreeMap;

use anyhow::Result;
use cadastre_core::Labels;
use cadastre_uses::Index;

use crate::{output, selector::LabelQuery, session::Session};

#[derive(Default)]
pub struct Namespaces<'a> {
    only: Option<&'a str>,
    selector: Option<&'a LabelQuery>,
    /// The labels that are too many for the index to keep.
    large: BTreeMap<String, Labels>,
}

impl<'a> Namespaces<'a> {
    pub fn new(only: Option<&'a str>, selector: Option<&'a LabelQuery>) -> Self {
        Self { only, selector, large: BTreeMap::new() }
    }

    /// Reads the labels that the index lacks, and warns of a selector that is likely to be mistyped.
    pub async fn with_all_labels(mut self, session: &Session) -> Result<Self> {
        let index = session.index();
        for (name, _) in index.namespaces.iter().filter(|(_, labels)| labels.is_none()) {
            self.large.insert(name.clone(), session.ledger.store().read_namespace(name).await?.unwrap_or_default());
        }
        if self.selector.is_some() && !self.all(&index).any(|(is_wanted, _)| is_wanted) {
            output::warn("no namespace matches the --namespace-selector");
        }
        Ok(self)
    }

    pub fn are_limited(&self) -> bool {
        self.only.is_some() || self.selector.is_some()
    }

    /// What has no namespace, such as a node's block, passes only if there is no limit.
    pub fn include(&self, index: &Index, namespace: Option<&str>) -> bool {
        let labels = || self.labels(index, namespace?);
        (self.only.is_none() || self.only == namespace)
            && self.selector.is_none_or(|selector| labels().is_some_and(|labels| selector.matches(labels)))
    }

    /// The labels of each namespace of the cluster, and whether it is included.
    pub fn all<'b>(&'b self, index: &'b Index) -> impl Iterator<Item = (bool, &'b Labels)> {
        index.namespaces.keys().filter_map(|name| Some((self.include(index, Some(name)), self.labels(index, name)?)))
    }

    fn labels<'b>(&'b self, index: &'b Index, name: &str) -> Option<&'b Labels> {
        index.namespaces.get(name)?.as_ref().or(self.large.get(name))
    }
}
