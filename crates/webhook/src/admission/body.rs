//! Reading a call's body, within bounds of size and time.

use axum::{
    extract::Request,
    http::{StatusCode, header::CONTENT_LENGTH},
};
use cadastre_uses::admission::Call;
use futures::StreamExt;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use super::review;

const MOST_BYTES: usize = 8 * 1024 * 1024;
/// Larger bodies take turns, so that slow clients can neither fill memory with them nor delay the usual ones.
const USUAL_BYTES: usize = 128 * 1024;
static LARGE_BODIES: Semaphore = Semaphore::const_new(8);

/// A body that gave no call.
pub struct Unread {
    pub status: StatusCode,
    pub problem: String,
    /// The API server heeds only an answer that repeats this.
    pub uid: Option<String>,
}

pub async fn receive(request: Request, deadline: Instant) -> Result<Call, Unread> {
    let mut body = Vec::new();
    let late = |_| Err((StatusCode::REQUEST_TIMEOUT, "the request's body came too slowly".into()));
    let read = timeout_at(deadline, read_into(&mut body, request)).await.unwrap_or_else(late);
    read.and_then(|()| review::decode(&body).map_err(|problem| (StatusCode::BAD_REQUEST, problem)))
        .map_err(|(status, problem)| Unread { status, problem, uid: review::uid_at_the_start(&body) })
}

async fn read_into(body: &mut Vec<u8>, request: Request) -> Result<(), (StatusCode, String)> {
    let declared = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let (mut chunks, mut turn) = (request.into_body().into_data_stream(), None);
    while let Some(chunk) = chunks.next().await {
        let chunk =
            chunk.map_err(|error| (StatusCode::BAD_REQUEST, format!("the request's body broke off: {error}")))?;
        body.extend_from_slice(&chunk);
        let length = declared.unwrap_or(body.len());
        if length > MOST_BYTES {
            // The API server may miss an answer that comes while it is still sending.
            if review::uid_at_the_start(body).is_some() {
                while let Some(Ok(_)) = chunks.next().await {}
            }
            let problem = format!("the request is over the limit of {} MiB", MOST_BYTES >> 20);
            return Err((StatusCode::PAYLOAD_TOO_LARGE, problem));
        }
        // The first chunk has the UID, so it is read before the wait: a call whose turn never comes can be answered.
        if length > USUAL_BYTES && turn.is_none() {
            turn = LARGE_BODIES.acquire().await.ok();
        }
    }
    Ok(())
}
