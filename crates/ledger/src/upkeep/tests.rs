//! Upkeep as it runs: when it frees, and what it does while it cannot read.

use std::time::Duration;

use cadastre_core::{Origin, Policy, Tenure};
use tokio::time::sleep;

use super::{adopt_all, keep_up};
use crate::{
    StoreError,
    fixture::{ClaimBuilder, Fate, LINES_LOGGED, World, claim, during, live, workload, world},
};

/// The whole seconds between one call of this name and the next.
fn pauses(world: &World, call: &str) -> Vec<u64> {
    let times: Vec<_> = world.state().calls.iter().filter(|(name, _)| *name == call).map(|(_, at)| *at).collect();
    times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_rejected_create_keeps_its_claim_for_the_grace_and_no_longer() {
    let world = world().claim(claim("10.0.0.1").requested());
    during(keep_up(&world.ledger), async {
        sleep(Duration::from_secs(89)).await;
        assert_eq!((world.holdings().as_str(), world.calls()), ("10.0.0.1 for a", vec![]));
        sleep(Duration::from_secs(2)).await;
        assert_eq!(world.holdings(), "");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_was_renewed_behind_the_watch_is_not_freed() {
    let world = world().claim(claim("10.0.0.1")).stuck_watch().unseen_claim(claim("10.0.0.1").requested());
    during(keep_up(&world.ledger), sleep(Duration::from_mins(1))).await;
    assert_eq!(world.calls(), ["read owner", "write", "read claim"]);
    assert_eq!(world.holdings(), "10.0.0.1 for a");
}

#[tokio::test(start_paused = true)]
async fn what_cannot_be_read_keeps_its_claim_and_is_asked_for_ever_more_rarely() {
    let member = || claim("10.0.0.1").held().under(Policy::WithWorkload).in_workload(workload(false));
    let (silence, refusal) = (|| StoreError::Uncertain("timeout".into()), || StoreError::Refused("forbidden".into()));
    for (call, claim, error, longest) in [
        ("read owner", claim("10.0.0.1"), silence(), 25),
        ("read owner", claim("10.0.0.1"), refusal(), 300),
        ("read scale", member(), silence(), 25),
        ("read scale", member(), refusal(), 300),
    ] {
        let label = format!("{call}: {error}");
        let world = world().claim(claim).with(|state| state.read_error = Some(error));
        LINES_LOGGED.set(0);
        during(keep_up(&world.ledger), async {
            sleep(Duration::from_mins(20)).await;
            let pauses = pauses(&world, call);
            assert!(pauses.is_sorted() && pauses[0] < 5 && pauses.last() == Some(&longest), "{label}: {pauses:?}");
            assert_eq!((world.holdings().as_str(), LINES_LOGGED.get()), ("10.0.0.1 for a", 1), "{label}");

            world.state().read_error = None;
            sleep(Duration::from_secs(longest + 1)).await;
            assert_eq!(world.holdings(), "", "{label}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn rebuilding_claims_each_live_address_and_replaces_no_claim() {
    let unclaimed = || world().live(live("a", "10.0.0.1"));
    for (label, world, expected) in [
        ("no claim", unclaimed(), "10.0.0.1 for a"),
        ("the store is slow to answer", unclaimed().fates(&[Fate::Dropped, Fate::ReplyLost]), "10.0.0.1 for a"),
        ("the store refuses", unclaimed().fates(&[Fate::Refused]), ""),
        ("another's claim", unclaimed().claim(claim("10.0.0.1").of("b")), "10.0.0.1 for b"),
        ("another's unseen claim", unclaimed().unseen_claim(claim("10.0.0.1").of("b")), "10.0.0.1 for b"),
    ] {
        adopt_all(&world.ledger).await;
        assert_eq!(world.holdings(), expected, "{label}");
    }
    let world = unclaimed();
    adopt_all(&world.ledger).await;
    let adopted = world.stored_claim("10.0.0.1").unwrap();
    assert_eq!(
        (adopted.origin, adopted.tenure, adopted.pool),
        (Origin::Adopted, Tenure::Confirmed, Some("main".into()))
    );
}
