//! The addresses that `whois` is asked about, from its arguments or from standard input.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result};
use cadastre_core::Address;
use clap::error::ErrorKind;

use crate::{files, names};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Word {
    Address(Address),
    StandardInput,
}

pub fn word(text: &str) -> Result<Word, String> {
    if text == "-" { Ok(Word::StandardInput) } else { names::address(text).map(Word::Address) }
}

#[derive(Default)]
pub struct Asked {
    pub addresses: Vec<Address>,
    /// One for each word of the input that is not an address. The others are answered all the same.
    pub problems: Vec<String>,
}

impl Asked {
    pub fn read(words: &[Word]) -> Result<Self> {
        let mut asked = Self::default();
        let is_piped = words.is_empty() && !io::stdin().is_terminal();
        for word in words.iter().chain(is_piped.then_some(&Word::StandardInput)) {
            match word {
                Word::Address(address) => asked.addresses.push(*address),
                Word::StandardInput => {
                    let bytes = files::bytes_of(Path::new("-")).context("cannot read standard input")?;
                    asked.add_lines(&encoding_rs::UTF_8.decode(&bytes).0);
                }
            }
        }
        if words.is_empty() && asked.addresses.is_empty() && asked.problems.is_empty() {
            let mut usage = <super::Args as clap::Args>::augment_args(clap::Command::new("kubectl ipam whois"));
            usage.error(ErrorKind::MissingRequiredArgument, "name an address, or pipe in some").exit();
        }
        Ok(asked)
    }

    fn add_lines(&mut self, text: &str) {
        for (number, line) in text.lines().enumerate() {
            let words =
                line.split('#').next().unwrap_or_default().split(|c: char| c.is_whitespace() || ",;\"'".contains(c));
            for word in words.filter(|word| !word.is_empty()) {
                // A log often has the port too.
                let with_port = || word.parse::<std::net::SocketAddr>().map(|socket| socket.ip().into());
                match names::address(word).or_else(|problem| with_port().map_err(|_| problem)) {
                    Ok(address) => self.addresses.push(address),
                    Err(problem) => self.problems.push(format!("standard input, line {}: {problem}", number + 1)),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use cadastre_fuzzing::{mutated, spelled_ip};
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_pasted_list_gives_its_addresses_and_names_each_other_word() {
        let mut asked = Asked::default();
        asked.add_lines("# blocked\r\n\"10.0.0.1\", 10.0.0.2:443\r\n\r\nsource\t[fd00::1]:53;10.0.1.0/24 # ours\n");
        assert_eq!(cadastre_core::list(asked.addresses), "10.0.0.1, 10.0.0.2, fd00::1, 10.0.1.0/24");
        assert!(matches!(&asked.problems[..], [only] if only.contains("line 4") && only.contains("source")));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn a_harmed_line_costs_no_other_line_its_answer(
            (ip, sound) in spelled_ip(),
            harmed in mutated(spelled_ip().prop_map(|(_, text)| format!("[{text}]:443, {text} # seen"))),
        ) {
            let mut asked = Asked::default();
            asked.add_lines(&format!("{sound}\n{harmed}\n{sound}"));
            let ends = [asked.addresses.first(), asked.addresses.last()];
            prop_assert!(asked.addresses.len() >= 2 && ends == [Some(&ip.into()); 2]);
            prop_assert!(asked.problems.iter().all(|problem| !problem.contains("line 1:")));
        }
    }
}
