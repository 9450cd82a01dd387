//! `kubectl ipam whois`

mod answer;
mod asked;
mod details;
mod external;
mod past;
mod standing;

use anyhow::Result;
use cadastre_core::{Address, RangeSet, UnixTime};
use cadastre_history::{
    Period,
    answer::tenures,
    store::{Found, Question, Subject},
};
use cadastre_uses::Feed;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use self::{
    answer::Answer,
    asked::{Asked, Word},
    past::PastAnswer,
};
use super::Outcome;
use crate::{
    connection::Connection,
    entry::claim_references,
    history,
    output::{self, Format, Line},
    session::{ADDRESS_SPACE, Installed, POOLS, Session, Sight},
};

const CONCURRENT_READS: usize = 8;
const MOST_PROBLEMS: usize = 20;

/// Say who has an address or block, or who had it at some time
///
/// An address inside a node's block is traced to that node, and to the pod that runs on it. A
/// load-balancer address or external IP is traced to every Service that has it. Works without Cadastre
/// too, from what the live objects say. With --at, the answer comes from the history, and says so if it
/// is not exact. Several addresses get one line each, or a List.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam whois 10.96.1.10
  kubectl ipam whois 10.244.3.17 --at 2026-03-17T14:30:00Z
  kubectl ipam whois 192.0.2.7 192.0.2.8 --at 2h
  cut -d' ' -f1 blocked.log | kubectl ipam whois -
  kubectl ipam whois fd00:244::/64 -o json")]
pub struct Args {
    /// Addresses, or blocks such as 10.244.3.0/24. With - or none, they are read from standard input
    #[arg(value_name = "ADDRESS", value_parser = asked::word)]
    addresses: Vec<Word>,
    /// Answer for this time: RFC 3339, a local date and time, or how long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = history::time)]
    at: Option<UnixTime>,
    /// Output format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// One answer in each of its forms.
struct Shown {
    json: Value,
    references: Vec<String>,
    lines: Vec<Line>,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let Asked { addresses, problems } = Asked::read(&self.addresses)?;
        let answers = match self.at {
            Some(time) => in_the_past(connection, &addresses, time).await?,
            None => at_present(connection, &addresses).await?,
        };
        // The form follows the command line and not the input, so that a script always gets the same.
        let is_one = matches!(self.addresses[..], [Word::Address(_)]);
        match (self.output.and_then(Format::encoding), &answers[..]) {
            (Some(encoding), [only]) if is_one => output::print_object(encoding, &only.json)?,
            (Some(encoding), _) => {
                output::print_object(encoding, &output::list_object(answers.into_iter().map(|it| it.json)))?;
            }
            _ if self.output == Some(Format::Name) => output::print(answers.into_iter().flat_map(|it| it.references))?,
            _ if is_one || self.output == Some(Format::Wide) => {
                output::print(answers.into_iter().map(|it| it.lines).collect::<Vec<_>>().join(&Line::default()))?;
            }
            _ => output::print(answers.iter().map(|it| in_one_line(&it.json)))?,
        }
        problems.iter().take(MOST_PROBLEMS).map(String::as_str).for_each(output::error);
        if problems.len() > MOST_PROBLEMS {
            output::error(format!("and {}", output::count(problems.len() - MOST_PROBLEMS, "other")));
        }
        Ok(Outcome::done_if(problems.is_empty()))
    }
}

fn in_one_line(answer: &Value) -> String {
    let notes = answer["notes"].as_array().into_iter().flatten();
    [&answer["message"]].into_iter().chain(notes).filter_map(Value::as_str).collect::<Vec<_>>().join("; ")
}

async fn at_present(connection: &Connection, addresses: &[Address]) -> Result<Vec<Shown>> {
    let mut session = Session::connect(connection).await?;
    match session.load_for_anyone(connection, &ADDRESS_SPACE).await? {
        Installed::Whole => {}
        Installed::Partly(problem) => output::warn(format!("{problem}, so this is from what is left")),
        Installed::Not => {
            output::warn("Cadastre is not installed in this cluster, so this is from the live objects alone");
        }
    }
    let (session, index) = (&session, &session.index());
    let answers = stream::iter(addresses).map(async |address| {
        let mut answer = Answer::new(index, *address, session.pods_on(*address).await?);
        if session.sight == Sight::OneNamespace {
            answer.keep_to(index, &session.namespace);
        }
        Ok(Shown {
            json: answer.to_json(index),
            references: claim_references(&answer.entries),
            lines: answer.lines(index),
        })
    });
    answers.buffered(CONCURRENT_READS).try_collect().await
}

async fn in_the_past(connection: &Connection, addresses: &[Address], time: UnixTime) -> Result<Vec<Shown>> {
    history::require_past(time)?;
    let mut session = Session::connect(connection).await?;
    // A hold is cut short by the uses that came before, so those are read too.
    let period = Period { from: UnixTime::MIN, until: time };
    let question = Question { subject: Subject::Addresses(addresses.iter().map(|it| it.range()).collect()), period };
    let Found { coverage, rows } = history::read(&session.api, &question).await?;
    let mut tenures = tenures(rows);
    tenures.retain(|row| row.period().overlaps(Period::at(time)));
    let mut answers: Vec<_> =
        addresses.iter().map(|address| PastAnswer::new(&tenures, &coverage, *address, time)).collect();
    if answers.iter().any(PastAnswer::may_miss_a_pod) {
        session.load_what_exists(&[&POOLS[..], &[Feed::ServiceCidrs]].concat()).await?;
        let index = session.index();
        let pooled = index.layout().pools().iter().flat_map(|pool| pool.ranges.iter());
        let ours: RangeSet =
            index.uses.services.cidrs().flat_map(|cidr| cidr.cidrs.iter().copied()).chain(pooled).collect();
        for (answer, address) in answers.iter_mut().zip(addresses) {
            if answer.may_miss_a_pod() && !ours.contains(*address) {
                answer.note_outside();
            }
        }
    }
    let shown = |it: &PastAnswer| Shown { json: it.to_json(), references: it.references(), lines: it.lines() };
    Ok(answers.iter().map(shown).collect())
}
