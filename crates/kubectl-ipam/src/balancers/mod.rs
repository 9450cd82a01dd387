//! The pools that MetalLB, Cilium and Calico keep for themselves.
//!
//! Each of them serves only an address that lies in a pool of its own. So a LoadBalancerIPPool needs a counterpart
//! there which has all its addresses and gives out none unasked. `import` reads those pools, `export` writes them, and
//! `check` compares them with ours. Each load balancer's file knows its format in both directions.

pub mod calico;
pub mod cilium;
pub mod metallb;
pub mod selectors;

#[cfg(test)]
mod tests;

use std::fmt;

use cadastre_core::{
    Address, Balancer, BalancerFacts, Live, Pool, PoolKind, Range, RangeError, RangeSet, Selector, list,
};
use cadastre_uses::Index;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::{
    api::{Api, ApiError},
    files::{Cursor, Document, Problems},
};

/// On a pool that `export` wrote, with the name of the LoadBalancerIPPool.
const EXPORTED_FOR: &str = "ipam.cadastre.dev/load-balancer-pool";

const MOST_NAMED: usize = 5;

/// A load balancer that has pools of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeper {
    MetalLb,
    Cilium,
    Calico,
}

impl Keeper {
    pub const ALL: [Self; 3] = [Self::MetalLb, Self::Cilium, Self::Calico];

    /// The one that the pool delivers to.
    pub fn of(pool: &Pool) -> Option<Self> {
        let delivery = pool.balancer_rules()?.delivery;
        Self::ALL.into_iter().find(|keeper| keeper.delivery() == delivery)
    }

    pub const fn delivery(self) -> Balancer {
        match self {
            Self::MetalLb => Balancer::MetalLb,
            Self::Cilium => Balancer::Cilium,
            Self::Calico => Balancer::Calico,
        }
    }

    pub const fn kind(self) -> &'static str {
        match self {
            Self::MetalLb => "IPAddressPool",
            Self::Cilium => "CiliumLoadBalancerIPPool",
            Self::Calico => "IPPool",
        }
    }

    /// The newest comes first, and is the one that `export` writes.
    pub const fn api_versions(self) -> &'static [&'static str] {
        match self {
            Self::MetalLb => &["metallb.io/v1beta1"],
            Self::Cilium => &["cilium.io/v2", "cilium.io/v2alpha1"],
            Self::Calico => &["projectcalico.org/v3", "crd.projectcalico.org/v1"],
        }
    }

    /// Its pools in every namespace, or `None` if the cluster has no such kind.
    pub async fn list(self, api: &Api) -> Result<Option<Vec<Document>>, ApiError> {
        let (api, mut failure) = (api.without_warnings(), None);
        for version in self.api_versions() {
            let path = format!("/apis/{version}/{}s", self.kind().to_lowercase());
            match api.list(&path, ListParams::default()).await {
                Ok(objects) => return Ok(Some(objects.into_iter().map(|object| self.document(object)).collect())),
                Err(error) if error.is_not_found() => {}
                Err(error) => drop(failure.get_or_insert(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    /// The same, as far as they can be understood.
    pub async fn pools(self, api: &Api) -> Result<Option<Vec<TheirPool>>, ApiError> {
        let read = |documents: Vec<Document>| {
            documents.iter().flat_map(Document::objects).map(|at| self.read(&at, &mut Problems::default())).collect()
        };
        Ok(self.list(api).await?.map(read))
    }

    fn document(self, object: Value) -> Document {
        let source = format!("{} {}", self.kind(), object["metadata"]["name"].as_str().unwrap_or_default());
        Document::named(&source, object)
    }

    /// What cannot be read is added to `problems`, and left out.
    pub fn read(self, at: &Cursor, problems: &mut Problems) -> TheirPool {
        let (metadata, spec) = (at.get("metadata"), at.get("spec"));
        let mut pool = TheirPool {
            keeper: self,
            name: metadata.get("name").text().into(),
            namespace: metadata.value["namespace"].as_str().map(Into::into),
            is_exported: is_exported(at),
            ranges: Vec::new(),
            reserved_ends: RangeSet::default(),
            avoids_buggy_ips: false,
            is_manual: false,
            closed_because: None,
            namespaces: Vec::new(),
            services: Vec::new(),
        };
        match self {
            Self::MetalLb => metallb::read(&mut pool, &spec, problems),
            Self::Cilium => cilium::read(&mut pool, at, problems),
            Self::Calico => calico::read(&mut pool, &spec, problems),
        }
        pool
    }

    /// The manual pools that have exactly these addresses. Only MetalLB's have a namespace.
    ///
    /// They repeat none of our selectors, since MetalLB and Cilium take the address from a Service that stops matching.
    pub fn manifests(self, name: &str, namespace: &str, addresses: &RangeSet) -> Vec<Value> {
        let object = |(its_name, spec): (String, Value)| {
            let mut metadata = json!({"name": its_name, "annotations": {EXPORTED_FOR: name}});
            if self == Self::MetalLb {
                metadata["namespace"] = namespace.into();
            }
            json!({"apiVersion": self.api_versions()[0], "kind": self.kind(), "metadata": metadata, "spec": spec})
        };
        match self {
            Self::MetalLb => vec![object((name.into(), metallb::spec(addresses)))],
            Self::Cilium => vec![object((name.into(), cilium::spec(addresses)))],
            Self::Calico => calico::specs(name, addresses).map(object).collect(),
        }
    }
}

impl fmt::Display for Keeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.delivery().fmt(f)
    }
}

/// One pool of a load balancer's.
#[derive(Clone, Debug)]
pub struct TheirPool {
    pub keeper: Keeper,
    pub name: String,
    pub namespace: Option<String>,
    pub is_exported: bool,
    /// In the order that they were written in.
    pub ranges: Vec<Range>,
    /// The first and last addresses of CIDRs, where it does not give those.
    pub reserved_ends: RangeSet,
    /// It gives no IPv4 address that ends in .0 or .255.
    pub avoids_buggy_ips: bool,
    /// It gives only what a Service asks for.
    pub is_manual: bool,
    /// Why it serves no new Service.
    pub closed_because: Option<Closed>,
    /// A Service must match one selector of each list, unless that list is empty.
    pub namespaces: Vec<Selector>,
    pub services: Vec<Selector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Disabled,
    /// It overlaps an older pool of Cilium's.
    Conflicting,
    /// It is a pool of Calico's for pods or tunnels, and may still give addresses to those.
    OtherUse,
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disabled => "is disabled",
            Self::Conflicting => "conflicts with another pool",
            Self::OtherUse => "lacks LoadBalancer in allowedUses",
        })
    }
}

impl TheirPool {
    pub fn span(&self) -> RangeSet {
        self.ranges.iter().copied().collect()
    }

    /// Those of these addresses that it has and does not skip.
    pub fn among(&self, addresses: &RangeSet) -> RangeSet {
        let listed = addresses.intersection(&self.span()).without(&self.reserved_ends);
        if self.avoids_buggy_ips { listed.without(&metallb::buggy_ips(&listed).collect()) } else { listed }
    }
}

impl fmt::Display for TheirPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}'s {} {}", self.keeper, self.keeper.kind(), self.name)
    }
}

pub fn is_exported(at: &Cursor) -> bool {
    at.value["metadata"]["annotations"][EXPORTED_FOR].is_string()
}

/// Load balancers drop the host bits of a CIDR, where our own pools refuse them.
fn range(at: &Cursor, problems: &mut Problems) -> Option<Range> {
    let parsed = match at.value.as_str()?.parse::<Range>() {
        Err(RangeError::HostBits { network, .. }) => network.parse(),
        parsed => parsed,
    };
    at.checked(problems, parsed)
}

/// Each of these addresses that a Service's status shows, with that Service.
pub fn shown_in<'a>(
    index: &'a Index,
    ranges: &'a RangeSet,
) -> impl Iterator<Item = (Address, &'a Live, &'a BalancerFacts)> {
    let services = index.live_of(PoolKind::LoadBalancer).filter_map(|live| Some((&**live, live.balancer()?)));
    services.flat_map(|(live, facts)| {
        facts.ingress.iter().filter(|address| ranges.contains(**address)).map(move |address| (*address, live, facts))
    })
}

/// What the pool can give.
pub fn usable(index: &Index, pool: &Pool) -> RangeSet {
    index.layout().sources_of(Some(&pool.id)).flat_map(|source| source.usable.iter()).collect()
}

/// The first few, and how many more there are.
pub fn some_of(all: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let mut all = all.into_iter();
    let named = list(all.by_ref().take(MOST_NAMED));
    match all.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
