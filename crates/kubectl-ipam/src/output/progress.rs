//! Signs of life on standard error, when that is a terminal.

use std::time::Duration;

use futures::StreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work that ends sooner shows nothing.
const QUIET_FOR: Duration = Duration::from_millis(500);
/// Few enough requests at once not to crowd admission.
const CONCURRENCY: usize = 16;

fn styled(bar: ProgressBar, template: &str, message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    bar.with_style(style.tick_chars("|/-\\ ").progress_chars("#."))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}

pub async fn with_spinner<T>(message: &'static str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(result) = tokio::time::timeout(QUIET_FOR, &mut work).await {
        return result;
    }
    let spinner = styled(ProgressBar::new_spinner(), "{spinner} {msg} ({elapsed})", message);
    spinner.enable_steady_tick(Duration::from_millis(120));
    work.await
}

/// Runs the jobs a few at a time, under a bar, and returns their results in order.
pub async fn with_counter<F: Future>(message: &'static str, jobs: impl ExactSizeIterator<Item = F>) -> Vec<F::Output> {
    let bar = styled(ProgressBar::new(jobs.len() as u64), "{msg} [{bar:30}] {pos}/{len}, {eta} left", message);
    futures::stream::iter(jobs).buffered(CONCURRENCY).inspect(|_| bar.inc(1)).collect().await
}
