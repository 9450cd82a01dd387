//! Generates requests about two Services.
//!
//! An address is written as a placeholder, which each side fills in for itself:
//!
//! | Placeholder | Is |
//! |---|---|
//! | `free4a`, `free4b`, `free6a`, `free6b` | An address that only this episode asks for |
//! | `api` | The address of the API server's own Service |
//! | `own0`, `own1`, `other0`, `other1` | An address of this Service, or of the other one |
//! | `padded4`, `mapped4`, `upper6`, `overlong6` | Another spelling of `free4a` or `free6a` |

use fastrand::Rng;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    /// A PUT of the manifest alone.
    Replace,
    /// A PUT of the stored object, with the changes merged in.
    Edit,
    /// The same, under a resourceVersion that is out of date.
    EditStale,
    MergePatch,
    Apply,
    ForceApply,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub verb: Verb,
    /// Which of the episode's two Services.
    pub service: usize,
    /// What is put before its name, to spoil that.
    pub name_prefix: &'static str,
    pub is_dry_run: bool,
    /// A merge patch on the spec.
    pub spec: Value,
}

const TOO_LONG: &str = "a-name-that-is-far-too-long-for-the-one-dns-label-that-it-must-be-";
const POLICIES: [&str; 3] = ["SingleStack", "PreferDualStack", "RequireDualStack"];
/// The API server's own, the first and last of the ranges, and some outside them.
const FORBIDDEN: [&str; 6] = ["api", "10.96.0.0", "10.96.255.255", "fd00:96::", "192.0.2.1", "2001:db8::1"];
const MALFORMED: [&str; 8] =
    ["", "None", "none", "10.96.0", "10.96.0.256", "10.96.0.9/32", " 10.96.0.9", "fe80::1%eth0"];

fn one_of<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

fn one_in(random: &mut Rng, count: u8) -> bool {
    random.u8(..count) == 0
}

/// `exists` says which of the two Services do, and `families` are the cluster's, as `4` and `6`.
pub fn step(random: &mut Rng, exists: [bool; 2], families: &[char]) -> Step {
    use Verb::{Apply, Create, Delete, Edit, EditStale, ForceApply, MergePatch, Replace};
    let service = random.usize(..2);
    let verb = if exists[service] {
        let updates = [Edit, Edit, EditStale, Replace, Replace, MergePatch, MergePatch, MergePatch, Apply, ForceApply];
        one_of(random, &[&updates[..], &[Create, Create, Delete]].concat())
    } else {
        one_of(random, &[Create, Create, Create, Create, Create, Create, Apply, Apply, Replace])
    };
    let name_prefix =
        if verb == Create && one_in(random, 12) { one_of(random, &["A", "a.", "a_", "-", "1", TOO_LONG]) } else { "" };
    let mut spec = if one_in(random, 4) { any_mix(random) } else { likely_mix(random, exists[service], families) };
    // With one family, the API server's handler panics on some updates that try to make a Service headless.
    if families.len() == 1 && exists[service] && verb != Create && spec["clusterIP"] == "None" {
        spec["clusterIP"] = json!("own0");
    }
    let kind = one_of(random, &["", "", "ClusterIP", "ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]);
    if kind == "ExternalName" {
        spec = if one_in(random, 5) { spec } else { json!({}) };
        spec["externalName"] = json!("example.org");
    }
    if !kind.is_empty() {
        spec["type"] = json!(kind);
    }
    spec["ports"] = json!([{"port": if one_in(random, 16) { 99999 } else { 80 }}]);
    Step { verb, service, name_prefix, is_dry_run: one_in(random, 6), spec }
}

/// Fields that agree with each other, though an address may be one that cannot be had.
fn likely_mix(random: &mut Rng, exists: bool, families: &[char]) -> Value {
    let (mut spec, mut families) = (json!({}), families.to_vec());
    let policy = random.usize(..=POLICIES.len());
    if let Some(policy) = POLICIES.get(policy) {
        spec["ipFamilyPolicy"] = json!(policy);
    }
    random.shuffle(&mut families);
    families.truncate(if matches!(policy, 1 | 2) { random.usize(1..=2) } else { 1 });
    let mut number = |(place, family)| match random.u8(..12) {
        _ if exists && place == 0 && !one_in(random, 3) => "own0".to_owned(),
        0..=3 => format!("other{place}"),
        4 => one_of(random, &FORBIDDEN).to_owned(),
        5 if family == '4' => one_of(random, &["padded4", "mapped4"]).to_owned(),
        5 => one_of(random, &["upper6", "upper6", "overlong6"]).to_owned(),
        _ => format!("free{family}{}", one_of(random, &['a', 'b'])),
    };
    let numbers: Vec<String> = families.iter().copied().enumerate().map(&mut number).collect();
    match random.u8(..16) {
        0 => spec["clusterIP"] = json!("None"),
        1..=3 => spec["clusterIP"] = json!(numbers[0]),
        4..=7 => (spec["clusterIP"], spec["clusterIPs"]) = (json!(numbers[0]), json!(numbers)),
        8..=10 => spec["ipFamilies"] = families.iter().map(|family| format!("IPv{family}")).collect(),
        _ => {}
    }
    spec
}

/// Each field by itself, whatever the others say.
fn any_mix(random: &mut Rng) -> Value {
    let number = |random: &mut Rng| match random.u8(..6) {
        0 => one_of(random, &FORBIDDEN),
        1 => one_of(random, &MALFORMED),
        2 => one_of(random, &["", "None"]),
        _ => one_of(random, &["free4a", "free4b", "free6a", "free6b", "own0", "own0", "own1", "other0", "other1"]),
    };
    let family = |random: &mut Rng| if one_in(random, 10) { "IPv5" } else { one_of(random, &["IPv4", "IPv6"]) };
    let length = |random: &mut Rng| one_of(random, &[0, 1, 1, 1, 2, 2, 2, 3]);
    let numbers: Vec<&str> = (0..length(random)).map(|_| number(random)).collect();
    let first = numbers.first().copied().filter(|_| !one_in(random, 4)).unwrap_or_else(|| number(random));
    let families: Vec<&str> = (0..length(random)).map(|_| family(random)).collect();
    let policy = if one_in(random, 10) { one_of(random, &["", "Dual"]) } else { one_of(random, &POLICIES) };
    let fields = [
        ("clusterIP", json!(first)),
        ("clusterIPs", json!(numbers)),
        ("ipFamilies", json!(families)),
        ("ipFamilyPolicy", json!(policy)),
    ];
    let mut keep = |(field, value)| match random.u8(..8) {
        0 => Some((field, Value::Null)),
        1..=3 => None,
        _ => Some((field, value)),
    };
    fields.into_iter().filter_map(&mut keep).collect()
}
