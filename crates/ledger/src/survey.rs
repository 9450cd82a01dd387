//! What is wrong in the cluster, though it is not ours to repair.

use std::{fmt, sync::Arc};

use cadastre_core::{Address, Delivery, Kind, Live, Origin, Owner, RangeSet, list};

use crate::{Index, Slot};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Anomaly {
    /// Two live objects have the same address, or overlapping blocks.
    Duplicate {
        first: (Owner, Address),
        second: (Owner, Address),
    },
    /// A live object has an address that is reserved for someone else.
    Trespass {
        intruder: Owner,
        address: Address,
        reserved_for: String,
    },
    NodeAddressInBlock {
        node: Owner,
        ip: Address,
        block: (Owner, Address),
    },
    /// A pod does not run on the address that it was given.
    WrongAddress {
        pod: Owner,
        claimed: Address,
        real: Vec<Address>,
    },
    /// A pod asks for a floating IP, and was given a node without one.
    NoFloatingIp {
        pod: Owner,
    },
    ForeignBlock {
        node: Owner,
        block: Address,
    },
    /// The cluster has node pools, and none of them has this block.
    BlockOutsidePools {
        node: Owner,
        block: Address,
    },
}

impl Anomaly {
    /// The object to tell.
    pub fn subject(&self) -> &Owner {
        match self {
            Self::Duplicate { second: (owner, _), .. }
            | Self::Trespass { intruder: owner, .. }
            | Self::NodeAddressInBlock { node: owner, .. }
            | Self::WrongAddress { pod: owner, .. }
            | Self::NoFloatingIp { pod: owner }
            | Self::ForeignBlock { node: owner, .. }
            | Self::BlockOutsidePools { node: owner, .. } => owner,
        }
    }

    /// The reason of its event.
    pub const fn reason(&self) -> &'static str {
        match self {
            Self::Duplicate { .. } => "DuplicateAddress",
            Self::Trespass { .. } => "ReservedAddressInUse",
            Self::NodeAddressInBlock { .. } => "NodeAddressInBlock",
            Self::WrongAddress { .. } => "AddressMismatch",
            Self::NoFloatingIp { .. } => "NoFloatingIP",
            Self::ForeignBlock { .. } => "OtherAllocator",
            Self::BlockOutsidePools { .. } => "BlockOutsidePools",
        }
    }

    pub const fn advice(&self) -> &'static str {
        match self {
            Self::Duplicate { .. } => "delete one of them and create it again; Cadastre never renumbers a live object",
            Self::Trespass { .. } => "delete that object and create it again, or delete the reservation",
            Self::NodeAddressInBlock { .. } => {
                "exclude the nodes' subnet from the pool, then delete the block's node and let it register again"
            }
            Self::WrongAddress { .. } => "check that the CNI is set up for the pool's delivery, then delete the pod",
            Self::NoFloatingIp { .. } => {
                "see that its namespace has the label ipam.cadastre.dev/pod-ips=enabled, then delete the pod"
            }
            Self::ForeignBlock { .. } => {
                "set --allocate-node-cidrs=false on kube-controller-manager, and remove any other node allocator"
            }
            Self::BlockOutsidePools { .. } => {
                "the node keeps it, and no one else gets it; to count and reuse it, add its range to a NodeCIDRPool"
            }
        }
    }
}

impl fmt::Display for Anomaly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Duplicate { first, second } if first.1 == second.1 => {
                write!(f, "{} and {} both have {}", first.0, second.0, first.1)
            }
            Self::Duplicate { first, second } => {
                write!(f, "{} of {} overlaps {} of {}", second.1, second.0, first.1, first.0)
            }
            Self::Trespass { intruder, address, reserved_for } => {
                write!(f, "{intruder} has {address}, which is reserved for {reserved_for}")
            }
            Self::NodeAddressInBlock { node, ip, block } => {
                write!(f, "{ip}, the address of {node}, is inside {}, the block of {}", block.1, block.0)
            }
            Self::WrongAddress { pod, claimed, real } => {
                write!(f, "{pod} was given {claimed} but runs on {}", list(real))
            }
            Self::NoFloatingIp { pod } => {
                write!(f, "{pod} asks for a floating IP, but Cadastre was never asked for one")
            }
            Self::ForeignBlock { node, block } => write!(f, "{node} got {block} from another allocator"),
            Self::BlockOutsidePools { node, block } => write!(f, "{block}, the block of {node}, is outside every pool"),
        }
    }
}

impl Index {
    pub fn anomalies(&self) -> Vec<Anomaly> {
        let mut found = Vec::new();
        // Addresses come in numerical order, so those around the current one form a stack.
        let mut around: Vec<(Address, &Slot)> = Vec::new();
        for (address, slot) in self.space().iter() {
            around.retain(|(outer, _)| outer.range().contains(address));
            for (outer, outer_slot) in &around {
                found.extend(trespasses(outer_slot, address, slot).chain(trespasses(slot, *outer, outer_slot)));
            }
            around.push((address, slot));
            found.extend(trespasses(slot, address, slot));
            let mut holders =
                around.iter().flat_map(|(at, slot)| slot.holders().iter().map(move |holder| (&holder.owner, *at)));
            if let Some(first) = holders.next() {
                let later = holders.filter(|(owner, at)| *at == address && *owner != first.0);
                found.extend(later.map(|(owner, at)| Anomaly::Duplicate {
                    first: (first.0.clone(), first.1),
                    second: (owner.clone(), at),
                }));
            }
            if let Some(node) = slot
                .rightful_holder()
                .filter(|_| slot.claim().is_some_and(|claim| claim.origin == Origin::OtherAllocator))
            {
                found.push(Anomaly::ForeignBlock { node: node.owner.clone(), block: address });
            }
        }
        let pooled: RangeSet = self.layout().pools_of(Kind::Node).flat_map(|pool| pool.ranges.iter()).collect();
        for node in self.live_of(Kind::Node) {
            let outside = node.addresses.iter().filter(|block| !pooled.is_empty() && !pooled.overlaps(**block));
            found.extend(outside.map(|block| Anomaly::BlockOutsidePools { node: node.owner.clone(), block: *block }));
            for ip in node.node().into_iter().flat_map(|facts| &facts.own_ips) {
                let blocks = self.space().overlapping(*ip).filter(|(block, _)| block.is_block());
                let held = blocks.filter_map(|(block, slot)| Some((slot.holders().first()?.owner.clone(), block)));
                found.extend(held.map(|block| Anomaly::NodeAddressInBlock {
                    node: node.owner.clone(),
                    ip: *ip,
                    block,
                }));
            }
        }
        found.extend(self.live_of(Kind::Pod).filter_map(|pod| self.wrong_address(pod)));
        found
    }

    fn wrong_address(&self, live: &Arc<Live>) -> Option<Anomaly> {
        let pod = live.pod().filter(|pod| pod.node.is_some() && !pod.finished)?;
        if live.addresses.is_empty() {
            return Some(Anomaly::NoFloatingIp { pod: live.owner.clone() });
        }
        if pod.real_ips.is_empty() {
            return None;
        }
        // A pod's status shows one address of each family, so one match in a family is enough.
        let is_missing = |claimed: &&Address| {
            !pod.real_ips.iter().any(|real| real.family() == claimed.family() && live.holds(*real))
        };
        let is_visible = |claimed: &&Address| {
            let delivery = self.pool_of(**claimed).and_then(|pool| pool.pod_rules()).map(|rules| rules.delivery);
            delivery != Some(Delivery::Multus) || pod.reports_secondary_networks
        };
        let claimed = *live.addresses.iter().filter(is_missing).find(is_visible)?;
        Some(Anomaly::WrongAddress { pod: live.owner.clone(), claimed, real: pod.real_ips.clone() })
    }
}

/// The holders of `held`, at `address`, that a reservation in `reserved` was not made for.
fn trespasses<'a>(reserved: &'a Slot, address: Address, held: &'a Slot) -> impl Iterator<Item = Anomaly> + 'a {
    reserved.claim().filter(|claim| claim.origin == Origin::Reserved).into_iter().flat_map(move |claim| {
        let intruders = held.holders().iter().filter(|holder| claim.owner.as_ref() != Some(&holder.owner));
        intruders.map(move |holder| Anomaly::Trespass {
            intruder: holder.owner.clone(),
            address,
            reserved_for: claim.holder(),
        })
    })
}
