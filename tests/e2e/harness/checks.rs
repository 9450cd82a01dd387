//! Tests of the suite itself.

use anyhow::Result;
use cadastre_testkit::workspace;

use super::registry::stand_alone;

stand_alone! {
    no_test_is_written_for_the_usual_harness,
}

/// Without Rust's own harness, the compiler drops such a function and says nothing.
async fn no_test_is_written_for_the_usual_harness() -> Result<()> {
    let mut pending = vec![workspace::root().join("tests/e2e")];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in path.read_dir()? {
                pending.push(entry?.path());
            }
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            for line in tokio::fs::read_to_string(&path).await?.lines().map(str::trim_start) {
                let is_test = ["#[test]", "#[tokio::test"].iter().any(|attribute| line.starts_with(attribute));
                assert!(!is_test, "{}: {line} never runs here; list the function in stand_alone!", path.display());
            }
        }
    }
    Ok(())
}
