//! The Ethernet frames that ask for an address, and those that show who has one. No I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::{fmt, io};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv6Type, LinkSlice, NetSlice, PacketBuilder, SlicedPacket, TransportSlice,
};

const BROADCAST: [u8; 6] = [0xff; 6];
/// A neighbour-discovery message with any other hop limit has passed a router, and does not count.
const ON_LINK: u8 = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mac(pub [u8; 6]);

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// An ARP probe (RFC 5227), or a solicitation for duplicate address detection (RFC 4862). Neither has a sender's
/// address, so no machine's cache learns anything from it.
pub fn question(Mac(own): Mac, address: IpAddr) -> io::Result<Vec<u8>> {
    let mut frame = Vec::new();
    let written = match address {
        IpAddr::V4(address) => {
            let probe = ArpEthIpv4Packet {
                operation: ArpOperation::REQUEST,
                sender_mac: own,
                sender_ipv4: Ipv4Addr::UNSPECIFIED.octets(),
                target_mac: [0; 6],
                target_ipv4: address.octets(),
            };
            PacketBuilder::ethernet2(own, BROADCAST).arp(probe.to_arp_packet()).write(&mut frame)
        }
        IpAddr::V6(address) => {
            // Whoever has the address listens to the multicast group that is named after its last three bytes.
            let [.., x, y, z] = address.octets();
            let group = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, u16::from_be_bytes([0xff, x]), u16::from_be_bytes([y, z]));
            PacketBuilder::ethernet2(own, [0x33, 0x33, 0xff, x, y, z])
                .ipv6(Ipv6Addr::UNSPECIFIED.octets(), group.octets(), ON_LINK)
                .icmpv6(Icmpv6Type::NeighborSolicitation)
                .write(&mut frame, &address.octets())
        }
    };
    written.map(|()| frame).map_err(io::Error::other)
}

/// The address that the sender of a frame says it has, and that sender.
///
/// A question says no such thing. It may be our own, which a bridge in hairpin mode sends back, or that of a switch
/// which tracks addresses. A machine that really wants the address hears our question, and gives way.
pub fn holder(frame: &[u8]) -> Option<(IpAddr, Mac)> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    match (packet.link?, packet.net?, packet.transport) {
        (_, NetSlice::Arp(arp), _) => {
            let arp = arp.to_packet().try_eth_ipv4().ok()?;
            let sender = arp.sender_ipv4_addr();
            (!sender.is_unspecified()).then_some((sender.into(), Mac(arp.sender_mac)))
        }
        (LinkSlice::Ethernet2(ethernet), NetSlice::Ipv6(ip), Some(TransportSlice::Icmpv6(message))) => {
            let target: [u8; 16] = *message.payload().first_chunk()?;
            let is_answer = matches!(message.icmp_type(), Icmpv6Type::NeighborAdvertisement(_));
            (is_answer && ip.header().hop_limit() == ON_LINK).then_some((target.into(), Mac(ethernet.source())))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const OWN: Mac = Mac([2, 0, 0, 0, 0, 1]);
    const OTHER: Mac = Mac([2, 0, 0, 0, 0, 0xbe]);
    const ARP_REPLY: &str = "020000000001 0200000000be 0806  0001 0800 06 04 0002 0200000000be 0a09000a \
        020000000001 00000000  000000000000000000000000000000000000";
    const ADVERTISEMENT: &str = "333300000001 0200000000be 86dd  60000000 0020 3a ff \
        fd00000900000000000000000012345a ff020000000000000000000000000001  88 00 0000 20000000 \
        fd00000900000000000000000012345a 0201 0200000000be";

    fn bytes(hex: &str) -> Vec<u8> {
        let digits = hex.replace(' ', "");
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
    }

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn a_question_has_no_senders_address() {
        let probe = "ffffffffffff 020000000001 0806  0001 0800 06 04 0001 020000000001 00000000 000000000000 0a09000a";
        assert_eq!(question(OWN, ip("10.9.0.10")).unwrap(), bytes(probe));
        let solicitation = "3333ff12345a 020000000001 86dd  60000000 0018 3a ff 00000000000000000000000000000000 \
            ff0200000000000000000001ff12345a  87 00 14c6 00000000 fd00000900000000000000000012345a";
        assert_eq!(question(OWN, ip("fd00:9::12:345a")).unwrap(), bytes(solicitation));
    }

    #[test]
    fn an_answer_names_its_sender() {
        assert_eq!(holder(&bytes(ARP_REPLY)), Some((ip("10.9.0.10"), OTHER)));
        assert_eq!(holder(&bytes(ADVERTISEMENT)), Some((ip("fd00:9::12:345a"), OTHER)));
        assert_eq!(holder(&bytes(&ADVERTISEMENT.replace("3a ff", "3a fe"))), None);
        assert_eq!(OTHER.to_string(), "02:00:00:00:00:be");
    }

    proptest! {
        #[test]
        fn no_question_is_taken_for_an_answer(mac: [u8; 6], address: IpAddr) {
            prop_assert_eq!(holder(&question(Mac(mac), address)?), None);
        }

        #[test]
        fn a_damaged_frame_causes_no_panic(
            answer in prop::sample::select(&[ARP_REPLY, ADVERTISEMENT][..]),
            damage: Vec<(prop::sample::Index, u8)>,
            length in 0..100_usize,
        ) {
            let mut frame = bytes(answer);
            for (place, byte) in damage.into_iter().take(3) {
                *place.get_mut(&mut frame) = byte;
            }
            frame.truncate(length);
            holder(&frame);
        }
    }
}
