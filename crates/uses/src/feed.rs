//! The watched resources, and how their events reach the index.

use std::{collections::BTreeSet, sync::Arc};

use cadastre_api::{DefaultRangeSpec, PoolRecord};
use cadastre_core::{Address, Kind, Labels, Layout, Live, Owner, Pool, PoolKind, RangeSet};
use cadastre_ledger::{Revision, Stored};

use crate::{
    all,
    pod_ip::found::Scope,
    watched::{Index, ServiceCidr, serves},
};

/// One watched resource. Events are ordered within a feed, and never between feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Feed {
    Claims,
    Pools(PoolKind),
    Owners(Kind),
    Namespaces,
    ServiceCidrs,
    IpAddresses,
    /// The mutating webhook configuration, on which the chart writes the settings of the default range.
    DefaultRange,
}

impl Feed {
    pub fn all() -> impl Iterator<Item = Self> {
        let others = [Self::Claims, Self::Namespaces, Self::ServiceCidrs, Self::IpAddresses, Self::DefaultRange];
        others.into_iter().chain(PoolKind::ALL.map(Self::Pools)).chain(Kind::ALL.map(Self::Owners))
    }

    /// Whether it says which ranges there are, and whose.
    pub fn shapes_the_layout(self) -> bool {
        matches!(self, Self::Pools(_) | Self::ServiceCidrs | Self::DefaultRange)
    }
}

impl std::fmt::Display for Feed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Claims => f.write_str("IPAllocations"),
            Self::Pools(kind) => write!(f, "{}s", kind.crd_kind()),
            Self::Owners(kind) => write!(f, "{kind}s"),
            Self::Namespaces => f.write_str("namespaces"),
            Self::ServiceCidrs => f.write_str("ServiceCIDRs"),
            Self::IpAddresses => f.write_str("IPAddresses"),
            Self::DefaultRange => f.write_str("the webhook configuration"),
        }
    }
}

/// A list keeps one for each object, so the large and rare ones are boxed.
#[derive(Clone, Debug)]
pub enum Record {
    Claim(Arc<Stored>),
    Pool(Arc<PoolRecord>),
    /// A Node, Service or pod, once for each of its uses.
    Object(Vec<Arc<Live>>),
    /// Its labels are `None` if they are too many to keep. They are then read for each request.
    Namespace(String, Option<Labels>),
    ServiceCidr(Box<ServiceCidr>),
    IpAddress(Address),
    DefaultRange(Box<DefaultRangeSpec>),
}

impl Record {
    /// What the index would keep of it, so that a list of every pod does not have to fit in memory.
    pub fn narrowed_to(self, scope: &Scope) -> Option<Self> {
        let Self::Object(uses) = self else { return Some(self) };
        uses.iter().map(|live| scope.narrow(live)).collect::<Option<_>>().map(Self::Object)
    }

    /// The index's own copy if it has an equal one, so that a second list does not double memory.
    pub fn shared_with(self, index: &Index) -> Self {
        match self {
            Self::Claim(new) => {
                Self::Claim(index.stored(new.claim.address).filter(|old| **old == new).cloned().unwrap_or(new))
            }
            Self::Object(uses) => {
                let shared = |new: Arc<Live>| index.live(&new.owner).filter(|old| **old == new).cloned().unwrap_or(new);
                Self::Object(uses.into_iter().map(shared).collect())
            }
            other => other,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Change {
    Put(Record),
    /// The record as it last was. A claim's revision is that of its deletion.
    Remove(Record),
    /// A whole list, as of `revision`. Whatever it lacks is gone.
    Replace {
        feed: Feed,
        records: Vec<Record>,
        revision: Revision,
    },
}

impl Change {
    pub fn apply_to(self, index: &mut Index) {
        let alters_layout = match self {
            Self::Put(Record::Pool(record)) => return put_one_pool(index, &record),
            Self::Put(record) => put(index, record),
            Self::Remove(record) => remove(index, &record),
            Self::Replace { feed, records, revision } => {
                index.take_in_list(|index| replace(index, feed, records, revision))
            }
        };
        if alters_layout {
            lay_out(index);
        }
    }
}

/// Works out anew what the pools can give.
pub(crate) fn lay_out(index: &mut Index) {
    set_layout(index, all::layout(&index.uses));
}

fn set_layout(index: &mut Index, layout: Layout) {
    index.uses.coverage.follow(&layout);
    index.set_layout(layout);
}

fn put_one_pool(index: &mut Index, record: &Arc<PoolRecord>) {
    let (new, old) = (&record.pool, index.uses.pools.get(&record.pool.id).cloned());
    // Each new pool's first status changes its seniority.
    let is_only_more_senior = old.is_some_and(|old| Pool { seniority: new.seniority, ..old.pool.clone() } == *new);
    if put(index, Record::Pool(record.clone())) && (!is_only_more_senior || index.layout().has_intruders()) {
        set_layout(index, all::layout_with(index.layout(), &index.uses, new));
    }
}

pub fn read_live(its_use: PoolKind, json: &str) -> serde_json::Result<Live> {
    all::of(its_use).read_live(json)
}

/// Reads an object in each use that it has a part in. Its main use is always among them, and comes first.
pub fn read_uses(kind: Kind, json: &str) -> serde_json::Result<Vec<Arc<Live>>> {
    let uses: Vec<Live> = kind.uses().map(|its_use| read_live(its_use, json)).collect::<Result<_, _>>()?;
    Ok(uses.into_iter().filter(|live| all::of(live.kind()).is_worth_keeping(live)).map(Arc::new).collect())
}

// Each of these returns whether it alters what the pools can give.

fn put(index: &mut Index, record: Record) -> bool {
    match record {
        Record::Claim(stored) => index.watch_claim(stored.claim.address, stored.revision, Some(&stored)),
        Record::Object(uses) => return uses.first().is_some_and(|live| set_object(index, &live.owner, &uses)),
        Record::Pool(record) => {
            let old = index.uses.pools.insert(record.pool.id.clone(), record.clone());
            if old.as_ref().is_none_or(|old| old.pool.namespace_selector() != record.pool.namespace_selector()) {
                let served = index.namespaces.values().flatten().filter(|labels| serves(&record.pool, labels));
                index.uses.audiences.set(&record.pool.id, served.count());
            }
            return old.is_none_or(|old| old.pool != record.pool);
        }
        Record::ServiceCidr(cidr) => {
            return index.uses.services.by_name.insert(cidr.name.clone(), (*cidr).clone()) != Some(*cidr);
        }
        Record::DefaultRange(spec) => {
            return std::mem::replace(&mut index.uses.default_range, (*spec).clone()) != *spec;
        }
        Record::Namespace(name, labels) => {
            let old = index.namespaces.insert(name.clone(), labels);
            note_namespace(index, name, old.flatten().as_ref());
        }
        Record::IpAddress(address) => index.uses.ip_addresses.insert(address),
    }
    false
}

fn remove(index: &mut Index, record: &Record) -> bool {
    match record {
        Record::Claim(stored) => index.watch_claim(stored.claim.address, stored.revision, None),
        Record::Object(uses) => return uses.first().is_some_and(|live| set_object(index, &live.owner, &[])),
        Record::Pool(record) => {
            index.uses.audiences.forget(&record.pool.id);
            return index.uses.pools.remove(&record.pool.id).is_some();
        }
        Record::DefaultRange(_) => return put(index, Record::DefaultRange(Box::default())),
        Record::ServiceCidr(cidr) => return index.uses.services.by_name.remove(&cidr.name).is_some(),
        Record::Namespace(name, _) => {
            let old = index.namespaces.remove(name);
            note_namespace(index, name.clone(), old.flatten().as_ref());
        }
        Record::IpAddress(address) => index.uses.ip_addresses.remove(*address),
    }
    false
}

fn replace(index: &mut Index, feed: Feed, records: Vec<Record>, revision: Revision) -> bool {
    let mut alters_layout = feed.shapes_the_layout();
    match feed {
        Feed::Claims => {
            let claims = records
                .into_iter()
                .filter_map(|record| if let Record::Claim(stored) = record { Some(stored) } else { None });
            index.list_claims(&claims.collect::<Vec<_>>(), revision);
            return false;
        }
        Feed::Owners(kind) => {
            let listed = records
                .iter()
                .filter_map(|record| if let Record::Object(uses) = record { Some(&uses.first()?.owner) } else { None });
            let listed: BTreeSet<&Owner> = listed.collect();
            let known = index.live_of(kind.main_use()).map(|live| &live.owner);
            for gone in known.filter(|owner| !listed.contains(owner)).cloned().collect::<Vec<_>>() {
                alters_layout |= set_object(index, &gone, &[]);
            }
        }
        Feed::Pools(kind) => index.uses.pools.retain(|id, _| id.kind != kind),
        Feed::Namespaces => {
            let listed = records
                .iter()
                .filter_map(|record| if let Record::Namespace(name, _) = record { Some(name) } else { None });
            let listed: BTreeSet<&String> = listed.collect();
            for gone in index.namespaces.keys().filter(|name| !listed.contains(name)).cloned().collect::<Vec<_>>() {
                remove(index, &Record::Namespace(gone, None));
            }
        }
        Feed::DefaultRange => index.uses.default_range = DefaultRangeSpec::default(),
        Feed::ServiceCidrs => index.uses.services.by_name.clear(),
        Feed::IpAddresses => index.uses.ip_addresses = RangeSet::default(),
    }
    records.into_iter().fold(alters_layout, |alters, record| put(index, record) | alters)
}

/// The index has the namespace as it is now, and `old` are its labels before.
fn note_namespace(index: &mut Index, name: String, old: Option<&Labels>) {
    let new = index.namespaces.get(&name).and_then(Option::as_ref);
    if old != new {
        index.uses.audiences.replace(index.uses.pools.values().map(|record| &record.pool), old, new);
        index.note_namespace(name);
    }
}

/// The object is gone from each use that `uses` lacks.
fn set_object(index: &mut Index, object: &Owner, uses: &[Arc<Live>]) -> bool {
    object.kind().uses().fold(false, |alters, its_use| {
        set_live(index, &object.in_use(its_use), uses.iter().find(|live| live.kind() == its_use)) | alters
    })
}

pub(crate) fn set_live(index: &mut Index, owner: &Owner, new: Option<&Arc<Live>>) -> bool {
    let (old, new) = (index.live(owner).cloned(), new.and_then(|new| index.uses.coverage.wanted().narrow(new)));
    let new = new.as_ref();
    // A heartbeat changes nothing that we keep, and ends here.
    if old.as_ref() == new {
        return false;
    }
    index.set_live(owner, new);
    index.uses.note_owner(old.as_deref(), new.map(Arc::as_ref))
}
