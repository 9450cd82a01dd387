//! Durations as people write them, such as `1h30m`.

use std::time::Duration;

use humantime::DurationError;

/// Use this in place of `humantime::parse_duration`, which panics if the terms add up to exactly 2^64 seconds.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let characters: Vec<char> = text.chars().collect();
    let terms = characters.chunk_by(|one, next| !one.is_alphabetic() || next.is_alphabetic());
    let mut terms = terms.filter_map(|term| humantime::parse_duration(&String::from_iter(term)).ok());
    terms.try_fold(Duration::ZERO, Duration::checked_add).ok_or(DurationError::NumberOverflow)?;
    humantime::parse_duration(text)
}

#[cfg(test)]
mod parser_tests {
    use super::*;

    #[test]
    fn terms_that_add_up_to_too_much_are_an_error() {
        for text in ["18446744073709551615s 1000ms", "18446744073709551615.5s500ms", "1000ms 18446744073709551615s"] {
            assert_eq!(parse_duration(text), Err(DurationError::NumberOverflow), "{text}");
        }
        assert_eq!(parse_duration("18446744073709551615s 999999999ns"), Ok(Duration::MAX));
    }
}
