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
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(super) fn disarmed(text: &str) -> String {
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// For JSON or YAML, whose line breaks are their own.
pub(super) fn needs_escape(c: char) -> bool {
    c != '\n' && is_unsafe(c)
}

pub fn disarmed_json(json: String) -> String {
    if !json.contains(needs_escape) {
        return json;
    }
    json.chars().map(|c| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// A cell may be wrapped after these.
const BREAKS: [char; 2] = [' ', ','];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line(Vec<(Tone, String)>);

impl Line {
    pub fn styled(tone: Tone, text: impl Display) -> Self {
        let mut text = text.to_string();
        if text.contains(is_unsafe) {
            text = disarmed(&text);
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

    /// The least width that it can be wrapped to.
    pub(super) fn widest_word(&self) -> usize {
        match &self.0[..] {
            [(_, text)] => text.split_inclusive(BREAKS).map(|word| word.trim_end().width()).max().unwrap_or(0),
            _ => self.width(),
        }
    }

    /// A word is never broken, and neither is a line of several styles, such as a bar.
    pub(super) fn wrapped(self, width: usize) -> Vec<Self> {
        let [(tone, text)] = &self.0[..] else { return vec![self] };
        if text.width() <= width {
            return vec![self];
        }
        let mut lines = Vec::<String>::new();
        for word in text.split_inclusive(BREAKS) {
            match lines.last_mut() {
                Some(line) if line.width() + word.trim_end().width() <= width => line.push_str(word),
                _ => lines.push(word.into()),
            }
        }
        lines.iter().map(|line| Self::styled(*tone, line.trim_end())).collect()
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
