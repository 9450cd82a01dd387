//! Reading the network configuration, and the pod's addresses inside it.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::Error;
use crate::probe::Timing;
use crate::protocol::{ADDRESSES, CAPABILITY, VERSIONS};

/// One entry of the annotation. Its `vlan` is for whatever makes the interface.
#[derive(Debug, PartialEq)]
pub struct Assigned {
    pub address: IpNet,
    pub gateway: Option<IpAddr>,
    /// Another pod rightly has it too, as the source of a virtual machine's live migration does.
    pub shared: bool,
}

/// What floating pods get beside their addresses.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(default, rename = "type")]
    _plugin: String,
    #[serde(default, rename = "delegate")]
    _delegate: Value,
    pub routes: Option<Vec<Map<String, Value>>>,
    pub dns: Option<Map<String, Value>>,
    #[serde(default)]
    probe: Value,
}

impl Settings {
    /// `None` if the probe is off.
    pub fn probe_timing(&self) -> Result<Option<Timing>, Error> {
        Timing::parse(&self.probe).map_err(|problem| Error::Config(format!("ipam.probe: {problem}")))
    }
}

/// The configuration as it came, since a delegate must get the fields that we do not know.
#[derive(Debug)]
pub struct Config {
    pub version: &'static str,
    document: Value,
}

impl Config {
    pub fn parse(input: &[u8]) -> Result<Self, Error> {
        let document = Value::Object(serde_json::from_slice(input).map_err(Error::Decode)?);
        let stated = document["cniVersion"].as_str().unwrap_or_default();
        let version = VERSIONS.into_iter().find(|known| *known == stated);
        Ok(Self { version: version.ok_or_else(|| Error::Version(stated.to_owned()))?, document })
    }

    pub fn is_at_least(&self, version: &str) -> bool {
        VERSIONS.iter().skip_while(|known| **known != version).any(|known| *known == self.version)
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        Settings::deserialize(&self.document["ipam"]).map_err(|error| Error::Config(format!("ipam: {error}")))
    }

    /// The plugin that makes the pod's interface, and that has called us.
    pub fn main_plugin(&self) -> &str {
        self.document["type"].as_str().unwrap_or_default()
    }

    /// The delegate's name, and the configuration that it would get if it were the IPAM plugin itself.
    pub fn for_delegate(&self) -> Result<Option<(String, Value)>, Error> {
        let delegate = &self.document["ipam"]["delegate"];
        if delegate.is_null() {
            return Ok(None);
        }
        let plugin = delegate["type"].as_str().filter(|name| !name.is_empty() && !name.contains('/'));
        let plugin = plugin.ok_or_else(|| Error::Config("ipam.delegate.type must be a plugin's name".to_owned()))?;
        let mut config = self.document.clone();
        config["ipam"] = delegate.clone();
        Ok(Some((plugin.to_owned(), config)))
    }

    /// `None` for an ordinary pod. Without annotations we cannot tell, and a guess could start a pod on the wrong
    /// address.
    pub fn floating_addresses(&self) -> Result<Option<Vec<Assigned>>, Error> {
        let annotations = self.document["runtimeConfig"].get(CAPABILITY).ok_or(Error::NoAnnotations)?;
        let Some(annotation) = annotations.get(ADDRESSES) else { return Ok(None) };
        let text = annotation.as_str().ok_or_else(|| Error::Annotation("it is not a string".to_owned()))?;
        parse_addresses(text).map(Some).map_err(Error::Annotation)
    }

    /// The addresses that the interface was given, which CHECK is told.
    pub fn previous_addresses(&self) -> Result<Vec<IpNet>, Error> {
        let previous = self.document.get("prevResult");
        let previous = previous.ok_or_else(|| Error::Config("CHECK needs prevResult".to_owned()))?;
        let ips = previous["ips"].as_array().into_iter().flatten();
        Ok(ips.filter_map(|ip| ip["address"].as_str()?.parse().ok()).collect())
    }
}

fn parse_addresses(text: &str) -> Result<Vec<Assigned>, String> {
    #[derive(Deserialize)]
    struct Entry {
        address: String,
        gateway: Option<IpAddr>,
        #[serde(default)]
        shared: bool,
    }
    let entries: Vec<Entry> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    if entries.is_empty() {
        return Err("it lists no address".to_owned());
    }
    let mut seen = HashSet::new();
    let checked = entries.into_iter().map(|Entry { address: text, gateway, shared }| {
        let address = parse_network(&text).ok_or_else(|| format!("{text:?} is not an address with a prefix length"))?;
        match gateway {
            Some(gateway) if gateway.is_ipv4() != address.addr().is_ipv4() => {
                Err(format!("gateway {gateway} is not of the family of {address}"))
            }
            _ if !seen.insert(address.addr()) => Err(format!("{} is listed twice", address.addr())),
            _ => Ok(Assigned { address, gateway, shared }),
        }
    });
    checked.collect()
}

/// Stricter than `IpNet`'s own parser, which takes `010.0.0.1/8`.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    IpNet::new(address.parse().ok()?, length.parse().ok()?).ok()
}
