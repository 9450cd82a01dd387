//! NetBox's REST API.

mod failure;
mod settings;

use std::{
    collections::{BTreeMap, BTreeSet},
    num::IntErrorKind,
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
pub use failure::Failure;
use http::{Method, header};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use settings::Token;
use tokio::time::{Instant, sleep_until};
use ureq::RequestExt;

use crate::{
    options::Options,
    record::{Record, Table, Wire},
    trouble::Reason,
};

/// NetBox's own limit, unless its operator has lowered that.
const PAGE_SIZE: &str = "1000";
const MOST_REPLY_BYTES: u64 = 64 << 20;
/// The longest that we obey a `Retry-After`.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

pub type Query = Vec<(&'static str, String)>;

pub struct NetBox {
    agent: ureq::Agent,
    /// It ends in `/api/`.
    base: String,
    token_file: PathBuf,
    timeout: Duration,
    /// NetBox, or a proxy before it, has asked to be left alone until then.
    paused_until: Mutex<Instant>,
    requests: Mutex<BTreeMap<(String, &'static str), u64>>,
}

pub struct Request {
    method: Method,
    /// Below `/api/`, with the query.
    path: String,
    body: Option<Value>,
    if_match: Option<String>,
}

impl Request {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), body: None, if_match: None }
    }

    pub fn with_body(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    /// It then fails with 412 if the record has changed since it had this `ETag`.
    pub fn if_match(self, etag: Option<String>) -> Self {
        Self { if_match: etag, ..self }
    }

    /// For messages.
    fn name(&self) -> String {
        format!("{} /api/{}", self.method, self.path.split('?').next().unwrap_or_default())
    }
}

pub struct Reply {
    body: Vec<u8>,
    pub etag: Option<String>,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_slice(&self.body).map_err(|_| Failure::not_the_api())
    }

    pub fn record(&self, table: Table) -> Result<Record, Failure> {
        self.json::<Wire>()?.read(table).ok_or_else(Failure::not_the_api)
    }
}

#[derive(Deserialize)]
struct Page<T> {
    next: Option<String>,
    results: Vec<T>,
}

impl NetBox {
    pub fn new(options: &Options) -> Result<Self> {
        let base = settings::api_url(&options.url)?;
        Token::read(&options.token_file)?;
        Ok(Self {
            agent: settings::agent(&base, options.ca_file.as_deref())?,
            base,
            token_file: options.token_file.clone(),
            timeout: options.timeout,
            paused_until: Instant::now().into(),
            requests: Mutex::default(),
        })
    }

    /// How many requests have been sent, by method and outcome.
    pub fn requests(&self) -> BTreeMap<(String, &'static str), u64> {
        self.requests.lock().clone()
    }

    /// Sends a request once. Only the caller knows whether it is safe to send it again.
    pub async fn send(&self, request: Request) -> Result<Reply, Failure> {
        let paused_until = *self.paused_until.lock();
        sleep_until(paused_until).await;
        let token = Token::read(&self.token_file)
            .map_err(|error| Failure::before_sending(Reason::TokenRefused.because(format!("{error:#}"))))?;
        let is_bulk = request.body.as_ref().is_some_and(Value::is_array);
        let timeout = if is_bulk { self.timeout * 3 } else { self.timeout };
        let (name, method) = (request.name(), request.method.to_string());
        let (agent, url) = (self.agent.clone(), format!("{}{}", self.base, request.path));
        let authorization = token.header();
        let exchange = tokio::task::spawn_blocking(move || exchange(&agent, &url, authorization, request, timeout));
        let exchanged = exchange.await.unwrap_or_else(|error| Err(std::io::Error::other(error).into()));
        let reply = exchanged.map_err(|error| Failure::of_transport(&error, timeout)).and_then(|response| {
            self.heed_retry_after(&response);
            let (head, body) = response.into_parts();
            if !head.status.is_success() {
                let text = token.removed_from(&String::from_utf8_lossy(&body));
                return Err(Failure::of_status(&name, head.status, &text));
            }
            let etag = head.headers.get(header::ETAG).and_then(|etag| etag.to_str().ok()).map(Into::into);
            Ok(Reply { body, etag })
        });
        *self.requests.lock().entry((method, if reply.is_ok() { "ok" } else { "failed" })).or_default() += 1;
        reply
    }

    fn heed_retry_after(&self, response: &http::Response<Vec<u8>>) {
        let header = response.headers().get(header::RETRY_AFTER);
        if let Some(pause) = header.and_then(|value| pause_in(value.to_str().ok()?)) {
            *self.paused_until.lock() = Instant::now() + pause;
        }
    }

    /// Every record that matches, in the order of their ids.
    pub async fn list(&self, table: Table, mut query: Query) -> Result<Vec<Record>, Failure> {
        query.push(("fields", table.fields().into()));
        let listed = self.list_as::<Wire>(table.path(), query).await?;
        let mut records: Vec<Record> = listed.into_iter().filter_map(|wire| wire.read(table)).collect();
        records.sort_by_key(|record| record.id);
        records.dedup_by_key(|record| record.id);
        Ok(records)
    }

    /// Pages go by id, so that a deletion meanwhile cannot hide a record.
    pub async fn list_as<T: DeserializeOwned>(&self, path: &str, query: Query) -> Result<Vec<T>, Failure> {
        let mut encoded = form_urlencoded::Serializer::new(String::new());
        let mut query = encoded.extend_pairs(query).extend_pairs([("limit", PAGE_SIZE), ("start", "0")]).finish();
        let (mut all, mut asked) = (Vec::new(), BTreeSet::new());
        loop {
            let page: Page<T> = self.send(Request::new(Method::GET, format!("{path}?{query}"))).await?.json()?;
            let is_empty = page.results.is_empty();
            all.extend(page.results);
            let Some(link) = page.next else { return Ok(all) };
            asked.insert(query);
            query = next_query(&link, &asked).filter(|_| !is_empty).ok_or_else(Failure::not_the_api)?.into();
        }
    }
}

/// Reads a `Retry-After` that is a number of seconds.
fn pause_in(header: &str) -> Option<Duration> {
    match header.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds).min(LONGEST_PAUSE)),
        Err(error) => (*error.kind() == IntErrorKind::PosOverflow).then_some(LONGEST_PAUSE),
    }
}

/// The query of a link to the next page, unless it cannot be sent or would lead in a circle.
///
/// Behind a proxy the link may name another scheme or host, where the token must not go.
fn next_query<'a>(link: &'a str, asked: &BTreeSet<String>) -> Option<&'a str> {
    let (_, query) = link.split_once('?')?;
    let can_be_sent = format!("/?{query}").parse::<http::Uri>().is_ok_and(|url| url.query() == Some(query));
    (can_be_sent && !asked.contains(query)).then_some(query)
}

fn exchange(
    agent: &ureq::Agent,
    url: &str,
    authorization: http::HeaderValue,
    Request { method, body, if_match, .. }: Request,
    timeout: Duration,
) -> Result<http::Response<Vec<u8>>, ureq::Error> {
    let mut request = http::Request::builder()
        .method(method)
        .uri(url)
        .header(header::AUTHORIZATION, authorization)
        .header(header::ACCEPT, "application/json")
        .header(header::CONTENT_TYPE, "application/json");
    if let Some(etag) = if_match {
        request = request.header(header::IF_MATCH, etag);
    }
    let request = request.body(body.map(|body| body.to_string()).unwrap_or_default())?;
    let response = request.with_agent(agent).configure().timeout_global(Some(timeout)).run()?;
    let (head, body) = response.into_parts();
    Ok(http::Response::from_parts(head, body.into_with_config().limit(MOST_REPLY_BYTES).read_to_vec()?))
}

#[cfg(test)]
mod parser_tests {
    use cadastre_fuzzing::mutated;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_pause_too_long_to_count_is_the_longest() {
        assert_eq!(pause_in("18446744073709551616"), Some(LONGEST_PAUSE));
    }

    #[test]
    fn a_link_to_any_earlier_page_or_one_that_cannot_be_sent_is_not_followed() {
        let asked = ["start=0".into(), "start=7".into()].into();
        assert_eq!(next_query("/?start=9", &asked), Some("start=9"));
        for link in ["/?start=0", "/?start=7#a", "/?start= 9", "/"] {
            assert_eq!(next_query(link, &asked), None, "{link}");
        }
    }

    proptest! {
        #[test]
        fn fuzzed_pauses_are_obeyed_up_to_the_limit(
            seconds in prop_oneof![0..600_u128, any::<u128>(), Just(u64::MAX.into())],
            harmed in mutated(Just("120".to_owned())),
        ) {
            let pause = pause_in(&seconds.to_string()).map(|pause| u128::from(pause.as_secs()));
            prop_assert_eq!(pause, Some(seconds.min(LONGEST_PAUSE.as_secs().into())));
            prop_assert!(pause_in(&harmed).is_none_or(|pause| pause <= LONGEST_PAUSE));
        }

        #[test]
        fn fuzzed_links_change_only_the_query_and_are_followed_once(
            link in mutated(Just("http://proxy.example/api/ipam/prefixes/?limit=1000&start=7".to_owned())),
        ) {
            let Some(query) = next_query(&link, &BTreeSet::new()) else { return Ok(()) };
            let url: http::Uri = format!("https://netbox.example/api/x/?{query}").parse()?;
            prop_assert_eq!((url.host(), url.path(), url.query()), (Some("netbox.example"), "/api/x/", Some(query)));
            prop_assert_eq!(next_query(&link, &[query.into()].into()), None);
        }
    }
}
