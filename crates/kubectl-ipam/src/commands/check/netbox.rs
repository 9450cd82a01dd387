//! Pools that do not agree with NetBox.

use cadastre_api::{PoolRecord, keys};
use cadastre_uses::Index;

use super::finding::{
    Finding,
    Severity::{Error, Warning},
};

pub fn findings(index: &Index) -> Vec<Finding> {
    index.uses.pools.values().flat_map(|record| of_pool(record)).collect()
}

fn of_pool(record: &PoolRecord) -> Vec<Finding> {
    let id = &record.pool.id;
    let Some(condition) = record.status.condition(keys::NETBOX_CONDITION) else {
        let message = format!("{id} has growFrom, and cadastre-netbox has not looked at it");
        let advice = "set the chart's netbox.url, or see that the Deployment cadastre-netbox runs";
        return Vec::from_iter(
            (!record.pool.growth.is_empty()).then(|| Warning.finding("NetBoxNotRunning", message, advice)),
        );
    };
    let may_duplicate = ["NameInUse", "RangeMissing"].contains(&condition.reason.as_str());
    let troubles = condition.message.split(keys::BETWEEN_TROUBLES).filter(|_| condition.status != "True");
    let finding = |trouble: &str| {
        let (fact, advice) = trouble.rsplit_once("; ").unwrap_or((trouble, "see the log of cadastre-netbox"));
        if may_duplicate { Error } else { Warning }.finding("NetBoxTrouble", format!("{id}: {fact}"), advice)
    };
    troubles.map(finding).collect()
}
