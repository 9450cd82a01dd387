//! Reading Prometheus text.

/// One scrape.
#[derive(Debug, Clone)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The sum of the samples of `name` that have all of `labels`, or `None` if there are none.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.text
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
            .filter(|(set, _)| set.is_empty() || set.starts_with('{'))
            .filter(|(set, _)| {
                let set = set.replacen('{', ",", 1);
                labels.iter().all(|(key, value)| set.contains(&format!(",{key}=\"{value}\"")))
            })
            .filter_map(|(_, value)| value.parse::<f64>().ok())
            .reduce(|sum, value| sum + value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_matched_by_whole_names() {
        let text = "used{pool=\"a\"} 2\nused{subpool=\"a\"} 3\nused_total 9\nready 1\n".to_owned();
        let metrics = Metrics { text };
        assert_eq!(metrics.get("used", &[]), Some(5.0));
        assert_eq!(metrics.get("used", &[("pool", "a")]), Some(2.0));
        assert_eq!(metrics.get("used", &[("pool", "b")]), None);
        assert_eq!(metrics.get("ready", &[]), Some(1.0));
    }
}
