//! Times, counts and shares, for people.

use std::fmt::Display;

use cadastre_core::{UnixTime, Usage};

use super::line::{Line, Tone};

const BAR_CELLS: usize = 10;
/// In bytes.
const LONGEST_MESSAGE: usize = 1500;

pub fn now() -> UnixTime {
    jiff::Timestamp::now().as_second()
}

pub fn timestamp(time: UnixTime) -> String {
    jiff::Timestamp::from_second(time).map_or_else(|_| "the far future".into(), |time| time.to_string())
}

pub fn age(time: UnixTime) -> String {
    span(now().saturating_sub(time))
}

pub fn time_left(until: UnixTime) -> String {
    span(until.saturating_sub(now()))
}

fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn since(time: UnixTime) -> String {
    format!("{} ({} ago)", timestamp(time), age(time))
}

/// `1 pool`, `2 addresses`.
pub fn count(number: impl Display, noun: &str) -> String {
    match number.to_string().as_str() {
        "1" => format!("1 {noun}"),
        number if noun.ends_with('s') => format!("{number} {noun}es"),
        number => format!("{number} {noun}s"),
    }
}

/// A message that quotes its input can be as long as that. Its two ends have the place and the advice.
pub fn abridged(message: impl Display) -> String {
    let message = message.to_string();
    if message.len() <= LONGEST_MESSAGE {
        return message;
    }
    let [head, tail] =
        [LONGEST_MESSAGE / 2, message.len() - LONGEST_MESSAGE / 2].map(|at| message.floor_char_boundary(at));
    format!("{} ... {}", &message[..head], &message[tail..])
}

/// The first, if the locale can show it.
pub fn glyph(unicode: char, ascii: char) -> char {
    let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(set).unwrap_or_default();
    if locale.to_lowercase().replace('-', "").contains("utf8") { unicode } else { ascii }
}

/// Rounded down, so that 100 means full.
pub fn percent(usage: Usage) -> usize {
    if usage.free == 0 {
        return 100;
    }
    let share =
        usage.used.checked_mul(100).map_or_else(|| usage.used / (usage.capacity / 100), |used| used / usage.capacity);
    usize::try_from(share.min(99)).unwrap_or(99)
}

/// Any use fills a cell, and any room leaves one.
pub fn usage_bar(usage: Usage) -> Line {
    let percent = percent(usage);
    let filled = (percent * BAR_CELLS / 100).max(usize::from(usage.used > 0));
    let tone = match percent {
        ..75 => Tone::Good,
        75..90 => Tone::Warning,
        _ => Tone::Bad,
    };
    let cells = |glyph: char, count| glyph.to_string().repeat(count);
    Line::styled(tone, cells(glyph('█', '#'), filled))
        .then(Line::styled(Tone::Faint, cells(glyph('░', '.'), BAR_CELLS - filled)))
        .then(format!(" {percent:>3}%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_pool_is_at_100_percent_however_large() {
        let of = |used, capacity| percent(Usage { capacity, used, free: capacity - used });
        assert_eq!([of(0, 8), of(1, 3), of(999, 1000), of(4, 4)], [0, 33, 99, 100]);
        assert_eq!([of(u128::MAX / 2, u128::MAX), of(u128::MAX - 1, u128::MAX)], [50, 99]);
    }
}
