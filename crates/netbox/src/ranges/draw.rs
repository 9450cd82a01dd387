//! Asking NetBox for one more range.
//!
//! NetBox cannot tell a repeated request from a new one. So a copy first writes the draw's number in the pool's
//! status, and only the copy whose write is stored sends the request, once. Its answer is not needed: the prefix has the
//! number in its mark, and the next survey finds it.

use std::time::Duration;

use cadastre_api::{Drawing, NetBoxStatus};
use cadastre_core::{Address, Growth, Range};
use cadastre_uses::growth::why_barren;
use http::{Method, StatusCode};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{pool::Turn, status};
use crate::{
    client::{Failure, Request},
    publish::wanted::status_of_range,
    record::{Record, Table},
    trouble::{MEND_A_REJECTION, Reason, Trouble},
};

const INTERVALS_AFTER_A_REJECTION: u32 = 8;

/// A draw that failed. It is reported until the pool has that range or needs none, and not only while it is being tried.
pub struct Setback {
    pub number: u32,
    retry_at: Instant,
    pub trouble: Trouble,
}

#[derive(Deserialize)]
struct Available {
    prefix: String,
}

fn available_prefixes(parent: &Record) -> String {
    format!("{}{}/available-prefixes/", Table::Prefixes.path(), parent.id)
}

fn full(growth: &Growth) -> Trouble {
    Reason::ParentFull.because(format!(
        "the NetBox prefix {} has no free /{}; free some of it, or add another prefix to growFrom",
        growth.parent, growth.prefix_len
    ))
}

impl<'a> Turn<'a> {
    /// Whether a draw may still be on its way. Clocks that disagree can cost a surplus prefix, which is given back.
    pub(super) fn is_awaiting(&self, drawing: &Drawing) -> bool {
        Timestamp::now().duration_since(drawing.since.0).unsigned_abs() < self.context.options.timeout * 2
    }

    /// The first entry that can give a range. If none can, the troubles say why. `held` is all that the pool has.
    pub(super) async fn choose_parent(&mut self, held: &[Range]) -> Result<Option<(Growth, &'a Record)>, Failure> {
        if self.setback.as_ref().is_some_and(|setback| Instant::now() < setback.retry_at) {
            return Ok(None);
        }
        let mut obstacles = Vec::new();
        for growth in self.passed {
            let Some(Ok(parent)) = self.survey.parents.get(&growth.parent) else { continue };
            if held.iter().filter(|range| growth.parent.contains(**range)).count() >= growth.most_ranges {
                obstacles.push(Reason::MaxRanges.because(format!(
                    "more than {} of it is used, and it has all the {} ranges that it may draw from {}; raise maxRanges",
                    growth.threshold, growth.most_ranges, growth.parent
                )));
                continue;
            }
            if let Some(why) = self
                .context
                .ledger
                .read(|index| why_barren(index.layout(), &index.uses, &self.record.pool, growth.parent))
            {
                obstacles.push(Reason::Overlap.because(format!("{why}; name another prefix in growFrom")));
                continue;
            }
            // NetBox would hand out a range of the cluster's own that it has not been told of.
            if let Some(own) = self.unrecorded.within(growth.parent).next() {
                obstacles.push(Reason::Rejected.because(format!(
                    "the cluster's own range {own} is not recorded in NetBox yet, so nothing is drawn from {}",
                    growth.parent
                )));
                continue;
            }
            // Looking first costs no write while the prefix is full.
            let free: Vec<Available> =
                self.context.netbox.send(Request::new(Method::GET, available_prefixes(parent))).await?.json()?;
            if free
                .iter()
                .filter_map(|free| Address::as_stored(&free.prefix))
                .any(|free| free.prefix_len() <= growth.prefix_len)
            {
                return Ok(Some((*growth, parent)));
            }
            obstacles.push(full(growth));
        }
        self.troubles.extend(obstacles);
        self.setback = None;
        Ok(None)
    }

    pub(super) async fn draw(&mut self, growth: &Growth, parent: &Record, number: u32) -> kube::Result<()> {
        let (context, id) = (self.context, self.record.pool.id.clone());
        let idle = NetBoxStatus { drawing: None, ..status::netbox_part(&self.record) };
        let drawing = NetBoxStatus { drawing: Some(Drawing { number, since: Time(Timestamp::now()) }), ..idle.clone() };
        if !self.store(&drawing).await? {
            return Ok(());
        }
        let body = json!({
            "prefix_length": growth.prefix_len,
            "status": status_of_range(id.kind),
            "description": self.holder().describe(number, None),
        });
        let sent = context.netbox.send(Request::new(Method::POST, available_prefixes(parent)).with_body(body)).await;
        let Err(failure) = sent else {
            tracing::info!(pool = %id, parent = %growth.parent, number, "drew a range");
            return Ok(());
        };
        let (trouble, pause) = match failure.status {
            Some(StatusCode::CONFLICT) => (full(growth), Duration::ZERO),
            Some(StatusCode::BAD_REQUEST) => {
                let why =
                    format!("NetBox will not draw from {} ({}); {MEND_A_REJECTION}", growth.parent, failure.in_words());
                (Reason::Rejected.because(why), context.options.interval * INTERVALS_AFTER_A_REJECTION)
            }
            _ => (failure.trouble, context.options.interval),
        };
        self.setback = Some(Setback { number, retry_at: Instant::now() + pause, trouble });
        self.store(if failure.may_land { &drawing } else { &idle }).await.map(drop)
    }
}
