//! CPU time and memory, from `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// `/proc` counts in hundredths of a second on both architectures.
const TICK_MILLISECONDS: f64 = 10.0;

/// The milliseconds of CPU that a process has used, in all its threads.
pub fn cpu(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // The name may contain spaces.
    let (_, fields) = stat.rsplit_once(") ").context("/proc/PID/stat has no name")?;
    let ticks = fields.split(' ').skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks * TICK_MILLISECONDS)
}

/// The same to the nanosecond, of the threads that it still has.
pub fn fine_cpu(pid: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        // A thread may have ended since the listing.
        let Ok(times) = fs::read_to_string(thread?.path().join("schedstat")) else { continue };
        nanoseconds += times.split(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    anyhow::ensure!(
        nanoseconds > 0.0,
        "/proc/{pid}/task/*/schedstat shows no time; use a kernel with CONFIG_SCHED_INFO"
    );
    Ok(nanoseconds / 1e6)
}

fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(found.with_context(|| format!("{path} has no {name}"))?.1.trim().to_owned())
}

fn mebibytes(path: &str, name: &str) -> Result<f64> {
    Ok(field(path, name)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// The most that a process has had resident, in MiB.
pub fn peak_memory(pid: u32) -> Result<f64> {
    mebibytes(&format!("/proc/{pid}/status"), "VmHWM")
}

pub fn hardware() -> Result<String> {
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| std::env::consts::ARCH.into());
    let memory = mebibytes("/proc/meminfo", "MemTotal")? / 1024.0;
    Ok(format!("{} CPUs ({model}), {memory:.0} GiB", std::thread::available_parallelism()?))
}
