//! Every check of the project, in tiers from the cheapest to the dearest.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use cadastre_testkit::released::{NoHistory, Released};
use cadastre_testkit::tools::{self, HELM_3, KUBERNETES_VARIABLE, OLDEST_KUBERNETES, Program};
use cadastre_testkit::{browser, metallb, multus, netbox, real_nodes, workspace};
use clap::ValueEnum;

use crate::cargo::{self, run as foreground};
use crate::{dist, generate, image};

const THREADS_VARIABLE: &str = "RUST_TEST_THREADS";
/// Bounds the memory used on a machine with many cores.
const MOST_CONTROL_PLANES: usize = 8;
/// The version of Kubernetes makes no difference to these end-to-end tests, so they run on one only.
const ALIKE_ON_EVERY_VERSION: [&str; 39] = [
    "api_servers",
    "certificates",
    "chart::access",
    "chart::values",
    "demo",
    "harness",
    "history::answers",
    "history::crashes",
    "history::moving",
    "history::report",
    "load_balancers::adopting",
    "load_balancers::assigning",
    "load_balancers::deliveries",
    "load_balancers::sharing",
    "logging",
    "monitoring",
    "nodes::burst",
    "nodes::choice",
    "nodes::waiting",
    "on_call",
    "plugin",
    "pods::copies",
    "pods::delivery",
    "pods::faults",
    "pods::found",
    "pods::guide",
    "pods::owners",
    "pods::tenure",
    "pods::workloads",
    "robustness::missing_crd",
    "services::choice",
    "services::default_range",
    "services::keeping",
    "serving",
    "soak",
    "special_addresses",
    "tenants",
    "testkit",
    "unreadable_owners",
];
/// The end-to-end tests that are marked as ignored, since each of these modules has a tier of its own.
const IGNORED_MODULES: [&str; 5] = ["installs::", "metallb::", "multus::", "netbox::", "real_nodes::"];

#[derive(clap::Args)]
pub struct Args {
    /// The tiers to run [default: all but oldest-kubernetes, installs, metallb and multus]
    tiers: Vec<Tier>,
    /// Passed to the test programs, such as a part of a test's name
    #[arg(last = true, value_name = "TEST_ARGS")]
    test_args: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tier {
    /// rustfmt, Clippy, generated files, cargo-deny, helm lint, actionlint and shellcheck
    Lint,
    /// Tests that need no cluster
    Unit,
    /// End-to-end tests on a real API server
    ApiServer,
    /// Those of them that depend on Kubernetes, on the oldest version that is supported
    OldestKubernetes,
    /// An upgrade from the released version under load, and a rollback; needs git history
    Upgrade,
    /// The image and the chart on real kubelets; needs root
    RealNodes,
    /// cadastre-netbox against a real NetBox; needs micromamba, mamba or conda
    Netbox,
    /// Installing the plugin from a git URL and from the release archive; needs git
    Installs,
    /// The delivery MetalLB against its real controller; needs root, and the folder that `CADASTRE_METALLB` names
    Metallb,
    /// The delivery Multus on real kubelets; needs root, and the folder that `CADASTRE_MULTUS` names
    Multus,
}

impl Tier {
    /// We cannot fetch MetalLB or Multus, and the oldest Kubernetes and `installs` would take a run on two cores past 40
    /// minutes. So these run only when they are named.
    fn defaults() -> Vec<Self> {
        Self::value_variants()
            .iter()
            .copied()
            .filter(|tier| !matches!(tier, Self::OldestKubernetes | Self::Installs | Self::Metallb | Self::Multus))
            .collect()
    }
}

enum Outcome {
    Passed,
    /// The machine lacks something. CI installs what it needs, so there this is a failure.
    Skipped(String),
    /// This copy of the source lacks something, which not even CI can install.
    NotApplicable(String),
}

pub async fn run(args: &Args) -> Result<()> {
    let tiers = if args.tiers.is_empty() { &Tier::defaults() } else { &args.tiers };
    if in_ci()
        && tools::on_path("apt-get").is_some()
        && let Err(error) = foreground(Command::new("apt-get").args(["update", "--quiet"]))
    {
        // It matters only if a package is missing, and that tier will say so.
        eprintln!("warning: {error:#}");
    }
    // This takes minutes of one core, at the lowest priority, so it fills the time that other tiers spend waiting.
    // The tier waits for it at the cache's lock, and tries again if it has failed.
    if tiers.iter().skip(1).any(|tier| matches!(tier, Tier::Netbox)) && netbox::obstacle().is_none() {
        std::thread::spawn(|| tokio::runtime::Runtime::new()?.block_on(netbox::install()).map(drop));
    }
    let mut summary = Vec::new();
    let mut failed = false;
    for &tier in tiers {
        let name = tier.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        println!("\n==== {name} ====");
        let started = Instant::now();
        let verdict = match run_tier(tier, &args.test_args).await {
            Ok(Outcome::Passed) => "ok".to_owned(),
            Ok(Outcome::NotApplicable(reason)) => format!("SKIPPED: {reason}"),
            Ok(Outcome::Skipped(reason)) if !in_ci() => format!("SKIPPED: {reason}"),
            Ok(Outcome::Skipped(reason)) => {
                failed = true;
                format!("FAILED, as CI may not skip this: {reason}")
            }
            Err(error) => {
                failed = true;
                format!("FAILED: {error:#}")
            }
        };
        summary.push(format!("{name:<18} {:>4} s  {verdict}", started.elapsed().as_secs()));
    }
    println!("\n{}", summary.join("\n"));
    ensure!(!failed, "a tier failed");
    Ok(())
}

async fn run_tier(tier: Tier, test_args: &[String]) -> Result<Outcome> {
    match tier {
        Tier::Lint => return lint().await,
        Tier::Unit => foreground(cargo_test().args(["--exclude", "cadastre-tests", "--"]).args(test_args))?,
        Tier::ApiServer => return api_server(&Program::KubeApiserver.version(), test_args).await,
        Tier::OldestKubernetes => {
            let skips = ALIKE_ON_EVERY_VERSION.map(|name| format!("--skip={name}::"));
            return api_server(OLDEST_KUBERNETES, &[&skips, test_args].concat()).await;
        }
        Tier::Upgrade => return upgrade(test_args).await,
        Tier::RealNodes => return on_real_nodes(test_args).await,
        Tier::Netbox => return beside_netbox(test_args).await,
        Tier::Installs => installs(test_args).await?,
        Tier::Metallb => beside_metallb(test_args).await?,
        Tier::Multus => behind_multus(test_args).await?,
    }
    Ok(Outcome::Passed)
}

async fn lint() -> Result<Outcome> {
    foreground(workspace::cargo().args(["fmt", "--all", "--check"]))?;
    foreground(workspace::cargo().args(["clippy", "--locked", "--workspace", "--all-targets", "--", "-Dwarnings"]))?;
    generate::run(&generate::Args { check: true }).await?;
    // Advisories need a database from the internet, and appear without any change here. The pull-request workflow
    // checks them.
    foreground(Command::new(tools::fetch(Program::CargoDeny).await?).args([
        "--workspace",
        "--locked",
        "check",
        "licenses",
        "bans",
        "sources",
    ]))?;
    for helm in [tools::fetch(Program::Helm).await?, tools::fetch_version(Program::Helm, HELM_3).await?] {
        foreground(
            Command::new(helm).args(["lint", "--strict", "--kube-version", OLDEST_KUBERNETES]).arg(workspace::chart()),
        )?;
    }
    let has_linted_the_page = lint_the_page()?;
    if in_ci() && tools::on_path("shellcheck").is_none() {
        install_debian_packages(&["shellcheck"])?;
    }
    // actionlint passes the workflows' scripts to shellcheck, if that is there.
    foreground(Command::new(tools::fetch(Program::Actionlint).await?).args(workflows()?))?;
    let Some(shellcheck) = tools::on_path("shellcheck") else {
        return Ok(Outcome::Skipped("shellcheck only, which is not on PATH; the rest passed".to_owned()));
    };
    foreground(Command::new(shellcheck).args(shell_scripts()?))?;
    let reason = "the report's JavaScript only, since npx is not on PATH; the rest passed";
    Ok(if has_linted_the_page { Outcome::Passed } else { Outcome::Skipped(reason.to_owned()) })
}

/// Checks the types, the lints and the format of the report's JavaScript. Returns whether it could.
fn lint_the_page() -> Result<bool> {
    const PAGE: &str = "crates/kubectl-ipam/src/commands/report/page";
    if in_ci() && tools::on_path("npx").is_none() {
        install_debian_packages(&["npm"])?;
    }
    let Some(npx) = tools::on_path("npx") else { return Ok(false) };
    foreground(Command::new(&npx).args(["--yes", "--package=typescript@5.9.3", "tsc", "--project", PAGE]))?;
    let biome = ["--yes", "@biomejs/biome@2.6.12", "check", "--error-on-warnings", PAGE];
    foreground(Command::new(npx).args(biome))?;
    Ok(true)
}

/// actionlint finds them by itself only in a git repository.
fn workflows() -> Result<Vec<PathBuf>> {
    workspace::root().join(".github/workflows").read_dir()?.map(|entry| Ok(entry?.path())).collect()
}

fn shell_scripts() -> Result<Vec<PathBuf>> {
    let mut scripts = vec![workspace::root().join(".ci/run")];
    let mut pending = ["certs", "charts", "crates", "tests"].map(|dir| workspace::root().join(dir)).to_vec();
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            for entry in path.read_dir()? {
                pending.push(entry?.path());
            }
        } else if path.extension().is_some_and(|extension| extension == "sh") {
            scripts.push(path);
        }
    }
    Ok(scripts)
}

async fn api_server(version: &str, test_args: &[String]) -> Result<Outcome> {
    if in_ci() && tools::on_path("openssl").is_none() {
        install_debian_packages(&["openssl"])?;
    }
    if in_ci() && ["nft", "ipset"].iter().any(|program| tools::on_path(program).is_none()) {
        install_debian_packages(&["ipset", "nftables", "util-linux"])?;
    }
    if in_ci() && !browser::is_installed() {
        install_debian_packages(browser::DEBIAN_PACKAGES)?;
    }
    let needs = [
        ("history::report", "chromium and chromedriver", browser::is_installed()),
        ("certificates::recipes", "openssl", tools::on_path("openssl").is_some()),
        ("plugin::firewalls::nftables", "nft in a network namespace", works_in_a_namespace("nft add table inet trial")),
        (
            "plugin::firewalls::ipset",
            "ipset in a network namespace",
            works_in_a_namespace("ipset create trial hash:net"),
        ),
    ];
    let unmet: Vec<_> = needs.into_iter().filter(|(.., is_met)| !is_met).collect();
    fetch_control_plane(version).await?;
    tools::fetch_version(Program::Helm, HELM_3).await?;
    tools::fetch(Program::Promtool).await?;
    cargo::build_with_tests()?;
    let skips = unmet.iter().map(|(tests, ..)| format!("--skip={tests}"));
    foreground(end_to_end().env(KUBERNETES_VARIABLE, version).args(skips).args(test_args))?;
    let reasons: Vec<_> = unmet.iter().map(|(tests, need, _)| format!("{tests}, for lack of {need}")).collect();
    Ok(if unmet.is_empty() {
        Outcome::Passed
    } else {
        Outcome::Skipped(format!("{}; the rest passed", reasons.join("; ")))
    })
}

/// The program, the kernel's part of it, and the right to make a namespace can each be missing.
fn works_in_a_namespace(line: &str) -> bool {
    let trial = Command::new("unshare").args(["--map-root-user", "--net"]).args(line.split(' ')).output();
    trial.is_ok_and(|output| output.status.success())
}

async fn upgrade(test_args: &[String]) -> Result<Outcome> {
    // This goes first, so that the released version can reuse the dependencies that it compiles.
    cargo::build_with_tests()?;
    if let Err(error) = Released::fetch().await {
        return Ok(Outcome::NotApplicable(error.downcast::<NoHistory>()?.to_string()));
    }
    fetch_control_plane(&Program::KubeApiserver.version()).await?;
    foreground(cargo_test().args(["--test", "upgrade", "--", "--include-ignored"]).args(test_args))?;
    Ok(Outcome::Passed)
}

async fn on_real_nodes(test_args: &[String]) -> Result<Outcome> {
    if in_ci() && real_nodes::obstacle().is_some() {
        install_debian_packages(real_nodes::DEBIAN_PACKAGES)?;
    }
    if let Some(reason) = real_nodes::obstacle() {
        return Ok(Outcome::Skipped(reason));
    }
    run_on_real_nodes("real_nodes::", test_args).await?;
    Ok(Outcome::Passed)
}

async fn run_on_real_nodes(module: &str, test_args: &[String]) -> Result<()> {
    fetch_control_plane(&Program::KubeApiserver.version()).await?;
    tools::fetch(Program::Kubelet).await?;
    tools::fetch(Program::KubeProxy).await?;
    let archive = workspace::profile_dir()?.join("cadastre-image.tar");
    image::run(&image::Args { tag: None, output: Some(archive.clone()), dev: true })?;
    cargo::build_with_tests()?;
    foreground(ignored_tests_of(module).env(real_nodes::IMAGE_VARIABLE, archive).args(test_args))
}

async fn beside_netbox(test_args: &[String]) -> Result<Outcome> {
    if let Some(reason) = netbox::obstacle() {
        return Ok(Outcome::Skipped(reason));
    }
    netbox::install().await?;
    fetch_control_plane(&Program::KubeApiserver.version()).await?;
    cargo::build_with_tests()?;
    foreground(ignored_tests_of("netbox::").args(test_args))?;
    Ok(Outcome::Passed)
}

async fn installs(test_args: &[String]) -> Result<()> {
    fetch_control_plane(&Program::KubeApiserver.version()).await?;
    dist::run(&dist::Args { dev: true, ..dist::Args::default() })?;
    cargo::build_with_tests()?;
    foreground(ignored_tests_of("installs::").args(test_args))
}

/// Whoever names this tier wants it run, so what it lacks is a failure.
async fn beside_metallb(test_args: &[String]) -> Result<()> {
    metallb::Kit::find()?;
    fetch_control_plane(&Program::KubeApiserver.version()).await?;
    cargo::build_with_tests()?;
    foreground(ignored_tests_of("metallb::").args(test_args))
}

/// What this tier lacks is a failure too.
async fn behind_multus(test_args: &[String]) -> Result<()> {
    multus::Kit::find()?;
    run_on_real_nodes("multus::", test_args).await
}

/// The other modules are skipped by name, since a filter for this one would widen the user's own.
fn ignored_tests_of(module: &str) -> Command {
    let others = IGNORED_MODULES.into_iter().filter(|other| *other != module);
    let mut command = end_to_end();
    command.arg("--ignored").args(others.map(|other| format!("--skip={other}")));
    command
}

/// The tests would fetch these themselves, but their harness would hide the progress.
async fn fetch_control_plane(version: &str) -> Result<()> {
    tools::fetch(Program::Etcd).await?;
    tools::fetch(Program::Helm).await?;
    for program in [Program::KubeApiserver, Program::KubeControllerManager, Program::KubeScheduler, Program::Kubectl] {
        tools::fetch_version(program, version).await?;
    }
    Ok(())
}

fn cargo_test() -> Command {
    let mut command = workspace::cargo();
    command.args(["test", "--locked", "--workspace", "--no-fail-fast"]);
    command
}

/// These tests mostly wait, so more of them than there are cores can run at once.
fn end_to_end() -> Command {
    let mut command = cargo_test();
    command.args(["--test", "e2e", "--"]);
    if std::env::var_os(THREADS_VARIABLE).is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        command.env(THREADS_VARIABLE, (2 * cores).min(MOST_CONTROL_PLANES).to_string());
    }
    command
}

fn in_ci() -> bool {
    std::env::var("CI").is_ok_and(|value| !matches!(value.as_str(), "" | "0" | "false"))
}

/// Only CI's machine is ours to change.
fn install_debian_packages(packages: &[&str]) -> Result<()> {
    foreground(
        Command::new("apt-get")
            .env("DEBIAN_FRONTEND", "noninteractive")
            .args(["install", "--quiet", "--yes", "--no-install-recommends"])
            .args(packages),
    )
}
