//! One line of text, in which only our own styles can be control sequences.

use std::fmt::Display;

use clap::builder::styling::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Warning,
    Bad,
    Accent,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warning => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default().bold(),
            Self::Accent => AnsiColor::Cyan.on_default(),
        }
    }
}

/// Control characters, and those that reorder or break the text around them.
pub(super) fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line(Vec<(Tone, String)>);

impl Line {
    pub fn styled(tone: Tone, text: impl Display) -> Self {
        let mut text = text.to_string();
        if text.contains(is_unsafe) {
            text = text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect();
        }
        Self(vec![(tone, text)])
    }

    pub fn plain(text: impl Display) -> Self {
        Self::styled(Tone::Plain, text)
    }

    /// The text, or kubectl's word for its absence.
    pub fn or_none(text: Option<impl Display>) -> Self {
        text.map_or_else(|| Self::styled(Tone::Faint, "<none>"), Self::plain)
    }

    pub fn then(mut self, next: impl Into<Self>) -> Self {
        self.0.extend(next.into().0);
        self
    }

    pub fn indented(self) -> Self {
        Self::plain("  ").then(self)
    }

    pub(super) fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| text.width()).sum()
    }

    /// With its line break.
    pub fn render(&self, colour: bool) -> String {
        let parts = self.0.iter().map(|(tone, text)| {
            let style = if colour && !text.is_empty() { tone.style() } else { Style::new() };
            format!("{style}{text}{style:#}")
        });
        parts.chain(["\n".into()]).collect()
    }
}

impl From<&str> for Line {
    fn from(text: &str) -> Self {
        Self::plain(text)
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self::plain(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_move_the_cursor_or_forge_a_line() {
        let line = Line::plain("a\x1b[2J\u{9b}b\r\nc\u{202e}é");
        assert_eq!(line.render(true), "a\\u{1b}[2J\\u{9b}b\\r\\nc\\u{202e}é\n");
    }

    #[test]
    fn width_counts_the_columns_of_a_terminal() {
        assert_eq!(["db", "東京", "e\u{301}"].map(|text| Line::plain(text).width()), [2, 4, 1]);
    }

    #[test]
    fn styles_are_written_only_when_asked_for() {
        let line = Line::styled(Tone::Good, "ok");
        assert_eq!((line.render(false).as_str(), line.render(true).as_str()), ("ok\n", "\x1b[32mok\x1b[0m\n"));
    }
}
