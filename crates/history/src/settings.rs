//! The chart's `history` values. They come on the webhook configuration, so all replicas follow a change at once.

use std::time::Duration;

use cadastre_core::UnixTime;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub keep: Duration,
    /// In bytes, as the API server stores the pages.
    pub max_size: usize,
    /// Whether ordinary pods are recorded too.
    pub pods: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    enabled: bool,
    keep: String,
    max_size: String,
    pods: bool,
}

/// Every write carries the table of contents, which grows with the size.
const LARGEST_SIZE: usize = 512 << 20;
const SMALLEST_SIZE: usize = 16 << 10;

fn bytes(text: &str) -> Option<usize> {
    let units = [("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30), ("k", 1000), ("M", 1_000_000), ("", 1)];
    units.into_iter().find_map(|(unit, factor)| text.strip_suffix(unit)?.parse::<usize>().ok()?.checked_mul(factor))
}

impl Settings {
    /// `None` if history is switched off.
    pub fn read(json: &str) -> Result<Option<Self>, String> {
        let Written { enabled, keep, max_size, pods } =
            serde_json::from_str(json).map_err(|error| error.to_string())?;
        let keep = cadastre_api::parse_duration(&keep).map_err(|error| format!("keep {keep:?}: {error}"))?;
        let max_size = bytes(&max_size).ok_or_else(|| format!("maxSize {max_size:?} is not a size such as 64Mi"))?;
        Ok(enabled.then_some(Self { keep, max_size: max_size.clamp(SMALLEST_SIZE, LARGEST_SIZE), pods }))
    }

    pub(crate) fn keep_seconds(&self) -> UnixTime {
        self.keep.as_secs().try_into().unwrap_or(UnixTime::MAX)
    }
}

#[cfg(test)]
mod tests {
    use cadastre_fuzzing::mutated;
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_are_read_as_kubernetes_writes_them_and_kept_within_bounds() {
        let read = |enabled, size: &str| {
            Settings::read(&json!({"enabled": enabled, "keep": "90d", "maxSize": size, "pods": false}).to_string())
        };
        for (size, expected) in [("64Mi", 64 << 20), ("2M", 2_000_000), ("1", SMALLEST_SIZE), ("9Gi", LARGEST_SIZE)] {
            assert_eq!(read(true, size).unwrap().unwrap().max_size, expected, "{size}");
        }
        assert_eq!(read(false, "64Mi"), Ok(None));
        assert!(read(true, "64MB").unwrap_err().contains("64MB"));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn harmed_settings_stay_within_bounds_or_are_refused_by_name(keep in mutated("90d|1h30m"), size in mutated("64Mi|2M")) {
            match Settings::read(&json!({"enabled": true, "keep": keep, "maxSize": size, "pods": false}).to_string()) {
                Ok(read) => prop_assert!(read.is_some_and(|it| it.keep_seconds() >= 0 && (SMALLEST_SIZE..=LARGEST_SIZE).contains(&it.max_size))),
                Err(problem) => prop_assert!(problem.starts_with("keep") || problem.starts_with("maxSize"), "{problem}"),
            }
        }
    }
}
