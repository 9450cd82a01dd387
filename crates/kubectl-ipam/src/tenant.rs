//! Reading what a tenant may read: the objects and the summary of one namespace, and the summaries of its pools.

use anyhow::{Context, Result};
use cadastre_api::{IPNamespaceSummary, IPPoolSummary, keys};
use cadastre_cluster::{collection, collection_of};
use cadastre_core::{Kind, Owner};
use cadastre_uses::{Feed, feed::read_uses, summary::view::View};
use futures::future::try_join_all;
use kube::{Resource, api::ListParams};
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use crate::{api::Api, selector::labels_of};

pub async fn read(api: &Api, namespace: &str) -> Result<View> {
    let mut view = View { namespace: namespace.into(), ..View::default() };
    for kind in [Kind::Service, Kind::Pod] {
        let path = collection_of(&Owner::new(kind, namespace, ""));
        for json in api.list_as::<Box<RawValue>>(&path, ListParams::default()).await? {
            view.owners.extend(read_uses(kind, json.get())?);
        }
    }
    view.labels =
        api.get(&collection(Feed::Namespaces), namespace).await?.map(|own| labels_of(&own)).unwrap_or_default();
    let own_summary = IPNamespaceSummary::url_path(&(), Some(namespace));
    view.summary = spec_of(api, &own_summary, keys::OWN_NAME).await?.unwrap_or_default();

    let pools = IPPoolSummary::url_path(&(), None);
    let default_range = spec_of(api, &pools, keys::DEFAULT_RANGE_SUMMARY).await?;
    let default_range = default_range.context(
        "Cadastre has published nothing for tenants; ask an operator to see that it is installed and running",
    )?;
    view.pools.insert(keys::DEFAULT_RANGE_SUMMARY.into(), default_range);
    let names = view.unread_pools();
    let summaries = try_join_all(names.iter().map(|name| spec_of(api, &pools, name))).await?;
    // A pool may have come or gone a moment before its summary.
    view.pools.extend(names.into_iter().zip(summaries).filter_map(|(name, summary)| Some((name, summary?))));
    Ok(view)
}

async fn spec_of<T: DeserializeOwned>(api: &Api, collection: &str, name: &str) -> Result<Option<T>> {
    api.get(collection, name).await?.map(|object| spec_in(&object, name)).transpose()
}

fn spec_in<T: DeserializeOwned>(object: &Value, name: &str) -> Result<T> {
    T::deserialize(&object["spec"]).with_context(|| format!("the summary {name} cannot be read"))
}

#[cfg(test)]
mod parser_tests {
    use cadastre_api::IPPoolSummarySpec;
    use cadastre_fuzzing::damaged;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_that_is_no_object_is_an_error() {
        assert!(spec_in::<IPPoolSummarySpec>(&json!([]), "edge").is_err());
    }

    proptest! {
        #[test]
        fn fuzzed_summaries_read_back_or_are_refused_by_name(
            object in damaged(Just(json!({"spec": {
                "defaultRange": {"maxHold": "1d", "quota": {"perNamespace": u64::MAX}},
                "poolsForAll": ["a"], "shared": true,
                "serviceCIDRs": [["10.96.0.0/16"]], "ipv4": {"capacity": "9", "used": "1", "free": "8"},
                "freeRanges": ["10.96.0.8/29"],
            }}))),
        ) {
            match spec_in::<IPPoolSummarySpec>(&object, "edge") {
                Ok(spec) => {
                    prop_assert_eq!(spec_in::<IPPoolSummarySpec>(&json!({"spec": spec}), "edge").unwrap(), spec);
                }
                Err(error) => prop_assert!(error.to_string().contains("summary edge")),
            }
        }
    }
}
