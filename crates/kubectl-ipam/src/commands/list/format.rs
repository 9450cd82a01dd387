//! The values of `list -o`.

use crate::output::{Format, FormatParser};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListFormat {
    Usual(Format),
    Csv,
    Set(SetFormat),
}

/// A format that has only addresses, and each of them once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetFormat {
    Addresses,
    Nftables,
    Ipset,
}

pub const FORMATS: FormatParser<ListFormat> = FormatParser {
    named: &[
        ("wide", ListFormat::Usual(Format::Wide)),
        ("json", ListFormat::Usual(Format::Json)),
        ("yaml", ListFormat::Usual(Format::Yaml)),
        ("name", ListFormat::Usual(Format::Name)),
        ("csv", ListFormat::Csv),
        ("addresses", ListFormat::Set(SetFormat::Addresses)),
        ("nftables", ListFormat::Set(SetFormat::Nftables)),
        ("ipset", ListFormat::Set(SetFormat::Ipset)),
    ],
    template: |template| ListFormat::Usual(Format::Template(template)),
};
