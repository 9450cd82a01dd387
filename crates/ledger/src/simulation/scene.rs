//! The names, addresses and pools that runs draw on. There are few, so that they collide.

use cadastre_core::{
    Address, Demand, Family, FamilyPolicy, Host, Kind, Live, LiveDetail, NodeDemand, NodeFacts, NodeRules, Owner,
    PodDemand, PodFacts, PodRules, Policy, Pool, Range, RangeSet, Request, Rules, Scale, ServiceDemand, ServiceRules,
    Workload,
};

use super::{LONGEST_HOLD, world::World};

pub const NAMESPACE: &str = "a";
pub const SERVICE_CIDRS: [&str; 2] = ["10.96.0.0/29", "fd00:96::/126"];
/// Comes and goes, in the space of the node pools.
pub const ADDED_SERVICE_CIDR: &str = "10.1.0.0/30";
pub const POOL_NAMES: [&str; 2] = ["first", "second"];
const PODS: [&str; 5] = ["web-x", "db-0", "web-y", "db-1", "web-z"];

pub fn ranges(texts: &[&str]) -> RangeSet {
    texts.iter().map(|text| text.parse::<Range>().unwrap()).collect()
}

pub fn workload(name: &str) -> Workload {
    let stable_names = name == "db";
    Workload {
        api_version: "apps/v1".into(),
        kind: if stable_names { "StatefulSet" } else { "Deployment" }.into(),
        namespace: NAMESPACE.into(),
        name: name.into(),
        stable_names,
    }
}

pub fn workload_of(pod: &Owner) -> Option<Workload> {
    pod.name().split_once('-').map(|(name, _)| workload(name))
}

/// The object that a create would store, before it has any address.
pub fn object_for(request: &Request, uid: String) -> Live {
    let detail = match &request.demand {
        Demand::Node(_) => LiveDetail::Node(NodeFacts::default()),
        Demand::Service(_) => LiveDetail::Service(String::new()),
        Demand::Pod(pod) => LiveDetail::Pod(PodFacts {
            pools: request.pools.clone(),
            node: pod.host.as_ref().map(|host| host.name.clone()),
            workload: pod.workload.clone(),
            group: pod.group.clone(),
            ..PodFacts::default()
        }),
    };
    let (owner, policy) = (request.owner.clone(), request.policy);
    Live { owner, uid, addresses: Vec::new(), tokens: String::new(), policy, deleted: None, detail }
}

impl World {
    pub fn any_kind(&self) -> Kind {
        self.one_of(&self.profile.kinds)
    }

    pub fn any_owner(&self, kind: Kind) -> Owner {
        let number = self.dice().usize(..self.profile.names);
        match kind {
            Kind::Node => Owner::node(&format!("n{number}")),
            Kind::Service => Owner::new(kind, NAMESPACE, &format!("s{number}")),
            Kind::Pod => Owner::new(kind, NAMESPACE, PODS[number]),
        }
    }

    pub fn any_address(&self, kind: Kind) -> Address {
        let options: &[&str] = match kind {
            Kind::Node if self.chance(5) => &["10.96.0.0/24"],
            Kind::Node => &["10.1.0.0/23", "10.1.0.0/24", "10.1.1.0/24", "10.1.0.128/25", "10.1.2.0/24", "10.9.0.0/24"],
            Kind::Service => &["10.96.0.2", "10.96.0.3", "10.96.0.4", "10.96.0.5"],
            Kind::Pod => &["10.9.0.1", "10.9.0.2", "10.9.0.3", "10.9.0.4"],
        };
        self.one_of(options).parse().unwrap()
    }

    fn maybe_address(&self, kind: Kind, percent: u32) -> Vec<Address> {
        self.chance(percent).then(|| self.any_address(kind)).into_iter().collect()
    }

    pub fn any_policy(&self, kind: Kind) -> Policy {
        match kind {
            Kind::Node => Policy::OnDelete,
            Kind::Service => self.one_of(&[Policy::OnDelete, Policy::OnDelete, Policy::Never]),
            Kind::Pod => self.one_of(&[Policy::OnDelete, Policy::WithWorkload, Policy::WithWorkload, Policy::Never]),
        }
    }

    pub fn any_scale(&self) -> Scale {
        Scale { replicas: Some(self.dice().u32(..4)), surge: self.dice().u32(..2), first_ordinal: 0 }
    }

    pub fn any_host(&self) -> Host {
        Host { name: self.any_owner(Kind::Node).name().into(), internal_ips: Vec::new() }
    }

    pub fn any_lists(&self) -> Vec<RangeSet> {
        match self.dice().u32(..10) {
            0 => vec![[self.any_address(Kind::Pod)].into_iter().collect()],
            1 => vec![ranges(&["10.9.0.1-10.9.0.2"]), ranges(&["10.9.0.2-10.9.0.4"])],
            _ => Vec::new(),
        }
    }

    /// A create. A pod's has no node yet.
    pub fn any_request(&self, owner: &Owner) -> Request {
        let kind = owner.kind();
        let demand = match kind {
            Kind::Node => Demand::Node(NodeDemand { brought: self.maybe_address(kind, 15), own_ips: Vec::new() }),
            Kind::Service => Demand::Service(ServiceDemand {
                family_policy: if self.chance(25) { FamilyPolicy::PreferDualStack } else { FamilyPolicy::SingleStack },
                numbers: self.maybe_address(kind, 20),
                last: self.maybe_address(kind, 15),
                ..ServiceDemand::default()
            }),
            Kind::Pod => Demand::Pod(PodDemand {
                lists: self.any_lists(),
                host: None,
                workload: workload_of(owner),
                group: self.chance(20).then(|| "blue-green".into()),
                ..PodDemand::default()
            }),
        };
        let names_a_pool = match kind {
            Kind::Node => 50,
            Kind::Pod if self.profile.pool_edits == 0 => 0,
            _ => 20,
        };
        Request {
            pools: self.chance(names_a_pool).then(|| self.one_of(&POOL_NAMES).into()).into_iter().collect(),
            policy: (kind != Kind::Node && self.chance(15)).then(|| self.any_policy(kind)),
            ..Request::new(owner.clone(), demand)
        }
    }

    /// Nothing validates it, as during an outage: it may overlap other pools and cut off holders.
    pub fn any_pool(&self, kind: Kind, name: &str) -> Pool {
        let is_first = name == POOL_NAMES[0];
        let (ranges, rules) = match kind {
            Kind::Node => {
                let mut ranges = ranges(&[self.one_of(&["10.1.0.0/23", "10.1.0.0/23", "10.1.0.0/22", "10.9.0.0/23"])]);
                let mut block_sizes = vec![(Family::V4, self.one_of(&[23, 24, 24, 25]))];
                if self.chance(25) {
                    ranges.insert("fd00:1::/63".parse::<Range>().unwrap());
                    block_sizes.push((Family::V6, self.one_of(&[64, 65])));
                }
                (ranges, Rules::Node(NodeRules { block_sizes, ..NodeRules::default() }))
            }
            Kind::Service => {
                let options: &[&[&str]] = if is_first {
                    &[&["10.96.0.2"], &["10.96.0.2-10.96.0.3"], &["10.96.0.2-10.96.0.4", "fd00:96::2"]]
                } else {
                    &[&["10.96.0.5"], &["10.96.0.4-10.96.0.5", "fd00:96::3"], &["10.1.0.1-10.1.0.2"]]
                };
                (ranges(self.one_of(options)), Rules::Service(ServiceRules::default()))
            }
            Kind::Pod => {
                let options: &[(&str, &str)] = if is_first {
                    &[("10.9.0.0/24", "10.9.0.1-10.9.0.2"), ("10.9.0.0/24", "10.9.0.1-10.9.0.4")]
                } else {
                    &[
                        ("10.9.0.0/24", "10.9.0.3-10.9.0.4"),
                        ("fd00:9::/64", "fd00:9::1-fd00:9::3"),
                        ("10.1.0.0/24", "10.1.0.200"),
                    ]
                };
                let (subnet, range) = self.one_of(options);
                (ranges(&[range]), Rules::Pod(PodRules { subnet: subnet.parse().ok(), ..PodRules::default() }))
            }
        };
        Pool {
            policy: self.any_policy(kind),
            hold_for: self.chance(25).then(|| self.up_to(LONGEST_HOLD)),
            disabled: self.chance(4),
            draining: self.chance(4),
            ..Pool::new(name, ranges, rules)
        }
    }
}
