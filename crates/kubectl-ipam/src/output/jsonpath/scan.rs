//! Finding the parts of a template, whose quotes and brackets may hold any character.

/// The first of `wanted` that is neither escaped, quoted nor inside square brackets.
pub fn find(text: &str, wanted: &[char]) -> Option<usize> {
    let (mut quote, mut depth, mut characters) = (None, 0usize, text.char_indices());
    while let Some((at, c)) = characters.next() {
        match (c, quote) {
            ('\\', _) => drop(characters.next()),
            (_, Some(open)) => quote = (c != open).then_some(open),
            _ if depth == 0 && wanted.contains(&c) => return Some(at),
            ('"' | '\'', None) => quote = Some(c),
            ('[', None) => depth += 1,
            (']', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// Splits at each comma that [`find`] would find.
pub fn split(mut text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while let Some(at) = find(text, &[',']) {
        parts.push(&text[..at]);
        text = &text[at + 1..];
    }
    parts.push(text);
    parts
}

pub fn is_quoted(text: &str) -> bool {
    text.starts_with(['"', '\''])
}

/// What stands between the quotes, if they enclose all of the text.
pub fn inside_quotes(text: &str) -> Result<&str, String> {
    let inside = ['"', '\''].into_iter().find_map(|quote| {
        let inside = text.strip_prefix(quote)?.strip_suffix(quote)?;
        (!inside.replace("\\\\", "").replace(&format!("\\{quote}"), "").contains(quote)).then_some(inside)
    });
    inside.ok_or_else(|| format!("{text} is not one quoted string"))
}

/// The string in single or double quotes, with JSON's escapes and `\'`.
pub fn unquote(text: &str) -> Result<String, String> {
    let (mut json, mut characters) = (String::new(), inside_quotes(text)?.chars());
    while let Some(c) = characters.next() {
        match c {
            '\\' => match characters.next() {
                Some('\'') => json.push('\''),
                escaped => json.extend(std::iter::once('\\').chain(escaped)),
            },
            '"' | '\t' | '\n' => json.extend(c.escape_default()),
            _ => json.push(c),
        }
    }
    serde_json::from_str(&format!("\"{json}\""))
        .map_err(|_| format!("{text} has an unknown escape; use \\n, \\t, \\r, \\\\, \\\", \\' or \\uXXXX"))
}
