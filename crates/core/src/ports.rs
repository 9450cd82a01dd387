//! The ports that an owner listens on.

use std::{fmt, str::FromStr};

const PROTOCOLS: [&str; 3] = ["TCP", "UDP", "SCTP"];
const PER_PROTOCOL: u32 = 1 << 16;
/// A set with more runs than this stands for every port, which can only find a clash too many.
const MOST_RUNS: usize = 128;
const EVERY: (u32, u32) = (0, 3 * PER_PROTOCOL - 1);

/// Sorted runs that neither overlap nor touch. The protocols are numbered one after another.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ports(Vec<(u32, u32)>);

fn number(protocol: &str, port: u16) -> Option<u32> {
    let (place, _) = (0..).zip(PROTOCOLS).find(|(_, known)| *known == protocol)?;
    Some(place * PER_PROTOCOL + u32::from(port))
}

impl Ports {
    /// It passes over a protocol that Kubernetes does not have.
    pub fn new<'a>(ports: impl IntoIterator<Item = (&'a str, u16)>) -> Self {
        Self::of_runs(
            ports.into_iter().filter_map(|(protocol, port)| number(protocol, port)).map(|it| (it, it)).collect(),
        )
    }

    /// For an owner whose ports are not known.
    pub fn all() -> Self {
        Self(vec![EVERY])
    }

    fn of_runs(mut runs: Vec<(u32, u32)>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let is_joined = next.0 <= run.1 + 1;
            if is_joined {
                run.1 = run.1.max(next.1);
            }
            is_joined
        });
        runs.shrink_to_fit();
        if runs.len() > MOST_RUNS { Self::all() } else { Self(runs) }
    }

    pub fn with(&self, other: &Self) -> Self {
        Self::of_runs([&self.0[..], &other.0].concat())
    }

    pub fn includes(&self, other: &Self) -> bool {
        other
            .0
            .iter()
            .all(|(first, last)| self.run_reaching(*first).is_some_and(|run| run.0 <= *first && run.1 >= *last))
    }

    /// The lowest port that both have, as a set of its own.
    pub fn clash_with(&self, other: &Self) -> Option<Self> {
        let lowest = other.0.iter().find_map(|(first, last)| {
            self.run_reaching(*first).filter(|run| run.0 <= *last).map(|run| run.0.max(*first))
        })?;
        Some(Self(vec![(lowest, lowest)]))
    }

    fn run_reaching(&self, port: u32) -> Option<&(u32, u32)> {
        self.0.get(self.0.partition_point(|run| run.1 < port))
    }
}

/// As `TCP/80,UDP/5000-5010`, or `all`.
impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == [EVERY] {
            return f.write_str("all");
        }
        let mut parts = Vec::new();
        for (place, protocol) in (0..).zip(PROTOCOLS) {
            let (lowest, highest) = (place * PER_PROTOCOL, (place + 1) * PER_PROTOCOL - 1);
            for (first, last) in self.0.iter().filter(|run| run.0 <= highest && run.1 >= lowest) {
                let (first, last) = (first.max(&lowest) - lowest, last.min(&highest) - lowest);
                parts.push(if first == last {
                    format!("{protocol}/{first}")
                } else {
                    format!("{protocol}/{first}-{last}")
                });
            }
        }
        f.write_str(&parts.join(","))
    }
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text == "all" {
            return Ok(Self::all());
        }
        let run = |part: &str| {
            let (protocol, ports) = part.split_once('/')?;
            let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
            let run = (number(protocol, first.parse().ok()?)?, number(protocol, last.parse().ok()?)?);
            (run.0 <= run.1).then_some(run)
        };
        let parts = text.split(',').filter(|part| !part.is_empty());
        let runs =
            parts.map(|part| run(part).ok_or_else(|| format!("{part:?} is not a port; write TCP/80 or UDP/5000-5010")));
        runs.collect::<Result<_, _>>().map(Self::of_runs)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::btree_set, prelude::*};

    use super::*;

    fn some_ports() -> impl Strategy<Value = BTreeSet<(usize, u16)>> {
        btree_set((0..3usize, prop_oneof![0..6u16, 65_532..=65_535u16]), 0..12)
    }

    fn of(set: &BTreeSet<(usize, u16)>) -> Ports {
        Ports::new(set.iter().map(|(protocol, port)| (PROTOCOLS[*protocol], *port)))
    }

    proptest! {
        #[test]
        fn runs_behave_as_plain_sets_do(a in some_ports(), b in some_ports()) {
            let lowest = a.intersection(&b).next().map(|port| of(&[*port].into()));
            prop_assert_eq!(of(&a).clash_with(&of(&b)), lowest);
            prop_assert_eq!(of(&a).includes(&of(&b)), a.is_superset(&b));
            prop_assert_eq!(of(&a).with(&of(&b)), of(&(&a | &b)));
            prop_assert_eq!(of(&a).to_string().parse(), Ok(of(&a)));
        }

        #[test]
        fn any_text_is_read_or_refused(text in "(TCP|UDP|all|[0-9]{1,6}|[/,-]|.){0,12}") {
            if let Ok(ports) = text.parse::<Ports>() {
                prop_assert_eq!(ports.to_string().parse(), Ok(ports));
            }
        }
    }

    #[test]
    fn a_long_range_is_one_run_and_too_many_runs_are_every_port() {
        assert_eq!(Ports::new((5000..=6000).map(|port| ("UDP", port))).to_string(), "UDP/5000-6000");
        assert_eq!(Ports::new((1..=200).map(|port| ("TCP", port * 2))), Ports::all());
    }
}
