//! Columns laid out as kubectl lays them out.
//!
//! tabwriter and comfy-table measure each batch of rows anew, which a watch cannot use, and return finished text,
//! whereas a [`Line`] keeps its styles apart until it is printed.

use super::{
    fit::{Fit, Need, fit},
    line::{Line, Tone},
    streams::terminal_width,
};

/// A [`section`] indents its table by this much.
const MARGIN: usize = 2;

pub struct Table {
    titles: Vec<String>,
    with_header: bool,
    rows: Vec<Vec<Line>>,
    /// They only grow, so that the rows of a watch stay under their header.
    needs: Vec<Need>,
    optional: Vec<usize>,
    room: usize,
    /// The columns of the header that was printed last.
    headed: Vec<usize>,
}

impl Table {
    /// In a terminal, it is laid out to fit.
    pub fn new(header: &[&str], with_header: bool) -> Self {
        let need = |title: &&str| {
            let width = if with_header { Line::plain(title).width() } else { 0 };
            Need { whole: width, word: width }
        };
        let table = Self {
            titles: header.iter().map(ToString::to_string).collect(),
            with_header,
            rows: Vec::new(),
            needs: header.iter().map(need).collect(),
            optional: Vec::new(),
            room: 0,
            headed: Vec::new(),
        };
        // Without titles, it could not be shown as records.
        table.within(terminal_width().filter(|_| header.iter().any(|title| !title.is_empty())))
    }

    pub(super) fn within(self, width: Option<usize>) -> Self {
        Self { room: width.map_or(usize::MAX, |width| width.saturating_sub(MARGIN)), ..self }
    }

    /// Names the columns that a narrow terminal can do without, the least useful first.
    pub fn with_optional(self, titles: &[&str]) -> Self {
        let optional = titles.iter().filter_map(|wanted| self.titles.iter().position(|title| title == wanted));
        Self { optional: optional.collect(), ..self }
    }

    /// Cells beyond the header's columns are left out.
    pub fn push(&mut self, cells: impl IntoIterator<Item = Line>) {
        let cells: Vec<Line> = cells.into_iter().take(self.needs.len()).collect();
        for (need, cell) in self.needs.iter_mut().zip(&cells) {
            *need = Need { whole: cell.width().max(need.whole), word: cell.widest_word().max(need.word) };
        }
        self.rows.push(cells);
    }

    /// The rows pushed since the last call.
    pub fn take_lines(&mut self) -> Vec<Line> {
        let rows = std::mem::take(&mut self.rows);
        let Some(fit) = fit(&self.needs, &self.optional, self.room) else {
            return rows.into_iter().flat_map(|cells| self.record(cells)).collect();
        };
        // A wider row of a watch can push a column out, and the header is then printed again.
        let shown: Vec<usize> = fit.columns.iter().map(|(column, _)| *column).collect();
        let header = (self.with_header && shown != self.headed)
            .then(|| self.titles.iter().map(|title| Line::styled(Tone::Strong, title)).collect());
        self.headed = shown;
        header.into_iter().chain(rows).flat_map(|cells| lay_out(cells, &fit)).collect()
    }

    /// One row as a line for each cell, where the columns cannot stand side by side.
    fn record(&self, cells: Vec<Line>) -> Vec<Line> {
        let label = |title: &String| Line::styled(Tone::Strong, format!("{title}:"));
        let label_width = self.titles.iter().map(|title| label(title).width()).max().unwrap_or(0);
        let value_width = self.room.saturating_sub(label_width + 1);
        let fit = Fit { gap: 1, columns: vec![(0, label_width), (1, value_width)] };
        let lines = self.titles.iter().zip(cells).flat_map(|(title, cell)| {
            if cell.widest_word() <= value_width {
                return lay_out(vec![label(title), cell], &fit);
            }
            [vec![label(title)], cell.wrapped(self.room)].concat()
        });
        lines.chain([Line::default()]).collect()
    }
}

/// A row takes as many lines as its most wrapped cell.
fn lay_out(mut cells: Vec<Line>, fit: &Fit) -> Vec<Line> {
    let (mut lines, mut start) = (vec![Line::default()], 0);
    for (column, width) in &fit.columns {
        let parts = cells.get_mut(*column).map(std::mem::take).unwrap_or_default().wrapped(*width);
        lines.resize(lines.len().max(parts.len()), Line::default());
        for (line, part) in lines.iter_mut().zip(parts).filter(|(_, part)| part.width() > 0) {
            let padding = " ".repeat(usize::saturating_sub(start, line.width()));
            *line = std::mem::take(line).then(padding).then(part);
        }
        start += width + fit.gap;
    }
    lines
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

#[cfg(test)]
mod tests {
    use super::*;

    fn table(width: Option<usize>) -> Table {
        let mut table = Table::new(&["ADDRESS", "AGE", "NOTE"], true).with_optional(&["AGE"]).within(width);
        table.push(["10.0.0.1", "5m", "kept for the old load balancer"].map(Line::from));
        table
    }

    fn text(table: &mut Table) -> String {
        table.take_lines().iter().map(|line| line.render(false)).collect()
    }

    #[test]
    fn a_table_gives_up_gaps_then_optional_columns_then_single_lines_and_then_columns() {
        for (width, expected) in [
            (None, "ADDRESS    AGE   NOTE\n10.0.0.1   5m    kept for the old load balancer\n"),
            (Some(47), "ADDRESS   AGE  NOTE\n10.0.0.1  5m   kept for the old load balancer\n"),
            (Some(42), "ADDRESS   NOTE\n10.0.0.1  kept for the old load balancer\n"),
            (Some(34), "ADDRESS   NOTE\n10.0.0.1  kept for the old load\n          balancer\n"),
            (Some(28), "ADDRESS: 10.0.0.1\nAGE:     5m\nNOTE:    kept for the old\n         load balancer\n\n"),
        ] {
            assert_eq!(text(&mut table(width)), expected, "{width:?}");
        }
    }

    #[test]
    fn no_width_cuts_a_word_and_only_a_word_can_overflow() {
        for width in 1..60 {
            let text = text(&mut table(Some(width)));
            assert!(text.contains("10.0.0.1") && text.contains("balancer"), "{text}");
            assert!(text.lines().all(|line| line.len() <= width || !line.contains(' ')), "{width}\n{text}");
        }
    }

    #[test]
    fn a_watch_repeats_the_header_only_when_its_columns_change() {
        let mut table = table(Some(50));
        table.take_lines();
        table.push(["10.0.0.2", "1s", "a"].map(Line::from));
        assert_eq!(text(&mut table), "10.0.0.2   1s    a\n");
        table.push(["fd00:1:2:3::4", "1s", "b"].map(Line::from));
        assert_eq!(text(&mut table), "ADDRESS        NOTE\nfd00:1:2:3::4  b\n");
    }
}
