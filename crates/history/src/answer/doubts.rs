//! Whether an answer is exact, and if not, why.

use std::cmp::Reverse;

use cadastre_core::{Address, ClaimState, PoolKind, UnixTime};

use crate::{Moment, Period, Role, Row, State, store::Coverage};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The history goes back only to this time.
    Before(UnixTime),
    /// It has been written only up to this time.
    After(UnixTime),
    Gap(Period),
    /// These namespaces have lost rows to the limit on size, the last of which ended at this time.
    Cut(Vec<String>, UnixTime),
    /// This holder's tenure began or ended at some time in here.
    Start(String, Moment),
    End(String, Moment),
    /// The address changed hands or state in that very second.
    Change,
    /// An ordinary pod may have had it, and those were not recorded then.
    OrdinaryPods,
}

/// What may be missing from the rows for this period. `namespace` narrows that to one namespace's rows.
pub fn doubts_about(coverage: &Coverage, period: Period, namespace: Option<&str>) -> Vec<Doubt> {
    let mut doubts = Vec::new();
    doubts.extend((period.from < coverage.since).then_some(Doubt::Before(coverage.since)));
    let is_about_it = |name: &str| namespace.is_none_or(|it| it == name) || name == Coverage::OTHER_NAMESPACES;
    let is_cut = |(name, cut): &(&String, &UnixTime)| period.from <= **cut && is_about_it(name);
    let cuts = || coverage.cuts.iter().filter(is_cut);
    let last_cut = cuts().map(|(_, cut)| *cut).max();
    doubts.extend(last_cut.map(|cut| Doubt::Cut(cuts().map(|(name, _)| name.clone()).collect(), cut)));
    doubts.extend(coverage.gaps.iter().filter(|gap| gap.overlaps(period)).copied().map(Doubt::Gap));
    doubts.extend((period.until > coverage.through).then_some(Doubt::After(coverage.through)));
    doubts
}

/// Who had one address at one time.
#[derive(Debug)]
pub struct Verdict<'a> {
    /// All that may have had it or a part of it, the likeliest answer first.
    pub tenures: Vec<&'a Row>,
    pub doubts: Vec<Doubt>,
}

fn doubt_at(row: &Row, time: UnixTime) -> Option<Doubt> {
    let is_within = |moment: &Moment| !moment.is_exact() && moment.earliest() <= time && time <= moment.latest();
    let start = Some(row.from).filter(|from| is_within(from) && time < from.latest());
    let end = row.until.filter(|until| is_within(until) && time > until.earliest());
    let holder = || row.holder.to_string();
    start.map(|from| Doubt::Start(holder(), from)).or(end.map(|until| Doubt::End(holder(), until)))
}

impl<'a> Verdict<'a> {
    pub fn new(tenures: &'a [Row], coverage: &Coverage, address: Address, time: UnixTime) -> Self {
        let is_candidate =
            |row: &&Row| row.address.range().overlaps(address) && row.period().overlaps(Period::at(time));
        let mut tenures: Vec<&Row> = tenures.iter().filter(is_candidate).collect();
        tenures.sort_by_key(|row| {
            let standing = (!row.address.range().contains(address), row.state.as_shown() != ClaimState::InUse);
            let rank = (row.role == Role::Listed, row.role == Role::OrdinaryPod, row.address.range().size());
            (standing, rank, doubt_at(row, time).is_some(), Reverse(row.from.earliest()))
        });

        let mut doubts: Vec<Doubt> = tenures.iter().filter_map(|row| doubt_at(row, time)).collect();
        let ends_now = |row: &Row| row.until.is_some_and(|until| until.earliest() <= time);
        let follows = |old: &Row, new: &Row| {
            !std::ptr::eq(old, new) && old.address == new.address && ends_now(old) && new.from.latest() >= time
        };
        let changes = tenures.iter().any(|old| tenures.iter().any(|new| follows(old, new)));
        doubts.extend(changes.then_some(Doubt::Change));

        // An object that had the address before a gap and after it had it all along. Unless it is one that several
        // Services may have, no one else did.
        let has_pods = coverage.has_pods(Period::at(time));
        let settles_it = |row: &&Row| {
            row.state == State::InUse
                && !matches!(row.role, Role::Listed | Role::For(PoolKind::LoadBalancer))
                && row.address.range().contains(address)
                && (row.address == address || !has_pods)
                && doubt_at(row, time).is_none()
                && (row.until.is_some() || time <= coverage.through)
        };
        if !tenures.iter().any(settles_it) {
            doubts.extend(doubts_about(coverage, Period::at(time), None));
        }
        Self { tenures, doubts }
    }

    /// Whether this tenure surely covers the time, whatever else may be missing.
    pub fn is_certain(row: &Row, coverage: &Coverage, time: UnixTime) -> bool {
        let is_past_the_end = row.until.is_none() && time > coverage.through;
        let is_watched = !coverage.gaps.iter().any(|gap| gap.overlaps(Period::at(time)));
        doubt_at(row, time).is_none() && !is_past_the_end && (is_watched || row.state == State::InUse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{ADDRESS, rows};

    #[test]
    fn an_answer_is_exact_or_says_why_not() {
        let coverage = Coverage {
            since: 100,
            through: 900,
            gaps: vec![Period { from: 400, until: 500 }],
            cuts: [("noisy".into(), 150)].into(),
            ..Coverage::default()
        };
        for (stored, time, expected) in [
            ("a use 200-300", 250, "a:"),
            ("a use 200-300", 350, ":"),
            ("a use 200-300", 450, ": Gap"),
            ("a use 200-600", 450, "a:"),
            ("listed use 200-600", 450, "listed: Gap"),
            ("lb use 200-600", 450, "lb: Gap"),
            ("lb use 200-, listed use 210-", 250, "lb listed:"),
            ("a held 200-600", 450, "a: Gap"),
            ("a use 200-400~500", 450, "a: End Gap"),
            ("a use 200-400~500", 400, "a:"),
            ("a use 200-400~500, b use 420-", 450, "b a: End"),
            ("a use 400~500-", 450, "a: Start Gap"),
            ("a use 200-300, b use 300-", 300, "b a: Change"),
            ("a use 300-300~310, b use 300-300~310", 300, "a b: Change"),
            ("a use 200-300, b use 200-", 250, "a b:"),
            ("a use 200-", 950, "a: After"),
            ("a use 200-", 120, ": Cut"),
            ("a use 200-", 50, ": Before Cut"),
            ("a use 20~100-", 50, "a: Start Before Cut"),
        ] {
            let tenures = rows(stored);
            let verdict = Verdict::new(&tenures, &coverage, ADDRESS.parse().unwrap(), time);
            let names: Vec<_> = verdict.tenures.iter().filter_map(|row| row.holder.rsplit('/').next()).collect();
            let doubts = verdict.doubts.iter().map(|doubt| format!(" {doubt:?}"));
            let doubts: String = doubts.map(|text| text.split('(').next().unwrap().to_owned()).collect();
            assert_eq!(format!("{}:{doubts}", names.join(" ")), expected, "{stored} at {time}");
        }
    }
}
