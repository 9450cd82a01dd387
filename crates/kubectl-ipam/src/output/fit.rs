//! How wide each column of a table is in a terminal. No cell is ever cut short, since half an address is another address.

const GAP: usize = 3;
const NARROW_GAP: usize = 2;
/// Text that is wrapped more tightly than this is hard to read.
const NARROWEST_WRAP: usize = 20;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Need {
    /// The width of its widest cell.
    pub whole: usize,
    /// The width of its widest part that cannot be wrapped.
    pub word: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fit {
    pub gap: usize,
    /// The number and width of each column that is shown.
    pub columns: Vec<(usize, usize)>,
}

impl Fit {
    fn width(&self) -> usize {
        self.columns.iter().map(|(_, width)| width + self.gap).sum::<usize>().saturating_sub(self.gap)
    }
}

/// Narrows the gaps, then leaves out the `optional` columns in their order, and then wraps the widest columns.
/// `None` if that is not enough.
pub(super) fn fit(needs: &[Need], optional: &[usize], room: usize) -> Option<Fit> {
    let mut fit = Fit { gap: GAP, columns: needs.iter().map(|need| need.whole).enumerate().collect() };
    if fit.width() > room {
        fit.gap = NARROW_GAP;
    }
    for left_out in optional {
        if fit.width() > room {
            fit.columns.retain(|(column, _)| column != left_out);
        }
    }
    for _ in room..fit.width() {
        let wrappable =
            fit.columns.iter_mut().filter(|(column, width)| *width > needs[*column].word.max(NARROWEST_WRAP));
        wrappable.max_by_key(|(_, width)| *width)?.1 -= 1;
    }
    Some(fit)
}
