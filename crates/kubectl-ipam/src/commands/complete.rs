//! What kubectl asks of `kubectl_complete-ipam`: the candidates for the last word, and then a directive.

use std::time::Duration;

use anyhow::Result;
use cadastre_core::{ClaimState, Kind};
use clap::{Arg, Command, CommandFactory, FromArgMatches};

use super::Outcome;
use crate::{
    api::{Api, pools_path},
    cli::Cli,
    connection::Connection,
    output,
};

/// The directives of kubectl's completion protocol.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";
/// A shell hangs while it waits.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq, Eq)]
enum Wanted {
    Words(Vec<String>),
    Pools,
    /// The names of the objects in this collection.
    Names(&'static str),
    Files,
}

pub async fn run(words: Vec<String>) -> Result<Outcome> {
    let (current, earlier) = words.split_last().map_or(("", &[][..]), |(current, earlier)| (current, earlier));
    // A shell wants only the value of `--flag=value` back.
    let (earlier, current) = match current.split_once('=').filter(|_| current.starts_with('-')) {
        Some((flag, value)) => ([earlier, &[flag.into()]].concat(), value),
        None => (earlier.to_vec(), current),
    };
    let candidates = match wanted(&earlier, current) {
        Wanted::Files => return output::print([WITH_FILES]).map(|()| Outcome::Done),
        Wanted::Words(words) => words,
        live => {
            tokio::time::timeout(PATIENCE, look_up(&earlier, live, current)).await.ok().flatten().unwrap_or_default()
        }
    };
    output::print(candidates.into_iter().filter(|word| word.starts_with(current)).chain([WITHOUT_FILES.into()]))?;
    Ok(Outcome::Done)
}

fn wanted(earlier: &[String], current: &str) -> Wanted {
    let mut root = Cli::command();
    root.build();
    let (mut command, mut positionals, mut awaiting) = (&root, 0, None);
    for word in earlier {
        if awaiting.take().is_some() {
            continue;
        }
        if word.starts_with('-') {
            awaiting =
                flag(command, word).filter(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set());
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else {
            positionals += 1;
        }
    }
    if awaiting.is_none() && current.starts_with('-') {
        return Wanted::Words(
            command.get_arguments().filter_map(Arg::get_long).map(|long| format!("--{long}")).collect(),
        );
    }
    let repeating =
        || command.get_positionals().last().filter(|arg| matches!(arg.get_action(), clap::ArgAction::Append));
    let Some(arg) = awaiting.or_else(|| command.get_positionals().nth(positionals)).or_else(repeating) else {
        let visible = command.get_subcommands().filter(|command| !command.is_hide_set());
        return Wanted::Words(visible.map(|command| command.get_name().into()).collect());
    };
    let words = |words: &[&str]| Wanted::Words(words.iter().map(ToString::to_string).collect());
    match arg.get_value_names().and_then(<[_]>::first).map(AsRef::as_ref).unwrap_or_default() {
        "POOL" => Wanted::Pools,
        "NAMESPACE" => Wanted::Names("/api/v1/namespaces"),
        "NODE" => Wanted::Names("/api/v1/nodes"),
        "FILE" => Wanted::Files,
        "KIND" => words(&Kind::ALL.map(Kind::as_str)),
        "STATE" => words(&ClaimState::ALL.map(ClaimState::as_str)),
        "POLICY" => words(&["OnDelete", "WithWorkload", "Never"]),
        _ => Wanted::Words(arg.get_possible_values().iter().map(|value| value.get_name().into()).collect()),
    }
}

fn flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| match word.strip_prefix("--") {
        Some(long) => arg.get_long() == Some(long),
        None => arg.get_short().is_some_and(|short| word == format!("-{short}")),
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
    let api = Connection::from_arg_matches(&matches).ok()?.open().await.ok()?;
    if let Wanted::Names(collection) = wanted {
        return names(&api, collection).await;
    }
    let mut pools = Vec::new();
    for kind in Kind::ALL {
        pools.extend(names(&api, &pools_path(kind)).await?.into_iter().map(|name| (kind, name)));
    }
    let typed_kind = current.split_once('/').and_then(|(prefix, _)| Some((prefix, crate::names::kind(prefix).ok()?)));
    let candidate = |(kind, name): &(Kind, String)| match typed_kind {
        Some((prefix, typed)) => (typed == *kind).then(|| format!("{prefix}/{name}")),
        None if pools.iter().any(|(other, same)| other != kind && same == name) => Some(format!("{kind}/{name}")),
        None => Some(name.clone()),
    };
    Some(pools.iter().filter_map(candidate).collect())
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
        assert_eq!(after("import -f", ""), Wanted::Files);
        assert_eq!(after("add-range a", ""), Wanted::Words(Vec::new()));
        for (line, current, word) in
            [("", "", "whois"), ("create", "", "pod-pool"), ("check", "--", "--fix"), ("export -o", "", "galaxy")]
        {
            assert!(matches!(after(line, current), Wanted::Words(words) if words.contains(&word.into())), "{line}");
        }
    }
}
