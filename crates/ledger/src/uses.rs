//! What the protocol must know of each use of addresses.

use cadastre_core::{Address, Claim, Live, Origin, Pool, PoolId, PoolKind, Range};

use crate::{index::Index, store::Store};

/// For how long a request that is tied to a stored object can still give it an address. This is all that the safety
/// argument needs of a use. A create is tied to nothing, and can always land until the API server's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    /// Until the deadline. The object can lose an address and ask again, so its UID proves nothing.
    UntilDeadline,
    /// Once, and only on the object with that UID.
    OnOneObject,
    /// Once, on the version of the object that was read, and with no deadline. Only changing the object ends it.
    UntilFenced,
}

impl Landing {
    /// Whether, of all the requests that are tied to one object, at most one can land.
    pub(crate) const fn lands_once(self) -> bool {
        match self {
            Self::UntilDeadline => false,
            Self::OnOneObject | Self::UntilFenced => true,
        }
    }
}

/// One use of addresses, as upkeep meets it.
pub trait Use<U>: Sync {
    fn landing(&self) -> Landing;

    /// Whether the API server, when it tries an update again, refuses the address that it was given for the earlier try.
    fn needs_a_fresh_address_for_each_try(&self) -> bool {
        false
    }

    /// How `live` came by an address that has no claim.
    fn origin_of_unclaimed(&self, _index: &Index<U>, _live: &Live) -> Origin {
        Origin::Adopted
    }

    /// Whether an owner that has vanished from this host may still be running on its address.
    fn may_linger_on(&self, _index: &Index<U>, _host: &str) -> bool {
        false
    }

    /// Whether the host has left the cluster.
    fn is_host_gone(&self, _index: &Index<U>, _host: &str) -> bool {
        false
    }

    /// Whether `live` runs on other addresses, and could not be given this one from `pool`.
    fn has_left(&self, _index: &Index<U>, _live: &Live, _address: Address, _pool: &Pool) -> bool {
        false
    }
}

/// All the uses. The implementing type is what they keep of the cluster, and lives in the index.
pub trait Uses: Clone + Send + Sync + 'static {
    type Store: Store + ?Sized;

    fn of(kind: PoolKind) -> &'static dyn Use<Self>;

    /// Whether the pool serves more than one namespace.
    fn is_shared(&self, pool: &PoolId) -> bool;

    /// Something inside `range` that has an address and no claim, such as a machine. It is worded for a message.
    fn occupant(&self, range: Range) -> Option<String>;
}

/// Whether the claim's owner vanished from a host where it may still be running.
pub(crate) fn may_linger<U: Uses>(index: &Index<U>, claim: &Claim, host: Option<&str>) -> bool {
    claim.kind().zip(host).is_some_and(|(kind, host)| U::of(kind).may_linger_on(index, host))
}
