//! What kubectl asks of `kubectl_complete-ipam`: the candidates for the last word, and then a directive.

mod owners;

use std::{ffi::OsStr, time::Duration};

use anyhow::Result;
use cadastre_core::{ClaimState, Kind, PoolKind};
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use clap_complete::engine::{self, ArgValueCompleter, CompletionCandidate};

use crate::{
    api::{Api, pools_path},
    cli::Cli,
    commands::Outcome,
    connection::Connection,
    output,
};

/// The directives of kubectl's completion protocol.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";
/// The word is not finished, so no space follows it either.
const UNFINISHED: &str = ":6";
/// A shell hangs while it waits.
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq, Eq)]
enum Wanted {
    Words(Vec<String>),
    Pools,
    Owners,
    Contexts,
    Clusters,
    Users,
    /// The names of the objects in this collection.
    Names(&'static str),
    Files,
}

pub async fn run(words: Vec<String>) -> Result<Outcome> {
    let (current, earlier) = words.split_last().map_or(("", &[][..]), |(current, earlier)| (current, earlier));
    // A shell wants only the value of `--flag=value` back.
    let value = current.split_once('=').filter(|_| current.starts_with('-')).map_or(current, |(_, value)| value);
    let candidates = match wanted(earlier, current) {
        Wanted::Files => return output::print([WITH_FILES]).map(|()| Outcome::Done),
        Wanted::Words(words) => words,
        Wanted::Owners if !value.contains('/') => Kind::ALL.map(|kind| format!("{kind}/")).into(),
        live => tokio::time::timeout(TIMEOUT, look_up(earlier, live, value)).await.ok().flatten().unwrap_or_default(),
    };
    let fitting: Vec<String> = candidates.into_iter().filter(|word| word.starts_with(value)).collect();
    let directive = if fitting.iter().any(|word| word.ends_with(['/', '='])) { UNFINISHED } else { WITHOUT_FILES };
    output::print(fitting.into_iter().chain([directive.into()]))?;
    Ok(Outcome::Done)
}

fn wanted(earlier: &[String], current: &str) -> Wanted {
    let mut cli = with_placeholders(Cli::command());
    let (mut line, mut earlier) = (vec!["kubectl-ipam".into()], earlier.iter());
    // The engine would take the value in `--context list` for a command, and the word after `--dry-run` for its value.
    while let Some(word) = earlier.next() {
        let is_global_with_value = cli.get_arguments().any(|arg| awaits_value(arg, word)) && earlier.next().is_some();
        if !is_global_with_value && word != "--dry-run" {
            line.push(word.into());
        }
    }
    let position = line.len();
    line.push(current.into());
    let found = engine::complete(&mut cli, line, position, None).unwrap_or_default();
    let words = |words: &[&str]| Wanted::Words(words.iter().map(ToString::to_string).collect());
    match found.first().and_then(CompletionCandidate::get_id).map_or("", String::as_str) {
        "POOL" => Wanted::Pools,
        "OWNER" | "ADDRESS|RANGE|OWNER" => Wanted::Owners,
        "CONTEXT" => Wanted::Contexts,
        "CLUSTER" => Wanted::Clusters,
        "KUBECONFIG_USER" => Wanted::Users,
        "NAMESPACE" => Wanted::Names("/api/v1/namespaces"),
        "NODE" => Wanted::Names("/api/v1/nodes"),
        "FILE" => Wanted::Files,
        "KIND" => Wanted::Words(PoolKind::ALL.map(|kind| kind.to_string()).into()),
        "STATE" => words(&ClaimState::ALL.map(ClaimState::as_str)),
        "POLICY" => words(&["OnDelete", "WithWorkload", "Never"]),
        _ => {
            let visible = found.iter().filter(|candidate| !candidate.is_hide_set());
            let texts = visible.filter_map(|candidate| candidate.get_value().to_str().map(to_offer));
            // Flags are offered only once a dash is typed.
            let fits = |text: &&str| !text.is_empty() && (current.starts_with('-') || !text.starts_with('-'));
            Wanted::Words(texts.filter(fits).map(Into::into).collect())
        }
    }
}

/// The value of `--flag=value`, and of a value such as `jsonpath=TEMPLATE` only what can be typed as it is.
fn to_offer(candidate: &str) -> &str {
    let value = candidate.split_once('=').filter(|_| candidate.starts_with('-')).map_or(candidate, |(_, value)| value);
    value.split_inclusive('=').next().unwrap_or_default()
}

fn awaits_value(arg: &Arg, word: &str) -> bool {
    let names = [arg.get_long().map(|long| format!("--{long}")), arg.get_short().map(|short| format!("-{short}"))];
    arg.get_action().takes_values() && names.contains(&Some(word.into()))
}

/// The engine cannot wait for the cluster, so a free-form argument yields only its value's name, such as `POOL`.
fn with_placeholders(command: Command) -> Command {
    command.mut_subcommands(with_placeholders).mut_args(|arg| {
        let Some([name]) = arg.get_value_names().filter(|_| arg.get_possible_values().is_empty()) else { return arg };
        let name = name.to_string();
        arg.add(ArgValueCompleter::new(move |typed: &OsStr| {
            let is_flag = typed.to_string_lossy().starts_with('-');
            if is_flag { Vec::new() } else { vec![CompletionCandidate::new("").id(Some(name.clone()))] }
        }))
    })
}

/// From the cluster that the words so far name. Any failure just leaves no candidates.
async fn look_up(earlier: &[String], wanted: Wanted, current: &str) -> Option<Vec<String>> {
    let is_flag = |word: &&String| word.starts_with('-');
    // A flag that still waits for its value would make the rest unreadable.
    let complete =
        &earlier[..earlier.len() - usize::from(earlier.last().filter(is_flag).is_some_and(|word| !word.contains('=')))];
    let words = std::iter::once("kubectl-ipam").chain(complete.iter().map(String::as_str));
    let matches = Cli::command().ignore_errors(true).try_get_matches_from(words).ok()?;
    let connection = Connection::from_arg_matches(&matches).ok()?;
    let (file, api) = (|| connection.kubeconfig().ok(), async || connection.open().await.ok());
    match wanted {
        Wanted::Contexts => Some(file()?.contexts.into_iter().map(|context| context.name).collect()),
        Wanted::Clusters => Some(file()?.clusters.into_iter().map(|cluster| cluster.name).collect()),
        Wanted::Users => Some(file()?.auth_infos.into_iter().map(|user| user.name).collect()),
        Wanted::Names(collection) => names(&api().await?, collection).await,
        Wanted::Owners => owners::look_up(&api().await?, connection.namespace.as_deref(), current).await,
        Wanted::Pools => Some(pools(&api().await?, current).await),
        Wanted::Words(_) | Wanted::Files => None,
    }
}

async fn pools(api: &Api, current: &str) -> Vec<String> {
    let mut pools = Vec::new();
    for kind in PoolKind::ALL {
        // The cluster or the role may lack one kind.
        pools.extend(names(api, &pools_path(kind)).await.into_iter().flatten().map(|name| (kind, name)));
    }
    let typed_kind = current.split_once('/').and_then(|(prefix, _)| Some((prefix, crate::names::kind(prefix).ok()?)));
    let candidate = |(kind, name): &(PoolKind, String)| match typed_kind {
        Some((prefix, typed)) => (typed == *kind).then(|| format!("{prefix}/{name}")),
        None if pools.iter().any(|(other, same)| other != kind && same == name) => Some(format!("{kind}/{name}")),
        None => Some(name.clone()),
    };
    pools.iter().filter_map(candidate).collect()
}

async fn names(api: &Api, collection: &str) -> Option<Vec<String>> {
    let objects = api.list_metadata(collection).await.ok()?;
    Some(objects.iter().filter_map(|object| Some(object["metadata"]["name"].as_str()?.into())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(line: &str, current: &str) -> Wanted {
        wanted(&line.split_whitespace().map(Into::into).collect::<Vec<_>>(), current)
    }

    #[test]
    fn a_word_is_completed_by_its_place_on_the_line() {
        for line in ["describe", "--context describe add-range --dry-run", "pools a b", "list -o wide --pool"] {
            assert_eq!(after(line, ""), Wanted::Pools, "{line}");
        }
        for line in ["explain", "list --owner", "reserve 10.0.0.1 --for", "transfer 10.0.0.1 --to"] {
            assert_eq!(after(line, ""), Wanted::Owners, "{line}");
        }
        assert_eq!([after("--context", ""), after("list", "--context=")], [Wanted::Contexts, Wanted::Contexts]);
        assert_eq!([after("pools --cluster", ""), after("pools --user", "")], [Wanted::Clusters, Wanted::Users]);
        assert_eq!(after("import -f", ""), Wanted::Files);
        assert_eq!(after("list", "--pool=te"), Wanted::Pools);
        assert_eq!(after("delete a", "--dry-run=c"), Wanted::Words(vec!["client".into()]));
        assert_eq!(after("add-range a", ""), Wanted::Words(Vec::new()));
        for (line, current, word) in [
            ("", "", "whois"),
            ("create", "", "pod-pool"),
            ("create", "", "lb-pool"),
            ("list --kind", "", "lb"),
            ("create lb-pool a --delivery", "", "MetalLB"),
            ("check", "--", "--fix"),
            ("pools -o", "", "jsonpath="),
            ("list", "--output=n", "nftables"),
            ("export -o", "", "galaxy"),
        ] {
            assert!(matches!(after(line, current), Wanted::Words(words) if words.contains(&word.into())), "{line}");
        }
    }
}
