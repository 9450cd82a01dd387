//! The values of `-o`.

use std::ffi::OsStr;

use clap::{
    Arg, Command,
    builder::{PossibleValue, StringValueParser, TypedValueParser, ValueParserFactory},
};

use super::{columns::Columns, jsonpath::Script};

/// A format that picks fields out of what `-o json` would print.
///
/// The command line is parsed once, so each is leaked. That keeps the formats, and the flags that hold them, `Copy`.
#[derive(Clone, Copy, Debug)]
pub enum Template {
    JsonPath(&'static Script),
    Columns { columns: &'static Columns, with_header: bool },
}

/// Two are equal if they come from the same argument.
impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::JsonPath(own), Self::JsonPath(other)) => std::ptr::eq(own, other),
            (Self::Columns { columns: own, .. }, Self::Columns { columns: other, .. }) => std::ptr::eq(own, other),
            _ => false,
        }
    }
}

impl Eq for Template {}

/// How an object is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Json,
    Yaml,
    Template(Template),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Wide,
    Json,
    Yaml,
    Name,
    Template(Template),
}

impl Format {
    pub fn encoding(self) -> Option<Encoding> {
        match self {
            Self::Json => Some(Encoding::Json),
            Self::Yaml => Some(Encoding::Yaml),
            Self::Template(template) => Some(Encoding::Template(template)),
            Self::Wide | Self::Name => None,
        }
    }
}

/// The flags of a command that prints a table.
#[derive(clap::Args, Clone, Copy, Debug)]
pub struct Listing {
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
    /// Leave out the table's header
    #[arg(long)]
    pub no_headers: bool,
}

impl Listing {
    pub fn encoding(self) -> Option<Encoding> {
        match self.output? {
            Format::Template(Template::Columns { columns, .. }) => {
                Some(Encoding::Template(Template::Columns { columns, with_header: !self.no_headers }))
            }
            format => format.encoding(),
        }
    }

    pub fn is_wide(self) -> bool {
        self.output == Some(Format::Wide)
    }
}

/// Reads `-o` for a command that takes these named formats and the templates.
#[derive(Clone)]
pub struct FormatParser<T: 'static> {
    pub named: &'static [(&'static str, T)],
    pub template: fn(Template) -> T,
}

impl<T: Copy> FormatParser<T> {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        self.named.iter().map(|(name, _)| *name).chain(["jsonpath=TEMPLATE", "custom-columns=SPEC"])
    }

    fn read(&self, text: &str) -> Result<T, String> {
        if let Some((_, format)) = self.named.iter().find(|(name, _)| *name == text) {
            return Ok(*format);
        }
        Ok((self.template)(match text.split_once('=').unwrap_or((text, "")) {
            ("jsonpath", template) => Template::JsonPath(Box::leak(Box::new(Script::parse(template)?))),
            ("custom-columns", spec) => {
                Template::Columns { columns: Box::leak(Box::new(Columns::parse(spec)?)), with_header: true }
            }
            _ => return Err(format!("use one of {}", cadastre_core::list(self.names()))),
        }))
    }
}

impl<T: Copy + Send + Sync> TypedValueParser for FormatParser<T> {
    type Value = T;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        let parser = self.clone();
        StringValueParser::new().try_map(move |text| parser.read(&text)).parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.names().map(PossibleValue::new)))
    }
}

impl ValueParserFactory for Encoding {
    type Parser = FormatParser<Self>;

    fn value_parser() -> Self::Parser {
        FormatParser { named: &[("json", Self::Json), ("yaml", Self::Yaml)], template: Self::Template }
    }
}

impl ValueParserFactory for Format {
    type Parser = FormatParser<Self>;

    fn value_parser() -> Self::Parser {
        let named = &[("wide", Self::Wide), ("json", Self::Json), ("yaml", Self::Yaml), ("name", Self::Name)];
        FormatParser { named, template: Self::Template }
    }
}
