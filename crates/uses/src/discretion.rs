//! Takes other tenants' names out of a message.
//!
//! Refusals are worded in many places, and all of them name pools and owners in the same few forms. So the names are
//! taken out here, where no new refusal can be overlooked.

use cadastre_core::PoolKind;

use crate::watched::{DEFAULT_SERVICE_CIDR, Ledger, serves};

const SELECTOR: &str = "namespaceSelector (";
const AFTER_SELECTOR: &str = ") does not match";
/// Every cluster has it, and it is no tenant's.
const API_SERVER: &str = "service/default/kubernetes";

/// The message as a tenant of `namespace` may read it.
pub fn for_namespace(ledger: &Ledger, namespace: &str, message: &str) -> String {
    // A message can quote megabytes, so the ledger is not locked meanwhile.
    let (layout, labels) =
        ledger.read(|index| (index.layout().clone(), index.namespaces.get(namespace).cloned().flatten()));
    let is_its_pool = |kind, name: &str| match layout.pool(kind, name) {
        Some(pool) => labels.as_ref().is_some_and(|labels| serves(pool, labels)),
        // The name is the tenant's own mistake.
        None => true,
    };
    let is_elsewhere =
        |path: &str| path.split_once('/').is_some_and(|(other, _)| other != namespace && !other.contains(['.', ':']));

    let (message, mut words) = (without_selectors(message), Vec::<String>::new());
    for word in message.split(' ') {
        let name = word.trim_end_matches([',', ';', ':', '.', ')']);
        let previous = words.last().map_or("", |previous| previous.trim_start_matches('('));
        let pool_kind = PoolKind::ALL.into_iter().find(|kind| kind.crd_kind() == previous);
        let path = ["service/", "pod/"].into_iter().find_map(|kind| name.strip_prefix(kind));
        let (takes_previous, instead) = match (pool_kind, path) {
            (Some(kind), _) if !is_its_pool(kind, name) => (true, "another pool"),
            (_, Some(path)) if name != API_SERVER && is_elsewhere(path) => (false, "an owner in another namespace"),
            _ if previous == "ServiceCIDR"
                && name != DEFAULT_SERVICE_CIDR
                && layout.has_territory(&format!("{previous} {name}")) =>
            {
                (true, "a ServiceCIDR")
            }
            // A workload is written as its kind, and then its namespace and name.
            (None, None) if previous.starts_with(char::is_uppercase) && is_elsewhere(name) => {
                (true, "a workload in another namespace")
            }
            _ => {
                words.push(word.into());
                continue;
            }
        };
        words.pop_if(|_| takes_previous);
        words.push(format!("{instead}{}", &word[name.len()..]));
    }
    words.join(" ")
}

/// A pool's namespaceSelector says whose pool it is.
fn without_selectors(message: &str) -> String {
    let mut parts = message.split(SELECTOR);
    let first = parts.next().unwrap_or_default();
    let rests = parts.map(|part| part.split_once(AFTER_SELECTOR).map_or("", |(_, rest)| rest));
    [first].into_iter().chain(rests).collect::<Vec<_>>().join("namespaceSelector does not match")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixture::{cidr, world};

    #[test]
    fn a_tenant_reads_its_own_names_and_no_others() {
        let of = |team: &str, range: &str| json!({"ranges": [range], "namespaceSelector": {"matchLabels": {team: ""}}});
        let world = world().namespace("a", &["a"]).cidr(cidr("cadastre-team-b", "10.0.2.0/24"));
        let world = world.pool(PoolKind::Service, "team-a", &of("a", "10.0.1.0/24"));
        let world = world.pool(PoolKind::Service, "team-b", &of("b", "10.0.2.0/24"));
        for (message, expected) in [
            ("in use by service/b/db; choose", "in use by an owner in another namespace; choose"),
            ("held for pod/b/db-0, or", "held for an owner in another namespace, or"),
            ("held for Deployment b/web; choose", "held for a workload in another namespace; choose"),
            ("in ServiceIPPool team-a, ServiceIPPool team-b.", "in ServiceIPPool team-a, another pool."),
            ("also in ServiceCIDR cadastre-team-b, so", "also in a ServiceCIDR, so"),
            (
                "its namespaceSelector (team in (b,c)) does not match namespace a",
                "its namespaceSelector does not match namespace a",
            ),
        ] {
            assert_eq!(for_namespace(&world.ledger, "a", message), expected);
        }
        for own in [
            "service/a/db and Deployment a/web, in IPv4 10.0.0.0/24",
            "taken by service/default/kubernetes; add a ServiceCIDR, or `kubectl ipam list --pool service/default`",
            "names ServiceIPPool \"typo\", which does not exist",
        ] {
            assert_eq!(for_namespace(&world.ledger, "a", own), own);
        }
    }
}
