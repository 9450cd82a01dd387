//! What holds for any text that is read as a range, an address, an owner or a policy.

use std::net::IpAddr;

use cadastre_fuzzing::{ip, mutated, name, range, spelled_ip};
use proptest::{prelude::*, sample::select};

use crate::{Address, Kind, Owner, Policy, Range, RangeError};

fn range_text() -> impl Strategy<Value = String> {
    prop_oneof![1 => range().prop_map(|range| range.text), 6 => mutated(range().prop_map(|range| range.text)), 1 => ".*"]
}

fn address() -> impl Strategy<Value = Address> {
    (ip(), any::<Option<u8>>()).prop_map(|(ip, prefix_len)| {
        let single = Range::from(ip);
        prefix_len.map_or(ip.into(), |length| {
            Address::new(single.family, single.first, length % (single.family.bits() + 1), true)
        })
    })
}

fn owner() -> impl Strategy<Value = (Kind, String, String, String)> {
    (select(&Kind::ALL[..]), name(), name()).prop_map(|(kind, namespace, name)| {
        let text = if kind == Kind::Node { format!("node/{name}") } else { format!("{kind}/{namespace}/{name}") };
        (kind, namespace, name, text)
    })
}

/// The addresses that the standard library finds in the text.
fn ips_in(text: &str) -> Vec<IpAddr> {
    text.split(['-', '~', '\u{2013}', '/']).filter_map(|part| part.trim().parse().ok()).collect()
}

fn assert_names_its_input(error: &RangeError, input: &str) {
    let message = error.to_string();
    match error {
        RangeError::NotAnAddress(text)
        | RangeError::LeadingZero(text)
        | RangeError::Mapped(text)
        | RangeError::NotOneAddress(text)
        | RangeError::PrefixLength { text, .. }
        | RangeError::HostBits { text, .. } => {
            assert!(input.contains(text) && message.contains(&format!("{text:?}")), "{message}");
            assert!(!text.is_empty() || input.trim().is_empty(), "{message}");
        }
        RangeError::Backwards { first, last } | RangeError::MixedFamilies { first, last } => {
            assert_eq!(ips_in(input), [*first, *last]);
            assert!(message.contains(&format!("{first}-{last}")), "{message}");
        }
    }
    // What the message tells the user to write must itself be accepted.
    match error {
        RangeError::HostBits { network, host, .. } => assert!(network.parse::<Range>().unwrap().contains(*host)),
        RangeError::Backwards { first, last } => assert!(format!("{last}-{first}").parse::<Range>().is_ok()),
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn every_spelling_of_a_range_is_read_as_it_was_meant(written in range()) {
        let range: Range = written.text.parse()?;
        prop_assert_eq!((range.first_ip(), range.last_ip()), (written.first, written.last));
    }

    #[test]
    fn a_range_is_read_back_as_it_is_shown_or_refused_by_name(text in range_text()) {
        match text.parse::<Range>() {
            Ok(range) => {
                prop_assert_eq!(range.to_string().parse(), Ok(range));
                prop_assert_eq!(ips_in(&text)[0], range.first_ip());
            }
            Err(error) => assert_names_its_input(&error, &text),
        }
    }

    #[test]
    fn the_cidrs_of_a_range_make_up_exactly_that_range(written in range()) {
        let range: Range = written.text.parse()?;
        let parts: Vec<Range> =
            range.cidrs().iter().map(|cidr| Range::between(cidr.network(), cidr.broadcast()).unwrap()).collect();
        prop_assert_eq!((parts[0].first, parts[parts.len() - 1].last), range.numbers());
        prop_assert!(parts.windows(2).all(|pair| pair[0].last + 1 == pair[1].first), "{parts:?}");
    }

    #[test]
    fn what_a_person_may_write_means_the_same_on_a_stored_object(text in range_text()) {
        match text.parse::<Address>() {
            Ok(address) => {
                prop_assert_eq!(Ok(address.range()), text.parse());
                prop_assert!(Address::as_stored(&text).is_none_or(|stored| stored == address));
                prop_assert_eq!(Address::as_stored(&address.to_string()), Some(address));
            }
            Err(error) => assert_names_its_input(&error, &text),
        }
    }

    #[test]
    fn whatever_is_found_on_a_stored_object_can_be_claimed(text in range_text()) {
        if let Some(address) = Address::as_stored(&text) {
            prop_assert_eq!(address.to_string().parse(), Ok(address));
            prop_assert_eq!(Address::from_object_name(&address.object_name()), Some(address));
        }
    }

    #[test]
    fn sloppy_spellings_of_a_stored_address_are_that_address((ip, text) in spelled_ip(), width in 1..5usize) {
        let mut spellings = vec![text];
        if let IpAddr::V4(ip) = ip {
            spellings.extend([format!("::ffff:{ip}"), ip.octets().map(|octet| format!("{octet:0width$}")).join(".")]);
        }
        for text in spellings {
            prop_assert_eq!(Address::as_stored(&text), Some(ip.into()), "{}", text);
        }
    }

    /// The API server refuses a second claim only because it has the first one's name.
    #[test]
    fn an_address_has_one_object_name_and_a_name_one_address(
        address in address(), text in mutated(address().prop_map(Address::object_name)),
    ) {
        let name = address.object_name();
        prop_assert!(format!("node/{name}").parse::<Owner>().is_ok(), "{name} is not an object's name");
        prop_assert_eq!(Address::from_object_name(&name), Some(address));
        prop_assert!(Address::from_object_name(&text).is_none_or(|other| other.object_name() == text));
    }

    #[test]
    fn an_owner_is_read_as_it_was_meant((kind, namespace, name, text) in owner()) {
        let owner: Owner = text.parse()?;
        let namespace = (kind != Kind::Node).then_some(namespace.as_str());
        prop_assert_eq!((owner.kind(), owner.namespace(), owner.name()), (kind, namespace, name.as_str()));
    }

    /// Its parts go into the paths of requests to the API server.
    #[test]
    fn an_owner_is_plain_or_refused_by_name(text in mutated(owner().prop_map(|(.., text)| text))) {
        match text.parse::<Owner>() {
            Ok(owner) => {
                prop_assert_eq!(owner.to_string(), text.trim());
                for part in owner.namespace().into_iter().chain([owner.name()]) {
                    let is_plain = part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
                    prop_assert!(is_plain && (1..=253).contains(&part.len()) && !part.starts_with('.'), "{part:?}");
                }
            }
            Err(error) => prop_assert!(error.to_string().contains(&format!("{text:?}")), "{error}"),
        }
    }

    #[test]
    fn a_policy_is_never_guessed(text in mutated("OnDelete|WithWorkload|Never|never")) {
        match text.parse::<Policy>() {
            Ok(policy) => prop_assert_eq!(policy.to_string().to_lowercase(), text.trim().to_lowercase()),
            Err(error) => prop_assert!(error.contains(&format!("{text:?}")), "{error}"),
        }
    }
}
