//! The mistakes found in files, and where they are.

use std::{fmt, sync::Arc};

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

/// Every mistake found so far, so that one run shows them all.
#[derive(Debug, Default)]
pub struct Problems(Vec<(Place, String)>);

impl Problems {
    pub fn add(&mut self, place: Place, message: impl fmt::Display) {
        self.0.push((place, message.to_string()));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn into_sorted(mut self) -> Vec<(Place, String)> {
        self.0.sort();
        self.0.dedup();
        self.0
    }

    /// Prints them, and fails if there are any.
    pub fn stop(self, consequence: &str) -> Result<()> {
        let problems = self.into_sorted();
        for (place, message) in &problems {
            output::error(format!("{place}: {message}"));
        }
        ensure!(problems.is_empty(), "found {}; {consequence}", output::count(problems.len(), "error"));
        Ok(())
    }
}
