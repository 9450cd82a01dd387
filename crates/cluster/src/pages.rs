//! Requests with a time limit, and long lists page by page.

use std::{io, time::Duration};

use kube::{Client, api::ListParams, core::request};
use serde::Deserialize;
use serde_json::value::RawValue;

/// A hung connection must not stop a controller. Admission has a shorter deadline of its own.
pub const TIMEOUT: Duration = Duration::from_secs(20);
/// A Node may be forty times the size of a claim, so pages are measured in bytes. Small pages are
/// slow, since etcd counts the rest of the list for each, and large ones take memory on both sides.
const PAGE_BYTES: usize = 2 << 20;
const SMALLEST_PAGE: u32 = 100;
const LARGEST_PAGE: u32 = 5000;

pub(crate) fn silence() -> kube::Error {
    kube::Error::ReadEvents(io::Error::new(io::ErrorKind::TimedOut, "the API server stopped answering"))
}

pub async fn bounded<T>(timeout: Duration, reply: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(timeout, reply).await.map_err(|_| silence())?
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

fn next_page_size(objects: usize, bytes: usize) -> u32 {
    let fitting = PAGE_BYTES.saturating_mul(objects) / bytes.max(1);
    u32::try_from(fitting).unwrap_or(u32::MAX).clamp(SMALLEST_PAGE, LARGEST_PAGE)
}

/// Hands `each` the JSON of every object, and returns the list's resourceVersion. `timeout` is for each page.
pub async fn for_each_listed(
    client: &Client,
    params: ListParams,
    timeout: Duration,
    request: impl Fn(&ListParams) -> Result<http::Request<Vec<u8>>, request::Error>,
    mut each: impl FnMut(&str) -> Result<(), serde_json::Error>,
) -> Result<String, kube::Error> {
    #[derive(Deserialize)]
    struct Page<'a> {
        metadata: ListMeta,
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    // Nothing is known yet of the objects' size.
    let mut params = params.limit(SMALLEST_PAGE);
    loop {
        let text = bounded(timeout, client.request_text(request(&params).map_err(kube::Error::BuildRequest)?)).await?;
        let Page { metadata, items } = serde_json::from_str(&text).map_err(kube::Error::SerdeError)?;
        let items = items.unwrap_or_default();
        items.iter().try_for_each(|item| each(item.get())).map_err(kube::Error::SerdeError)?;
        if metadata.r#continue.is_empty() {
            return Ok(metadata.resource_version);
        }
        params = params.limit(next_page_size(items.len(), text.len())).continue_token(&metadata.r#continue);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_has_fewer_objects_the_larger_they_are() {
        for (object_bytes, size) in [(100, LARGEST_PAGE), (1024, 2048), (16 << 10, 128), (1 << 20, SMALLEST_PAGE)] {
            assert_eq!(next_page_size(500, 500 * object_bytes), size);
        }
        assert_eq!(next_page_size(0, 0), SMALLEST_PAGE);
    }
}
