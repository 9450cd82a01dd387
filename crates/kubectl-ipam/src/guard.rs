//! The outage guard. The replicas keep its rules, so the plugin writes them only while no replica answers.

use std::collections::BTreeMap;

use anyhow::Result;
use cadastre_api::keys;
use cadastre_core::Kind;
use cadastre_uses::{
    Feed,
    cluster_ip::guard::{Guard, GuardRules, installed_at},
    load_balancer,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use crate::{
    api::{Api, ApiError},
    connection::Connection,
    hooks::Hooks,
    output, policy,
    probe::{self, Answer},
    session::{POOLS, Session},
};

/// The object that holds the rules.
pub struct Holder {
    collection: String,
    metadata: ObjectMeta,
}

impl Holder {
    /// `None` if it is missing, or the policy is not in force.
    pub async fn read(api: &Api) -> Result<Option<Self>, ApiError> {
        let binding = policy::binding(api, keys::GUARD_NAME).await?.unwrap_or_default();
        let Some(namespace) = binding["spec"]["paramRef"]["namespace"].as_str() else { return Ok(None) };
        let collection = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        let account = api.get(&collection, keys::GUARD_NAME).await?;
        let metadata = account.map(|account| ObjectMeta::deserialize(&account["metadata"]).unwrap_or_default());
        Ok(metadata.map(|metadata| Self { collection, metadata }))
    }

    /// The rules that it should have.
    pub fn wanted(&self, session: &Session) -> GuardRules {
        let installed = installed_at(&self.metadata);
        let rules = session.ledger.read(|index| Guard::of(index, installed).rules(index, output::now()));
        self.without_moot_rules(rules, session.is_denied_balancer_pools())
    }

    /// Leaves out the rules for load-balancer pools that the user cannot see, and the empty ones that an older
    /// installation never had.
    fn without_moot_rules(&self, mut rules: GuardRules, is_denied: bool) -> GuardRules {
        for (key, empty) in rules_without_balancer_pools() {
            if is_denied || (self.rule(key).is_none() && rules.annotations.get(key) == Some(&empty)) {
                rules.annotations.remove(key);
            }
        }
        rules
    }

    fn rule(&self, key: &str) -> Option<&String> {
        self.metadata.annotations.as_ref()?.get(key)
    }

    pub fn knows_balancer_pools(&self) -> bool {
        rules_without_balancer_pools().iter().any(|(key, empty)| self.rule(key).is_some_and(|rule| rule != empty))
    }

    pub fn has(&self, rules: &GuardRules) -> bool {
        rules.are_in(self.metadata.annotations.as_ref().unwrap_or(&BTreeMap::new()))
    }

    /// Fails with a conflict if another has written since it was read.
    pub async fn write(&self, api: &Api, rules: &GuardRules) -> Result<(), ApiError> {
        let metadata = json!({"resourceVersion": self.metadata.resource_version, "annotations": rules.annotations});
        api.patch(&self.collection, keys::GUARD_NAME, &json!({"metadata": metadata}), false).await.map(drop)
    }
}

fn rules_without_balancer_pools() -> [(&'static str, String); 2] {
    load_balancer::guard::annotations(&cadastre_uses::Index::default())
}

/// The rules that are in force even where ClusterIPs are not left to the guard.
pub fn for_load_balancers(mut rules: GuardRules) -> GuardRules {
    let keys = rules_without_balancer_pools().map(|(key, _)| key);
    rules.annotations.retain(|key, _| keys.contains(key));
    GuardRules { fallback: None, ..rules }
}

/// Tries of one update against other runs of the plugin.
const MOST_TRIES: usize = 5;

/// Tells the guard of an edit that no replica has seen. The edit stands either way, so a failure is only a warning.
pub async fn follow_an_edit(connection: &Connection) {
    if let Err(error) = update(connection).await {
        output::warn(format!(
            "no replica answers, and the outage guard does not know of this edit: {error:#}; run `kubectl ipam check --fix`"
        ));
    }
}

async fn update(connection: &Connection) -> Result<()> {
    let mut session = Session::connect(connection).await?;
    let api = session.api.without_warnings();
    let is_down = matches!(probe::send(&api).await, Answer::Unready(_) | Answer::Failed(_));
    if !is_down || !Hooks::read(&api).await?.has_a_guard() {
        return Ok(());
    }
    for tries_left in (0..MOST_TRIES).rev() {
        // It is read before the ledger, so whoever writes last has seen every edit that came before another's write.
        let Some(holder) = Holder::read(&api).await? else { break };
        // A load-balancer pool does not give the nodes' own addresses, so the rules depend on those too.
        let others = [Feed::Claims, Feed::ServiceCidrs, Feed::Owners(Kind::Service), Feed::Owners(Kind::Node)];
        session.load(&[POOLS, others].concat()).await?;
        let rules = holder.wanted(&session);
        match if holder.has(&rules) { Ok(()) } else { holder.write(&api, &rules).await } {
            Err(error) if error.is_conflict() && tries_left > 0 => {}
            written => return Ok(written?),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cadastre_uses::Index;

    use super::*;
    use crate::fixture::{balancer_pool, index_of};

    fn rules_of(index: &Index) -> GuardRules {
        Guard::of(index, None).rules(index, 0)
    }

    fn holder_of(rules: &GuardRules) -> Holder {
        let annotations = rules.annotations.iter().map(|(key, text)| ((*key).to_owned(), text.clone())).collect();
        Holder {
            collection: String::new(),
            metadata: ObjectMeta { annotations: Some(annotations), ..ObjectMeta::default() },
        }
    }

    #[test]
    fn rules_for_load_balancers_count_only_where_there_are_or_were_pools_and_the_user_sees_them() {
        let [plain, pooled] = [vec![], vec![balancer_pool("192.0.2.0/28")]].map(|all| rules_of(&index_of(all)));
        let older = holder_of(&holder_of(&plain).without_moot_rules(plain.clone(), true));
        let is_current = |holder: &Holder, rules: &GuardRules, is_denied| {
            holder.has(&for_load_balancers(holder.without_moot_rules(rules.clone(), is_denied)))
        };
        assert!(!older.has(&plain) && older.has(&older.without_moot_rules(plain.clone(), false)));
        assert!(!is_current(&older, &pooled, false), "a first pool is news");
        assert!(!is_current(&holder_of(&pooled), &plain, false), "so is the end of the last");
        assert!(is_current(&holder_of(&pooled), &plain, true), "a user who cannot see it must not erase it");
        assert!(holder_of(&pooled).knows_balancer_pools() && !holder_of(&plain).knows_balancer_pools());
    }
}
