//! The `as-written` annotation: what a pod's author wrote, wherever that cannot be told from the pod itself.
//!
//! A tenant can forge it. All that it then changes is the CNIs' annotations on the tenant's own pod.

use std::{collections::BTreeMap, hash::Hasher, ops::Not};

use cadastre_api::keys;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cni_annotations::{self, Annotations};
use crate::document::{annotate, remove};

/// All of a pod's annotations must fit in 256 KiB. A longer value is treated like that of version 0.1.0's pods.
const LONGEST_VALUE: usize = 8 * 1024;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AsWritten {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: BTreeMap<String, Replaced>,
    /// Its affinity looks as if version 0.1.0 had narrowed it, but is the author's.
    #[serde(skip_serializing_if = "Not::not")]
    pub affinity: bool,
    /// The author chose its node, and not the scheduler.
    #[serde(skip_serializing_if = "Not::not")]
    pub node_name: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Replaced {
    was: Option<String>,
    /// Of the value that we wrote. It shows whether anyone has edited that since.
    hash: String,
}

fn hash(value: &str) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(value.as_bytes());
    format!("{:016x}", hasher.finish())
}

impl AsWritten {
    pub fn on(annotations: &Annotations) -> Self {
        let read = annotations.get(keys::AS_WRITTEN).and_then(|text| serde_json::from_str::<Self>(text).ok());
        let mut read = read.unwrap_or_default();
        read.annotations.retain(|key, _| cni_annotations::is_a_cnis(key));
        read
    }

    /// `None` if there is nothing to say.
    pub fn text(&self) -> Option<String> {
        (*self != Self::default()).then(|| json!(self).to_string())
    }

    pub fn put_on(&self, object: &mut Value) {
        match self.text() {
            Some(text) => annotate(object, keys::AS_WRITTEN, text),
            None => drop(remove(object, "/metadata/annotations", keys::AS_WRITTEN)),
        }
    }

    /// Notes that we write `ours` where the author has `own`.
    pub fn note(&mut self, key: &str, own: Option<&String>, ours: &str) {
        self.annotations.remove(key);
        if cni_annotations::is_a_cnis(key) && own.is_none_or(|own| own != ours && own.len() <= LONGEST_VALUE) {
            self.annotations.insert(key.into(), Replaced { was: own.cloned(), hash: hash(ours) });
        }
    }

    /// The annotations that we wrote.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.annotations.keys()
    }

    /// Whether the author had just this where we wrote.
    pub fn had(&self, key: &str, value: Option<&String>) -> bool {
        self.annotations.get(key).is_some_and(|replaced| replaced.was.as_ref() == value)
    }

    /// The author's value for each annotation that is still as we wrote it.
    pub fn to_restore(&self, annotations: &Annotations) -> Vec<(&str, Option<String>)> {
        let is_as_we_left_it =
            |key: &str, replaced: &Replaced| annotations.get(key).is_some_and(|value| hash(value) == replaced.hash);
        let ours = self.annotations.iter().filter(|(key, replaced)| is_as_we_left_it(key, replaced));
        ours.map(|(key, replaced)| (key.as_str(), replaced.was.clone())).collect()
    }
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::damaged;
    use proptest::prelude::*;

    use super::*;

    const KEY: &str = "cni.projectcalico.org/ipAddrs";

    proptest! {
        #[test]
        fn fuzzed_values_are_restored_unless_ours_was_edited(own in any::<Option<String>>(), ours in any::<String>()) {
            let mut noted = AsWritten::default();
            noted.note(KEY, own.as_ref(), &ours);
            let mut annotations = Annotations::from([(KEY.into(), ours.clone())]);
            cni_annotations::put(&mut annotations, keys::AS_WRITTEN, noted.text());
            let read = AsWritten::on(&annotations);
            let meant = Vec::from_iter((own.as_ref() != Some(&ours)).then_some((KEY, own)));
            prop_assert_eq!(read.to_restore(&annotations), meant);
            annotations.insert(KEY.into(), format!("{ours} "));
            prop_assert!(read.to_restore(&annotations).is_empty());
        }

        #[test]
        fn fuzzed_forgeries_reach_only_the_annotations_of_cnis(
            json in damaged(Just(json!({
                "annotations": {KEY: {"was": "a", "hash": hash("b")}, keys::POOL: {"was": null, "hash": hash("b")}},
                "affinity": true,
            }))),
        ) {
            let on = |text: Option<String>| {
                AsWritten::on(&text.map(|text| (keys::AS_WRITTEN.into(), text)).into_iter().collect())
            };
            let read = on(Some(json.to_string()));
            prop_assert!(read.keys().all(|key| key == KEY));
            prop_assert!(on(read.text()) == read);
        }
    }
}
