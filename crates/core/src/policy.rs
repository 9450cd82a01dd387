//! What becomes of an address when its owner is gone.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Policy {
    #[default]
    OnDelete,
    WithWorkload,
    Never,
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::OnDelete, Self::WithWorkload, Self::Never]
            .into_iter()
            .find(|policy| policy.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                format!("release policy {text:?} is unknown; use OnDelete, WithWorkload (pods only) or Never")
            })
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OnDelete => "OnDelete",
            Self::WithWorkload => "WithWorkload",
            Self::Never => "Never",
        })
    }
}
