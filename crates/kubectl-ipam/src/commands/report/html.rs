//! Puts the page's files and its data into one document.

use serde_json::Value;

use crate::output;

/// Each comes after those that it imports.
const MODULES: [&str; 9] = [
    include_str!("page/dom.js"),
    include_str!("page/addresses.js"),
    include_str!("page/plan.js"),
    include_str!("page/grid.js"),
    include_str!("page/trend.js"),
    include_str!("page/pools.js"),
    include_str!("page/tables.js"),
    include_str!("page/search.js"),
    include_str!("page/main.js"),
];

/// A page that is one file cannot import. So the modules become one script, and each import must be one line.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect()
}

/// Only a `<` could end a script element, and JSON has none outside its strings.
fn data(id: &str, value: &Value) -> String {
    let json = output::disarmed_json(value.to_string()).replace('<', "\\u003c");
    format!("<script type=\"application/json\" id=\"{id}\">{json}</script>\n")
}

/// The past stands apart, so that the page need not read it until someone searches.
pub fn page(present: &Value, past: &Value) -> String {
    let frame = include_str!("page/index.html").replace("/* style.css */", include_str!("page/style.css"));
    let (start, end) = frame.split_once("</body>").unwrap_or((&frame, ""));
    let (present, past, script) = (data("present", present), data("past", past), script());
    format!("{start}{present}{past}<script type=\"module\">\n{script}</script>\n</body>{end}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_text_can_end_the_data_or_stand_for_a_part_of_the_page() {
        let text = json!("</script><!-- </body> /* style.css */ \u{202e}");
        let (hostile, plain) = (page(&text, &text), page(&Value::Null, &Value::Null));
        assert_eq!(hostile.matches('<').count(), plain.matches('<').count());
        let json = hostile.split_once("id=\"present\">").unwrap().1.split_once("</script>").unwrap().0;
        assert_eq!(serde_json::from_str::<Value>(json).unwrap(), text);
    }
}
