use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn list() -> Value {
    json!({"kind": "List", "items": [
        {"name": "a", "n": 1, "on": false, "tags": ["x", "y"], "labels": {"app.io/the-name": "w}e]b"}},
        {"name": "b", "n": 20, "pool": "p", "tags": ["z"], "note": "1\n\u{1b}[2J\u{9b}"},
        {"name": "c", "n": 3, "pool": "", "tags": [], "none": null},
    ]})
}

#[test]
fn templates_expand_as_kubectl_expands_them() {
    for (template, expected) in [
        ("kind: {.kind}, {$.kind}, { @.kind }", "kind: List, List, List"),
        ("{.items[*].name}|{.items[-1].n}|{.items[0:2].n}|{.items[0,2].n}", "a b c|3|1 20|1 3"),
        ("{..pool}|{.items[0].labels.*}", "p |w}e]b"),
        (r"{.items[0].labels.app\.io/the-name} {.items[0]['labels']['app\.io/the-name']}", "w}e]b w}e]b"),
        ("{.items[0:2]['name', 'tags[0]']}", "a b x z"),
        (r#"{range .items[*]}{.name}{"\t"}{range .tags[*]}<{@}>{end}{'\n'}{end}."#, "a\t<x><y>\nb\t<z>\nc\t\n."),
        (r#"{"{\"}"}{'it\'s "so"'}"#, r#"{"}it's "so""#),
        ("{.items[?(@.n>2)].name}|{.items[?(@.on==false)].name}|{.items[?(@.pool)].name}", "b c|a|b c"),
        (r#"{.items[?(@.pool != "p")].name}|{.items[?(@.tags[*]=='z')].name}"#, "c|b"),
        (r#"{.items[?(@.labels.app\.io/the-name=="w}e]b")].name}"#, "a"),
        ("{.items[0].tags} {.items[2].none}{.absent.too}{.items[9]}", r#"["x","y"] null"#),
        ("{range .absent[*]}never{end}{range .items[*]}{.n},", "1,20,3,"),
        ("{.items[1].note}", r"1\n\u{1b}[2J\u{9b}"),
    ] {
        assert_eq!(Script::parse(template).unwrap().expand(&list()), expected, "{template}");
    }
    assert!(Script::parse("{.items[1]}").unwrap().expand(&list()).contains(r"1\n\u001b[2J\u009b"));
}

#[test]
fn a_bad_template_is_refused_with_its_cause() {
    let (ranges, unions) = ("{range @}".repeat(10_000), format!("{{{}}}", "['a','b']".repeat(40)));
    for (template, cause) in [
        ("", "is empty"),
        ("{.items[0}", "not closed"),
        ("{items}", "a dot or a bracket must come before"),
        ("{end}", "no {range}"),
        ("{.items[x]}", "malformed"),
        ("{.items[?(@.a=1)]}", "compares with"),
        ("{.items[?(@.a==b)]}", "put text in quotes"),
        ("{.items[?(@.a && @.b)]}", "one comparison"),
        ("{.items[?(@.a[?(@.b)])]}", "no other filter"),
        (r#"{"\q"}"#, "unknown escape"),
        (r#"{"a" "b"}"#, "not one quoted string"),
        (&ranges, "nests"),
        (&unions, "combinations"),
    ] {
        let error = Script::parse(template).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_relaxed_path_needs_no_braces_and_no_dot() {
    for path in ["kind", ".kind", "{.kind}", "{kind}"] {
        assert_eq!(Path::parse_relaxed(path).unwrap().select(&list()), ["List"]);
    }
}

proptest! {
    #[test]
    fn any_template_is_refused_or_prints_no_control_character(
        action in r#"([-.\[\]*?()@$,:'"=!<é019 ]|\\\.|items|note|range|\}\{|9007199254740991){0,14}"#,
    ) {
        match Script::parse(&format!("{{{action}}}")) {
            Ok(script) => prop_assert!(!script.expand(&list()).contains(char::is_control)),
            Err(error) => prop_assert!(!error.is_empty()),
        }
    }
}
