//! Addresses as a plain list, or as a script that replaces a firewall's sets.

use std::{cmp::Reverse, collections::BTreeSet};

use cadastre_core::{Family, Range};

use super::format::SetFormat;

const DEFAULT_NAME: &str = "cadastre";
/// ipset allows 31 characters, and we add `_v4_new`.
const LONGEST_NAME: usize = 24;
const LONGEST_TABLE: usize = 255;
const TABLE_FAMILIES: [&str; 5] = ["inet", "ip", "ip6", "bridge", "netdev"];
/// It costs no memory. It must never change, since ipset refuses to create a set again with another limit.
const IPSET_LIMIT: usize = 1 << 24;

#[derive(clap::Args, Default)]
pub struct SetNames {
    /// With -o nftables or ipset, the sets are named this with the endings _v4 and _v6 [default: cadastre]
    #[arg(long, value_name = "NAME", value_parser = set_name)]
    pub set_name: Option<String>,
    /// With -o nftables, the table of the sets, as NAME or as 'FAMILY NAME' [default: inet cadastre]
    #[arg(long, value_name = "TABLE", value_parser = table)]
    pub table: Option<String>,
}

/// Names go into a script that root runs, so they must be one plain word.
fn word(text: &str, longest: usize) -> Result<String, String> {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    (is_plain && text.len() <= longest)
        .then(|| text.into())
        .ok_or_else(|| format!("a name starts with a letter, and has at most {longest} letters, digits, '_' and '-'"))
}

fn set_name(text: &str) -> Result<String, String> {
    word(text, LONGEST_NAME)
}

fn table(text: &str) -> Result<String, String> {
    let (family, name) = text.split_once(' ').unwrap_or(("inet", text));
    if !TABLE_FAMILIES.contains(&family) {
        return Err(format!("{family:?} is not a table's family; use one of {}", cadastre_core::list(TABLE_FAMILIES)));
    }
    Ok(format!("{family} {}", word(name, LONGEST_TABLE)?))
}

impl SetNames {
    fn of(&self, family: Family) -> String {
        let ending = if family == Family::V4 { "v4" } else { "v6" };
        format!("{}_{ending}", self.set_name.as_deref().unwrap_or(DEFAULT_NAME))
    }
}

/// The addresses and CIDRs that make up the ranges, in order and with none inside another, which nftables would refuse.
/// Neighbours are not merged, so that a search for an address finds it.
fn members(ranges: impl IntoIterator<Item = Range>) -> Vec<Range> {
    let cidrs = ranges.into_iter().flat_map(Range::cidrs);
    let cidrs = cidrs.filter_map(|cidr| Range::between(cidr.network(), cidr.broadcast()).ok());
    let widest_first: BTreeSet<_> = cidrs.map(|cidr| (cidr.first_ip(), Reverse(cidr))).collect();
    let mut members: Vec<Range> = widest_first.into_iter().map(|(_, Reverse(cidr))| cidr).collect();
    members.dedup_by(|next, kept| kept.contains(*next));
    members
}

pub fn lines(format: SetFormat, names: &SetNames, ranges: impl IntoIterator<Item = Range>) -> Vec<String> {
    let members = members(ranges);
    let of = |family: Family| members.iter().copied().filter(|member| member.family() == family).collect::<Vec<_>>();
    match format {
        SetFormat::Addresses => members.iter().map(ToString::to_string).collect(),
        SetFormat::Nftables => nftables(names, Family::BOTH.map(|family| (family, of(family)))),
        SetFormat::Ipset => ipset(names, Family::BOTH.map(|family| (family, of(family)))),
    }
}

/// `nft -f` runs the whole script as one transaction. Both sets are always there, so that a rule can name them.
fn nftables(names: &SetNames, sets: [(Family, Vec<Range>); 2]) -> Vec<String> {
    let table = names.table.clone().unwrap_or_else(|| format!("inet {DEFAULT_NAME}"));
    let mut lines = vec![format!("add table {table}")];
    for (family, members) in sets {
        let set = format!("{table} {}", names.of(family));
        let kind = if family == Family::V4 { "ipv4_addr" } else { "ipv6_addr" };
        lines.push(format!("add set {set} {{ type {kind}; flags interval; }}"));
        lines.push(format!("flush set {set}"));
        // An empty list is a syntax error.
        if !members.is_empty() {
            lines.push(format!("add element {set} {{"));
            lines.extend(members.iter().map(|member| format!("  {member},")));
            lines.push("}".into());
        }
    }
    lines
}

/// `ipset restore` has no transactions, so new sets are filled first and then swapped in.
fn ipset(names: &SetNames, sets: [(Family, Vec<Range>); 2]) -> Vec<String> {
    let (mut lines, mut swaps) = (Vec::new(), Vec::new());
    for (family, members) in sets {
        let (set, kind) = (names.of(family), if family == Family::V4 { "inet" } else { "inet6" });
        let new = format!("{set}_new");
        lines.extend(
            [&set, &new].map(|name| format!("create {name} hash:net family {kind} maxelem {IPSET_LIMIT} -exist")),
        );
        // A run that was stopped may have left it behind.
        lines.push(format!("flush {new}"));
        lines.extend(members.into_iter().flat_map(ipset_entries).map(|entry| format!("add {new} {entry}")));
        swaps.extend([format!("swap {new} {set}"), format!("destroy {new}")]);
    }
    [lines, swaps].concat()
}

/// An ipset cannot hold a /0.
fn ipset_entries(member: Range) -> Vec<Range> {
    if member.prefix_len() == Some(0) {
        [member.first_ip(), member.last_ip()].map(|end| Range::from(end).widened_to(1)).into()
    } else {
        vec![member]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(format: SetFormat, ranges: &str) -> Vec<String> {
        lines(format, &SetNames::default(), ranges.split_whitespace().map(|range| range.parse().unwrap()))
    }

    #[test]
    fn each_address_is_covered_once_and_neighbours_stay_apart() {
        let ranges =
            "fd00::1 10.1.0.0 10.1.0.0/24 10.1.0.7 10.0.0.3 10.0.0.2 10.0.0.2 10.2.0.1-10.2.0.4 10.2.0.3 ::a01:0";
        let expected = "10.0.0.2 10.0.0.3 10.1.0.0/24 10.2.0.1 10.2.0.2/31 10.2.0.4 ::a01:0 fd00::1";
        assert_eq!(written(SetFormat::Addresses, ranges).join(" "), expected);
    }

    #[test]
    fn an_empty_result_still_empties_both_sets() {
        let count = |format, word| written(format, "").iter().filter(|line| line.starts_with(word)).count();
        assert_eq!([count(SetFormat::Nftables, "flush set"), count(SetFormat::Nftables, "add element")], [2, 0]);
        assert_eq!(count(SetFormat::Ipset, "swap"), 2);
    }

    #[test]
    fn an_ipset_is_swapped_only_once_both_are_filled_and_takes_everything_in_halves() {
        let lines = written(SetFormat::Ipset, "0.0.0.0/0 fd00::1");
        let steps: Vec<_> = lines.iter().filter(|line| line.starts_with("add") || line.starts_with("swap")).collect();
        let expected = [
            "add cadastre_v4_new 0.0.0.0/1",
            "add cadastre_v4_new 128.0.0.0/1",
            "add cadastre_v6_new fd00::1",
            "swap cadastre_v4_new cadastre_v4",
            "swap cadastre_v6_new cadastre_v6",
        ];
        assert_eq!(steps, expected);
    }

    #[test]
    fn a_name_cannot_add_to_the_script() {
        for bad in ["", "a b", "a;flush ruleset", "a\nb", "-a", "1a", "é", &"a".repeat(LONGEST_NAME + 1)] {
            assert!(set_name(bad).is_err(), "{bad}");
        }
        assert_eq!([table("filter").unwrap(), table("ip nat").unwrap()], ["inet filter", "ip nat"]);
        assert!(table("inet a; flush ruleset").is_err() && table("a b").is_err());
    }
}
