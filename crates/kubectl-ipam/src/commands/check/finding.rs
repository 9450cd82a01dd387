//! One thing that `check` found, and how findings are printed.

use cadastre_core::{Address, Owner};
use serde_json::{Value, json};

use crate::output::{self, Line, Tone};

/// Of each reason, unless the output is wide.
const MOST_SHOWN: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
    Note,
    /// It was an error or a warning, and `--fix` has mended it.
    Fixed,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
            Self::Fixed => "fixed",
        }
    }

    fn tone(self) -> Tone {
        match self {
            Self::Error => Tone::Bad,
            Self::Warning => Tone::Warning,
            Self::Note => Tone::Accent,
            Self::Fixed => Tone::Good,
        }
    }

    pub fn finding(self, reason: &'static str, message: impl Into<String>, advice: impl Into<String>) -> Finding {
        Finding { severity: self, reason, message: message.into(), advice: advice.into(), owner: None, address: None }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    /// Stable: scripts match on it.
    pub reason: &'static str,
    pub message: String,
    pub advice: String,
    pub owner: Option<Owner>,
    pub address: Option<Address>,
}

impl Finding {
    pub fn about(self, owner: Option<&Owner>, address: Option<Address>) -> Self {
        Self { owner: owner.cloned(), address, ..self }
    }

    pub fn to_json(&self) -> Value {
        json!({
            "severity": self.severity.as_str(),
            "reason": self.reason,
            "message": self.message,
            "advice": self.advice,
            "owner": self.owner.as_ref().map(ToString::to_string),
            "address": self.address.map(|address| address.to_string()),
        })
    }
}

/// `findings` must be sorted by severity and reason.
pub fn lines(findings: &[Finding], is_wide: bool) -> Vec<Line> {
    let mut lines = Vec::new();
    for group in findings.chunk_by(|a, b| (a.severity, a.reason) == (b.severity, b.reason)) {
        let Finding { severity, reason, .. } = group[0];
        lines.push(
            Line::styled(severity.tone(), severity.as_str()).then(Line::styled(Tone::Strong, format!(": {reason}"))),
        );
        let shown = if is_wide { group } else { &group[..group.len().min(MOST_SHOWN)] };
        for alike in shown.chunk_by(|a, b| a.advice == b.advice) {
            lines.extend(alike.iter().map(|finding| Line::plain(&finding.message).indented()));
            let label = if severity == Severity::Fixed { "Done: " } else { "To do: " };
            lines.push(Line::styled(Tone::Faint, label).then(alike[0].advice.as_str()).indented());
        }
        if shown.len() < group.len() {
            lines.push(
                Line::plain(format!("and {}; -o wide shows them", output::count(group.len() - shown.len(), "other")))
                    .indented(),
            );
        }
        lines.push(Line::default());
    }
    lines
}

pub fn not_checked(what: &str) -> Finding {
    Severity::Note.finding("NotChecked", what, "run the check again with that right, to cover this too")
}
