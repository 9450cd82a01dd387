//! Changing one drawn prefix, only if it is still as the survey showed it.

use http::{Method, StatusCode};
use serde_json::json;

use crate::{
    client::{Failure, NetBox, Request},
    record::{Record, Table},
    trouble::Reason,
};

/// Each of these returns whether it was done. If not, the next survey shows why.
pub async fn mark(netbox: &NetBox, seen: &Record, description: &str) -> Result<bool, Failure> {
    let request = Request::new(Method::PATCH, path(seen)).with_body(json!({"description": description}));
    change(netbox, seen, async || Some(request)).await
}

/// `is_safe` is asked after the prefix has been read, so whatever it did not see makes the deletion fail.
pub async fn delete_if(netbox: &NetBox, seen: &Record, is_safe: impl AsyncFnOnce() -> bool) -> Result<bool, Failure> {
    change(netbox, seen, async || is_safe().await.then(|| Request::new(Method::DELETE, path(seen)))).await
}

fn path(record: &Record) -> String {
    format!("{}{}/", Table::Prefixes.path(), record.id)
}

async fn change(
    netbox: &NetBox,
    seen: &Record,
    decide: impl AsyncFnOnce() -> Option<Request>,
) -> Result<bool, Failure> {
    let attempt = async {
        let reply = netbox.send(Request::new(Method::GET, path(seen))).await?;
        if reply.record(Table::Prefixes)? != *seen {
            return Ok(false);
        }
        let Some(request) = decide().await else { return Ok(false) };
        if reply.etag.is_none() {
            let why = "NetBox's answer has no ETag, without which a drawn prefix cannot be changed safely; check NetBox's version, and that no proxy removes that header";
            return Err(Failure::before_sending(Reason::Failing.because(why.to_owned())));
        }
        netbox.send(request.if_match(reply.etag)).await.map(|_| true)
    };
    let failure: Failure = match attempt.await {
        Ok(is_done) => return Ok(is_done),
        Err(failure) => failure,
    };
    // NetBox says 403 for a prefix that another copy deletes at the same moment.
    let is_gone = async || {
        netbox.send(Request::new(Method::GET, path(seen))).await.is_err_and(|now| now.is(StatusCode::NOT_FOUND))
    };
    let has_changed = failure.is(StatusCode::NOT_FOUND) || failure.is(StatusCode::PRECONDITION_FAILED);
    if has_changed || failure.is(StatusCode::FORBIDDEN) && is_gone().await { Ok(false) } else { Err(failure) }
}
