//! What sets ClusterIPs apart: the API server keeps books of its own on them.

use cadastre_core::{Reason, Refusal, Request};
use tokio::time::sleep;

use super::{FIRST_WAIT, claim::Outcome};
use crate::{
    Ledger, Store, StoreError,
    plan::{How, Pick},
};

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
