//! Follows a chain of owners by reading each of them.

use cadastre_core::{ChainEnd, Controller, Lineage};

use crate::store::{Store, StoreError};

/// Real chains have at most four links. A tenant can make one of any length, or a ring.
const LONGEST_CHAIN: usize = 8;

pub async fn trace<S: Store + ?Sized>(store: &S, controller: &Controller) -> Lineage {
    let (mut confirmed, mut next) = (Vec::new(), controller.clone());
    let end = loop {
        let link = match store.read_link(&next.workload).await {
            Ok(Some(link)) if link.uid == next.uid => link,
            Ok(Some(_)) => break ChainEnd::Contradicted,
            Ok(None) => break ChainEnd::Gone,
            Err(StoreError::Refused(_)) => break ChainEnd::Forbidden,
            Err(error) => break ChainEnd::Failed(format!("{} cannot be read: {error}", next.workload)),
        };
        confirmed.push(next.workload);
        let is_new = |above: &Controller| !confirmed.iter().any(|below| above.workload.is(below));
        match link.controller.filter(|above| confirmed.len() < LONGEST_CHAIN && is_new(above)) {
            Some(above) => next = above,
            None => break ChainEnd::Top,
        }
    };
    Lineage { controller: controller.clone(), confirmed, end }
}

#[cfg(test)]
mod tests {
    use cadastre_core::{Link, Workload};

    use super::*;
    use crate::fixture::{World, controller, world};

    /// The names that are confirmed from `a` upwards, and why no more are.
    async fn traced(world: &World) -> String {
        let Lineage { confirmed, end, .. } = trace(world.ledger.store(), &controller("a")).await;
        format!("{} {end:?}", confirmed.iter().map(|link| link.name.as_str()).collect::<String>())
    }

    #[tokio::test]
    async fn a_chain_is_followed_as_far_as_reads_confirm_it_and_no_ring_or_length_keeps_it_going() {
        let failing = |error| world().chain("a b").with(|state| state.read_error = Some(error));
        let relinked = |name, link: Option<Link>| {
            world().chain("a b c").with(|state| {
                state.links.remove(&controller(name).workload);
                state.links.extend(link.map(|link| (controller(name).workload, link)));
            })
        };
        let replaced = || Some(Link { uid: "another".into(), controller: None });
        let newer = Workload { api_version: "toy/v2".into(), ..controller("a").workload };
        let back_under_another_version =
            Link { uid: controller("c").uid, controller: Some(Controller { workload: newer, ..controller("a") }) };
        for (label, world, expected, reads) in [
            ("alone", world().chain("a"), "a Top", 1),
            ("three links", world().chain("a b c"), "abc Top", 3),
            ("its own owner", world().chain("a a"), "a Top", 1),
            ("a ring", world().chain("a b c a"), "abc Top", 3),
            ("a ring higher up", world().chain("a b c b"), "abc Top", 3),
            ("a ring through another API version", relinked("c", Some(back_under_another_version)), "abc Top", 3),
            ("too long", world().chain("a b c d e f g h i j"), "abcdefgh Top", LONGEST_CHAIN),
            ("the first is gone", relinked("a", None), " Gone", 1),
            ("the second is gone", relinked("b", None), "a Gone", 2),
            ("the first has another UID", relinked("a", replaced()), " Contradicted", 1),
            ("the last has another UID", relinked("c", replaced()), "ab Contradicted", 3),
            ("no right to read", failing(StoreError::Refused("forbidden".into())), " Forbidden", 1),
        ] {
            assert_eq!((traced(&world).await.as_str(), world.calls().len()), (expected, reads), "{label}");
        }
        let failed = traced(&failing(StoreError::Uncertain("timeout".into()))).await;
        assert!(failed.contains("Failed(\"Fleet team/a cannot be read") && failed.contains("timeout"), "{failed}");
    }
}
