//! Running a read and a write again when another writer comes between them.

use cadastre_core::Refusal;

use crate::store::StoreError;

const MOST_TRIES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(super) async fn retrying<T, F: Future<Output = Result<T, Failure>>>(edit: impl Fn() -> F) -> Result<T, Refusal> {
    for _ in 0..MOST_TRIES {
        match edit().await {
            Ok(done) => return Ok(done),
            Err(Failure::Store(StoreError::Changed)) => {}
            Err(Failure::Store(error)) => return Err(error.into()),
            Err(Failure::Refused(refusal)) => return Err(refusal),
        }
    }
    Err(StoreError::Changed.into())
}
