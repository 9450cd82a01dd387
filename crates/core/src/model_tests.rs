//! Compares the space and the search with a model that looks at every address.

use proptest::prelude::*;

use crate::{Address, Family, Range, RangeSet, Source, Space};

/// The model's whole world is this many addresses.
const WORLD: u128 = 64;

#[derive(Clone, Debug)]
enum Step {
    Allocate { host_bits: u8 },
    Take { offset: u128, host_bits: u8 },
    Release { which: usize },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..4u8).prop_map(|host_bits| Step::Allocate { host_bits }),
        1 => (0..WORLD, 0..5u8).prop_map(|(offset, host_bits)| Step::Take { offset, host_bits }),
        2 => any::<usize>().prop_map(|which| Step::Release { which }),
    ]
}

/// Both ends of both families, where arithmetic would overflow.
fn world() -> impl Strategy<Value = (Family, u128)> {
    prop::sample::select(
        Family::BOTH
            .iter()
            .flat_map(|family| [(*family, 0), (*family, family.host_mask(0) - (WORLD - 1))])
            .collect::<Vec<_>>(),
    )
}

fn spans() -> impl Strategy<Value = Vec<(u128, u128)>> {
    prop::collection::vec((0..WORLD, 0..WORLD).prop_map(|(a, b)| (a.min(b), a.max(b))), 0..4)
}

proptest! {
    #[test]
    fn the_search_agrees_with_a_naive_model((family, base) in world(), ranges in spans(), excluded in spans(), steps in prop::collection::vec(step(), 0..80)) {
        let set = |spans: &[(u128, u128)]| -> RangeSet { spans.iter().map(|(a, b)| Range { family, first: base + a, last: base + b }).collect() };
        let excluded: Vec<_> = excluded.iter().map(|(a, b)| (*a, (*b).min(a + 5))).collect();
        let usable = set(&ranges).without(&set(&excluded));
        let listed = |spans: &[(u128, u128)], offset| spans.iter().any(|(a, b)| (*a..=*b).contains(&offset));
        let allowed = |number: u128| listed(&ranges, number - base) && !listed(&excluded, number - base);
        let unit = |offset: u128, host_bits: u8| Address::new(family, base + offset, family.bits() - host_bits, host_bits > 0);

        let mut space = Space::<()>::default();
        let (mut taken, mut freed, mut cursor) = (Vec::<Address>::new(), Vec::<Address>::new(), None);
        for step in steps {
            match step {
                Step::Allocate { host_bits } => {
                    let source = Source::new(None, family, (host_bits > 0).then(|| family.bits() - host_bits), &usable);
                    let all: Vec<Address> = (0..WORLD).step_by(1 << host_bits).map(|offset| unit(offset, host_bits))
                        .filter(|unit| (unit.range().first..=unit.range().last).all(allowed)).collect();
                    let clear_of = |others: &[Address], unit: &Address| !others.iter().any(|other| other.range().overlaps(*unit));
                    let free: Vec<Address> = all.iter().copied().filter(|unit| clear_of(&taken, unit)).collect();
                    let usage = source.usage(&space);
                    prop_assert_eq!((usage.capacity, usage.free, usage.used), (all.len() as u128, free.len() as u128, (all.len() - free.len()) as u128));

                    let picked = source.next_free(&space, cursor, None, &[]);
                    prop_assert_eq!(picked.is_some(), !free.is_empty());
                    if let Some(picked) = picked {
                        prop_assert!(free.contains(&picked));
                        prop_assert!(clear_of(&freed, &picked) || !free.iter().any(|unit| clear_of(&freed, unit)), "reused {picked} too soon");
                        space.occupy(picked);
                        taken.push(picked);
                        cursor = Some(picked);
                    }
                }
                Step::Take { offset, host_bits } => {
                    let wanted = unit(offset, host_bits);
                    let mut expected: Vec<Address> = taken.iter().copied().filter(|other| other.range().overlaps(wanted)).collect();
                    expected.sort();
                    prop_assert_eq!(space.overlapping(wanted).map(|(address, ())| address).collect::<Vec<_>>(), expected);
                    space.occupy(wanted);
                    if !taken.contains(&wanted) {
                        taken.push(wanted);
                    }
                }
                Step::Release { which } if !taken.is_empty() => {
                    let address = taken.remove(which % taken.len());
                    prop_assert_eq!((space.release(address), space.release(address)), (Some(()), None));
                    freed.push(address);
                }
                Step::Release { .. } => {}
            }
        }
    }

    #[test]
    fn a_range_survives_being_written_and_read((family, base) in world(), a in 0..WORLD, b in 0..WORLD) {
        let range = Range { family, first: base + a.min(b), last: base + a.max(b) };
        prop_assert_eq!(range.to_string().parse::<Range>(), Ok(range));
        let rebuilt: RangeSet = range.cidrs().iter().map(|cidr| cidr.to_string().parse::<Range>().unwrap()).collect();
        prop_assert_eq!(rebuilt, RangeSet::from_iter([range]));
    }

    #[test]
    fn whatever_text_is_read_as_an_address_is_named_consistently(text in "[0-9a-fA-F:./~ -]{0,48}|[0-9]{1,3}(\\.[0-9]{1,3}){3}(/[0-9]{1,3})?|\\PC{0,20}") {
        for address in [text.parse().ok(), Address::as_stored(&text), Address::from_object_name(&text)].into_iter().flatten() {
            prop_assert_eq!(Address::from_object_name(&address.object_name()), Some(address));
        }
    }
}

#[test]
fn when_only_freed_addresses_are_left_the_oldest_goes_first() {
    let usable = RangeSet::from_iter(["10.0.0.0/30".parse::<Range>().unwrap()]);
    let source = Source::new(None, Family::V4, None, &usable);
    let order = ["10.0.0.2", "10.0.0.0", "10.0.0.3", "10.0.0.1"].map(|text| text.parse::<Address>().unwrap());
    let mut space = Space::<()>::default();
    for address in order {
        space.occupy(address);
        space.release(address);
    }
    for expected in order {
        assert_eq!(source.next_free(&space, None, None, &[]), Some(expected));
        space.occupy(expected);
    }
}
