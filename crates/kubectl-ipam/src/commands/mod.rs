//! One module for each subcommand.

pub mod check;
pub mod complete;
pub mod create;
pub mod delete;
pub mod describe;
pub mod explain;
pub mod export;
pub mod import;
pub mod list;
pub mod pools;
pub mod ranges;
pub mod reference;
pub mod release;
pub mod reserve;
pub mod set_policy;
pub mod switch;
pub mod transfer;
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
