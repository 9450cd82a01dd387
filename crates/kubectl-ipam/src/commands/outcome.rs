//! What a command tells `main`, which makes it the exit status.

/// How a command that ran to its end went. It has already said why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Faulty,
}

impl Outcome {
    pub fn done_if(all_is_well: bool) -> Self {
        if all_is_well { Self::Done } else { Self::Faulty }
    }
}
