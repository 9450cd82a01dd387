//! Sending and receiving whole Ethernet frames on one interface.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Instant;

use nix::errno::Errno;
use nix::libc::PACKET_OTHERHOST;
use nix::sys::socket::{LinkAddr, bind, recvfrom};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType, eth, socket_with};

use super::interface::Interface;
use super::{Obstacle, failed_to};

/// An answer is far shorter. Longer frames are cut, and then do not parse.
const LONGEST_FRAME: usize = 1514;
/// More frames than a socket holds by default.
const MOST_LATE_READS: usize = 1024;

pub struct Wire {
    /// For ARP and for IPv6. A socket for every protocol could not tell the frames of other VLANs from ours.
    sockets: [OwnedFd; 2],
    index: usize,
}

impl Wire {
    pub fn open(interface: &Interface) -> Result<Self, Obstacle> {
        let open = |protocol| -> io::Result<OwnedFd> {
            let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::NONBLOCK, Some(protocol))?;
            bind(socket.as_raw_fd(), &interface.link)?;
            Ok(socket)
        };
        let [arp, ipv6] =
            [eth::ARP, eth::IPV6].map(|protocol| open(protocol).map_err(failed_to("open a packet socket")));
        Ok(Self { sockets: [arp?, ipv6?], index: interface.link.ifindex() })
    }

    pub fn send(&self, frame: &[u8]) -> Result<(), Obstacle> {
        // Linux labels a frame with its socket's protocol, and a bridge's filters go by that label.
        let is_ipv6 = frame.get(12..14) == Some(&etherparse::EtherType::IPV6.0.to_be_bytes());
        rustix::io::write(&self.sockets[usize::from(is_ipv6)], frame).map(drop).map_err(failed_to("send a probe"))
    }

    /// The first thing that `read` finds in a frame, or `None` at the deadline, however busy the network is.
    pub fn first<T>(&self, deadline: Instant, read: impl Fn(&[u8]) -> Option<T>) -> Result<Option<T>, Obstacle> {
        self.listen(deadline, read).map_err(failed_to("listen for answers"))
    }

    fn listen<T>(&self, deadline: Instant, read: impl Fn(&[u8]) -> Option<T>) -> io::Result<Option<T>> {
        let mut buffer = [0; LONGEST_FRAME];
        // On a busy node we may run again only after the deadline, and an answer may be waiting then.
        let mut late_reads = 0..MOST_LATE_READS;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let mut sockets = self.sockets.each_ref().map(|socket| PollFd::new(socket, PollFlags::IN));
            let ready = rustix::io::retry_on_intr(|| poll(&mut sockets, Some(&left.try_into().unwrap_or_default())))?;
            if ready == 0 || (left.is_zero() && late_reads.next().is_none()) {
                return Ok(None);
            }
            for socket in &self.sockets {
                if let Some(found) = self.receive(socket, &mut buffer)?.and_then(&read) {
                    return Ok(Some(found));
                }
            }
        }
    }

    /// `None` if no frame is waiting, or if it was not meant for this interface.
    fn receive<'a>(&self, socket: &OwnedFd, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
        // Until it was bound, the socket heard the pod's other interfaces too.
        let is_foreign = |from: LinkAddr| from.ifindex() != self.index || from.pkttype() == PACKET_OTHERHOST;
        match recvfrom::<LinkAddr>(socket.as_raw_fd(), buffer) {
            Ok((_, Some(from))) if is_foreign(from) => Ok(None),
            Ok((length, _)) => Ok(buffer.get(..length)),
            Err(Errno::EAGAIN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
