//! Files as people save them, read into values that know their lines.

mod problems;
mod syntax;
mod tree;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
pub use problems::{Place, Problems};
pub use tree::{Cursor, Document};

/// Room for an export of 100,000 claims.
const MOST_MEBIBYTES: u64 = 64;
const MOST_BYTES: u64 = MOST_MEBIBYTES << 20;

/// The documents of these files. `-` is standard input.
pub fn read(paths: &[PathBuf], problems: &mut Problems) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths {
        let name = if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
        let bytes = bytes_of(path).with_context(|| format!("cannot read {name}"))?;
        documents.extend(parse(&name.into(), &bytes, problems));
    }
    Ok(documents)
}

pub fn bytes_of(path: &Path) -> Result<Vec<u8>> {
    let check = |size: u64| {
        ensure!(size <= MOST_BYTES, "it is over the limit of {MOST_MEBIBYTES} MiB; split it into several files");
        Ok(())
    };
    let reader: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        ensure!(!path.is_dir(), "it is a folder; name the files in it");
        let file = File::open(path)?;
        check(file.metadata()?.len())?;
        Box::new(file)
    };
    let mut bytes = Vec::new();
    check(reader.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64)?;
    Ok(bytes)
}

pub fn parse(source: &Arc<str>, bytes: &[u8], problems: &mut Problems) -> Vec<Document> {
    // A byte-order mark, if there is one, overrides UTF-8.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if let Some(at) = text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        let line = Some(text[..at].matches('\n').count() as u64 + 1);
        let advice = "this is not UTF-8, nor UTF-16 with a byte-order mark; save the file as UTF-8";
        problems.add(Place { source: source.clone(), line }, advice);
        return Vec::new();
    }
    syntax::documents(&Place { source: source.clone(), line: Some(1) }, &text, problems)
}

/// The documents in a string that another document holds.
pub fn parse_embedded(holder: &Cursor, text: &str, problems: &mut Problems) -> Vec<Document> {
    let source = format!("{}, {}", holder.place(), holder.path()).into();
    parse(&source, text.as_bytes(), problems)
}

#[cfg(test)]
mod tests;
