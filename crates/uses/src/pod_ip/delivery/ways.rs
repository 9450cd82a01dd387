//! Which pools can serve one pod together.
//!
//! One CNI sets up a pod's main interface, on one network. Multus adds further interfaces beside any CNI but Galaxy,
//! which reads the same annotation in its own way.

use std::collections::BTreeSet;

use cadastre_core::{Delivery, Family, PodRules, Reason, Refusal, Source, list};
use cadastre_ledger::plan::Need;

use super::{OwnSettings, galaxy};

/// A tenant's `request` decides how many there could be, and each costs a try while the ledger is locked.
const MOST_WAYS: usize = 32;
const MOST_NAMED: usize = 4;

/// What sets up the main interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Main<'a> {
    delivery: Delivery,
    /// `None` where the CNI has no networks, or where the pod or its namespace chooses one.
    network: Option<&'a str>,
}

impl<'a> Main<'a> {
    fn of(source: &'a Source, own: &OwnSettings) -> Option<Self> {
        let rules = rules(source)?;
        let network = match rules.delivery {
            Delivery::Multus => return None,
            Delivery::Native | Delivery::Calico => None,
            Delivery::KubeOvn => rules.main_network(),
            Delivery::Galaxy => (!own.galaxy.names_networks()).then(|| galaxy::network(rules)),
        };
        Some(Self { delivery: rules.delivery, network })
    }

    /// `None` is an address on a further interface.
    fn admits(self, other: Option<Self>) -> bool {
        other.map_or(self.delivery != Delivery::Galaxy, |other| {
            other.delivery == self.delivery && other.network.is_none_or(|network| Some(network) == self.network)
        })
    }

    fn takes_one_of_each_family(self) -> bool {
        matches!(self.delivery, Delivery::Calico | Delivery::KubeOvn)
    }
}

fn rules(source: &Source) -> Option<&PodRules> {
    source.pool.as_ref()?.pod_rules()
}

/// Divides `needs` into ways to fill them, those with the best pools first. Within one way, the CNIs can deliver any
/// choice of one source for each need. It refuses if there is no way.
pub(in crate::pod_ip) fn ways<'a>(needs: &[Need<'a>], own: &OwnSettings) -> Result<Vec<Vec<Need<'a>>>, Refusal> {
    if needs.len() < 2 {
        return Ok(vec![needs.to_vec()]);
    }
    let mut seen = BTreeSet::new();
    let sources = needs.iter().flat_map(|need| need.sources.iter().copied());
    let mains: Vec<Main> = sources.filter_map(|source| Main::of(source, own)).filter(|it| seen.insert(*it)).collect();
    let beside = |main: &Main| keeping(needs, |_, source| main.admits(Main::of(source, own)));
    let whole: Vec<_> = mains.iter().filter_map(|main| Some((*main, beside(main)?))).take(MOST_WAYS).collect();
    let mut ways: Vec<_> = whole.iter().flat_map(|(main, needs)| rationed(needs, *main, own)).take(MOST_WAYS).collect();
    // Every other main interface has these among its ways.
    if mains.iter().all(|main| main.delivery == Delivery::Galaxy) {
        ways.extend(keeping(needs, |_, source| Main::of(source, own).is_none()));
    }
    let rank = |(need, narrowed): (&Need, &Need)| {
        need.sources.iter().position(|source| narrowed.sources.first().is_some_and(|best| std::ptr::eq(*best, *source)))
    };
    ways.sort_by_cached_key(|way| needs.iter().zip(way).map(rank).collect::<Vec<_>>());
    match whole.first() {
        _ if !ways.is_empty() => Ok(ways),
        Some((main, needs)) => Err(too_many(*main, needs, own)),
        None => Err(mixed(needs, own)),
    }
}

/// The needs with only some of their sources, unless that leaves one with none. `keep` is told the need's place.
fn keeping<'a>(needs: &[Need<'a>], keep: impl Fn(usize, &'a Source) -> bool) -> Option<Vec<Need<'a>>> {
    let narrow = |(place, need): (usize, &Need<'a>)| {
        let sources: Vec<_> = need.sources.iter().copied().filter(|source| keep(place, source)).collect();
        (!sources.is_empty()).then(|| Need { sources, ..need.clone() })
    };
    needs.iter().enumerate().map(narrow).collect()
}

/// The ways in which no more needs draw on the main interface than its CNI allows.
fn rationed<'a>(needs: &[Need<'a>], main: Main, own: &OwnSettings) -> Vec<Vec<Need<'a>>> {
    let mut ways = vec![needs.to_vec()];
    for family in Family::BOTH.into_iter().filter(|_| main.takes_one_of_each_family()) {
        let is_rationed = |source: &Source| source.family == family && Main::of(source, own).is_some();
        let wants_it = |place: &usize| needs[*place].sources.iter().any(|source| is_rationed(source));
        let rivals: Vec<usize> = (0..needs.len()).filter(wants_it).collect();
        if !rivals.is_empty() {
            let won_by = |way, winner| keeping(way, |place, source| place == winner || !is_rationed(source));
            let each = ways.iter().flat_map(|way| rivals.iter().map(move |winner| (way, *winner)));
            ways = each.filter_map(|(way, winner)| won_by(way, winner)).collect();
        }
    }
    ways
}

/// The first few, each once.
fn named(all: impl Iterator<Item = String>) -> String {
    let mut seen = BTreeSet::new();
    list(all.filter(|text| seen.insert(text.clone())).take(MOST_NAMED))
}

fn too_many(main: Main, needs: &[Need], own: &OwnSettings) -> Refusal {
    let on_main = needs.iter().filter(|need| need.sources.iter().all(|source| Main::of(source, own).is_some()));
    let pools = named(on_main.clone().flat_map(|need| &need.sources).map(ToString::to_string));
    Reason::Invalid.because(format!(
        "the pod asks for {} addresses from {pools}, and the delivery {} takes one of each family; ask for fewer, or take the others from a pool with the delivery Multus",
        on_main.count(),
        main.delivery
    ))
}

fn mixed(needs: &[Need], own: &OwnSettings) -> Refusal {
    let described = |source: &&Source| match Main::of(source, own) {
        Some(Main { delivery, network: Some(network) }) => format!("{source} ({delivery} on {network})"),
        Some(Main { delivery, .. }) => format!("{source} ({delivery})"),
        None => format!("{source} ({})", Delivery::Multus),
    };
    let pools = needs.iter().map(|need| named(need.sources.iter().map(described)).replace(", ", " or "));
    Reason::Invalid.because(format!(
        "the pod's addresses would come from {}, but its main interface has one delivery and one network, and Galaxy does not work beside Multus; give those pools the same delivery and network, or ask for addresses of one pool with the annotation {} or {}",
        pools.collect::<Vec<_>>().join(" and from "),
        cadastre_api::keys::POOL,
        cadastre_api::keys::REQUEST
    ))
}
