//! Figures with their spread, against their targets.

use std::fmt;

/// One figure from each round.
#[derive(Clone, Default)]
pub struct Series(pub Vec<f64>);

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}

#[expect(clippy::cast_precision_loss, reason = "our counts are far below 2^52")]
pub fn float(count: usize) -> f64 {
    count as f64
}

impl Series {
    /// Round by round, since the machine's speed drifts. A single figure stands for every round.
    pub fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(other.0.iter().cycle()).map(|(ours, theirs)| ours / theirs).collect()
    }

    fn sorted(&self) -> Vec<f64> {
        let mut figures = self.0.clone();
        figures.sort_by(f64::total_cmp);
        figures
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / float(self.0.len())
    }

    /// Of the mean. It takes two figures.
    pub fn standard_error(&self) -> f64 {
        let (mean, count) = (self.mean(), float(self.0.len()));
        (self.0.iter().map(|figure| (figure - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt()
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.sorted()[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = self.median();
        let digits = usize::from(median < 100.0) + usize::from(median < 10.0);
        write!(f, "{median:.digits$}")?;
        if self.0.len() > 1 {
            write!(f, " ({:.digits$}–{:.digits$})", self.percentile(0), self.percentile(100))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    fn is_met_by(self, figure: f64) -> bool {
        match self {
            Self::AtLeast(bound) => figure >= bound,
            Self::AtMost(bound) => figure <= bound,
        }
    }
}

/// A table in Markdown.
#[derive(Default)]
pub struct Report(Vec<String>);

impl Report {
    /// The median decides.
    pub fn judge(&mut self, what: &str, series: &Series, target: Target) {
        let verdict = if target.is_met_by(series.median()) { "met" } else { "**missed**" };
        let rounds = series.0.iter().filter(|figure| target.is_met_by(**figure)).count();
        let target = match target {
            Target::AtLeast(bound) => format!("≥ {bound}"),
            Target::AtMost(bound) => format!("≤ {bound}"),
        };
        let row = format!("| {what} | {series} | {target} | {verdict} | {rounds} of {} |", series.0.len());
        println!("{row}");
        self.0.push(row);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Measure | Median (range) | Target | Verdict | Rounds on target |\n|---|---|---|---|---|")?;
        self.0.iter().try_for_each(|row| writeln!(f, "{row}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_are_taken_within_a_round_and_judged_by_their_median() {
        let ratios = Series(vec![100.0, 90.0, 400.0]).over(&Series(vec![50.0, 100.0, 500.0]));
        let mut report = Report::default();
        report.judge("rate", &ratios, Target::AtLeast(1.0));
        report.judge("time", &Series(vec![10.0, 30.0]).over(&Series(vec![20.0])), Target::AtMost(1.0));
        assert_eq!(
            report.0,
            [
                "| rate | 0.90 (0.80–2.00) | ≥ 1 | **missed** | 1 of 3 |",
                "| time | 1.00 (0.50–1.50) | ≤ 1 | met | 1 of 2 |"
            ]
        );
    }

    #[test]
    fn the_standard_error_is_the_samples_deviation_over_the_root_of_its_size() {
        assert_eq!(Series(vec![2.0, 2.0, 2.0, 6.0]).standard_error().to_string(), "1");
    }

    #[test]
    fn p99_leaves_out_one_in_a_hundred() {
        let latencies: Series = (1..=1000).rev().map(f64::from).collect();
        assert_eq!(latencies.percentile(99).to_string(), "990");
    }
}
