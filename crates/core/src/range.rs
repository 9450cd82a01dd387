//! An inclusive run of addresses in one family, and how people write it.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub const fn bits(self) -> u8 {
        match self {
            Self::V4 => 32,
            Self::V6 => 128,
        }
    }

    pub const fn other(self) -> Self {
        match self {
            Self::V4 => Self::V6,
            Self::V6 => Self::V4,
        }
    }

    /// The bits that vary inside a prefix of this length.
    pub(crate) fn host_mask(self, prefix_len: u8) -> u128 {
        let host_bits = self.bits().saturating_sub(prefix_len);
        u128::MAX.checked_shr(128 - u32::from(host_bits)).unwrap_or(0)
    }

    pub(crate) fn ip(self, number: u128) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::from_bits(u32::try_from(number).unwrap_or(u32::MAX)).into(),
            Self::V6 => Ipv6Addr::from_bits(number).into(),
        }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::V4 => "IPv4",
            Self::V6 => "IPv6",
        })
    }
}

pub(crate) fn split_ip(ip: IpAddr) -> (Family, u128) {
    match ip {
        IpAddr::V4(ip) => (Family::V4, ip.to_bits().into()),
        IpAddr::V6(ip) => (Family::V6, ip.to_bits()),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RangeError {
    #[error("{0:?} is not an IP address; write a range as 10.0.0.0/24, 10.0.0.5-10.0.0.9 or 10.0.0.7")]
    NotAnAddress(String),
    #[error("{0:?} has a leading zero, which some programs read as octal; write it without")]
    LeadingZero(String),
    #[error("{0:?} is an IPv4-mapped IPv6 address; write it as plain IPv4")]
    Mapped(String),
    #[error("{text:?} has a bad prefix length; use a number from 0 to {most}")]
    PrefixLength { text: String, most: u8 },
    #[error("{text:?} has host bits set; write {network} for the network or {host} for the one address")]
    HostBits { text: String, network: String, host: IpAddr },
    #[error("range {first}-{last} runs backwards; write {last}-{first}")]
    Backwards { first: IpAddr, last: IpAddr },
    #[error("range {first}-{last} mixes IPv4 and IPv6; write one range for each")]
    MixedFamilies { first: IpAddr, last: IpAddr },
    #[error("{0:?} is a run of addresses; give one address, or a block such as 10.0.0.0/24")]
    NotOneAddress(String),
}

/// Ordered by family, then numerically.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Range {
    pub(crate) family: Family,
    pub(crate) first: u128,
    pub(crate) last: u128,
}

impl Range {
    pub fn between(first: IpAddr, last: IpAddr) -> Result<Self, RangeError> {
        let ((family, from), (last_family, to)) = (split_ip(first), split_ip(last));
        if family != last_family {
            return Err(RangeError::MixedFamilies { first, last });
        }
        if from > to {
            return Err(RangeError::Backwards { first, last });
        }
        Ok(Self { family, first: from, last: to })
    }

    /// The range between two numbers, if they are in order and inside the family.
    pub fn from_numbers(family: Family, first: u128, last: u128) -> Option<Self> {
        (first <= last && last <= family.host_mask(0)).then_some(Self { family, first, last })
    }

    pub(crate) fn prefix_around(family: Family, number: u128, prefix_len: u8) -> Self {
        let mask = family.host_mask(prefix_len);
        Self { family, first: number & !mask, last: number | mask }
    }

    pub const fn family(self) -> Family {
        self.family
    }

    /// The first and last address, as numbers.
    pub const fn numbers(self) -> (u128, u128) {
        (self.first, self.last)
    }

    pub fn first_ip(self) -> IpAddr {
        self.family.ip(self.first)
    }

    pub fn last_ip(self) -> IpAddr {
        self.family.ip(self.last)
    }

    /// How many addresses. Only `::/0` saturates, by one.
    pub const fn size(self) -> u128 {
        (self.last - self.first).saturating_add(1)
    }

    pub fn contains(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        self.family == other.family && self.first <= other.first && other.last <= self.last
    }

    pub fn overlaps(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        self.family == other.family && self.first <= other.last && other.first <= self.last
    }

    /// The length of the longest prefix that contains the whole range.
    pub fn enclosing_prefix_len(self) -> u8 {
        let differing = 128 - (self.first ^ self.last).leading_zeros();
        self.family.bits() - u8::try_from(differing).unwrap_or(128)
    }

    /// The prefix of this length, or of the enclosing length if that is shorter, around the range.
    pub fn widened_to(self, prefix_len: u8) -> Self {
        Self::prefix_around(self.family, self.first, prefix_len.min(self.enclosing_prefix_len()))
    }

    /// The prefix length, if the range is exactly a CIDR.
    pub fn prefix_len(self) -> Option<u8> {
        let prefix_len = self.enclosing_prefix_len();
        (self.widened_to(prefix_len) == self).then_some(prefix_len)
    }

    /// The fewest CIDRs that make up the range.
    pub fn cidrs(self) -> Vec<IpNet> {
        match (self.first_ip(), self.last_ip()) {
            (IpAddr::V4(first), IpAddr::V4(last)) => ipnet::Ipv4Subnets::new(first, last, 0).map(IpNet::V4).collect(),
            (IpAddr::V6(first), IpAddr::V6(last)) => ipnet::Ipv6Subnets::new(first, last, 0).map(IpNet::V6).collect(),
            _ => Vec::new(),
        }
    }

    /// A subnet without its first address and, in IPv4, its broadcast address.
    pub fn hosts(self) -> Option<Self> {
        let last = match self.family {
            Family::V4 => self.last.checked_sub(1)?,
            Family::V6 => self.last,
        };
        Self::from_numbers(self.family, self.first.checked_add(1)?, last)
    }

    /// How many whole aligned blocks of this prefix length fit.
    pub fn count_blocks(self, prefix_len: u8) -> u128 {
        let mask = self.family.host_mask(prefix_len);
        let Some(start) = self.first.checked_add(mask).map(|number| number & !mask) else {
            return 0;
        };
        match self.last.checked_sub(start | mask) {
            Some(rest) => rest.checked_shr(mask.count_ones()).unwrap_or(0).saturating_add(1),
            None => 0,
        }
    }
}

impl From<IpAddr> for Range {
    fn from(ip: IpAddr) -> Self {
        let (family, number) = split_ip(ip);
        Self { family, first: number, last: number }
    }
}

fn parse_ip(text: &str) -> Result<IpAddr, RangeError> {
    let text = text.trim();
    match text.parse::<IpAddr>() {
        Ok(ip) if ip.to_canonical() != ip => Err(RangeError::Mapped(text.into())),
        Ok(ip) => Ok(ip),
        Err(_) if padded_ipv4(text).is_some() => Err(RangeError::LeadingZero(text.into())),
        Err(_) => Err(RangeError::NotAnAddress(text.into())),
    }
}

/// Reads `010.0.0.1` as decimal, as Kubernetes does in its older fields.
pub(crate) fn padded_ipv4(text: &str) -> Option<IpAddr> {
    let octets: Vec<u8> = text.split('.').map(parse_digits).collect::<Option<_>>()?;
    <[u8; 4]>::try_from(octets).ok().map(IpAddr::from)
}

pub(crate) fn parse_digits(text: &str) -> Option<u8> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

impl FromStr for Range {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        let text = text.trim();
        // An en dash is what a word processor makes of a hyphen.
        if let Some((first, last)) = text.split_once(['-', '~', '\u{2013}']) {
            return match (parse_ip(first), parse_ip(last)) {
                (Ok(first), Ok(last)) => Self::between(first, last),
                (Err(RangeError::NotAnAddress(_)), _) | (_, Err(RangeError::NotAnAddress(_))) => {
                    Err(RangeError::NotAnAddress(text.into()))
                }
                (Err(error), _) | (_, Err(error)) => Err(error),
            };
        }
        let Some((ip, prefix_len)) = text.split_once('/') else {
            return parse_ip(text).map(Self::from);
        };
        let host = parse_ip(ip).map_err(|error| match error {
            RangeError::NotAnAddress(_) => RangeError::NotAnAddress(text.into()),
            error => error,
        })?;
        let (family, number) = split_ip(host);
        let prefix_len = parse_digits(prefix_len.trim())
            .filter(|length| *length <= family.bits())
            .ok_or_else(|| RangeError::PrefixLength { text: text.into(), most: family.bits() })?;
        let network = Self::prefix_around(family, number, prefix_len);
        if network.first != number {
            return Err(RangeError::HostBits { text: text.into(), network: network.to_string(), host });
        }
        Ok(network)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.prefix_len() {
            _ if self.first == self.last => self.first_ip().to_string(),
            Some(prefix_len) => format!("{}/{prefix_len}", self.first_ip()),
            None => format!("{}-{}", self.first_ip(), self.last_ip()),
        })
    }
}

impl fmt::Debug for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_read_as_people_type_them() {
        for (typed, meant) in [
            (" 10.0.0.0 / 24 ", "10.0.0.0/24"),
            ("10.0.0.5 ~ 10.0.0.9", "10.0.0.5-10.0.0.9"),
            ("10.0.0.5\u{2013}10.0.0.9", "10.0.0.5-10.0.0.9"),
            ("10.0.0.0-10.0.0.255", "10.0.0.0/24"),
            ("10.0.0.7/32", "10.0.0.7"),
            ("FD00:0000:0000:0000:0000:0000:0000:0100/120", "fd00::100/120"),
            ("::/0", "::/0"),
        ] {
            assert_eq!(typed.parse::<Range>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn ambiguous_ranges_are_refused_with_their_cause() {
        for (typed, cause) in [
            ("10.0.0.7/24", "write 10.0.0.0/24 for the network or 10.0.0.7"),
            ("010.0.0.1", "leading zero"),
            ("10.0.0.9-10.0.0.5", "backwards"),
            ("10.0.0.1-fd00::1", "mixes IPv4 and IPv6"),
            ("10.0.0.0/33", "from 0 to 32"),
            ("10.0.0.0/+8", "prefix length"),
            ("::ffff:10.0.0.1", "plain IPv4"),
            ("10.0.0.5-9", "\"10.0.0.5-9\" is not an IP address"),
            ("", "not an IP address"),
        ] {
            let message = typed.parse::<Range>().unwrap_err().to_string();
            assert!(message.contains(cause), "{typed}: {message}");
        }
    }

    #[test]
    fn blocks_are_counted_exactly_at_the_edges_of_the_space() {
        let count = |text: &str, prefix_len| text.parse::<Range>().unwrap().count_blocks(prefix_len);
        assert_eq!(count("fd00::/32", 64), 1 << 32);
        assert_eq!(count("::/0", 0), 1);
        assert_eq!(count("ffff::/16", 128), 1 << 112);
        assert_eq!(count("10.0.0.1-10.0.2.254", 24), 1);
        assert_eq!(count("255.255.255.1-255.255.255.255", 24), 0);
    }
}
