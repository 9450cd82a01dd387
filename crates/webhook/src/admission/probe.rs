//! The answer to a probe. It is always a refusal, whose message tells the sender how this replica is.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    body::{Body, to_bytes},
    extract::State,
    http::header::CONNECTION,
    response::IntoResponse,
};
use cadastre_api::keys;
use serde_json::json;

use super::review;
use crate::{context::Context, guard::Standing, server::Peer};

const TIMEOUT: Duration = Duration::from_secs(1);
/// Anyone may call this route. The review of a probe is a few kilobytes.
const MOST_BYTES: usize = 64 * 1024;

pub async fn answer(
    State(context): State<Arc<Context>>,
    Extension(peer): Extension<Peer>,
    body: Body,
) -> impl IntoResponse {
    let body = tokio::time::timeout(TIMEOUT, to_bytes(body, MOST_BYTES)).await.ok().and_then(Result::ok);
    let call = review::decode(&body.unwrap_or_default()).unwrap_or_default();
    if let Some(carried) = call.object["metadata"]["labels"][keys::PROBE].as_str() {
        context.callers.note_probe(peer.ip, carried);
        // The plugin sends an empty one before it reads the history.
        if carried.is_empty() {
            context.history.inbox.ask();
        }
    }
    let message = match (context.unready_because(), context.guard.standing()) {
        (Some(why), _) => format!("{}{why}", keys::PROBE_UNREADY),
        (None, Standing::Stale) => format!("a replica is ready, but {}", keys::PROBE_GUARD_STALE),
        (None, _) => "a replica is ready".into(),
    };
    let refusal = review::respond(&call, json!({"allowed": false, "status": {"code": 403, "message": message}}));
    // A new connection for each probe lets the next one take another path.
    ([(CONNECTION, "close")], Json(refusal))
}
