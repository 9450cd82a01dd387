//! Selects tests, hands them to workers, and reports the verdicts.

use std::collections::VecDeque;
use std::env;
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Mutex, mpsc};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use libtest_mimic::{Arguments, Failed, Trial};

use super::registry::{self, Test};
use super::worker;

const THREADS_VARIABLE: &str = "RUST_TEST_THREADS";
/// Holds a seed, or `random`.
const SHUFFLE_VARIABLE: &str = "CADASTRE_SHUFFLE";

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    arguments: Arguments,
    /// Further filters. A test runs if it matches any.
    more_filters: Vec<String>,
}

impl CommandLine {
    fn selects(&self, trial: &Trial) -> bool {
        let filters = self.more_filters.iter().cloned().map(Some).chain([self.arguments.filter.clone()]);
        filters.map(|filter| Arguments { filter, ..self.arguments.clone() }).any(|each| !each.is_filtered_out(trial))
    }
}

/// A test that is to run, and where its verdict goes.
struct Job {
    test: &'static Test,
    verdict: mpsc::Sender<Result<(), Failed>>,
}

type Batch = VecDeque<Job>;

pub fn main() -> Result<ExitCode> {
    let command_line = CommandLine::parse();
    let arguments = &command_line.arguments;
    let (mut trials, mut jobs, mut unselected) = (Vec::new(), Vec::new(), Vec::new());
    for test in registry::all() {
        let (verdict, awaited) = mpsc::channel();
        let trial = Trial::test(test.name(), move || awaited.recv()?).with_ignored_flag(test.is_ignored);
        if !command_line.selects(&trial) {
            unselected.push(test.name());
        } else if !arguments.list && !arguments.is_ignored(&trial) {
            jobs.push(Job { test, verdict });
        }
        trials.push(trial);
    }

    // libtest-mimic only reports. Each of its threads waits for one verdict, so that each is shown as it comes.
    let test_threads = Some(trials.len());
    let reporting = Arguments { filter: None, exact: true, skip: unselected, test_threads, ..arguments.clone() };
    let workers = most_workers(arguments)?;
    let batches = Mutex::new(batches(jobs, shuffle_seed()?).into_iter());
    let next_batch = || batches.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..workers.get() {
            scope.spawn(|| std::iter::from_fn(next_batch).for_each(|batch| run_batch(batch, arguments.nocapture)));
        }
        Ok(libtest_mimic::run(&reporting, trials).exit_code())
    })
}

fn most_workers(arguments: &Arguments) -> Result<NonZeroUsize> {
    match (arguments.test_threads, env::var(THREADS_VARIABLE)) {
        (Some(count), _) => NonZeroUsize::new(count).context("--test-threads must be at least 1"),
        (None, Ok(count)) => count.parse().with_context(|| format!("{THREADS_VARIABLE} must be a number above 0")),
        (None, Err(_)) => Ok(std::thread::available_parallelism()?),
    }
}

fn shuffle_seed() -> Result<Option<u64>> {
    let seed = match env::var(SHUFFLE_VARIABLE).unwrap_or_default().as_str() {
        "" => return Ok(None),
        "random" => fastrand::u64(..),
        seed => seed.parse().with_context(|| format!("{SHUFFLE_VARIABLE} must be a number or `random`"))?,
    };
    eprintln!("The tests are shuffled. {SHUFFLE_VARIABLE}={seed} repeats this order.");
    Ok(Some(seed))
}

fn batches(mut jobs: Vec<Job>, shuffle_seed: Option<u64>) -> Vec<Batch> {
    if let Some(seed) = shuffle_seed {
        fastrand::Rng::with_seed(seed).shuffle(&mut jobs);
    }
    let mut batches: Vec<Batch> = Vec::new();
    for job in jobs {
        let set_up = job.test.set_up();
        match batches.iter_mut().find(|batch| set_up.is_some() && batch[0].test.set_up() == set_up) {
            Some(batch) => batch.push_back(job),
            None => batches.push(Batch::from([job])),
        }
    }
    // The long batches start first, so that the run does not end with one of them alone.
    batches.sort_by_key(|batch| std::cmp::Reverse(batch.len()));
    batches
}

fn run_batch(mut batch: Batch, shows_output: bool) {
    while !batch.is_empty() {
        let verdict = run_worker(&mut batch, shows_output);
        conclude_first(&mut batch, verdict.map_err(|error| format!("{error:#}").into()));
    }
}

fn conclude_first(batch: &mut Batch, verdict: Result<(), Failed>) {
    if let Some(job) = batch.pop_front() {
        drop(job.verdict.send(verdict));
    }
}

/// Takes the tests that pass off the batch, but for the one that the worker ends in. Returns the verdict on that one.
fn run_worker(batch: &mut Batch, shows_output: bool) -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    let mut process = Command::new(env::current_exe()?)
        .arg(worker::FLAG)
        .args(batch.iter().map(|job| job.test.name()))
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()
        .context("cannot start a worker")?;
    // The worker gives up when this closes, which `wait` would do.
    let _lifeline = process.stdin.take();

    let mut output = String::new();
    for line in BufReader::new(reader).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if line == worker::PASSED {
            conclude_first(batch, Ok(()));
            output.clear();
        } else if shows_output {
            eprintln!("{line}");
        } else {
            output.extend([&line, "\n"]);
        }
    }
    let status = process.wait()?;
    ensure!(status.success() && batch.len() == 1, "{output}The test's process ended with {status}.");
    Ok(())
}
