//! Columns laid out as kubectl lays them out.
//!
//! tabwriter and comfy-table measure each batch of rows anew, which a watch cannot use, and return finished text,
//! whereas a [`Line`] keeps its styles apart until it is printed.

use super::line::{Line, Tone};

const GAP: usize = 3;

pub struct Table {
    rows: Vec<Vec<Line>>,
    /// They only grow, so that the rows of a watch stay under their header.
    widths: Vec<usize>,
}

impl Table {
    pub fn new(header: &[&str], with_header: bool) -> Self {
        let mut table = Self { rows: Vec::new(), widths: vec![0; header.len()] };
        if with_header {
            table.push(header.iter().map(|title| Line::styled(Tone::Strong, title)));
        }
        table
    }

    /// Cells beyond the header's columns are left out.
    pub fn push(&mut self, cells: impl IntoIterator<Item = Line>) {
        let cells: Vec<Line> = cells.into_iter().take(self.widths.len()).collect();
        for (width, cell) in self.widths.iter_mut().zip(&cells) {
            *width = cell.width().max(*width);
        }
        self.rows.push(cells);
    }

    /// The rows pushed since the last call.
    pub fn take_lines(&mut self) -> Vec<Line> {
        let lay_out = |cells: Vec<Line>| {
            let (mut line, mut padding) = (Line::default(), 0);
            for (cell, width) in cells.into_iter().zip(&self.widths) {
                let next_padding = width - cell.width() + GAP;
                if cell.width() == 0 {
                    padding += next_padding;
                    continue;
                }
                line = line.then(" ".repeat(padding)).then(cell);
                padding = next_padding;
            }
            line
        };
        std::mem::take(&mut self.rows).into_iter().map(lay_out).collect()
    }
}

/// `Name:   value` lines.
pub struct Fields(Table);

impl Default for Fields {
    fn default() -> Self {
        Self(Table::new(&["", ""], false))
    }
}

impl Fields {
    pub fn add(&mut self, name: &str, value: impl Into<Line>) {
        self.add_each(name, [value]);
    }

    /// One line for each value, and so none for `None`.
    pub fn add_each(&mut self, name: &str, values: impl IntoIterator<Item = impl Into<Line>>) {
        let mut label = Line::styled(Tone::Strong, format!("{name}:"));
        for value in values {
            self.0.push([std::mem::take(&mut label), value.into()]);
        }
    }

    pub fn into_lines(mut self) -> Vec<Line> {
        self.0.take_lines()
    }
}

/// A heading and its indented lines, after a blank one.
pub fn section(title: &str, lines: Vec<Line>) -> Vec<Line> {
    let heading = Line::styled(Tone::Strong, format!("{title}:"));
    let heading = if lines.is_empty() { heading.then(" ").then(Line::or_none(None::<&str>)) } else { heading };
    [Line::default(), heading].into_iter().chain(lines.into_iter().map(Line::indented)).collect()
}
