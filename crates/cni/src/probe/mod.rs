//! Asking the network whether another machine has one of a pod's addresses.
//!
//! The questions leave through the pod's own interface, so they reach exactly the machines that the pod will reach.
//! The plugin that calls us has made that interface, and has given it no address yet.
//!
//! An answer proves a conflict. Silence proves little: the other machine may be off, or cut off.

mod frames;
mod interface;
mod plan;
mod wire;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

pub use frames::Mac;
use interface::Interface;
pub use plan::{Probe, Timing};
use wire::Wire;

use crate::error::Error;

/// How often each address is asked for, since a frame may be lost. RFC 5227 asks as often.
const ROUNDS: u32 = 3;

/// Why the network could not be asked. Each message ends with a next step.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("cannot enter the network namespace {path}: {cause}. Check CNI_NETNS and that the plugin runs as root")]
    Namespace { path: PathBuf, cause: io::Error },
    #[error("the pod has no interface {0} yet. Use a plugin that makes it first, such as macvlan or bridge")]
    NoInterface(String),
    #[error("{0} is not an Ethernet interface with ARP. Use a plugin such as macvlan or bridge")]
    NotEthernet(String),
    #[error(
        "the pod's {0} has no link. Bring up the node's interface that it depends on, raise ipam.probe.linkWaitMs if \
         that is slow to come up"
    )]
    NoLink(String),
    #[error("cannot {action}: {cause}. If this lasts, check that the plugin has CAP_NET_ADMIN and CAP_NET_RAW")]
    System { action: &'static str, cause: io::Error },
}

/// For `map_err`: says what a system call was for.
fn failed_to<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Obstacle {
    move |cause| Obstacle::System { action, cause: cause.into() }
}

impl Probe {
    /// Fails if another machine answers. The interface is left as it was, but the process stays in the pod's network
    /// namespace.
    pub fn run(&self) -> Result<(), Error> {
        let variable = |name| std::env::var_os(name).ok_or(Error::Environment(name));
        interface::enter_namespace(Path::new(&variable("CNI_NETNS")?))?;
        let interface = Interface::find(&variable("CNI_IFNAME")?.to_string_lossy())?;
        interface.while_up(self.timing.link_wait, || self.ask(&interface))
    }

    fn ask(&self, interface: &Interface) -> Result<(), Error> {
        let wire = Wire::open(interface)?;
        for _ in 0..ROUNDS {
            for &address in &self.addresses {
                wire.send(&frames::question(interface.mac, address).map_err(failed_to("write a probe"))?)?;
            }
            let holder = |frame: &[u8]| frames::holder(frame).filter(|(address, _)| self.addresses.contains(address));
            if let Some((address, mac)) = wire.first(Instant::now() + self.timing.wait / ROUNDS, holder)? {
                return Err(Error::Taken { address, mac });
            }
        }
        Ok(())
    }
}
