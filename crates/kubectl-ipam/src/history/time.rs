//! Times, as people type them or paste them from a log.

use cadastre_core::UnixTime;
use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::{AmbiguousOffset, TimeZone},
};

const FORMS: &str = "write it as 2026-03-17T14:30:00Z, as 2026-03-17 14:30 in local time, or as 2h for that long ago";

/// A date alone means the start of that day.
pub fn time(text: &str) -> Result<UnixTime, String> {
    read(text, Timestamp::now().as_second(), TimeZone::try_system().ok())
}

/// A date alone means the end of that day.
pub fn end_time(text: &str) -> Result<UnixTime, String> {
    match text.trim().parse::<Date>() {
        Ok(date) if !text.contains(':') => time(&format!("{date}T23:59:59")),
        _ => time(text),
    }
}

fn read(text: &str, now: UnixTime, local: Option<TimeZone>) -> Result<UnixTime, String> {
    let text = text.trim();
    if text == "now" {
        return Ok(now);
    }
    if let Ok(ago) = cadastre_api::parse_duration(text.trim_end_matches("ago").trim_start_matches('-').trim()) {
        return Ok(now.saturating_sub_unsigned(ago.as_secs()).max(0));
    }
    // Seconds since 1970 have had ten digits since 2001, so a shorter number is more likely a duration without its unit.
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if let Ok(seconds) = whole.parse::<u32>()
        && whole.len() == 10
        && fraction.bytes().all(|byte| byte.is_ascii_digit())
    {
        return Ok(seconds.into());
    }
    if let Ok(time) = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text.trim_matches(['[', ']'])) {
        return Ok(time.as_second());
    }
    let in_utc = text.strip_suffix("UTC").map(|rest| format!("{}Z", rest.trim_end()));
    let with_offset = in_utc.as_deref().unwrap_or(text).parse::<Timestamp>();
    if let Ok(time) = with_offset.or_else(|_| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text)) {
        return Ok(time.as_second());
    }
    let civil: DateTime = text.parse().map_err(|_| format!("{text:?} is not a time; {FORMS}"))?;
    let zone = local.ok_or("this machine's time zone is not known; add an offset, such as Z or +01:00")?;
    let time = zone.to_ambiguous_timestamp(civil);
    match time.offset() {
        AmbiguousOffset::Unambiguous { .. } => Ok(time.unambiguous().map_err(|error| error.to_string())?.as_second()),
        AmbiguousOffset::Gap { .. } => {
            Err(format!("the clocks here skipped {civil}; add the offset that the log uses"))
        }
        AmbiguousOffset::Fold { before, after } => {
            Err(format!("the clocks here showed {civil} twice; add the offset {before} or {after}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use cadastre_fuzzing::mutated;
    use proptest::{prelude::*, sample::select};

    use super::*;

    const NOON: UnixTime = 1_773_748_800;

    fn in_berlin(text: &str) -> Result<UnixTime, String> {
        read(text, NOON + 7200, TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok())
    }

    const SPELLINGS_OF_NOON: &[&str] = &[
        "2026-03-17T12:00:00Z",
        "2026-03-17T12:00:00.750Z",
        "2026-03-17 07:00:00-05:00",
        "2026-03-17 12:00:00 UTC",
        "Tue, 17 Mar 2026 13:00:00 +0100",
        "2026-03-17 13:00",
        " 2026-03-17T13:00:00 ",
        "1773748800",
        "1773748800.250",
        "[17/Mar/2026:13:00:00 +0100]",
        "2h",
        "2h ago",
        "1h60m",
    ];

    #[test]
    fn every_spelling_of_a_time_means_the_same() {
        for text in SPELLINGS_OF_NOON {
            assert_eq!(in_berlin(text), Ok(NOON), "{text}");
        }
    }

    #[test]
    fn a_time_that_could_mean_two_things_is_refused() {
        for (text, cause) in [
            ("2026-10-25 02:30", "twice"),
            ("2026-03-29 02:30", "skipped"),
            ("03/04/2026 10:00", "is not a time"),
            ("14:30", "is not a time"),
            ("90", "is not a time"),
        ] {
            assert!(in_berlin(text).unwrap_err().contains(cause), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn a_mistyped_time_is_one_that_can_be_shown_or_is_refused(text in mutated(select(SPELLINGS_OF_NOON).prop_map_into())) {
            match in_berlin(&text) {
                Ok(time) => prop_assert_eq!(in_berlin(&Timestamp::from_second(time)?.to_string()), Ok(time)),
                Err(problem) => prop_assert!(problem.contains(FORMS) || problem.contains("add the offset"), "{problem}"),
            }
        }
    }
}
