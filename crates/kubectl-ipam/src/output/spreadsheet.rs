//! CSV whose cells a spreadsheet takes for text.

use anyhow::Result;

use super::{line::disarmed, streams::write};

/// What starts a formula. East Asian spreadsheets take the full-width forms too.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub fn print_csv(rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    write(&encode(rows)?)
}

fn encode(rows: impl IntoIterator<Item = Vec<String>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.iter().map(|cell| as_text(cell)))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Where the list separator is a semicolon, a spreadsheet ignores our quotes and starts a cell after each semicolon and
/// line break. So those places are guarded like the start of the cell.
fn as_text(cell: &str) -> String {
    let guarded = |part: &str| {
        let is_formula = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"').starts_with(FORMULA_SIGNS);
        let (text, end) = part.strip_suffix('\n').map_or((part, ""), |text| (text, "\n"));
        format!("{}{}{end}", if is_formula { "'" } else { "" }, disarmed(text))
    };
    cell.split_inclusive([';', '\n']).map(guarded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_read_back_as_text() {
        for (cell, expected) in [
            ("a, \"b\"\nc; d-e", "a, \"b\"\nc; d-e"),
            ("=1+1", "'=1+1"),
            (" +1", "' +1"),
            ("-1", "'-1"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("＝1", "'＝1"),
            ("\t=1", "'\\t=1"),
            ("a;=1\n=2", "a;'=1\n'=2"),
            ("\u{1b}[2J\r", "\\u{1b}[2J\\r"),
        ] {
            let text = encode([vec!["first".into(), cell.into()]]).unwrap();
            let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
            let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
            assert_eq!(rows, [vec!["first", expected]]);
        }
    }
}
