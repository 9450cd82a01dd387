//! Admission: decode, decide within the API server's deadline, and encode.
//!
//! Each hook edits a copy of the object's JSON, and the answer is the difference. So a patch
//! touches our own fields only, and fields that we do not know survive.

mod affinity;
mod delivery;
mod document;
pub mod node;
#[cfg(test)]
mod parser_tests;
mod pod;
mod pools;
mod review;
mod service;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::to_bytes,
    extract::{Request, State},
    http::{
        HeaderValue, StatusCode, Uri,
        header::{CONNECTION, CONTENT_LENGTH},
    },
    response::{IntoResponse, Response},
    routing::post,
};
use cadastre_core::{Reason, Refusal};
use review::{Call, Outcome};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout_at},
};

use crate::{context::Context, options::Mode};

const MOST_BYTES: usize = 8 * 1024 * 1024;
/// Larger bodies take turns, so that slow clients can neither fill memory with them nor delay the usual ones.
const USUAL_BYTES: usize = 128 * 1024;
static LARGE_BODIES: Semaphore = Semaphore::const_new(8);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hook {
    Node,
    Service,
    Pod,
    Binding,
    Pool,
}

impl Hook {
    const ROUTES: [(&str, Self); 5] = [
        ("/mutate/nodes", Self::Node),
        ("/mutate/services", Self::Service),
        ("/mutate/pods", Self::Pod),
        ("/mutate/bindings", Self::Binding),
        ("/validate/pools", Self::Pool),
    ];

    const fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Service => "service",
            Self::Pod => "pod",
            Self::Binding => "binding",
            Self::Pool => "pool",
        }
    }

    async fn decide(self, context: &Context, call: &mut Call) -> Result<(), Refusal> {
        match (self, call.kind.kind.as_str(), call.operation.as_str()) {
            (Self::Node, "Node", _) if context.options.node_mode == Mode::Observe => Ok(()),
            (Self::Service, "Service", _) if context.options.service_mode == Mode::Observe => Ok(()),
            (Self::Node, "Node", "CREATE") => node::admit(context, call).await,
            (Self::Service, "Service", "CREATE" | "UPDATE") => service::admit(context, call).await,
            (Self::Pod, "Pod", "CREATE") => pod::admit(context, call).await,
            (Self::Binding, "Binding", "CREATE") => pod::bind(context, call).await,
            (Self::Pool, _, "CREATE" | "UPDATE") => pools::validate(context, call),
            (_, kind, operation) => Err(Reason::Invalid.because(format!(
                "the {} hook does not handle {operation:?} of {kind:?}; restore the webhook configuration from the chart",
                self.name()
            ))),
        }
    }
}

pub fn router(context: Arc<Context>) -> Router {
    let add = |router: Router<Arc<Context>>, (path, hook)| {
        router.route(path, post(move |State(context), request| serve(hook, context, request)))
    };
    Hook::ROUTES.into_iter().fold(Router::new(), add).with_state(context)
}

async fn serve(hook: Hook, context: Arc<Context>, request: Request) -> Response {
    let mut response = answer(hook, context.clone(), request).await;
    // Readiness steers only new connections, and the API server would go on reusing this one.
    if context.unready_because().is_some() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// The time that we may take. It ends before the API server's, so that our reason is heard.
fn time_allowed(uri: &Uri) -> Duration {
    let given =
        uri.query().into_iter().flat_map(|query| query.split('&')).find_map(|pair| pair.strip_prefix("timeout="));
    let timeout =
        given.and_then(|text| humantime::parse_duration(text).ok()).unwrap_or(DEFAULT_TIMEOUT).min(LONGEST_TIMEOUT);
    // The API server rounds its remaining time up to whole seconds.
    timeout.saturating_sub(Duration::from_millis(1500)).max(timeout / 2)
}

async fn receive(request: Request, deadline: Instant) -> Result<Call, (StatusCode, String)> {
    let too_large =
        || (StatusCode::PAYLOAD_TOO_LARGE, format!("the request is over the limit of {} MiB\n", MOST_BYTES >> 20));
    let declared = request.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if declared.is_some_and(|length| length > MOST_BYTES) {
        return Err(too_large());
    }
    let read = async {
        let is_large = declared.is_none_or(|length| length > USUAL_BYTES);
        let _turn = if is_large { LARGE_BODIES.acquire().await.ok() } else { None };
        to_bytes(request.into_body(), MOST_BYTES).await
    };
    let body = timeout_at(deadline, read).await;
    let body = body.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the request's body came too slowly\n".into()))?;
    Call::decode(&body.map_err(|_| too_large())?).map_err(|problem| (StatusCode::BAD_REQUEST, problem + "\n"))
}

async fn answer(hook: Hook, context: Arc<Context>, request: Request) -> Response {
    let (began, allowed) = (Instant::now(), time_allowed(request.uri()));
    let mut call = match receive(request, began + allowed).await {
        Ok(call) => call,
        Err((status, problem)) => {
            tracing::info!(hook = hook.name(), problem = problem.trim_end(), "bad request");
            context.metrics.refused(hook.name(), Reason::Invalid);
            return (status, problem).into_response();
        }
    };
    let received = call.object.clone();
    let late = |_| {
        Err(Reason::Unavailable
            .because(format!("the API server did not confirm the address within {allowed:?}; try again")))
    };
    let decision = timeout_at(began + allowed, hook.decide(&context, &mut call)).await.unwrap_or_else(late);

    let outcome = match decision {
        Ok(()) => Outcome::Admit,
        Err(refusal) => {
            // A kubelet sends a create at every start, and that is no refusal.
            if (hook, refusal.reason) != (Hook::Node, Reason::AlreadyExists) {
                tracing::info!(hook = hook.name(), object = call.path(), reason = %refusal.reason, why = refusal.message, "refused");
                context.metrics.refused(hook.name(), refusal.reason);
            }
            match hook {
                Hook::Node => node::without_block(&mut call, refusal),
                _ if refusal.reason == Reason::Unavailable => Outcome::Fail(refusal),
                _ => Outcome::Deny(refusal),
            }
        }
    };
    context.metrics.answered(hook.name(), began.elapsed());
    match outcome {
        Outcome::Admit => Json(call.admit(&received)).into_response(),
        Outcome::Deny(refusal) => Json(call.deny(&refusal)).into_response(),
        Outcome::Fail(refusal) => {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("{}: {refusal}", refusal.reason)).into_response()
        }
    }
}
