//! The log on standard error, and the audit lines on standard output.
//!
//! A thread of its own writes each, so a reader that is slow or gone never holds up admission. Once a stream's buffer
//! is full its further lines are dropped, and counted.

use std::io::{IsTerminal, Write};

use cadastre_core::{Claim, Layout};
use cadastre_ledger::{Action, Subscriber};
use serde_json::json;
use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

use crate::options::LogFormat;

const BUFFERED_LINES: usize = 16 * 1024;

/// It writes one JSON line for each change of an address's holder, whatever the log level.
pub struct Output {
    audit: NonBlocking,
    dropped_log_lines: ErrorCounter,
}

impl Output {
    /// Dropping the guards writes out what is buffered.
    pub fn start(format: LogFormat) -> (Self, [WorkerGuard; 2]) {
        let buffered = || NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LINES);
        let ((audit, audit_guard), (log, log_guard)) =
            (buffered().finish(std::io::stdout()), buffered().finish(std::io::stderr()));
        let dropped_log_lines = log.error_counter();
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
        // The client logs every request that fails, which is each try of each watch while the API server is away. Our own
        // lines say what failed, once.
        let filter = filter.add_directive("kube_client::client::builder=off".parse().unwrap_or_default());
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(log);
        match format {
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
            LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        }
        (Self { audit, dropped_log_lines }, [audit_guard, log_guard])
    }

    pub fn dropped_lines(&self) -> [(&'static str, usize); 2] {
        [("audit", self.audit.error_counter().dropped_lines()), ("log", self.dropped_log_lines.dropped_lines())]
    }
}

impl Subscriber for Output {
    fn committed(&self, action: Action, claim: &Claim, _: &Layout) {
        if action == Action::Update {
            return;
        }
        let line = json!({
            "audit": action.as_str(),
            "time": jiff::Timestamp::now().to_string(),
            "address": claim.address.to_string(),
            "pool": claim.pool,
            "owner": claim.owner.as_ref().map(ToString::to_string),
            "requester": claim.requester.as_deref().unwrap_or("cadastre"),
        });
        self.audit.clone().write_all(format!("{line}\n").as_bytes()).ok();
    }
}
