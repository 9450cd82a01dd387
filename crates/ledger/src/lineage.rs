//! Follows a chain of owners by reading each of them.

use cadastre_core::{ChainEnd, Controller, Lineage};

use crate::store::{Store, StoreError};

/// Real chains have at most four links. A tenant can make one of any length, or a ring.
const LONGEST_CHAIN: usize = 8;

pub async fn trace<S: Store + ?Sized>(store: &S, controller: &Controller) -> Lineage {
    let (mut confirmed, mut next) = (Vec::new(), controller.clone());
    let end = loop {
        let link = match store.read_link(&next.workload).await {
            Ok(Some(link)) if link.uid == next.uid => link,
            Ok(Some(_)) => break ChainEnd::Contradicted,
            Ok(None) => break ChainEnd::Gone,
            Err(StoreError::Refused(_)) => break ChainEnd::Forbidden,
            Err(error) => break ChainEnd::Failed(format!("{} cannot be read: {error}", next.workload)),
        };
        confirmed.push(next.workload);
        let is_new = |above: &Controller| !confirmed.iter().any(|below| above.workload.is(below));
        match link.controller.filter(|above| confirmed.len() < LONGEST_CHAIN && is_new(above)) {
            Some(above) => next = above,
            None => break ChainEnd::Top,
        }
    };
    Lineage { controller: controller.clone(), confirmed, end }
}
