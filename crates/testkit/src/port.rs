//! Loopback ports that stay ours while a server restarts.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the kernel's ephemeral range, so that no outgoing connection takes one meanwhile.
const CANDIDATES: Range<u16> = 20_000..30_000;

/// A free TCP port on 127.0.0.1, which no other user of this kit gets until it is dropped.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number serves as a machine-wide lock.
    _lock: UdpSocket,
}

impl Port {
    /// Finds a free port.
    pub fn reserve() -> Result<Self> {
        std::iter::repeat_with(|| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(CANDIDATES))))
            .take(1000)
            .find_map(|address| {
                let lock = UdpSocket::bind(address).ok()?;
                TcpListener::bind(address).ok()?;
                Some(Self { address, _lock: lock })
            })
            .context("found no free port on 127.0.0.1")
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
