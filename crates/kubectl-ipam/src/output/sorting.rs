//! `--sort-by`

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use cadastre_core::Range;
use serde_json::Value;

use super::jsonpath::Path;

#[derive(clap::Args, Clone, Debug)]
pub struct Sorting {
    /// Sort by this path into each item of -o json, such as .metadata.name. Addresses and counts sort as numbers
    #[arg(long, value_name = "PATH", value_parser = Path::parse_relaxed)]
    sort_by: Option<Path>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Absent,
    Negative(Reverse<Size>),
    /// Counts of addresses are strings in JSON.
    Count(Size),
    Address(Range),
    /// Runs of digits and of other characters, so that `db-9` comes before `db-10`.
    Text(Vec<Run>),
}

/// The whole part of a number, and the bits of the rest. Floats that are not negative sort as their bits do.
type Size = (u128, u64);

#[expect(
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    clippy::cast_precision_loss,
    reason = "the rest is kept"
)]
fn float_key(number: f64) -> Key {
    let whole = number.abs() as u128;
    let size = (whole, (number.abs() - whole as f64).to_bits());
    if number < 0.0 { Key::Negative(Reverse(size)) } else { Key::Count(size) }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Run {
    Number(u128),
    Other(Vec<u8>),
}

impl Sorting {
    /// Items that compare equal keep their order.
    pub fn sorted<T>(&self, items: Vec<T>, to_json: impl Fn(&T) -> Value) -> Result<Vec<T>> {
        let Some(path) = self.sort_by.as_ref().filter(|_| !items.is_empty()) else { return Ok(items) };
        let keyed = items.into_iter().map(|item| Ok((key(path, path.select(&to_json(&item)).first().copied())?, item)));
        let mut keyed = keyed.collect::<Result<Vec<_>>>()?;
        ensure!(
            keyed.iter().any(|(key, _)| *key != Key::Absent),
            "cannot sort by {path}, since no item has that field; -o json shows the fields"
        );
        keyed.sort_by(|(a, _), (b, _)| a.cmp(b));
        Ok(keyed.into_iter().map(|(_, item)| item).collect())
    }
}

fn key(path: &Path, value: Option<&Value>) -> Result<Key> {
    let text = match value {
        None | Some(Value::Null) => return Ok(Key::Absent),
        Some(Value::Array(items)) => return key(path, items.first()),
        Some(Value::Object(_)) => bail!("cannot sort by {path}, since that is an object; name one of its fields"),
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) if number.is_f64() => return Ok(number.as_f64().map_or(Key::Absent, float_key)),
        Some(other) => other.to_string(),
    };
    let negative = || Some(Key::Negative(Reverse((text.strip_prefix('-')?.parse().ok()?, 0))));
    let number = text.parse().ok().map(|count| Key::Count((count, 0))).or_else(negative);
    Ok(number.or_else(|| text.parse().ok().map(Key::Address)).unwrap_or_else(|| {
        let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        let number = |run: &[u8]| str::from_utf8(run).ok()?.parse().ok();
        Key::Text(runs.map(|run| number(run).map_or_else(|| Run::Other(run.into()), Run::Number)).collect())
    }))
}

#[cfg(test)]
mod tests {
    use cadastre_fuzzing::{mutated, range};
    use proptest::{collection::vec, prelude::*, sample::select};
    use serde_json::json;

    use super::*;

    fn sorted(path: &str, values: Vec<Value>) -> Result<Vec<Value>> {
        Sorting { sort_by: Path::parse_relaxed(path).ok() }.sorted(values, |value| json!({"a": value}))
    }

    #[test]
    fn values_sort_by_what_they_mean() {
        for ordered in [
            json!([null, -5, -1, 2, 10]),
            json!(["9", "18446744073709551616", "18446744073709551617"]),
            json!(["10.0.0.9", "10.0.0.10", "10.1.0.0/16", "fd00::a", "fd00::10"]),
            json!(["db", "db-9", "db-10", "web"]),
            json!([[], ["10.9.0.0/24", "10.99.0.0/24"], ["10.10.0.0/24"]]),
            json!([-1e300, -1.5, -1, 0, 0.75, 0.8, 1, 1e300]),
            json!([false, true]),
        ] {
            let reversed = ordered.as_array().unwrap().iter().rev().cloned().collect();
            assert_eq!(json!(sorted(".a", reversed).unwrap()), ordered);
        }
    }

    proptest! {
        #[test]
        fn fuzzed_numbers_sort_by_size(
            numbers in vec(prop_oneof![
                (-40..40).prop_map(|eighths| json!(f64::from(eighths) / 8.0)),
                (-5..5).prop_map(Value::from),
                select(vec![json!(i64::MIN), json!(u64::MAX), json!(f64::MAX), json!(f64::MIN)]),
                select(vec![json!(1e300), json!(1e-300)]),
            ], 1..8),
        ) {
            prop_assert!(sorted(".a", numbers).unwrap().iter().map(Value::as_f64).is_sorted());
        }

        #[test]
        fn fuzzed_texts_sort_alike_from_any_order(
            texts in vec(mutated(prop_oneof![range().prop_map(|range| range.text), "(db)?-?[0-9]{1,40}"]), 1..5),
        ) {
            let path = Path::parse_relaxed(".a").unwrap();
            let keys = |values| -> Vec<Key> {
                sorted(".a", values).unwrap().iter().map(|it| key(&path, Some(it)).unwrap()).collect()
            };
            let values = texts.into_iter().map(Value::from);
            prop_assert!(keys(values.clone().collect()) == keys(values.rev().collect()));
        }
    }

    #[test]
    fn a_path_that_sorts_nothing_is_an_error_unless_there_are_no_items() {
        assert!(sorted(".b", vec![json!(1)]).unwrap_err().to_string().contains("no item has that field"));
        assert!(sorted(".a", vec![json!({})]).unwrap_err().to_string().contains("is an object"));
        assert!(sorted(".b", Vec::new()).unwrap().is_empty());
    }
}
