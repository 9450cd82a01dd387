//! The process that runs one batch of tests, up to the first failure.
//!
//! It prints [`PASSED`] after each test but the last. Its exit status is the verdict on the test that it ended in.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::registry::{self, Body};

/// The first argument of a worker. The others are the names of its tests.
pub const FLAG: &str = "--worker";
pub const PASSED: &str = "\u{1e}passed";

pub fn main(names: &[String]) -> ExitCode {
    // Our input closes when the runner dies, even by SIGKILL. The test kit then ends whatever we have started.
    std::thread::spawn(|| {
        drop(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()));
        std::process::exit(1);
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    match runtime.block_on(run(names)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // The control plane prints its logs as it ends, and the cause is easier to find after them.
            drop(runtime);
            eprintln!("Error: {error:?}");
            ExitCode::FAILURE
        }
    }
}

async fn run(names: &[String]) -> Result<()> {
    let tests = registry::all();
    let mut shared = None;
    for (position, name) in names.iter().enumerate() {
        let test = tests.iter().find(|test| test.name() == *name).with_context(|| format!("there is no {name}"))?;
        match &test.body {
            Body::StandAlone(body) => body().await?,
            Body::Scenario(set_up, body) => {
                let scene = match &mut shared {
                    Some(scene) => scene,
                    None => shared.insert((set_up.start)().await.context("cannot set up the control plane")?),
                };
                scene.begin(name).await?;
                body(scene).await?;
            }
        }
        if position + 1 < names.len() {
            // A mess that cannot be cleared fails the scenario that made it, and not the next one.
            if let Some(scene) = &mut shared {
                scene.clear().await.context("the scenario passed, but cannot be cleaned up after")?;
            }
            println!("\n{PASSED}");
        }
    }
    Ok(())
}
