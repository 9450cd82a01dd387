//! The new webhook takes the command lines that the released one took.

use anyhow::{Result, ensure};
use cadastre_testkit::Run;

use crate::version::Version;

pub async fn compare(old: &Version, new: &Version) -> Result<()> {
    let arguments = arguments_in(&Run::new(&old.webhook).arg("-h").ok().await?);
    for expected in ["--claim-grace=90s", "--node-mode=observe", "--galaxy-compat", "--client-names=any"] {
        ensure!(arguments.iter().any(|argument| argument == expected), "{expected} is not among {arguments:?}");
    }
    // Arguments are judged from left to right, so `--version` ends the program only after the one before it passed.
    let attempt = |argument: &str| Run::new(&new.webhook).args([argument, "--version"]);
    for wrong in ["--no-such-flag", "--node-mode=no-such-mode"] {
        ensure!(attempt(wrong).output().await?.code != 0, "{wrong} passes, so this test would prove nothing");
    }
    for argument in &arguments {
        attempt(argument).ok().await?;
    }
    Ok(())
}

/// Each flag of a help text, once with each value that the text names for it.
fn arguments_in(help: &str) -> Vec<String> {
    let mut arguments = Vec::new();
    for entry in help.split("\n      --").skip(1) {
        let mut words = entry.split_whitespace();
        let name = words.next().unwrap_or_default();
        if words.next().is_some_and(|word| word.starts_with('<')) {
            let noted = |start: &str| Some(entry.split_once(start)?.1.split_once(']')?.0);
            let values = noted("[possible values: ").or_else(|| noted("[default: ")).unwrap_or("any");
            arguments.extend(values.split(", ").map(|value| format!("--{name}={value}")));
        } else {
            arguments.push(format!("--{name}"));
        }
    }
    arguments
}
