//! How a pool's use has changed, and when it will be full at that rate.

#![expect(clippy::cast_precision_loss, clippy::cast_possible_truncation, reason = "a forecast is rough")]

use cadastre_core::{Source, UnixTime};

use crate::{
    Period, Role, Row,
    store::{Coverage, Found},
};

const SAMPLES: i64 = 60;
const SHORTEST_BASIS: UnixTime = 60;
const FURTHEST_FORECAST: f64 = 10.0 * 365.0 * 86_400.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Trend {
    /// At even steps, how many addresses or blocks were in use, held or reserved.
    pub samples: Vec<(UnixTime, usize)>,
    /// The slope of the line that fits them best.
    pub per_day: f64,
}

impl Trend {
    /// The longest time that a trend is taken over.
    pub const BASIS: UnixTime = 30 * 86_400;

    /// `None` while the history is too short. `found` must have the source's addresses.
    pub fn of(found: &Found, source: &Source) -> Option<Self> {
        let is_counted =
            |row: &&Row| row.role != Role::NodeAddress && row.address.is_block() == source.block_size.is_some();
        let in_range = |range| {
            let start = found.rows.partition_point(|row| row.address.ip() < cadastre_core::Range::first_ip(range));
            found.rows[start..].iter().take_while(move |row| row.address.ip() <= range.last_ip())
        };
        let rows: Vec<&Row> = source.usable.iter().flat_map(in_range).filter(is_counted).collect();
        // Rows that were dropped would look like growth.
        let coverage = &found.coverage;
        let namespaces = rows.iter().map(|row| row.namespace()).chain([Coverage::OTHER_NAMESPACES]);
        let cuts = namespaces.filter_map(|namespace| coverage.cuts.get(namespace)).copied();
        let from = cuts.fold(coverage.since.max(coverage.through.saturating_sub(Self::BASIS)), UnixTime::max);
        let length = coverage.through.saturating_sub(from);
        if length < SHORTEST_BASIS {
            return None;
        }
        let mut samples: Vec<_> = (0..=SAMPLES).map(|step| (from + length * step / SAMPLES, 0)).collect();
        for rows in rows.chunk_by(|one, other| one.address == other.address) {
            for (time, count) in &mut samples {
                *count += usize::from(rows.iter().any(|row| row.period().overlaps(Period::at(*time))));
            }
        }
        Some(Self { per_day: slope(&samples) * 86_400.0, samples })
    }

    /// `None` if its use does not grow, or too slowly to say.
    pub fn full_at(&self, free: u128, now: UnixTime) -> Option<UnixTime> {
        // A pool that was filled once, and has stayed as it is since, has a slope too.
        let has_grown = self.samples.last()?.1 > self.samples.get(self.samples.len() / 2)?.1 && self.per_day > 0.0;
        let seconds = free as f64 / self.per_day * 86_400.0;
        (has_grown && seconds <= FURTHEST_FORECAST).then(|| now.saturating_add(seconds as UnixTime))
    }

    /// How long a time it is taken over.
    pub fn basis(&self) -> UnixTime {
        self.samples.last().zip(self.samples.first()).map_or(0, |(last, first)| last.0 - first.0)
    }
}

/// By least squares, in units for each second.
fn slope(samples: &[(UnixTime, usize)]) -> f64 {
    let mean = samples.iter().map(|(time, _)| *time as f64).sum::<f64>() / samples.len() as f64;
    let first = samples.first().map_or(0.0, |(_, count)| *count as f64);
    let points = samples.iter().map(|(time, count)| (*time as f64 - mean, *count as f64 - first));
    let (rise, run) = points.fold((0.0, 0.0), |(rise, run), (time, count)| (rise + time * count, run + time * time));
    rise / run
}

#[cfg(test)]
mod tests {
    use cadastre_core::{Family, Range};

    use super::*;
    use crate::{Moment, fixture::rows};

    const DAY: UnixTime = 86_400;

    /// Twenty addresses, each taken on its own day for so many days.
    fn trend(days: Option<UnixTime>, through: UnixTime) -> Option<Trend> {
        let row = |day: UnixTime| Row {
            address: format!("10.9.0.{day}").parse().unwrap(),
            from: Moment::at(day * DAY),
            until: days.map(|days| Moment::at((day + days) * DAY - 1)),
            ..rows("a use 0-").remove(0)
        };
        let found = Found { coverage: Coverage { through, ..Coverage::default() }, rows: (0..=20).map(row).collect() };
        let usable = std::iter::once("10.9.0.0/24".parse::<Range>().unwrap()).collect();
        Trend::of(&found, &Source::new(None, Family::V4, None, &usable))
    }

    #[test]
    fn steady_growth_gives_a_date_and_churn_gives_none() {
        let growing = trend(None, 20 * DAY).unwrap();
        assert_eq!((growing.full_at(100, 20 * DAY).unwrap() + DAY / 2) / DAY, 120);
        assert_eq!(growing.full_at(u128::MAX, 20 * DAY), None);
        assert_eq!(trend(Some(1), 20 * DAY).unwrap().full_at(100, 20 * DAY), None);
        assert_eq!(trend(None, 45 * DAY).unwrap().full_at(100, 45 * DAY), None);
        assert_eq!(trend(None, 30), None);
    }
}
