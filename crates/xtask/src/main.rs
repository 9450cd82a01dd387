//! The project's routine tasks: `cargo xtask --help`.

mod bench;
mod cargo;
mod crd_reference;
mod demo;
mod dist;
#[cfg(test)]
mod doc_links;
mod etcd;
mod generate;
mod image;
mod soak;
mod test;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Show Cadastre at work on a throwaway control plane
    Demo(demo::Args),
    /// Run the linters and the tests, fetching what they need
    Test(test::Args),
    /// Churn Nodes, Services and pods under faults, and check that no address is given twice or lost
    Soak(soak::Args),
    /// Measure Cadastre against the built-in allocators
    Bench(bench::Args),
    /// The webhook that `bench` runs as its floor
    #[command(hide = true)]
    Floor(bench::floor::Args),
    /// Write the CRDs, their reference and the command reference
    Generate(generate::Args),
    /// Build the container image as an OCI archive, without a daemon
    Image(image::Args),
    /// Build the plugin's release archive and its krew manifest
    Dist(dist::Args),
}

async fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo(args) => demo::run(&args).await,
        Task::Test(args) => test::run(&args).await,
        Task::Soak(args) => soak::run(&args).await,
        Task::Bench(args) => bench::run(&args).await,
        Task::Floor(args) => bench::floor::serve(&args).await,
        Task::Generate(args) => generate::run(&args).await,
        Task::Image(args) => image::run(&args),
        Task::Dist(args) => dist::run(&args),
    }
}

fn main() -> ExitCode {
    let task = Task::parse();
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(task));
        // An interrupted task does not wait for its download.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
