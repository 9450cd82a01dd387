//! Failures, and their form as a CNI error result.

use std::io;
use std::net::IpAddr;

use serde_json::{Value, json};

use crate::probe::{Mac, Obstacle};
use crate::protocol::{ADDRESSES, CAPABILITY, VERSIONS, stated_version};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cniVersion {0:?} is not supported; use one of {list}", list = VERSIONS.join(", "))]
    Version(String),
    #[error("{command} needs cniVersion {since} or later")]
    CommandTooNew { command: String, since: &'static str },
    #[error("CNI_COMMAND {0:?} is not one of ADD, DEL, CHECK, GC, STATUS and VERSION")]
    Command(String),
    #[error("{0} is not set")]
    Environment(&'static str),
    #[error("cannot read the network configuration: {0}")]
    Input(io::Error),
    #[error("the network configuration is not a JSON object: {0}")]
    Decode(serde_json::Error),
    #[error("bad network configuration: {0}")]
    Config(String),
    #[error(
        "the runtime passed no pod annotations; add \"capabilities\": {{\"{CAPABILITY}\": true}} to the plugin \
         whose ipam this is. Multus never passes them: behind it, set `delivery: Multus` on the pool, and give the \
         network the ipam type \"static\" and the capability \"ips\" instead"
    )]
    NoAnnotations,
    #[error("the delegate {0:?} is not in any folder of CNI_PATH")]
    DelegateMissing(String),
    #[error("the delegate {plugin:?} failed: {cause}")]
    DelegateFailed { plugin: String, cause: String },
    #[error("bad annotation {ADDRESSES}: {0}")]
    Annotation(String),
    #[error("the pod has no floating IP, and ipam.delegate names no plugin for such pods")]
    NoAddress,
    #[error("the pod was assigned {0}, but its interface was not given it")]
    Mismatch(ipnet::IpNet),
    #[error(
        "{address} is in use by another machine, whose MAC is {mac}. Take the address off that machine, or stop it \
         if it is an earlier copy of this pod; the pod then starts by itself. To leave it the address, stop this \
         pod's workload, run `kubectl ipam release {address}` and `kubectl ipam reserve {address}`, and start the \
         workload again"
    )]
    Taken { address: IpAddr, mac: Mac },
    #[error("cannot probe for other machines that have the pod's addresses: {0}, or turn ipam.probe off")]
    CannotProbe(#[from] Obstacle),
}

impl Error {
    /// Codes under 100 are the specification's.
    fn code(&self, command: &str) -> u32 {
        match self {
            Self::DelegateMissing(_) | Self::DelegateFailed { .. } if command == "STATUS" => 50,
            Self::Version(_) | Self::CommandTooNew { .. } => 1,
            Self::Command(_) | Self::Environment(_) => 4,
            Self::Input(_) | Self::DelegateFailed { .. } => 5,
            Self::Decode(_) => 6,
            Self::Config(_) | Self::NoAnnotations | Self::DelegateMissing(_) => 7,
            Self::Annotation(_) => 100,
            Self::NoAddress => 101,
            Self::Mismatch(_) => 102,
            Self::Taken { .. } => 103,
            Self::CannotProbe(_) => 104,
        }
    }

    pub fn to_result(&self, command: &str, input: &[u8]) -> Value {
        json!({"cniVersion": stated_version(input), "code": self.code(command), "msg": format!("cadastre-cni: {self}")})
    }
}
