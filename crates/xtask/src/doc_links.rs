//! Tests that whatever points to a page of the docs, or to a section of one, still finds it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::workspace;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use walkdir::WalkDir;

/// The folders that hold no source. Build output may be large, and has other projects' Markdown.
const NOT_SOURCE: [&str; 4] = [".git", "dist", "node_modules", "target"];

fn files(root: &Path) -> Result<Vec<PathBuf>> {
    let walk = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    let sources = walk.filter_entry(|entry| !NOT_SOURCE.iter().any(|name| entry.file_name() == *name));
    let entries: Vec<_> = sources.collect::<Result<_, _>>()?;
    Ok(entries.into_iter().filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect())
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// The targets of a page's links and images, less those that lead out of the source tree.
fn relative_links(markdown: &str) -> Vec<String> {
    let targets = Parser::new_ext(markdown, Options::ENABLE_TABLES).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.into_string()),
        _ => None,
    });
    targets.filter(|target| !target.contains(':')).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(markdown: &str) -> BTreeSet<String> {
    let (mut anchors, mut text) = (BTreeSet::new(), String::new());
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(part) | Event::Code(part) => text.push_str(&part),
            Event::End(TagEnd::Heading(_)) => {
                let mut plain = text.to_lowercase().replace(' ', "-");
                plain.retain(|c| c.is_alphanumeric() || "-_".contains(c));
                let (mut anchor, mut repeats) = (plain.clone(), 0);
                while !anchors.insert(anchor) {
                    repeats += 1;
                    anchor = format!("{plain}-{repeats}");
                }
            }
            _ => {}
        }
    }
    anchors
}

/// The paths under `docs/` that any text names from the top of the source tree, each with its anchor.
fn named_paths(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"/.-_#".contains(c));
    words.filter(|word| word.starts_with("docs/")).map(|word| word.trim_end_matches('.'))
}

/// Finds the file that `target` names from `folder`. An anchor alone is a section of `page`.
fn resolve(folder: &Path, page: &Path, target: &str) -> Result<PathBuf> {
    let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
    let file = if path.is_empty() { page.to_owned() } else { folder.join(path) };
    let file = file.canonicalize().context("there is no such file")?;
    if !anchor.is_empty() && is_markdown(&file) {
        ensure!(anchors(&fs::read_to_string(&file)?).contains(anchor), "there is no such heading");
    }
    Ok(file)
}

/// One line for each link or named path in the tree at `root` that leads nowhere.
fn broken_references(root: &Path) -> Result<Vec<String>> {
    let mut broken = Vec::new();
    // The examples at the end of this file are broken on purpose.
    for file in files(root)?.iter().filter(|file| !file.ends_with(file!())) {
        let Ok(text) = String::from_utf8(fs::read(file)?) else { continue };
        let (name, folder) = (file.strip_prefix(root)?.display(), file.parent().context("a file has a folder")?);
        let links = if is_markdown(file) { relative_links(&text) } else { Vec::new() };
        let links = links.iter().map(|link| (folder, link.as_str()));
        // A link from the top of the tree is a named path too.
        let targets: BTreeSet<_> = links.chain(named_paths(&text).map(|path| (root, path))).collect();
        for (folder, target) in targets {
            if let Err(error) = resolve(folder, file, target) {
                broken.push(format!("{name}: {target}: {error}"));
            }
        }
    }
    Ok(broken)
}

#[test]
fn every_link_and_every_named_page_exists() -> Result<()> {
    let broken = broken_references(&workspace::root())?;
    assert!(broken.is_empty(), "these lead nowhere:\n{}", broken.join("\n"));
    Ok(())
}

#[test]
fn the_readme_links_to_every_page() -> Result<()> {
    let root = workspace::root().canonicalize()?;
    let readme = root.join("README.md");
    let links = relative_links(&fs::read_to_string(&readme)?);
    let linked: BTreeSet<_> = links.iter().filter_map(|link| resolve(&root, &readme, link).ok()).collect();
    let mut pages = files(&root.join("docs"))?;
    pages.retain(|page| is_markdown(page) && !linked.contains(page));
    assert!(pages.is_empty(), "add these to the table in README.md: {pages:#?}");
    Ok(())
}

#[test]
fn missing_files_and_headings_are_found() -> Result<()> {
    let root = tempfile::tempdir()?;
    let page = "\
# 1. Use `x-y`, then?
## Again
## Again
[a](#1-use-x-y-then) [b](a.md#again-1) [c](../chart.yaml) [d](https://example.com/docs/gone.md) ![e](gone.png)

| Table |
|---|
| [f](#again-2) |

```sh
# comment
[g](gone.md)
```
[h](#comment)
";
    fs::create_dir(root.path().join("docs"))?;
    fs::write(root.path().join("docs/a.md"), page)?;
    fs::write(root.path().join("chart.yaml"), "# See docs/a.md. Or `docs/b.md`.\nurl: \"docs/a.md#gone\"")?;
    let expected = [
        "chart.yaml: docs/a.md#gone: there is no such heading",
        "chart.yaml: docs/b.md: there is no such file",
        "docs/a.md: #again-2: there is no such heading",
        "docs/a.md: #comment: there is no such heading",
        "docs/a.md: gone.png: there is no such file",
    ];
    assert_eq!(broken_references(root.path())?, expected);
    Ok(())
}
