//! Finding the pod's interface, and having it up for the time of the probe.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use netlink_packet_core::{NLM_F_ACK, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{LinkFlags, LinkMessage};
use nix::libc::ARPHRD_ETHER;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::LinkAddr;
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{Mac, Obstacle, failed_to};
use crate::error::Error;

const PAUSE: Duration = Duration::from_millis(5);

pub fn enter_namespace(path: &Path) -> Result<(), Obstacle> {
    File::open(path)
        .and_then(|namespace| Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?))
        .map_err(|cause| Obstacle::Namespace { path: path.to_owned(), cause })
}

/// An Ethernet interface, as it was when it was found.
pub struct Interface {
    name: String,
    flags: InterfaceFlags,
    pub link: LinkAddr,
    pub mac: Mac,
}

impl Interface {
    pub fn find(name: &str) -> Result<Self, Obstacle> {
        let entries = nix::ifaddrs::getifaddrs().map_err(failed_to("list the pod's interfaces"))?;
        let mut entries = entries.filter(|entry| entry.interface_name == name).peekable();
        entries.peek().ok_or_else(|| Obstacle::NoInterface(name.to_owned()))?;
        let ethernet = entries.find_map(|entry| {
            let link = *entry.address?.as_link_addr()?;
            let has_arp = link.hatype() == ARPHRD_ETHER && !entry.flags.contains(InterfaceFlags::IFF_NOARP);
            has_arp.then_some(Self { name: name.to_owned(), flags: entry.flags, link, mac: Mac(link.addr()?) })
        });
        ethernet.ok_or_else(|| Obstacle::NotEthernet(name.to_owned()))
    }

    /// Runs `work` while the interface has a link.
    ///
    /// One that was down is put down again. The calling plugin sets it up once it has its addresses, and counts on
    /// the kernel to announce them at that moment, which is how neighbours learn that a pod has moved.
    pub fn while_up(&self, link_wait: Duration, work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let was_down = !self.flags.contains(InterfaceFlags::IFF_UP);
        if was_down {
            self.set_up(true).map_err(failed_to("set the pod's interface up"))?;
        }
        let outcome = (|| {
            self.wait_for_link(link_wait)?;
            work()?;
            // Silence means nothing if the link was lost meanwhile.
            Ok(self.wait_for_link(Duration::ZERO)?)
        })();
        let restored = if was_down { self.set_up(false) } else { Ok(()) };
        outcome.and(restored.map_err(failed_to("set the pod's interface down again")).map_err(Error::from))
    }

    /// Without a link, the kernel drops what we send and reports success.
    fn wait_for_link(&self, limit: Duration) -> Result<(), Obstacle> {
        let deadline = Instant::now() + limit;
        while !Self::find(&self.name)?.flags.contains(InterfaceFlags::IFF_LOWER_UP | InterfaceFlags::IFF_RUNNING) {
            if Instant::now() >= deadline {
                return Err(Obstacle::NoLink(self.name.clone()));
            }
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }

    fn set_up(&self, up: bool) -> io::Result<()> {
        let mut change = LinkMessage::default();
        change.header.index = self.link.ifindex().try_into().map_err(io::Error::other)?;
        change.header.change_mask = LinkFlags::Up;
        change.header.flags.set(LinkFlags::Up, up);
        tell_kernel(RouteNetlinkMessage::SetLink(change))
    }
}

fn tell_kernel(request: RouteNetlinkMessage) -> io::Result<()> {
    let mut request = NetlinkMessage::from(request);
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK;
    request.finalize();
    let mut bytes = vec![0; request.buffer_len()];
    request.serialize(&mut bytes);

    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::io::write(&socket, &bytes)?;
    let mut reply = [0; 1024];
    let length = rustix::io::read(&socket, &mut reply)?;
    match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&reply[..length]).map_err(io::Error::other)?.payload {
        // Netlink reports success as an error without a code.
        NetlinkPayload::Error(error) if error.code.is_none() => Ok(()),
        NetlinkPayload::Error(error) => Err(error.to_io()),
        _ => Err(io::Error::other("the kernel did not acknowledge the request")),
    }
}
