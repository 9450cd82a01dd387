//! Admission: decode, decide within the API server's deadline, and encode.

mod body;
#[cfg(test)]
mod parser_tests;
mod probe;
mod review;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, Uri, header::CONNECTION},
    response::{IntoResponse, Response},
    routing::post,
};
use cadastre_core::Reason;
use cadastre_uses::admission::{Call, Hook, Outcome};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use self::body::Unread;
use crate::{callers::is_proxied, context::Context, server::Peer};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

pub fn router(context: Arc<Context>) -> Router {
    let hooks = cadastre_uses::hooks(&context.options.for_uses()).into_iter().map(Arc::<dyn Hook>::from);
    let add = |router: Router<Arc<Context>>, hook: Arc<dyn Hook>| {
        router.route(hook.route().path, post(move |State(context), request| serve(hook, context, request)))
    };
    hooks.fold(Router::new(), add).route("/probe", post(probe::answer)).with_state(context)
}

async fn serve(hook: Arc<dyn Hook>, context: Arc<Context>, request: Request) -> Response {
    let span = tracing::info_span!("admission", hook = hook.route().name, uid = tracing::field::Empty);
    let (began, peer) = (Instant::now(), request.extensions().get::<Peer>().cloned());
    let allowed = time_allowed(request.uri());
    if is_proxied(request.headers()) {
        context.metrics.refused_callers.inc();
        return (StatusCode::FORBIDDEN, "Cadastre answers only the API server's own calls, not its proxy\n")
            .into_response();
    }
    if let Some(peer) = peer
        && !context.callers.accept(&peer, allowed).await
    {
        return turn_away(&context, &peer);
    }
    let mut response = answer(hook.as_ref(), &context, request, began, allowed).instrument(span).await;
    // Readiness steers only new connections, and the API server would go on reusing this one.
    if context.unready_because().is_some() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn turn_away(context: &Context, peer: &Peer) -> Response {
    // Anyone can cause this, so the log gets the first, the second, the fourth and so on.
    if (context.metrics.refused_callers.inc() + 1).is_power_of_two() {
        tracing::warn!(ip = %peer.ip, "refused a caller that is not known to be the API server");
    }
    let message = format!(
        "Cadastre answers only the API server, and nothing shows that it calls from {}; if it does, add that to webhook.allowFrom\n",
        peer.ip
    );
    (StatusCode::FORBIDDEN, [(CONNECTION, "close")], message).into_response()
}

/// The time that we may take. It ends before the API server's, so that our reason is heard.
fn time_allowed(uri: &Uri) -> Duration {
    let given =
        uri.query().into_iter().flat_map(|query| query.split('&')).find_map(|pair| pair.strip_prefix("timeout="));
    let timeout =
        given.and_then(|text| cadastre_api::parse_duration(text).ok()).unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT);
    // The API server rounds its remaining time up to whole seconds.
    timeout.saturating_sub(Duration::from_millis(1500)).max(timeout / 2)
}

async fn answer(hook: &dyn Hook, context: &Context, request: Request, began: Instant, allowed: Duration) -> Response {
    let name = hook.route().name;
    let mut call = match body::receive(request, began + allowed).await {
        Ok(call) => call,
        Err(unread) => return answer_unread(hook, context, unread),
    };
    tracing::Span::current().record("uid", &call.uid);
    let received = call.object.clone();
    let late = |_| {
        Err(Reason::Unavailable
            .because(format!("the API server did not confirm the address within {allowed:?}; try again")))
    };
    let decision = timeout_at(began + allowed, call.put_to(hook, &context.ledger)).await.unwrap_or_else(late);
    let outcome = decision.map_or_else(
        |refusal| {
            if !hook.expects(refusal.reason) {
                tracing::info!(hook = name, object = call.path(), reason = %refusal.reason, why = refusal.message, "refused");
                context.metrics.refused(name, refusal.reason);
            }
            hook.outcome(&context.ledger, &mut call, refusal)
        },
        |()| Outcome::Admit,
    );
    context.metrics.answered(name, began.elapsed());
    respond(&call, &received, outcome)
}

/// A failed call would admit the object unchecked, and a tenant can write one that we cannot read. So the hook decides
/// as for any other invalid object, if the call can be answered at all.
fn answer_unread(hook: &dyn Hook, context: &Context, Unread { status, problem, uid }: Unread) -> Response {
    tracing::info!(hook = hook.route().name, problem, "bad request");
    context.metrics.refused(hook.route().name, Reason::Invalid);
    let Some(uid) = uid else { return (status, problem + "\n").into_response() };
    let mut call = Call::default();
    call.uid = uid;
    let refusal = Reason::Invalid
        .because(format!("Cadastre cannot read this object: {problem}; if it is huge or deeply nested, simplify it"));
    let outcome = hook.outcome(&context.ledger, &mut call, refusal);
    respond(&call, &call.object, outcome)
}

fn respond(call: &Call, received: &Value, outcome: Outcome) -> Response {
    match outcome {
        Outcome::Admit => Json(review::admit(call, received)).into_response(),
        Outcome::Deny(refusal) => Json(review::deny(call, &refusal)).into_response(),
        Outcome::Fail(refusal) => {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("{}: {refusal}", refusal.reason)).into_response()
        }
    }
}
