//! Small changes to valid input.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::Value;

/// What parsers split on, and what is easily taken for it.
const FRAGMENTS: &str = "/|-|~|\u{2013}|.|..|:|::|::ffff:|,|@|=|%|+| |\t|\n|\u{a0}|\0|\"|\\|[|]|{|}|null|\
    0|00|1|9|32|33|128|129|255|256|65536|18446744073709551616|a|f|G|\u{663}|\u{130}|\u{1f600}";

/// Replaces a short run of characters.
#[derive(Clone, Debug)]
struct Splice {
    at: Index,
    cut: usize,
    insert: Insert,
}

#[derive(Clone, Debug)]
enum Insert {
    Text(String),
    /// What was cut, this many times.
    Repeat(usize),
}

impl Splice {
    fn apply(&self, text: &str) -> String {
        let characters: Vec<char> = text.chars().collect();
        let (before, rest) = characters.split_at(self.at.index(characters.len() + 1));
        let (cut, after) = rest.split_at(self.cut.min(rest.len()));
        let inserted = match &self.insert {
            Insert::Text(text) => text.chars().collect(),
            Insert::Repeat(times) => cut.repeat(*times),
        };
        before.iter().chain(&inserted).chain(after).collect()
    }
}

fn fragment() -> impl Strategy<Value = String> {
    select(FRAGMENTS.split('|').collect::<Vec<_>>()).prop_map(String::from)
}

fn splice() -> impl Strategy<Value = Splice> {
    let insert = prop_oneof![
        6 => fragment().prop_map(Insert::Text),
        1 => any::<char>().prop_map(|character| Insert::Text(character.into())),
        3 => select(&[0, 0, 0, 2, 2, 300][..]).prop_map(Insert::Repeat),
    ];
    (any::<Index>(), select(&[0, 0, 1, 1, 1, 2, 4, 16, 64][..]), insert)
        .prop_map(|(at, cut, insert)| Splice { at, cut, insert })
        .boxed()
}

/// One change, and now and then up to four. More would leave nothing that parses.
fn few<T: std::fmt::Debug>(change: impl Strategy<Value = T> + 'static) -> impl Strategy<Value = Vec<T>> {
    let change = change.boxed();
    prop_oneof![2 => vec(change.clone(), 1), 1 => vec(change, 2..=4)]
}

/// `sample`, with characters inserted, dropped, replaced or repeated.
pub fn mutated(sample: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (sample, few(splice())).prop_map(|(text, splices)| splices.iter().fold(text, |text, splice| splice.apply(&text)))
}

pub fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        select(&[-1, 0, 1, 24, 129, 256, 4095, 1 << 32, i64::MAX][..]).prop_map(Value::from),
        select(&[0.5, -1e300][..]).prop_map(Value::from),
        vec(fragment(), 0..4).prop_map(|fragments| fragments.concat().into()),
        crate::range().prop_map(|range| range.text.into()),
    ];
    leaf.boxed().prop_recursive(2, 8, 3, |inner| {
        let key = select(&["metadata", "name", "spec", "annotations", "address", "ips", "common", "~/"][..]);
        prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), vec((key, inner), 0..3).prop_map(Value::from_iter)]
    })
}

#[derive(Clone, Debug)]
enum Damage {
    Replace(Value),
    Remove(Index),
    Repeat(Index),
    Mutate(Splice),
}

impl Damage {
    fn fits(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Remove(_), Value::Object(map)) => !map.is_empty(),
            (Self::Remove(_) | Self::Repeat(_), Value::Array(list)) => !list.is_empty(),
            (Self::Replace(_), _) | (Self::Mutate(_), Value::String(_)) => true,
            _ => false,
        }
    }

    fn apply(&self, value: &mut Value) {
        match (self, value) {
            (Self::Replace(new), value) => value.clone_from(new),
            (Self::Remove(which), Value::Object(map)) => {
                let key = which.get(&map.keys().cloned().collect::<Vec<_>>()).clone();
                map.remove(&key);
            }
            (Self::Remove(which), Value::Array(list)) => drop(list.remove(which.index(list.len()))),
            (Self::Repeat(which), Value::Array(list)) => list.push(which.get(list).clone()),
            (Self::Mutate(splice), Value::String(text)) => *text = splice.apply(text),
            _ => {}
        }
    }

    /// Adds the JSON pointer of every place where this damage can be done.
    fn find_places(&self, value: &Value, pointer: String, places: &mut Vec<String>) {
        for (key, inner) in value.as_object().into_iter().flatten() {
            self.find_places(inner, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), places);
        }
        for (place, inner) in value.as_array().into_iter().flatten().enumerate() {
            self.find_places(inner, format!("{pointer}/{place}"), places);
        }
        places.extend(self.fits(value).then_some(pointer));
    }
}

/// `sample`, with values at any depth replaced, removed, repeated or mutated.
pub fn damaged(sample: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    let damage = prop_oneof![
        3 => any_json().prop_map(Damage::Replace),
        2 => any::<Index>().prop_map(Damage::Remove),
        1 => any::<Index>().prop_map(Damage::Repeat),
        4 => splice().prop_map(Damage::Mutate),
    ];
    (sample, few((any::<Index>(), damage))).prop_map(|(mut json, damages)| {
        for (place, damage) in damages {
            let mut places = Vec::new();
            damage.find_places(&json, String::new(), &mut places);
            if let Some(value) = (!places.is_empty()).then(|| json.pointer_mut(place.get::<String>(&places))).flatten()
            {
                damage.apply(value);
            }
        }
        json
    })
}
