//! The source tree and the programs built from it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// Names a folder of built programs to use as they are, such as `target/release`.
pub const BUILD_DIR_VARIABLE: &str = "CADASTRE_BUILD_DIR";

/// The top of the source tree.
pub fn root() -> PathBuf {
    let testkit = Path::new(env!("CARGO_MANIFEST_DIR"));
    testkit.ancestors().nth(2).unwrap_or(testkit).to_owned()
}

/// The chart's folder.
pub fn chart() -> PathBuf {
    root().join("charts/cadastre")
}

/// The folder that Cargo put the running program in, such as `target/debug`.
pub fn profile_dir() -> Result<PathBuf> {
    let mut dir = env::current_exe()?;
    dir.pop();
    if dir.ends_with("deps") {
        dir.pop();
    }
    Ok(dir)
}

/// The folder that holds our built programs.
pub fn build_dir() -> Result<PathBuf> {
    match env::var_os(BUILD_DIR_VARIABLE) {
        Some(dir) => Ok(root().join(dir)),
        None => profile_dir(),
    }
}

/// The path of one of our programs, such as `ipam-webhook`. Fails if it is older than its sources.
pub fn program(name: &str) -> Result<PathBuf> {
    let path = build_dir()?.join(name);
    let checked = if env::var_os(BUILD_DIR_VARIABLE).is_some() {
        fs::metadata(&path).map(drop).map_err(Into::into)
    } else {
        ensure_fresh(&path)
    };
    checked.with_context(|| format!("cannot use {}: run `cargo build --workspace`", path.display()))?;
    Ok(path)
}

/// Compares a program with the sources listed in the Makefile rule that Cargo writes beside it.
fn ensure_fresh(program: &Path) -> Result<()> {
    let built = fs::metadata(program)?.modified()?;
    let rule = fs::read_to_string(program.with_extension("d"))?.replace("\\ ", "\0");
    for source in rule.split_whitespace().skip(1).map(|word| word.replace('\0', " ")) {
        let changed = fs::metadata(&source).and_then(|file| file.modified());
        ensure!(changed.is_ok_and(|changed| changed <= built), "{source} has changed since");
    }
    Ok(())
}

/// This machine's architecture, as Go and OCI name it.
pub fn architecture() -> Result<&'static str> {
    match env::consts::ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => anyhow::bail!("only x86_64 and aarch64 are supported, not {other}"),
    }
}

/// Cargo, at the top of the source tree.
pub fn cargo() -> std::process::Command {
    let mut command = std::process::Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(root());
    // The Cargo that started us set these. ring's build script watches them, and would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}
