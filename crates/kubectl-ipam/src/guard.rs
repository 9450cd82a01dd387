//! The outage guard. The replicas keep its rules, so the plugin writes them only while no replica answers.

use std::collections::BTreeMap;

use anyhow::Result;
use cadastre_api::keys;
use cadastre_core::Kind;
use cadastre_uses::{
    Feed,
    cluster_ip::guard::{Guard, GuardRules, installed_at},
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
        session.ledger.read(|index| Guard::of(index, installed).rules(index, output::now()))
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
    if !is_down || !Hooks::read(&api).await?.guards_services() {
        return Ok(());
    }
    for tries_left in (0..MOST_TRIES).rev() {
        // It is read before the ledger, so whoever writes last has seen every edit that came before another's write.
        let Some(holder) = Holder::read(&api).await? else { break };
        session.load(&[&POOLS[..], &[Feed::Claims, Feed::ServiceCidrs, Feed::Owners(Kind::Service)]].concat()).await?;
        let rules = holder.wanted(&session);
        match if holder.has(&rules) { Ok(()) } else { holder.write(&api, &rules).await } {
            Err(error) if error.is_conflict() && tries_left > 0 => {}
            written => return Ok(written?),
        }
    }
    Ok(())
}
