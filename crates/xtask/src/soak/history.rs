//! The soak's own record of who had which address when, and its comparison with `kubectl ipam history`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::eventually_within;
use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;

use super::checker::{Change, parse};
use super::ending::SLACK;
use super::{Soak, commands};

/// In seconds. The soak and a replica each date an event when they read it, on a busy machine.
const TOLERANCE: i64 = 5;
/// Together they have every address. One question for each keeps the answers small.
const RANGES: [&str; 8] = [
    "10.244.0.0/14",
    "fd00:244::/32",
    "10.96.0.0/16",
    "fd00:96::/112",
    "10.9.0.0/16",
    "fd00:9::/64",
    "192.0.2.0/24",
    "2001:db8::/32",
];
const LEAST_EXACT: usize = 100;

/// In seconds since 1970.
pub fn now() -> i64 {
    Timestamp::now().as_second()
}

/// Both ends belong to it.
#[derive(Clone, Copy, Debug)]
pub struct Period {
    pub from: i64,
    pub until: i64,
}

/// Widens each by the tolerance, and joins those that then touch.
fn widened(mut periods: Vec<Period>) -> Vec<Period> {
    periods.sort_by_key(|period| period.from);
    let mut joined: Vec<Period> = Vec::new();
    for Period { from, until } in periods {
        let (from, until) = (from.saturating_sub(TOLERANCE), until + TOLERANCE);
        match joined.last_mut() {
            Some(last) if from <= last.until => last.until = last.until.max(until),
            _ => joined.push(Period { from, until }),
        }
    }
    joined
}

/// A tenure as the checker saw it in etcd.
#[derive(Debug)]
struct Seen {
    owner: String,
    from: i64,
    /// The history dates a create by this. A busy API server stores the object seconds later.
    born: Option<i64>,
    until: Option<i64>,
}

/// A tenure as the history has it. Each end lies somewhere in a period.
#[derive(Debug)]
struct Told {
    owner: String,
    from: Period,
    until: Option<Period>,
    is_exact: bool,
}

pub fn time(value: &Value) -> Result<i64> {
    Ok(value.as_str().with_context(|| format!("{value} is no time"))?.parse::<Timestamp>()?.as_second())
}

impl Told {
    fn read(item: &Value) -> Result<Self> {
        let inner = |inner: &str, outer: &str| time(&item[if item[inner].is_null() { outer } else { inner }]);
        let until = || anyhow::Ok(Period { from: inner("untilAtEarliest", "until")?, until: time(&item["until"])? });
        Ok(Self {
            owner: item["owner"].as_str().unwrap_or_default().into(),
            from: Period { from: time(&item["from"])?, until: inner("fromAtLatest", "from")? },
            until: (!item["until"].is_null()).then(until).transpose()?,
            is_exact: item["exact"] == true,
        })
    }
}

/// How the record and the history compare, in tenures.
#[derive(Debug, Default, PartialEq, Eq)]
struct Score {
    exact: usize,
    /// The history has them, and says that a time is not exact.
    inexact: usize,
    /// The history lacks them, and says that it has a gap there.
    in_gaps: usize,
}

impl Score {
    fn ensure_enough(&self, seen: usize) -> Result<()> {
        let compared = self.exact + self.inexact + self.in_gaps;
        ensure!(compared == seen, "{compared} of {seen} tenures lie in the ranges that were asked for");
        let least = LEAST_EXACT.max(seen / 2);
        ensure!(
            self.exact >= least,
            "the run proves too little: the history has {} tenures exactly, of at least {least}",
            self.exact
        );
        Ok(())
    }
}

/// When the soak's proxies held a watch up. The history dates such events late, and is documented not to know.
struct Delays(Vec<Period>);

impl Delays {
    /// The times that the history may give to what the checker saw at `time`.
    fn allowed(&self, time: i64) -> Period {
        let delay = self.0.iter().find(|delay| delay.from <= time && time <= delay.until);
        Period { from: time - TOLERANCE, until: (time + TOLERANCE).max(delay.map_or(time, |delay| delay.until)) }
    }

    fn fits(&self, time: Option<i64>, told: Option<Period>) -> bool {
        match (time.map(|time| self.allowed(time)), told) {
            (Some(allowed), Some(told)) => allowed.from <= told.until && told.from <= allowed.until,
            (allowed, told) => allowed.is_none() && told.is_none(),
        }
    }

    fn covers(&self, told: &Told, seen: &Seen) -> bool {
        let lasts = told.until.is_none_or(|end| seen.until.is_some_and(|until| self.allowed(until).from <= end.until));
        told.from.from <= self.allowed(seen.from).until && lasts
    }
}

/// By address and UID. An object that loses an address and gets it back has several tenures.
#[derive(Default)]
pub struct Tenures(BTreeMap<(IpNet, String), Vec<Seen>>);

impl Tenures {
    pub fn note(&mut self, Change { owner, uid, address, is_gain, born, .. }: Change, now: i64) {
        let tenures = self.0.entry((address, uid)).or_insert_with(|| Vec::with_capacity(1));
        if is_gain {
            tenures.push(Seen { owner, from: now, born, until: None });
        } else if let Some(last) = tenures.last_mut() {
            last.until = Some(now);
        }
    }

    /// Fails if the answer for one range has a tenure that was not so, or lacks one outside its gaps.
    fn compare(
        &self,
        range: IpNet,
        answer: &Value,
        delays: &Delays,
        kept: &BTreeSet<IpNet>,
        score: &mut Score,
    ) -> Result<()> {
        let mut told: BTreeMap<(IpNet, String), Vec<Told>> = BTreeMap::new();
        for item in answer["items"].as_array().context("the history's answer has no items")? {
            let address = parse(item["address"].as_str().unwrap_or_default())?;
            if item["state"] == "in-use" {
                told.entry((address, item["uid"].as_str().unwrap_or_default().into()))
                    .or_default()
                    .push(Told::read(item)?);
            } else {
                ensure!(kept.contains(&address), "invented: no claim ever kept the address of {item}");
            }
        }
        for (key, rows) in &told {
            let seen = self.0.get(key).map_or(&[][..], Vec::as_slice);
            let both = || format!("for {key:?} the history has {rows:?}, and etcd had {seen:?}");
            ensure!(
                rows.len() <= seen.len() && rows.iter().all(|row| row.owner == seen[0].owner),
                "invented: {}",
                both()
            );
            // One row may stand for several tenures, if the address came back within a second or a gap.
            for row in rows {
                let starts = seen
                    .iter()
                    .any(|seen| seen.born == Some(row.from.until) || delays.fits(Some(seen.from), Some(row.from)));
                let ends = seen.iter().any(|seen| delays.fits(seen.until, row.until));
                ensure!(starts && ends, "misdated: {}", both());
            }
        }

        let mut gaps = vec![Period { from: i64::MIN, until: time(&answer["history"]["since"])? }];
        for gap in answer["history"]["gaps"].as_array().into_iter().flatten() {
            gaps.push(Period { from: time(&gap["from"])?, until: time(&gap["until"])? });
        }
        let gaps = widened(gaps);
        for (key, tenures) in self.0.iter().filter(|((address, _), _)| range.contains(address)) {
            for seen in tenures {
                let lies_in =
                    |gap: &Period| gap.from <= seen.from && seen.until.is_some_and(|until| until <= gap.until);
                match told.get(key).into_iter().flatten().find(|row| delays.covers(row, seen)) {
                    Some(row) if row.is_exact => score.exact += 1,
                    Some(_) => score.inexact += 1,
                    None => {
                        ensure!(
                            gaps.iter().any(lies_in),
                            "missing: the history lacks {seen:?} of {key:?}, outside its gaps {gaps:?}"
                        );
                        score.in_gaps += 1;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Nothing may gain or lose an address while this runs.
pub async fn check(soak: &Soak) -> Result<()> {
    let delays = Delays(widened(soak.watches.iter().flat_map(|watch| watch.held_up.lock().clone()).collect()));
    let (began, mut score, mut gaps) = (now(), Score::default(), 0);
    for range in RANGES {
        let answer = eventually_within(soak.grace + SLACK, "the history reaches the present", async || {
            let output = commands::plugin(soak, &format!("history {range} -o json")).await?;
            let answer: Value = serde_json::from_str(&output.stdout).context(output.stderr)?;
            ensure!(time(&answer["history"]["through"])? > began, "{}", answer["notes"]);
            Ok(answer)
        })
        .await?;
        let kept = soak.claims.lock().ever_kept().clone();
        let compared = soak.tenures.lock().compare(parse(range)?, &answer, &delays, &kept, &mut score);
        compared.with_context(|| format!("the history of {range} differs from what etcd had"))?;
        gaps = answer["history"]["gaps"].as_array().map_or(0, Vec::len);
    }
    let (seen, Score { exact, inexact, in_gaps }) = (soak.tenures.lock().0.values().map(Vec::len).sum(), &score);
    println!(
        "Of the {seen} tenures in etcd, the history had {exact} exactly and {inexact} within the bounds that it gave. \
         {in_gaps} lay in its {gaps} gaps."
    );
    score.ensure_enough(seen)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Kind;
    use super::*;

    fn at(second: i64) -> String {
        Timestamp::from_second(second).unwrap().to_string()
    }

    /// The true tenure, with these fields changed.
    fn row(changes: &Value) -> Value {
        let mut row = json!({
            "address": "10.0.0.1", "owner": "a", "uid": "1", "state": "in-use", "from": at(100), "until": at(200), "exact": true,
        });
        row.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        row
    }

    /// The first word of the verdict on an answer with these rows, a gap and a held-up watch.
    fn verdict(rows: &[Value], gap: (i64, i64), delay: (i64, i64)) -> String {
        let (mut tenures, address) = (Tenures::default(), parse("10.0.0.1").unwrap());
        for (is_gain, now) in [(true, 100), (false, 200)] {
            tenures.note(
                Change { kind: Kind::Pod, owner: "a".into(), uid: "1".into(), address, is_gain, born: Some(80) },
                now,
            );
        }
        let history = json!({"since": at(0), "gaps": [{"from": at(gap.0), "until": at(gap.1)}]});
        let answer = json!({"items": rows.iter().map(row).collect::<Vec<_>>(), "history": history});
        let delays = Delays(widened(vec![Period { from: delay.0, until: delay.1 }]));
        let result = tenures.compare(address, &answer, &delays, &BTreeSet::new(), &mut Score::default());
        result.err().map(|error| error.to_string().split(':').next().unwrap().to_owned()).unwrap_or_default()
    }

    const NEVER: (i64, i64) = (900, 900);

    #[test]
    fn a_tenure_must_be_told_as_it_was() {
        for (rows, expected) in [
            (vec![json!({})], ""),
            (vec![], "missing"),
            (vec![json!({}), json!({})], "invented"),
            (vec![json!({}), json!({"uid": "2"})], "invented"),
            (vec![json!({}), json!({"address": "10.0.0.2"})], "invented"),
            (vec![json!({}), json!({"state": "held"})], "invented"),
            (vec![json!({"owner": "b"})], "invented"),
            (vec![json!({"from": at(90)})], "misdated"),
            (vec![json!({"from": at(80)})], ""),
            (vec![json!({"from": at(90), "fromAtLatest": at(110)})], ""),
            (vec![json!({"until": at(210)})], "misdated"),
            (vec![json!({"until": at(210), "untilAtEarliest": at(190)})], ""),
            (vec![json!({"until": null})], "misdated"),
        ] {
            assert_eq!(verdict(&rows, NEVER, NEVER), expected, "{rows:?}");
        }
    }

    #[test]
    fn a_gap_excuses_only_a_tenure_that_lies_within_it() {
        assert_eq!(verdict(&[], (90, 210), NEVER), "");
        assert_eq!(verdict(&[], (90, 150), NEVER), "missing");
        assert_eq!(verdict(&[json!({"uid": "2"})], (90, 210), NEVER), "invented");
    }

    #[test]
    fn a_watch_that_was_held_up_excuses_only_that_much_lateness() {
        assert_eq!(verdict(&[json!({"until": at(215)})], NEVER, (199, 215)), "");
        assert_eq!(verdict(&[json!({"until": at(230)})], NEVER, (199, 215)), "misdated");
        assert_eq!(verdict(&[json!({"until": at(190)})], NEVER, (180, 215)), "misdated");
    }

    #[test]
    fn too_few_exact_tenures_do_not_count() {
        let enough = |exact, in_gaps, seen| Score { exact, inexact: 0, in_gaps }.ensure_enough(seen).is_ok();
        assert!(enough(600, 400, 1000));
        assert!(!enough(400, 600, 1000));
        assert!(!enough(50, 0, 50));
        assert!(!enough(900, 0, 1000));
    }
}
