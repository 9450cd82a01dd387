//! One module for each subcommand.

pub mod list;
pub mod pools;
pub mod reference;
pub mod whois;

/// How a command that ran to its end went. It has already said why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Faulty,
}

impl Outcome {
    fn done_if(all_is_well: bool) -> Self {
        if all_is_well { Self::Done } else { Self::Faulty }
    }
}
