use serde_json::{Value, json};

use super::*;

const YAML: &str = "# pools\n---\nkind: A\nspec:\n  ranges:\n    - a\n    - b # last\n---\n---\n# none\n---\nkind: B\n";

fn read(bytes: &[u8]) -> (Vec<Value>, Vec<String>) {
    let mut problems = Problems::default();
    let documents = parse(&"f".into(), bytes, &mut problems);
    let objects = documents.iter().flat_map(Document::objects).map(|object| object.value.clone()).collect();
    (objects, problems.into_sorted().into_iter().map(|(place, message)| format!("{place}: {message}")).collect())
}

#[test]
fn every_way_of_saving_a_file_reads_the_same() {
    let [a, b] = [json!({"kind": "A", "spec": {"ranges": ["a", "b"]}}), json!({"kind": "B"})];
    let marked = format!("\u{feff}{}", YAML.replace('\n', "\r\n"));
    let texts = [
        YAML.into(),
        marked.clone(),
        YAML.replace('\n', "\r"),
        format!("%YAML 1.2\n{YAML}..."),
        format!("{a:#}\n{b}").replace("  ", "\t"),
        format!("{a}\n---\n{b}"),
        json!([a, b]).to_string(),
        json!({"kind": "List", "items": [a, {"kind": "BList", "items": [b]}]}).to_string(),
    ];
    let utf16 = [u16::to_le_bytes, u16::to_be_bytes].map(|order| marked.encode_utf16().flat_map(order).collect());
    for bytes in texts.map(String::into_bytes).into_iter().chain(utf16) {
        assert_eq!(read(&bytes), (vec![a.clone(), b.clone()], vec![]), "{}", String::from_utf8_lossy(&bytes));
    }
}

#[test]
fn a_part_knows_its_line_and_an_absent_one_its_parents() {
    let documents = parse(&"f".into(), YAML.as_bytes(), &mut Problems::default());
    let objects: Vec<_> = documents.iter().flat_map(Document::objects).collect();
    let last = objects[0].get("spec").get("ranges").items().last().unwrap();
    assert_eq!((last.path(), last.place().line), ("spec.ranges[1]", Some(7)));
    assert_eq!(objects[0].get("spec").get("absent").place().line, Some(4));
    assert_eq!(objects[1].place().line, Some(12));
}

#[test]
fn each_broken_document_is_reported_and_the_rest_are_read() {
    let (objects, problems) = read(b"a: 1\na: 2\n---\nb: 1\n---\nc: d: e\n");
    assert_eq!(objects, [json!({"b": 1})]);
    assert!(problems[0].starts_with("f, line 2: ") && problems[0].contains("duplicate"), "{problems:?}");
    assert!(problems[1].starts_with("f, line 6: "), "{problems:?}");
}

#[test]
fn other_encodings_are_refused_rather_than_guessed() {
    assert!(read(b"a: 1\nb: caf\xe9\n").1[0].starts_with("f, line 2: this is not UTF-8"));
    assert!(read(b"a\0:\0 \x001\0").1[0].contains("byte-order mark"));
}

#[test]
fn aliases_and_nesting_cannot_exhaust_the_machine() {
    let levels = (1..30).map(|level| format!("k{level}: &k{level} [{}]\n", format!("*k{},", level - 1).repeat(9)));
    let laughs = format!("k0: &k0 a\n{}", levels.collect::<String>());
    for text in [laughs, "[".repeat(100_000), format!("{}{}", "[".repeat(100_000), "]".repeat(100_000))] {
        assert_eq!(read(text.as_bytes()).1.len(), 1);
    }
}

#[test]
fn what_pasting_adds_is_named_as_the_cause() {
    for (text, cause) in [
        ("```yaml\na: 1\n```\n", "line 1: this is not valid YAML or JSON: it has a Markdown fence"),
        ("a:\u{a0}1\nb: 2\n", "line 1: this is not valid YAML or JSON: it has a no-break space"),
        ("{\n// why\n\"a\": 1,\n\"b\": [}", "line 2: this is not valid YAML or JSON: a comment must start with #"),
    ] {
        let problems = read(text.as_bytes()).1;
        assert!(problems[0].contains(cause), "{problems:?}");
    }
}
