//! The mistakes found in files, and where they are.

use std::{collections::BTreeSet, fmt, sync::Arc};

use anyhow::{Result, ensure};

use crate::output;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub source: Arc<str>,
    /// From 1. `None` for what came from the cluster.
    pub line: Option<u64>,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{}, line {line}", self.source),
            None => f.write_str(&self.source),
        }
    }
}

/// A file that is not what it was taken for can have a mistake on each of a million lines.
const MOST_KEPT: usize = 1000;
const MOST_SHOWN: usize = 50;

/// The mistakes found so far, so that one run shows many.
#[derive(Debug, Default)]
pub struct Problems {
    /// The first, in the order of their places.
    kept: BTreeSet<(Place, String)>,
    dropped: usize,
    added: usize,
}

impl Problems {
    pub fn add(&mut self, place: Place, message: impl fmt::Display) {
        self.added += 1;
        self.kept.insert((place, output::abridged(message)));
        if self.kept.len() > MOST_KEPT {
            self.kept.pop_last();
            self.dropped += 1;
        }
    }

    /// It rises with each one that is added, so that a reader can tell whether its own part had any.
    pub fn count(&self) -> usize {
        self.added
    }

    pub fn into_sorted(self) -> Vec<(Place, String)> {
        self.kept.into_iter().collect()
    }

    /// Prints the first of them, and fails with their number if there are any.
    pub fn stop(self, consequence: &str) -> Result<()> {
        for (place, message) in self.kept.iter().take(MOST_SHOWN) {
            output::error(format!("{place}: {message}"));
        }
        let found = self.kept.len() + self.dropped;
        let shown =
            if found > MOST_SHOWN { format!(", of which the first {MOST_SHOWN} are shown") } else { String::new() };
        ensure!(found == 0, "found {}{shown}; {consequence}", output::count(found, "error"));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_places_are_kept_and_a_long_message_keeps_both_its_ends() {
        let mut problems = Problems::default();
        for line in (1..=3000).rev() {
            problems
                .add(Place { source: "f".into(), line: Some(line) }, format!("kind: {}; mend it", "é".repeat(2000)));
        }
        assert_eq!((problems.count(), problems.dropped), (3000, 2000));
        let (place, message) = problems.into_sorted().remove(0);
        assert_eq!(place.line, Some(1));
        assert!(message.len() < 2000 && message.starts_with("kind: ") && message.ends_with("; mend it"), "{message}");
    }
}
