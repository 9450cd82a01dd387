//! An operator who runs the plugin during the churn.
//!
//! [`super::claims`] notices if a command takes an address from a live object, or if a reservation is not honoured.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Output, workspace};
use ipnet::IpNet;
use serde_json::Value;
use tokio::time::sleep;

use super::claims::Promise;
use super::faults::dealt;
use super::history::now;
use super::wide::{self, Object, Policy, Pool, text};
use super::{Kind, Soak, checker, holds};

pub const POOL: Pool = Pool { kind: Kind::Service, name: "reserved", range: "10.96.5.0/30", policy: Policy::OnDelete };
/// A Service lives on this one for the whole run, for commands to try to take it.
const RESIDENT: &str = "10.96.5.0";
const RESERVED: &str = "10.96.5.1";
/// One more than the pool has other addresses.
const RIVALS: usize = 3;
const PAUSE: Duration = Duration::from_secs(3);

const HONOURED: &str = "reserved addresses that went to their owner";
const TRANSFERRED: &str = "transferred addresses that went to their new owner";
const REFUSED: &str = "refusals to take a live object's address";
const RACED: &str = "releases of the churn's addresses";
const CHECKED: &str = "runs of check --fix";
const LOOKED_UP: &str = "right answers of whois";
const EXPORTED: &str = "exports that had a live object";
pub const EVENTS: [&str; 7] = [HONOURED, TRANSFERRED, REFUSED, RACED, CHECKED, LOOKED_UP, EXPORTED];

/// Runs the plugin once. A command may fail, since an API server may die under it, but only as documented.
pub async fn plugin(soak: &Soak, line: &str) -> Result<Output> {
    let output = soak.servers.any().run(workspace::program("kubectl-ipam")?).args(line.split(' ')).output().await?;
    soak.requests.add(format!("Plugin {}: exit status {}", line.split(' ').next().unwrap_or_default(), output.code));
    // The caller may take an error for a fault's, and try again.
    judge_exit(line, &output).inspect_err(|error| drop(soak.objection.set(error.to_string())))?;
    Ok(output)
}

/// Status 2 is documented too, but says that the command line is wrong, and ours are not.
fn judge_exit(line: &str, Output { code, stderr, .. }: &Output) -> Result<()> {
    ensure!(
        matches!(code, 0 | 1) && !stderr.contains("panicked at"),
        "`kubectl ipam {line}` ended with {code}: {stderr}"
    );
    Ok(())
}

/// Runs a command until it succeeds, or until `is_done` shows that a run which seemed to fail did its work.
pub async fn repeat(soak: &Soak, line: &str, is_done: impl Fn() -> bool) -> Result<()> {
    wide::retry(&format!("`kubectl ipam {line}` succeeds"), async || {
        let Output { code, stdout, stderr } = plugin(soak, line).await?;
        if code != 0 && !is_done() {
            sleep(PAUSE).await;
            ensure!(is_done(), "{stdout}{stderr}");
        }
        Ok(())
    })
    .await
}

/// Returns once the owner's claim is gone from etcd.
pub async fn release(soak: &Soak, owner: &str, address: IpNet) -> Result<()> {
    let is_gone = || soak.claims.lock().of(owner, address).is_none();
    repeat(soak, &format!("release {}={owner} --timeout=0", text(address)), is_gone).await?;
    wide::wait(&format!("{address} is released"), || is_gone().then_some(())).await
}

/// Runs `check --fix`, and says whether it got as far as a report.
pub async fn check_and_fix(soak: &Soak) -> Result<bool> {
    let line = format!("check --fix --timeout=0 --claim-grace={}s -o json", soak.grace.as_secs());
    let Ok(report) = serde_json::from_str(&plugin(soak, &line).await?.stdout) else { return Ok(false) };
    judge_report(&report).map(|()| true)
}

/// The checker knows that there is no duplicate, and an operator who is told of one would renumber something.
fn judge_report(report: &Value) -> Result<()> {
    let findings = report["findings"].as_array().with_context(|| format!("check printed no findings: {report}"))?;
    let duplicate = findings.iter().find(|finding| finding["reason"] == "DuplicateAddress");
    ensure!(duplicate.is_none(), "check reported a duplicate: {}", duplicate.unwrap_or(&Value::Null));
    Ok(())
}

pub async fn run(soak: &Soak, random: fastrand::Rng) -> Result<()> {
    let resident = POOL.object("resident").asking_for(checker::parse(RESIDENT)?);
    // A second create that asks by number is refused, so only etcd can say that the first was stored.
    wide::retry("the resident Service is stored", async || {
        let reply = resident.post(soak, soak.servers.any()).await;
        resident.address(soak).with_context(|| format!("{reply:?}"))
    })
    .await?;
    tokio::try_join!(reserve_and_transfer(soak), meddle(soak, &resident, random)).map(drop)
}

async fn reserve_and_transfer(soak: &Soak) -> Result<()> {
    let (first, second, address) = (POOL.object("first"), POOL.object("second"), checker::parse(RESERVED)?);
    let (from, to) = (first.owner(), second.owner());
    loop {
        // One that fails may take its claim back, so only success counts.
        repeat(soak, &format!("reserve {RESERVED} --for {from}"), || false).await?;
        come_for(soak, &first, address).await?;
        soak.events.add(HONOURED);
        let is_transferred = || soak.claims.lock().of(&to, address).is_some();
        repeat(soak, &format!("transfer {RESERVED} --from {from} --to {to}"), is_transferred).await?;
        come_for(soak, &second, address).await?;
        soak.events.add(TRANSFERRED);
        release(soak, &to, address).await?;
        wide::rest(soak, PAUSE).await;
    }
}

/// Rivals come first, and then the object for which the address is reserved. The reservation must outlive it.
async fn come_for(soak: &Soak, object: &Object, address: IpNet) -> Result<()> {
    let promise = || Promise { kind: object.kind, owner: object.owner(), until: None };
    wide::wait(&format!("{address} is reserved"), || soak.claims.lock().promise(address, promise())).await?;
    holds::send_rivals(soak, POOL, address, RIVALS).await?;
    wide::until_replicas_know_the_claims(soak).await?;
    object.create(soak).await?;
    sleep(PAUSE).await;
    object.delete(soak).await?;
    sleep(PAUSE).await;
    soak.claims.lock().withdraw(address, now());
    Ok(())
}

#[derive(Clone, Copy)]
enum Command {
    Take,
    ReleaseInChurn,
    Check,
    Whois,
    Export,
}

async fn meddle(soak: &Soak, resident: &Object, mut random: fastrand::Rng) -> Result<()> {
    let (owner, thief) = (resident.owner(), POOL.object("thief").owner());
    let thefts = [
        format!("release {RESIDENT} --timeout=0"),
        format!("transfer {RESIDENT} --from {owner} --to {thief}"),
        format!("reserve {RESIDENT} --for {thief}"),
    ];
    let commands = [Command::Take, Command::ReleaseInChurn, Command::Check, Command::Whois, Command::Export];
    for command in dealt(&commands, random.fork()) {
        wide::rest(soak, PAUSE).await;
        let event = match command {
            Command::Take => {
                let line = &thefts[random.usize(..thefts.len())];
                let Output { code, stdout, stderr } = plugin(soak, line).await?;
                ensure!(code != 0, "`kubectl ipam {line}` succeeded, though {owner} has the address: {stdout}");
                (stdout + &stderr).contains(&resident.name).then_some(REFUSED)
            }
            Command::ReleaseInChurn => {
                // Only the churn has IPv6. By the time the plugin writes, each may be in use, pending or free.
                let mut claims = soak.claims.lock().all();
                claims.retain(|(address, _)| address.addr().is_ipv6());
                let chosen = random.choose_multiple(claims.iter().map(|(address, _)| text(*address)), 4);
                if chosen.is_empty() {
                    continue;
                }
                let output = plugin(soak, &format!("release {} --timeout=0 -o json", chosen.join(" "))).await?;
                let answer: Value = serde_json::from_str(&output.stdout).unwrap_or_default();
                answer["notReleased"].get(0).map(|_| RACED)
            }
            Command::Check => check_and_fix(soak).await?.then_some(CHECKED),
            Command::Whois => shows(soak, &format!("whois {RESIDENT} -o json"), &owner).await?.then_some(LOOKED_UP),
            Command::Export => shows(soak, "export -o json", &owner).await?.then_some(EXPORTED),
        };
        if let Some(event) = event {
            soak.events.add(event);
        }
    }
    Ok(())
}

/// Whether the command succeeded. If so, it must have named the owner.
async fn shows(soak: &Soak, line: &str, owner: &str) -> Result<bool> {
    let Output { code, stdout, .. } = plugin(soak, line).await?;
    if code == 0 {
        let answer: Value = serde_json::from_str(&stdout)?;
        ensure!(
            names_as_resident(&answer, owner),
            "`kubectl ipam {line}` does not give {RESIDENT} to {owner}: {stdout}"
        );
    }
    Ok(code == 0)
}

/// `answer` is that of `whois`, or a list of manifests.
fn names_as_resident(answer: &Value, owner: &str) -> bool {
    let specs = answer["items"].as_array().into_iter().flatten().map(|item| &item["spec"]);
    specs.chain([answer]).any(|it| it["address"] == RESIDENT && it["owner"] == owner)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_panic_or_an_undocumented_status_fails() {
        for (code, stderr, passes) in [
            (0, "", true),
            (1, "error: refused", true),
            (2, "Usage", false),
            (101, "", false),
            (-1, "", false),
            (1, "thread 'worker' panicked at main.rs", false),
        ] {
            let output = Output { code, stdout: String::new(), stderr: stderr.into() };
            assert_eq!(judge_exit("check", &output).is_ok(), passes, "{output:?}");
        }
    }

    #[test]
    fn a_reported_duplicate_fails() {
        assert!(judge_report(&json!({"findings": [{"reason": "PoolFull"}]})).is_ok());
        assert!(judge_report(&json!({"findings": [{"reason": "DuplicateAddress"}]})).is_err());
        assert!(judge_report(&json!({})).is_err());
    }

    #[test]
    fn an_answer_must_give_the_address_to_its_owner() {
        let claim = json!({"address": RESIDENT, "owner": "a"});
        for answer in [claim.clone(), json!({"items": [{"spec": claim}]})] {
            assert!(names_as_resident(&answer, "a"));
            assert!(!names_as_resident(&answer, "b"));
        }
    }
}
