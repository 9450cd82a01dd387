//! Generated Service requests must end alike with and without Cadastre.
//!
//! A round sends them to a bare control plane, installs Cadastre on it, and sends them again with other names and
//! addresses. `CADASTRE_DIFFERENTIAL_SEEDS=1..20` runs a round for each of those seeds.

mod episode;
mod requests;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{Cadastre, Cluster};
use episode::{Answer, Ending, Episode};
use futures::{StreamExt, TryStreamExt, stream};
use requests::{Step, Verb};
use serde_json::json;

use crate::fixtures::*;
use crate::harness::stand_alone;

stand_alone! {
    requests_end_alike_on_ipv4,
    requests_end_alike_with_ipv4_first,
    requests_end_alike_with_ipv6_first,
}

const SEEDS_VARIABLE: &str = "CADASTRE_DIFFERENTIAL_SEEDS";
/// Each takes two addresses on each side from the lowest 256, which nothing is given at random.
const EPISODES: usize = 60;
const STEPS: usize = 8;
const EPISODES_AT_ONCE: usize = 16;
const FIRST_BARE_ADDRESS: usize = 8;
const FIRST_OF_OURS: usize = 128;

async fn requests_end_alike_on_ipv4() -> Result<()> {
    compare(&['4']).await
}

async fn requests_end_alike_with_ipv4_first() -> Result<()> {
    compare(&['4', '6']).await
}

async fn requests_end_alike_with_ipv6_first() -> Result<()> {
    compare(&['6', '4']).await
}

/// The differences that `docs/reference/status-codes.md` lists. One more is not generated: a full range is
/// 403 `Exhausted`, not 500.
fn deliberate_difference(episode: &Episode, step: &Step, bare: &Answer, ours: &Answer) -> Option<&'static str> {
    if ours.says("is pending for") && ours.says("provided IP is already allocated") {
        // An earlier request was given the address, and for all that Cadastre knows it may still be stored.
        Some("an address is pending")
    } else if ours.says("it is in use") && episode.has_gained_an_address && !bare.says("already allocated") {
        // The API server sometimes drops the IPAddress of an update, and then gives the address out a second time.
        Some("the API server has forgotten an address")
    } else if ours.says("already exists") && bare.says("spec.ports") && step.verb == Verb::Create {
        // If Cadastre let it through and the first Service were deleted meanwhile, it would be stored with no claim.
        Some("the name exists, and a field that Cadastre does not read is invalid")
    } else if ours.says("\"fd00:00096::") {
        Some("an IPv6 group has more than four digits")
    } else {
        None
    }
}

async fn compare(families: &[char]) -> Result<()> {
    let seeds = std::env::var(SEEDS_VARIABLE).unwrap_or_else(|_| "0..1".to_owned());
    let (from, to) = seeds.split_once("..").with_context(|| format!("write {SEEDS_VARIABLE} as 1..20"))?;
    for seed in from.parse()?..to.parse::<u64>()? {
        let counts = round(families, seed).await.with_context(|| format!("with seed {seed}"))?;
        println!("{families:?}, seed {seed}: {} requests, {counts:?}", counts.values().sum::<usize>());
        for (ending, least) in [("accepted", 100), ("422 Invalid", 50), ("409 AlreadyExists", 1), ("allocated", 1)] {
            ensure!(counts.get(ending).is_some_and(|count| *count >= least), "too few were {ending}: {counts:?}");
        }
    }
    Ok(())
}

/// Counts the requests by how they ended.
async fn round(families: &[char], seed: u64) -> Result<BTreeMap<String, usize>> {
    let ranges = families.iter().map(|family| if *family == '4' { "10.96.0.0/16" } else { "fd00:96::/112" });
    let cluster = Cluster::options().service_ranges(&ranges.collect::<Vec<_>>().join(",")).start().await?;
    for name in ["bare", "plain", "pooled"] {
        cluster.create(&namespace(name)).await?;
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let recordings = (0..EPISODES)
        .map(|number| record(Episode::new(&cluster, families, "bare", FIRST_BARE_ADDRESS + 2 * number), random.fork()));
    let recordings: Vec<_> = stream::iter(recordings).buffered(EPISODES_AT_ONCE).try_collect().await?;

    let cadastre = Cadastre::options().start(&cluster).await?;
    let scene = Scene::of(cluster, cadastre);
    // It has the free addresses of the second half of the episodes, and room for what they do not ask for.
    let (first, last) = (FIRST_OF_OURS + EPISODES, FIRST_OF_OURS + 2 * EPISODES);
    let (ipv4, ipv6) = (format!("10.96.0.{first}-10.96.0.{last}"), format!("fd00:96::{first:x}-fd00:96::{last:x}"));
    let ranges = json!({"ranges": [ipv4, ipv6, "10.96.64.0/20", "fd00:96::4000/116"]});
    scene.add_pool(&pool(SERVICE_POOL, "pooled", ranges).spec(only_namespace("pooled"))).await?;
    let replays = recordings.iter().enumerate().map(|(number, recording)| {
        let namespace = if number < EPISODES / 2 { "plain" } else { "pooled" };
        replay(Episode::new(&scene, families, namespace, FIRST_OF_OURS + 2 * number), recording)
    });
    let results: Vec<_> = stream::iter(replays).buffer_unordered(EPISODES_AT_ONCE).collect().await;

    let (mut counts, mut failures) = (BTreeMap::new(), Vec::new());
    for result in results {
        match result {
            Ok(endings) => endings.into_iter().for_each(|ending| *counts.entry(ending).or_default() += 1),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(counts)
}

async fn record(mut episode: Episode<'_>, mut random: fastrand::Rng) -> Result<Vec<(Step, Answer)>> {
    let mut recording = Vec::new();
    while recording.len() < STEPS {
        let step = requests::step(&mut random, episode.exists(), episode.families);
        let answer = episode.take(&step).await?;
        ensure!(!matches!(answer.ending, Ending::Refused { code: 0, .. }), "{step:?} got no answer: {answer:?}");
        // The API server allocates two addresses in either order, and leaks the first if the second fails.
        let may_have_leaked = answer.asked_for_two() && answer.says("failed to allocate") && !step.is_dry_run;
        recording.push((step, answer));
        if may_have_leaked {
            break;
        }
    }
    Ok(recording)
}

/// Says in a word or two how each request ended. It stops where the two sides no longer have the same objects.
async fn replay(mut episode: Episode<'_>, recording: &[(Step, Answer)]) -> Result<Vec<String>> {
    let (mut endings, mut story) = (Vec::new(), Vec::new());
    for (step, bare) in recording {
        let ours = episode.take(step).await?;
        let message = ours.refusal.as_ref().map(|refusal| &refusal.message);
        story.push(format!("{step:?}\n    sent {}\n    {:?} {message:?}", ours.sent["spec"], ours.ending));
        check_causes(&ours).with_context(|| story.join("\n"))?;
        if ours.ending == bare.ending {
            endings.push(match &ours.ending {
                Ending::Deleted => "deleted".to_owned(),
                Ending::Accepted { .. } => "accepted".to_owned(),
                Ending::Refused { is_already_allocated: Some(true), .. } => "allocated".to_owned(),
                Ending::Refused { code, reason, .. } => format!("{code} {reason}"),
            });
        } else {
            let difference = deliberate_difference(&episode, step, bare, &ours).with_context(|| {
                format!("{}\nbut a bare API server ended in {:?} {:?}", story.join("\n"), bare.ending, bare.refusal)
            })?;
            endings.push(difference.to_owned());
        }
        let has_parted = bare.refusal.is_none() && ours.refusal.is_some() && !step.is_dry_run;
        if has_parted || episode.has_picked_a_free_address {
            break;
        }
    }
    Ok(endings)
}

/// For a 422 kubectl prints only the causes, so ours must name a field and say everything.
fn check_causes(ours: &Answer) -> Result<()> {
    let Some(refusal) = ours.refusal.as_ref().filter(|refusal| refusal.code == 422) else { return Ok(()) };
    let Some((_, message)) = refusal.message.split_once("denied the request: ") else { return Ok(()) };
    let details = refusal.details.as_ref().context("it has no details")?;
    ensure!(
        details.kind == "Service" && ours.sent["metadata"]["name"].as_str().is_none_or(|name| name == details.name)
    );
    ensure!(
        matches!(&details.causes[..], [cause] if cause.message == message && cause.field.contains('.')),
        "{details:?}"
    );
    Ok(())
}
