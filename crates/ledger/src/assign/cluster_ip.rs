//! What sets ClusterIPs apart: they have a range that no block may enter, and the API server keeps
//! books of its own on them.

use cadastre_core::{Address, Range, Reason, Refusal, Request};
use tokio::time::sleep;

use super::{FIRST_WAIT, claim::Outcome};
use crate::{
    Index, Ledger, Store, StoreError,
    plan::{How, Pick},
};

const DEFAULT_SERVICE_CIDR: &str = "kubernetes";

impl Index {
    /// The one range that every replica knows of, however stale its watches: the API server makes
    /// it as it first starts, and it cannot be edited. No replica gives out a block in it, so an
    /// address in it needs no watch barrier.
    pub(crate) fn first_service_range(&self) -> Option<Range> {
        let default = self.layout().service_cidrs().iter().find(|cidr| cidr.name == DEFAULT_SERVICE_CIDR)?;
        default.cidrs.first().copied()
    }

    /// Pools skip that range by themselves, but an operator's reservation overrides the pools.
    pub(super) fn refuse_if_over_services(&self, address: Address) -> Result<(), Refusal> {
        match self.first_service_range().filter(|range| address.is_block() && range.overlaps(address)) {
            Some(range) => Err(Reason::OutOfRange.because(format!(
                "the block {address} overlaps {range}, the range of ServiceCIDR {DEFAULT_SERVICE_CIDR}; \
                 free it with `kubectl ipam release {address}`, and reserve one outside that range"
            ))),
            None => Ok(()),
        }
    }
}

impl<S: Store> Ledger<S> {
    /// The API server refuses a ClusterIP until its own record of it is gone, which happens a
    /// little after the Service's deletion.
    pub(super) async fn api_server_has_let_go(&self, pick: &Pick) -> Result<bool, StoreError> {
        let tries = match pick.how {
            How::Named if self.index().ip_addresses().contains(pick.address) => 7,
            How::Reuse { matters: true, .. } => 7,
            How::Reuse { .. } => 3,
            How::Named | How::Next { .. } => return Ok(true),
        };
        for tried in 0..tries {
            if !self.store.has_ip_address(pick.address).await? {
                return Ok(true);
            }
            sleep(FIRST_WAIT * (1 << tried.min(4))).await;
        }
        Ok(false)
    }

    pub(super) async fn still_on_its_books(&self, request: &Request, pick: &Pick) -> Result<Outcome, Refusal> {
        let by_number = matches!(&request.demand, cadastre_core::Demand::Service(service) if service.numbers.contains(&pick.address));
        if !by_number && !matches!(pick.how, How::Reuse { matters: true, .. }) {
            return Ok(Outcome::Lost);
        }
        self.refuse_if_it_exists(request).await?;
        Err(Reason::Taken.because(format!(
            "{0} is taken: the API server still has an IPAddress for it; see `kubectl get ipaddress {0}`, and try again when that is gone",
            pick.address
        )))
    }
}
