//! When an owner whose use is confined to its pools counts as a holder.

use std::sync::Arc;

use cadastre_core::{Claim, Handout, Layout, Live, Origin, Owner, PoolKind, Share, Sharing};

use super::Index;
use crate::fixture::{KEY, NAMESPACE, Toy, at, ranges, stored};

const IT: &str = "192.0.2.1";

#[derive(Clone, Copy, Debug)]
enum Event {
    Came(&'static str),
    Went(&'static str),
    PoolCame,
    PoolWent,
    /// The first is the claim's owner.
    Listed(&'static [&'static str]),
    Freed,
}

fn owner(name: &str) -> Owner {
    let kind = PoolKind::ALL.into_iter().find(|kind| kind.is_confined_to_pools()).unwrap();
    Owner::new(kind.owner_kind(), NAMESPACE, name).in_use(kind)
}

fn listing(names: &[&str]) -> Claim {
    let share = |name: &&str| Share { owner: owner(name), ports: "TCP/80".parse().unwrap(), handout: Handout::AtRest };
    let sharing = Sharing { key: KEY.into(), shares: names.iter().map(share).collect() };
    Claim { sharing: Some(sharing.into()), ..Claim::new(at(IT), Some(owner(names[0])), Origin::Assigned) }
}

/// `None` if the index has no slot for the address.
fn holders_after(events: &[Event]) -> Option<String> {
    let mut index = Index::<Toy>::default();
    for (revision, event) in (1..).zip(events) {
        match *event {
            Event::Came(name) => {
                index.set_live(&owner(name), Some(&Arc::new(Live::new(owner(name), "1", vec![at(IT)]))));
            }
            Event::Went(name) => index.set_live(&owner(name), None),
            Event::PoolCame => {
                let mut layout = Layout::default();
                layout.confines = ranges(IT);
                index.set_layout(layout);
            }
            Event::PoolWent => index.set_layout(Layout::default()),
            Event::Listed(names) => index.watch_claim(at(IT), revision, Some(&stored(listing(names), revision))),
            Event::Freed => index.watch_claim(at(IT), revision, None),
        }
    }
    let mut names: Vec<_> = index.space().get(at(IT))?.holders().iter().map(|holder| holder.owner.name()).collect();
    names.sort_unstable();
    Some(names.join(" "))
}

#[tokio::test]
async fn it_holds_an_address_that_is_in_a_pool_or_whose_claim_lists_it_in_any_order_of_events() {
    use Event::{Came, Freed, Listed, PoolCame, PoolWent, Went};
    let (a, b, both) = (Came("a"), Came("b"), Listed(&["a", "b"]));
    for (events, expected) in [
        (&[a][..], None),
        (&[PoolCame, a], Some("a")),
        (&[a, b, PoolCame], Some("a b")),
        (&[a, PoolCame, PoolWent], None),
        (&[a, PoolCame, Went("a")], None),
        (&[a, b, Listed(&["a"])], Some("a")),
        (&[a, b, both], Some("a b")),
        (&[both, a, b], Some("a b")),
        (&[both, a, b, Went("b")], Some("a")),
        (&[both, a, b, Listed(&["b"])], Some("b")),
        (&[both, a, b, Freed], None),
        (&[PoolCame, a, b, Listed(&["a"]), PoolWent], Some("a")),
        (&[PoolCame, both, a, b, Freed], Some("a b")),
    ] {
        assert_eq!(holders_after(events).as_deref(), expected, "{events:?}");
    }
}
