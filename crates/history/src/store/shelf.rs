//! What history needs from the API server, and the one page that is ever replaced.

use async_trait::async_trait;
use cadastre_api::IPHistoryPageSpec;
use cadastre_core::UnixTime;
use cadastre_ledger::StoreError;
use serde_json::json;

use super::{Contents, codec};
use crate::Row;

pub const HEAD: &str = "head";
const FORMAT: u32 = 1;

#[derive(Clone, Debug)]
pub struct StoredPage {
    pub spec: IPHistoryPageSpec,
    pub uid: String,
    pub version: String,
}

#[async_trait]
pub trait Shelf: Send + Sync {
    /// Never from a cache.
    async fn read(&self, name: &str) -> Result<Option<StoredPage>, StoreError>;

    /// With a version, only if that is still the current one. Without, only if there is no such page.
    async fn write(&self, name: &str, version: Option<&str>, spec: IPHistoryPageSpec) -> Result<(), StoreError>;

    async fn remove(&self, name: &str) -> Result<(), StoreError>;

    /// Every page's name, and when it was created. This may be stale.
    async fn names(&self) -> Result<Vec<(String, UnixTime)>, StoreError>;
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A page of this run is missing or damaged, or has been replaced since the head was read.
    #[error("the history's pages {0}-* are missing or damaged")]
    Lost(String),
    #[error("a page of the history cannot be read: {0}")]
    Unreadable(String),
}

pub(super) fn page(data: String) -> IPHistoryPageSpec {
    IPHistoryPageSpec { format: FORMAT, contents: None, data }
}

pub(super) fn check_format(spec: &IPHistoryPageSpec) -> Result<(), Error> {
    if spec.format == FORMAT {
        return Ok(());
    }
    Err(Error::Unreadable(format!("it has format {}, and this version knows {FORMAT}; upgrade", spec.format)))
}

#[derive(Clone, Debug, Default)]
pub struct Head {
    pub contents: Contents,
    /// The rows that no run has yet.
    pub(crate) recent: Vec<Row>,
    pub(crate) uid: String,
    /// `None` if it has not been stored.
    pub version: Option<String>,
}

impl Head {
    pub async fn read(shelf: &dyn Shelf) -> Result<Option<Self>, Error> {
        let Some(StoredPage { spec, uid, version }) = shelf.read(HEAD).await? else { return Ok(None) };
        check_format(&spec)?;
        let unreadable =
            |why: String| Error::Unreadable(format!("{why}; to start afresh, delete the IPHistoryPage {HEAD}"));
        let contents = serde_json::from_value(spec.contents.unwrap_or_default());
        let contents: Contents = contents.map_err(|error| unreadable(error.to_string()))?;
        contents.check().map_err(unreadable)?;
        Ok(Some(Self { contents, recent: codec::decode(&spec.data).map_err(unreadable)?, uid, version: Some(version) }))
    }

    /// Fails with [`StoreError::Changed`] if someone else has written it since it was read.
    pub(crate) async fn write(&self, pages: &dyn Shelf) -> Result<(), StoreError> {
        // One replica's clock must not leave a head that no one can read.
        self.contents.check().map_err(StoreError::Refused)?;
        let data = codec::encode(&self.recent.iter().collect::<Vec<_>>());
        let spec = IPHistoryPageSpec { contents: Some(json!(self.contents)), ..page(data) };
        pages.write(HEAD, self.version.as_deref(), spec).await
    }
}
