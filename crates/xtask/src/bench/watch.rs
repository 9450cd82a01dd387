//! Seeing the addresses that are written after a create.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use cadastre_testkit::User;
use futures::{AsyncBufReadExt, StreamExt};
use serde_json::Value;

/// An object's address, and when a client first saw it.
pub type Sighting = (String, Instant);

pub struct Watch<'a> {
    user: &'a User,
    collection: &'a str,
    version: Value,
}

impl<'a> Watch<'a> {
    pub async fn from_now(user: &'a User, collection: &'a str) -> Result<Self> {
        let mut list = user.request("GET", &format!("{collection}?limit=1"), None).await?.object;
        Ok(Self { user, collection, version: list["metadata"]["resourceVersion"].take() })
    }

    /// Watches until `address` has found one on `count` objects, and returns those by name.
    pub async fn until(
        self,
        count: usize,
        address: impl Fn(&Value) -> Option<&str>,
    ) -> Result<HashMap<String, Sighting>> {
        let Self { user, collection, mut version } = self;
        let mut seen = HashMap::new();
        // The API server may close a watch during a burst, even in mid-line.
        while seen.len() < count {
            let path = format!("{collection}?watch=true&resourceVersion={}", version.as_str().unwrap_or_default());
            let stream = user.client().request_stream(http::Request::get(path).body(Vec::new())?).await?;
            let mut lines = std::pin::pin!(stream.lines());
            while seen.len() < count
                && let Some(Ok(line)) = lines.next().await
                && let Ok(mut event) = serde_json::from_str::<Value>(&line)
            {
                ensure!(event["type"] != "ERROR", "the watch on {collection} failed: {line}");
                let object = &mut event["object"];
                version = object["metadata"]["resourceVersion"].take();
                if let Some((name, address)) = object["metadata"]["name"].as_str().zip(address(object)) {
                    seen.entry(name.to_owned()).or_insert_with(|| (address.to_owned(), Instant::now()));
                }
            }
        }
        Ok(seen)
    }
}
