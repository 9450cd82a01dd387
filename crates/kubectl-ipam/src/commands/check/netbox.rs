//! Pools that do not agree with NetBox.

use cadastre_api::keys;
use cadastre_uses::Index;

use super::finding::{
    Finding,
    Severity::{Error, Warning},
};

pub fn findings(index: &Index) -> Vec<Finding> {
    let of_pool = index.uses.pools.values().filter_map(|record| {
        let id = &record.pool.id;
        let Some(condition) = record.status.condition(keys::NETBOX_CONDITION) else {
            let message = format!("{id} has growFrom, and cadastre-netbox has not looked at it");
            let advice = "set the chart's netbox.url, or see that the Deployment cadastre-netbox runs";
            return (!record.pool.growth.is_empty()).then(|| Warning.finding("NetBoxNotRunning", message, advice));
        };
        let may_duplicate = ["NameInUse", "RangeMissing"].contains(&condition.reason.as_str());
        let (fact, advice) =
            condition.message.rsplit_once("; ").unwrap_or((&condition.message, "see the log of cadastre-netbox"));
        let severity = if may_duplicate { Error } else { Warning };
        (condition.status != "True")
            .then(|| severity.finding("NetBoxTrouble", format!("{id}: {}: {fact}", condition.reason), advice))
    });
    of_pool.collect()
}
