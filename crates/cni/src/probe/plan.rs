//! Whether to probe, for which addresses, and for how long. No I/O.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value;

use crate::config::Assigned;
use crate::error::Error;

/// Both waits together stay well under the two minutes that a kubelet gives the runtime.
const MILLISECONDS: RangeInclusive<u64> = 10..=30_000;
/// Far more than a pod is ever given. It bounds the broadcasts that a forged annotation can cause.
const MOST_ADDRESSES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// How long to listen for answers.
    pub wait: Duration,
    /// How long the interface may take to get a link.
    pub link_wait: Duration,
}

impl Timing {
    const DEFAULT: Self = Self { wait: Duration::from_millis(500), link_wait: Duration::from_secs(3) };

    /// Reads `ipam.probe`. `None` means off.
    pub fn parse(setting: &Value) -> Result<Option<Self>, String> {
        let fields = match setting {
            Value::Null | Value::Bool(false) => return Ok(None),
            Value::Bool(true) => return Ok(Some(Self::DEFAULT)),
            Value::Object(fields) => fields,
            _ => return Err(r#"it must be true, false or an object such as {"waitMs": 500}"#.to_owned()),
        };
        let mut timing = Self::DEFAULT;
        for (key, value) in fields {
            let field = match key.as_str() {
                "waitMs" => &mut timing.wait,
                "linkWaitMs" => &mut timing.link_wait,
                _ => return Err(format!("{key:?} is unknown; use waitMs or linkWaitMs")),
            };
            let Some(milliseconds) = value.as_u64().filter(|number| MILLISECONDS.contains(number)) else {
                let (least, most) = MILLISECONDS.into_inner();
                return Err(format!("{key} must be a whole number from {least} to {most}, not {value}"));
            };
            *field = Duration::from_millis(milliseconds);
        }
        Ok(Some(timing))
    }
}

#[derive(Debug, PartialEq)]
pub struct Probe {
    pub(super) addresses: Vec<IpAddr>,
    pub(super) timing: Timing,
}

impl Probe {
    /// `None` if the probe is off, or if there is nothing to ask for.
    pub fn plan(timing: Option<Timing>, main_plugin: &str, assigned: &[Assigned]) -> Result<Option<Self>, Error> {
        let addresses: Vec<_> = assigned.iter().filter(|own| !own.shared).map(|own| own.address.addr()).collect();
        let Some(timing) = timing.filter(|_| !addresses.is_empty()) else { return Ok(None) };
        if let Some(reason) = why_no_answer_can_come(main_plugin) {
            return Err(Error::Config(format!(
                "ipam.probe cannot work behind {main_plugin}, {reason}. Turn it off, or use macvlan or bridge"
            )));
        }
        if addresses.len() > MOST_ADDRESSES {
            return Err(Error::Annotation(format!("it lists more than {MOST_ADDRESSES} addresses to probe")));
        }
        Ok(Some(Self { addresses, timing }))
    }
}

/// A probe that can hear nothing would pass every address, and its user would feel safe.
fn why_no_answer_can_come(main_plugin: &str) -> Option<&'static str> {
    match main_plugin {
        "ptp" => Some("whose pods share a link with no other machine"),
        "ipvlan" => Some("which passes a pod no ARP replies until it has its address"),
        _ => None,
    }
}
