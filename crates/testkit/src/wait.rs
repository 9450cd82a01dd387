//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout_at};

/// Long enough for a busy machine: only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_mins(2);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// Repeats `check` until it succeeds. After two minutes, fails with the last error that it gave.
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    eventually_within(PATIENCE, what, check).await
}

/// [`eventually`] with a limit of the caller's choice.
pub async fn eventually_within<T>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    let mut last = anyhow!("the first check never finished");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) if error.is::<Hopeless>() => {
                return Err(error.context(format!("stopped waiting until {what}")));
            }
            Ok(Err(error)) => last = error,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Err(last.context(format!("waited {limit:?} until {what}; last seen")))
}

/// An error that no further waiting can mend.
#[derive(Debug)]
pub(crate) struct Hopeless(pub String);

impl std::fmt::Display for Hopeless {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Hopeless {}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn giving_up_reports_the_last_state_seen() {
        let never = async || Err::<(), _>(anyhow!("3 claims"));
        let error = eventually_within(Duration::from_millis(200), "none is left", never).await;
        assert_eq!(format!("{:#}", error.unwrap_err()), "waited 200ms until none is left; last seen: 3 claims");
    }
}
