//! A picture of a pool's ranges.

use cadastre_core::{Range, RangeSet, Source};

use crate::output::{self, Line, Table, Tone, glyph};

const CELLS_IN_A_ROW: u128 = 64;
const MOST_CELLS: u128 = 4 * CELLS_IN_A_ROW;
const MOST_RANGES: usize = 8;

#[derive(Clone, Copy)]
enum Cell {
    Used,
    PartlyUsed,
    Free,
    Unusable,
}

impl Cell {
    fn of(range: Range, usable: &RangeSet, free: &RangeSet) -> Self {
        match (usable.overlaps(range), free.overlaps(range)) {
            (false, _) => Self::Unusable,
            (true, false) => Self::Used,
            (true, true) if usable.within(range).eq(free.within(range)) => Self::Free,
            (true, true) => Self::PartlyUsed,
        }
    }

    fn drawn(self) -> Line {
        match self {
            Self::Used => Line::styled(Tone::Accent, glyph('█', '#')),
            Self::PartlyUsed => Line::styled(Tone::Accent, glyph('▒', '+')),
            Self::Free => Line::styled(Tone::Faint, glyph('·', '.')),
            Self::Unusable => Line::styled(Tone::Warning, 'x'),
        }
    }
}

/// Each row starts with its first address. All cells are of one size, a power of two.
pub fn draw(ranges: &RangeSet, source: &Source, free: &RangeSet) -> Vec<Line> {
    let (family, unit_bits) = (source.family, u32::from(source.family.bits() - source.prefix_len()));
    let all: Vec<Range> = ranges.of_family(family).collect();
    let shown = &all[..all.len().min(MOST_RANGES)];
    let cells_in = |range: &Range, bits: u32| (range.numbers().0 >> bits, range.numbers().1 >> bits);
    let fits = |bits: &u32| {
        let counts =
            shown.iter().map(|range| cells_in(range, *bits)).map(|(first, last)| (last - first).saturating_add(1));
        counts.fold(0, u128::saturating_add) <= MOST_CELLS
    };
    let bits = (unit_bits..127).find(fits).unwrap_or(127);

    let mut table = Table::new(&["", ""], false);
    for range in shown {
        let ((first, last), (lowest, highest)) = (range.numbers(), cells_in(range, bits));
        let cell = |number: u128| {
            Range::from_numbers(family, (number << bits).max(first), (number << bits | ((1 << bits) - 1)).min(last))
        };
        let mut cells = (lowest..=highest).filter_map(cell).peekable();
        while let Some(start) = cells.peek().copied() {
            let row = (0..CELLS_IN_A_ROW).map_while(|_| cells.next());
            let row = row.fold(Line::default(), |row, cell| row.then(Cell::of(cell, &source.usable, free).drawn()));
            table.push([Line::plain(start.first_ip()), row]);
        }
    }
    let mut lines = table.take_lines();
    lines.extend((all.len() > shown.len()).then(|| format!("and {} more ranges", all.len() - shown.len()).into()));
    let unit = source.block_size.map_or("address".into(), |size| format!("/{size} block"));
    let keys = [
        (Cell::Used, "used"),
        (Cell::PartlyUsed, "partly used"),
        (Cell::Free, "free"),
        (Cell::Unusable, "never given"),
    ];
    let legend =
        keys.into_iter().fold(Line::default(), |line, (cell, word)| line.then(cell.drawn()).then(format!(" {word}  ")));
    lines.push(legend.then(format!("(a cell is {})", output::count(1u128 << (bits - unit_bits), &unit))));
    lines
}
