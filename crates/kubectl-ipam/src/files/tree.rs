//! A JSON value with the line of each of its parts.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::problems::{Place, Problems};

#[derive(Debug, Default)]
struct Lines {
    line: u64,
    /// Of an object's fields in the order of their names, or of a list's items.
    parts: Vec<(Box<str>, Lines)>,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    value: Value,
    parts: Vec<(Box<str>, Lines)>,
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<Self, E> {
            Ok(Self { value: value.into(), ..self })
        }
    )*};
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let mut values = Vec::new();
        while let Some(Spanned { value: Self { value, parts }, referenced, .. }) = items.next_element()? {
            values.push(value);
            self.parts.push((Box::default(), Lines { line: referenced.line(), parts }));
        }
        Ok(Self { value: values.into(), ..self })
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        let mut values = serde_json::Map::new();
        while let Some((key, Self { value, parts })) = fields.next_entry::<Spanned<String>, Self>()? {
            self.parts.push((key.value.as_str().into(), Lines { line: key.referenced.line(), parts }));
            values.insert(key.value, value);
        }
        self.parts.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self { value: values.into(), ..self })
    }
}

#[derive(Debug)]
pub struct Document {
    start: Place,
    value: Value,
    lines: Lines,
}

impl Document {
    pub(super) fn parsed(start: Place, root: Spanned<Node>) -> Self {
        let Node { value, parts } = root.value;
        Self { start, value, lines: Lines { line: root.referenced.line(), parts } }
    }

    /// For a value that no file holds.
    pub fn named(source: &str, value: Value) -> Self {
        Self { start: Place { source: source.into(), line: None }, value, lines: Lines::default() }
    }

    pub fn root(&self) -> Cursor<'_> {
        let lines = &self.lines;
        Cursor { start: &self.start, value: &self.value, lines: Some(lines), line: lines.line, path: String::new() }
    }

    /// The objects in it, out of any lists that they are in.
    pub fn objects(&self) -> Vec<Cursor<'_>> {
        let (mut objects, mut pending) = (Vec::new(), vec![self.root()]);
        while let Some(next) = pending.pop() {
            let is_list = next.value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
            let list = if is_list { next.get("items") } else { next };
            match list.value {
                Value::Null => {}
                Value::Array(_) => pending.extend(list.items().rev()),
                _ => objects.push(Cursor { path: String::new(), ..list }),
            }
        }
        objects
    }
}

/// One part of a document. A part that is absent is null, at the line of its parent.
#[derive(Clone, Debug)]
pub struct Cursor<'a> {
    pub value: &'a Value,
    start: &'a Place,
    lines: Option<&'a Lines>,
    line: u64,
    path: String,
}

impl<'a> Cursor<'a> {
    fn part(&self, value: &'a Value, position: Option<usize>, path: String) -> Self {
        let lines = self.lines.zip(position).and_then(|(lines, position)| Some(&lines.parts.get(position)?.1));
        Self { value, start: self.start, lines, line: lines.map_or(self.line, |lines| lines.line), path }
    }

    pub fn get(&self, field: &str) -> Self {
        let position = self.lines.and_then(|lines| lines.parts.binary_search_by(|(name, _)| (**name).cmp(field)).ok());
        let dot = if self.path.is_empty() { "" } else { "." };
        self.part(&self.value[field], position, format!("{}{dot}{field}", self.path))
    }

    pub fn items(&self) -> impl DoubleEndedIterator<Item = Self> {
        let items = self.value.as_array().map_or(&[][..], Vec::as_slice).iter().enumerate();
        items.map(|(position, item)| self.part(item, Some(position), format!("{}[{position}]", self.path)))
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value.as_object().into_iter().flatten().map(|(field, _)| (field.as_str(), self.get(field)))
    }

    /// Empty unless it is a string.
    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn place(&self) -> Place {
        Place { line: self.start.line.map(|first| first + self.line.saturating_sub(1)), ..self.start.clone() }
    }

    pub fn blame(&self, problems: &mut Problems, message: impl fmt::Display) {
        let colon = if self.path.is_empty() { "" } else { ": " };
        problems.add(self.place(), format!("{}{colon}{message}", self.path));
    }

    /// The result's value, with its error blamed on this part.
    pub fn checked<T>(&self, problems: &mut Problems, result: Result<T, impl fmt::Display>) -> Option<T> {
        result.map_err(|error| self.blame(problems, error)).ok()
    }
}
