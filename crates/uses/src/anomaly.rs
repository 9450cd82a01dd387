//! What can be wrong in the cluster, though it is not ours to repair.

use std::fmt;

use cadastre_core::{Address, Kind, Owner, Ports, list};

use crate::object::MOST_ADDRESSES;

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
    /// An owner has come to ask for a hold without end, and its namespace keeps all that it may.
    HoldNotGranted {
        owner: Owner,
        address: Address,
    },
    ForeignBlock {
        node: Owner,
        block: Address,
    },
    /// Two Services take one port of one external address. Each of them has this fault.
    PortClash {
        service: Owner,
        other: Owner,
        address: Address,
        port: Ports,
    },
    /// A Service's external address is another's ClusterIP or floating IP, or lies in a node's block.
    ExternalOverlap {
        service: Owner,
        address: Address,
        holder: (Owner, Address),
    },
    /// A Service's status shows an address that we did not give it.
    OtherIngress {
        service: Owner,
        assigned: Vec<Address>,
        shown: Vec<Address>,
    },
    /// A Service lists more external addresses than we keep, so the rest are not checked.
    TooManyExternal {
        service: Owner,
    },
    /// The cluster has node pools, and none of them has this block.
    BlockOutsidePools {
        node: Owner,
        block: Address,
    },
}

impl Anomaly {
    /// The reasons of the faults in a load-balancer address or an external IP.
    pub const OF_EXTERNAL_ADDRESSES: [&str; 4] =
        ["ExternalPortClash", "ExternalAddressOverlap", "LoadBalancerIPMismatch", "TooManyExternalAddresses"];

    /// The object to tell.
    pub fn subject(&self) -> &Owner {
        match self {
            Self::Duplicate { second: (owner, _), .. }
            | Self::Trespass { intruder: owner, .. }
            | Self::NodeAddressInBlock { node: owner, .. }
            | Self::WrongAddress { pod: owner, .. }
            | Self::NoFloatingIp { pod: owner }
            | Self::HoldNotGranted { owner, .. }
            | Self::PortClash { service: owner, .. }
            | Self::ExternalOverlap { service: owner, .. }
            | Self::OtherIngress { service: owner, .. }
            | Self::TooManyExternal { service: owner }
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
            Self::HoldNotGranted { .. } => "HoldNotGranted",
            Self::PortClash { .. } => "ExternalPortClash",
            Self::ExternalOverlap { .. } => "ExternalAddressOverlap",
            Self::OtherIngress { .. } => "LoadBalancerIPMismatch",
            Self::TooManyExternal { .. } => "TooManyExternalAddresses",
            Self::ForeignBlock { .. } => "OtherAllocator",
            Self::BlockOutsidePools { .. } => "BlockOutsidePools",
        }
    }

    pub const fn advice(&self) -> &'static str {
        match self {
            Self::Duplicate { .. } => {
                "see with `kubectl ipam whois ADDRESS` whose claim it is; then delete the other and create it again, which renumbers it, and drain it first if it is a node"
            }
            Self::Trespass { .. } => {
                "to let it keep the address, delete the reservation's IPAllocation; otherwise delete that object and create it again, which renumbers it"
            }
            Self::NodeAddressInBlock { .. } => {
                "exclude the nodes' subnet from the pool, then drain and delete the block's node and let it register again, which renumbers it and its pods"
            }
            Self::WrongAddress { .. } => {
                "check that the CNI is set up for the pool's delivery, then delete the pod, which moves its replacement off the address that it runs on"
            }
            Self::NoFloatingIp { .. } => {
                "see that its namespace has the label ipam.cadastre.dev/pod-ips=enabled, then delete the pod, which renumbers it"
            }
            Self::HoldNotGranted { .. } => {
                "ask an operator for a reservation or a quota; or let go of other holds, whose owners then come back renumbered"
            }
            Self::PortClash { .. } => {
                "only one of them gets that traffic, so give the other another port; or another address, which renumbers it for its clients"
            }
            Self::ExternalOverlap { .. } => {
                "the Service captures that address's traffic, so take it out of externalIPs; or out of the load balancer's pool, which renumbers the Service"
            }
            Self::TooManyExternal { .. } => {
                "spread the list over several Services; or shorten it, which ends the traffic to those addresses"
            }
            Self::OtherIngress { .. } => {
                "see that the pool's delivery is the load balancer that serves this Service, and that no other writes its status"
            }
            Self::ForeignBlock { .. } => {
                "set --allocate-node-cidrs=false on kube-controller-manager, and switch off any other node allocator, such as a cloud controller's"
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
            Self::HoldNotGranted { owner, address } => {
                write!(
                    f,
                    "{address} will not be kept for {owner}, whose namespace keeps half of that shared range already"
                )
            }
            Self::PortClash { service, other, address, port } => {
                write!(f, "{service} and {other} both take port {port} on {address}")
            }
            Self::ExternalOverlap { service, address, holder: (holder, at) } => {
                write!(f, "{address}, an external address of {service}, is ")?;
                match holder.kind() {
                    Kind::Node => write!(f, "inside {at}, the block of {holder}"),
                    Kind::Service => write!(f, "the ClusterIP of {holder}"),
                    Kind::Pod => write!(f, "the address of {holder}"),
                }
            }
            Self::TooManyExternal { service } => write!(
                f,
                "{service} lists more than {MOST_ADDRESSES} external addresses, and the rest are neither shown nor checked"
            ),
            Self::OtherIngress { service, assigned, shown } => {
                write!(f, "{service} was given {}, but its status shows {}", list(assigned), list(shown))
            }
            Self::ForeignBlock { node, block } => write!(f, "{node} got {block} from another allocator"),
            Self::BlockOutsidePools { node, block } => write!(f, "{block}, the block of {node}, is outside every pool"),
        }
    }
}
