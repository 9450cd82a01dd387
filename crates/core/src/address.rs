//! The unit that is claimed: one address, or one aligned block.

use std::{fmt, net::IpAddr, str::FromStr};

use crate::range::{Family, Range, RangeError, padded_ipv4, parse_digits, split_ip};

/// Ordered numerically, with a block before the smaller ones that start where it does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
// The index has each address many times over, and this makes it 20 bytes in place of 32.
#[repr(Rust, packed(4))]
pub struct Address {
    family: Family,
    first: u128,
    prefix_len: u8,
    /// A node's `/32` is a block, and is written and named as one.
    block: bool,
}

impl Address {
    /// A bound that sorts before every address.
    pub const FIRST: Self = Self { family: Family::BOTH[0], first: 0, prefix_len: 0, block: false };

    /// The prefix of this length around `number`.
    pub(crate) fn new(family: Family, number: u128, prefix_len: u8, block: bool) -> Self {
        Self { family, first: number & !family.host_mask(prefix_len), prefix_len, block }
    }

    /// Reads an address the way Kubernetes does on a stored object, which lets through host
    /// bits, leading zeros and IPv4-mapped forms that we would not accept from a person.
    pub fn as_stored(text: &str) -> Option<Self> {
        let (ip, prefix_len) = match text.split_once('/') {
            Some((ip, prefix_len)) => (ip, Some(parse_digits(prefix_len)?)),
            None => (text, None),
        };
        let written = ip.parse::<IpAddr>().ok().or_else(|| padded_ipv4(ip))?;
        let ip = written.to_canonical();
        let Some(prefix_len) = prefix_len else {
            return Some(ip.into());
        };
        let prefix_len = if ip == written { prefix_len } else { prefix_len.checked_sub(96)? };
        let (family, number) = split_ip(ip);
        (prefix_len <= family.bits()).then(|| Self::new(family, number, prefix_len, true))
    }

    pub const fn family(self) -> Family {
        self.family
    }

    pub const fn prefix_len(self) -> u8 {
        self.prefix_len
    }

    pub const fn is_block(self) -> bool {
        self.block
    }

    /// The address itself, or the first of the block.
    pub fn ip(self) -> IpAddr {
        self.family.ip(self.first)
    }

    pub fn range(self) -> Range {
        Range::prefix_around(self.family, self.first, self.prefix_len)
    }

    /// Every block that it lies in, from the smallest.
    pub fn blocks_around(self) -> impl Iterator<Item = Self> {
        (0..=self.prefix_len).rev().map(move |prefix_len| Self::new(self.family, self.first, prefix_len, true))
    }

    /// The name of its IPAllocation, which is what makes the API server refuse a second claim.
    pub fn object_name(self) -> String {
        let ip = match self.ip() {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => ip.segments().map(|segment| format!("{segment:04x}")).join("-"),
        };
        if self.block { format!("{ip}-{}", self.prefix_len) } else { ip }
    }

    pub fn from_object_name(name: &str) -> Option<Self> {
        let parts: Vec<&str> = name.split('-').collect();
        let (ip, rest) = parts.split_at_checked(if name.contains('.') { 1 } else { 8 })?;
        let text = [ip.join(":").as_str()].iter().chain(rest).copied().collect::<Vec<_>>().join("/");
        text.parse().ok().filter(|address: &Self| address.object_name() == name)
    }
}

impl From<IpAddr> for Address {
    fn from(ip: IpAddr) -> Self {
        let (family, number) = split_ip(ip);
        Self::new(family, number, family.bits(), false)
    }
}

impl From<Address> for Range {
    fn from(address: Address) -> Self {
        address.range()
    }
}

impl FromStr for Address {
    type Err = RangeError;

    fn from_str(text: &str) -> Result<Self, RangeError> {
        let range: Range = text.parse()?;
        let block = text.contains('/');
        match range.prefix_len() {
            Some(prefix_len) if block || range.size() == 1 => {
                Ok(Self::new(range.family, range.first, prefix_len, block))
            }
            _ => Err(RangeError::NotOneAddress(text.into())),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.block { f.pad(&format!("{}/{}", self.ip(), self.prefix_len)) } else { self.ip().fmt(f) }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_exactly_one_object_name() {
        for (text, name) in [
            ("10.96.1.5", "10.96.1.5"),
            ("10.244.3.0/24", "10.244.3.0-24"),
            ("10.0.0.1/32", "10.0.0.1-32"),
            ("fd00:96::a", "fd00-0096-0000-0000-0000-0000-0000-000a"),
            ("fd00:244::/64", "fd00-0244-0000-0000-0000-0000-0000-0000-64"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!((address.to_string().as_str(), address.object_name().as_str()), (text, name));
            assert_eq!(Address::from_object_name(name), Some(address));
        }
        assert_eq!(Address::from_object_name("fd00-96-0-0-0-0-0-a"), None);
    }

    #[test]
    fn the_blocks_around_an_address_have_every_size() {
        for (address, count, smallest, largest) in
            [("10.1.2.3", 33, "10.1.2.3/32", "0.0.0.0/0"), ("fd00::a", 129, "fd00::a/128", "::/0")]
        {
            let blocks: Vec<String> =
                address.parse::<Address>().unwrap().blocks_around().map(|it| it.to_string()).collect();
            assert_eq!((blocks.len(), &*blocks[0], &*blocks[count - 1]), (count, smallest, largest));
        }
    }

    #[test]
    fn stored_addresses_mean_what_kubernetes_takes_them_to_mean() {
        for (stored, meant) in [
            ("10.1.9.7/24", "10.1.9.0/24"),
            ("010.001.0.0/016", "10.1.0.0/16"),
            ("::ffff:10.1.0.0/112", "10.1.0.0/16"),
            ("FD00::A", "fd00::a"),
        ] {
            assert_eq!(Address::as_stored(stored).unwrap().to_string(), meant);
        }
        assert_eq!(Address::as_stored("None"), None);
    }
}
