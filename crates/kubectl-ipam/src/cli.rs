//! The command line.

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::{
    commands::{
        Outcome, assign, check, create, delete, describe, explain, export, history, import, list, pools, ranges,
        reference, release, report, reserve, set_policy, switch, transfer, validate, version, whois,
    },
    connection::Connection,
    guard,
};

/// Inspect and edit Cadastre's address pools and claims
#[derive(Parser)]
#[command(name = "kubectl-ipam", bin_name = "kubectl ipam", version)]
#[command(after_help = "Examples:
  kubectl ipam pools
  kubectl ipam whois 10.96.1.10
  kubectl ipam check

A POOL is NAME or KIND/NAME. An OWNER is node/NAME, service/NAMESPACE/NAME or pod/NAMESPACE/NAME.
Exit status: 0 done, 1 refused or faults found, 2 usage.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    Pools(pools::Args),
    Describe(describe::Args),
    List(list::Args),
    Whois(whois::Args),
    History(history::Args),
    Explain(explain::Args),
    Check(check::Args),
    Validate(validate::Args),
    Report(report::Args),
    Create(create::Args),
    Delete(delete::Args),
    /// Stop a pool from giving anything new
    ///
    /// Its holders stay, and it still matches: what only this pool serves is refused.
    #[command(after_help = "Examples:\n  kubectl ipam disable team-a")]
    Disable(switch::Args),
    /// Let a disabled pool give addresses again
    #[command(after_help = "Examples:\n  kubectl ipam enable team-a")]
    Enable(switch::Args),
    AddRange(ranges::Add),
    RemoveRange(ranges::Remove),
    Assign(assign::Args),
    Reserve(reserve::Args),
    Release(release::Args),
    Transfer(transfer::Args),
    SetPolicy(set_policy::Args),
    Export(export::Args),
    Import(import::Args),
    Version(version::Args),
    #[command(hide = true)]
    Reference,
}

impl Cli {
    pub async fn run(self) -> Result<Outcome> {
        let connection = &self.connection;
        let outcome = match self.command {
            Command::Pools(args) => args.run(connection).await,
            Command::Describe(args) => args.run(connection).await,
            Command::List(args) => args.run(connection).await,
            Command::Whois(args) => args.run(connection).await,
            Command::History(args) => args.run(connection).await,
            Command::Report(args) => args.run(connection).await,
            Command::Explain(args) => args.run(connection).await,
            Command::Check(args) => args.run(connection).await,
            Command::Validate(args) => args.run(),
            Command::Create(args) => args.run(connection).await,
            Command::Delete(args) => args.run(connection).await,
            Command::Disable(args) => args.run(connection, true).await,
            Command::Enable(args) => args.run(connection, false).await,
            Command::AddRange(args) => args.run(connection).await,
            Command::RemoveRange(args) => args.run(connection).await,
            Command::Assign(args) => args.run(connection).await,
            Command::Reserve(args) => args.run(connection).await,
            Command::Release(args) => args.run(connection).await,
            Command::Transfer(args) => args.run(connection).await,
            Command::SetPolicy(args) => args.run(connection).await,
            Command::Export(args) => args.run(connection).await,
            Command::Import(args) => args.run(connection).await,
            Command::Version(args) => args.run(connection).await,
            Command::Reference => reference::run(Self::command()),
        };
        // Also after a failure, since an import may have got part of the way.
        if connection.has_edited() {
            guard::follow_an_edit(connection).await;
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use cadastre_fuzzing::mutated;
    use proptest::{prelude::*, sample::select};

    use super::*;

    /// The words of each example in the help. Every command must have one.
    fn examples() -> Vec<Vec<String>> {
        let root = Cli::command();
        let (mut commands, mut all) = (vec![&root], Vec::new());
        while let Some(command) = commands.pop() {
            commands.extend(command.get_subcommands().filter(|command| !command.is_hide_set()));
            let help = command.get_after_help().unwrap().to_string();
            let examples: Vec<_> = help
                .lines()
                .flat_map(|line| line.split('|'))
                .filter_map(|part| part.trim().strip_prefix("kubectl ipam "))
                .collect();
            assert!(!examples.is_empty(), "{}", command.get_name());
            for example in examples {
                let (words, quoted) = example
                    .split_once('\'')
                    .map_or((example, None), |(words, quoted)| (words, Some(quoted.trim_end_matches('\''))));
                let words =
                    ["ipam"].into_iter().chain(words.split_whitespace().take_while(|word| *word != ">")).chain(quoted);
                all.push(words.map(Into::into).collect());
            }
        }
        all
    }

    #[test]
    fn every_command_has_examples_and_each_parses() {
        for words in examples() {
            assert_eq!(Cli::try_parse_from(&words).err().map(|error| error.to_string()), None, "{words:?}");
        }
    }

    fn example_with_one_harmed_word() -> impl Strategy<Value = Vec<String>> {
        let places = |words: Vec<String>| (2..words.len()).map(move |place| (words.clone(), place));
        select(examples().into_iter().flat_map(places).collect::<Vec<_>>()).prop_flat_map(|(words, place)| {
            mutated(Just(words[place].clone()))
                .prop_map(move |harmed| [&words[..place], &[harmed], &words[place + 1..]].concat())
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn a_mistyped_command_is_read_or_refused_as_a_usage_error(words in example_with_one_harmed_word()) {
            if let Err(error) = Cli::try_parse_from(&words) {
                // With one dash, `-whole-pools` is `-w -h`.
                let mut short_flags = words.iter().filter(|word| word.starts_with('-') && !word.starts_with("--"));
                let asks_for_help = short_flags.any(|word| word.contains(['h', 'V']));
                prop_assert!(asks_for_help || error.exit_code() == 2, "{error}");
            }
        }
    }
}
