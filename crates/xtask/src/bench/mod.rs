//! Cadastre against the built-in allocators, and against MetalLB's. `docs/development/benchmarks.md` gives the method.

mod balancers;
mod bindings;
mod bursts;
mod fill;
pub mod floor;
mod guard;
mod history;
mod load;
mod netbox;
mod objects;
mod page;
mod plane;
mod pools;
mod profile;
mod realistic;
mod report;
mod restart;
mod search;
mod seed;
mod size;
mod usage;
mod versions;
mod watch;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use cadastre_testkit::{metallb, workspace};
use clap::{ValueEnum, value_parser};

use self::report::Report;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: all but load-balancers]
    #[arg(value_name = "WORK")]
    works: Vec<Work>,
    /// How many times to measure each
    #[arg(long, default_value = "5", value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// The size of each work, in percent of the size that its target is set for
    #[arg(long, value_name = "PERCENT", default_value = "100", value_parser = value_parser!(u16).range(1..=100))]
    scale: u16,
    /// After the last round of `nodes`, `services`, `crowded` and `guard`, save the API servers' CPU profiles here.
    /// `report` saves its page and a screenshot
    #[arg(long, value_name = "DIR")]
    profiles: Option<PathBuf>,
    /// In place of the works, compare bursts with another version, whose `ipam-webhook` and `chart` are in this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["works", "profiles"])]
    against: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Work {
    /// 1,000 Nodes from 32 clients
    Nodes,
    /// What each step from the floor to Cadastre costs a Node
    Steps,
    /// 1,000 Services from 32 clients
    Services,
    /// The same with 9,000 Services present
    Crowded,
    /// What the outage guard adds to a Service, with 30 pools and with 1,000, and with the replica up and down
    Guard,
    /// Writes per address through two replicas
    Writes,
    /// The last 1% of a node pool against the first
    Fill,
    /// Binding the last pods of a Deployment of 2,000 against the first, on new addresses and on held ones
    Bindings,
    /// Finding a free address among 1,000,000 allocations
    Search,
    /// Creating 1,000 pools against 100, and a Service or an edit among them
    Pools,
    /// Memory, time to ready, idle CPU, `kubectl ipam check` and a restart of the API server, with 150,000 addresses
    Size,
    /// The size of a history of 1,000,000 tenures, and the cost of a look-up
    History,
    /// What the history adds to a Service
    HistoryCreates,
    /// The memory for recording 150,000 ordinary pods
    HistoryPods,
    /// Opening the report of 65,000 addresses; needs Chromium
    Report,
    /// Publishing 10,000 addresses to NetBox
    Netbox,
    /// 1,000 load-balancer addresses beside MetalLB; needs root, and the folder that `CADASTRE_METALLB` names
    LoadBalancers,
}

impl Args {
    /// We cannot fetch MetalLB, so the work that needs it runs only when it is named.
    fn works(&self) -> Vec<Work> {
        let defaults = Work::value_variants().iter().copied().filter(|work| *work != Work::LoadBalancers);
        if self.works.is_empty() { defaults.collect() } else { self.works.clone() }
    }

    fn scaled(&self, count: usize) -> usize {
        (count * usize::from(self.scale)).div_ceil(100)
    }
}

pub async fn run(args: &Args) -> Result<()> {
    if args.works.contains(&Work::LoadBalancers) {
        // The release build and the other works take minutes.
        metallb::Kit::find()?;
    }
    if std::env::var_os(workspace::BUILD_DIR_VARIABLE).is_none() {
        return restart_optimised();
    }
    if let Some(other) = &args.against {
        return versions::run(args, other).await;
    }
    let began = Instant::now();
    let mut report = Report::default();
    for work in args.works() {
        match work {
            Work::Nodes => bursts::nodes(args, &mut report).await?,
            Work::Steps => bursts::steps(args).await?,
            Work::Services => bursts::services(args, 0, 1.0, &mut report).await?,
            Work::Crowded => bursts::services(args, args.scaled(9000), 1.75, &mut report).await?,
            Work::Guard => guard::run(args, &mut report).await?,
            Work::Writes => bursts::writes(args, &mut report).await?,
            Work::Fill => fill::run(args, &mut report).await?,
            Work::Bindings => bindings::run(args, &mut report).await?,
            Work::Search => search::run(args, &mut report)?,
            Work::Pools => pools::run(args, &mut report).await?,
            Work::Size => size::run(args, &mut report).await?,
            Work::History => history::size(args, &mut report).await?,
            Work::HistoryCreates => history::creates(args, &mut report).await?,
            Work::HistoryPods => history::pods(args, &mut report).await?,
            Work::Report => page::run(args, &mut report).await?,
            Work::Netbox => netbox::run(args, &mut report).await?,
            Work::LoadBalancers => balancers::run(args, &mut report).await?,
        }
        println!("({} s so far)", began.elapsed().as_secs());
    }
    println!("\n{report}\nRounds: {}. Scale: {}%. {}.", args.rounds, args.scale, usage::hardware()?);
    Ok(())
}

/// The clients, the floor and the search are part of this program, so it needs a release build too.
fn restart_optimised() -> Result<()> {
    crate::cargo::run(workspace::cargo().args(["build", "--release", "--workspace"]))?;
    let release = workspace::profile_dir()?.with_file_name("release");
    let mut command = Command::new(release.join("xtask"));
    command.args(std::env::args_os().skip(1)).env(workspace::BUILD_DIR_VARIABLE, release);
    Err(command.exec()).context("cannot run the release build of xtask")
}
