//! Reads the API server's JSON into the index's records.

use std::sync::Arc;

use cadastre_api::{
    IPAllocationSpec, PoolRecord,
    objects::{AnyObject, Meta, NodeObject, PodObject, ServiceCidrObject, ServiceObject},
};
use cadastre_core::{Address, Claim, Kind, Live, Origin};
use serde::{Deserialize, de::Error as _};
use serde_json::{Error, from_str, value::RawValue};

use crate::{Feed, Record, Revision, Stored};

pub(super) fn revision(text: &str) -> Result<Revision, Error> {
    text.parse().map_err(|_| Error::custom(format!("resourceVersion {text:?} is not a number")))
}

pub(super) fn claim(json: &str) -> Result<Stored, Error> {
    #[derive(Deserialize)]
    struct Object<'a> {
        metadata: Meta,
        #[serde(borrow)]
        spec: Option<&'a RawValue>,
    }
    let Object { metadata, spec } = from_str(json)?;
    let address = Address::from_object_name(&metadata.name)
        .ok_or_else(|| Error::custom(format!("IPAllocation {} is not named after an address", metadata.name)))?;
    let spec = spec.and_then(|spec| from_str::<IPAllocationSpec>(spec.get()).ok());
    let claim = spec.and_then(|spec| Claim::try_from(spec).ok()).filter(|claim| claim.address == address);
    // One that we cannot read, perhaps from a later version, keeps its address and is left alone.
    let unread =
        || Claim { note: Some("this claim cannot be read".into()), ..Claim::new(address, None, Origin::Reserved) };
    stored(claim.unwrap_or_else(unread), metadata)
}

/// A claim that we wrote, with the metadata that the API server gave it.
pub(super) fn created(claim: &Claim, json: &str) -> Result<Stored, Error> {
    stored(claim.clone(), from_str::<AnyObject>(json)?.metadata)
}

fn stored(claim: Claim, metadata: Meta) -> Result<Stored, Error> {
    Ok(Stored {
        claim,
        revision: revision(&metadata.resource_version)?,
        created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
        uid: metadata.uid,
    })
}

pub(super) fn live(kind: Kind, json: &str) -> Result<Live, Error> {
    Ok(match kind {
        Kind::Node => from_str::<NodeObject>(json)?.live(),
        Kind::Service => from_str::<ServiceObject>(json)?.live(),
        Kind::Pod => from_str::<PodObject>(json)?.live(),
    })
}

pub(super) fn record(feed: Feed, json: &str) -> Result<Record, Error> {
    Ok(match feed {
        Feed::Claims => Record::Claim(Arc::new(claim(json)?)),
        Feed::Pools(kind) => Record::Pool(Arc::new(PoolRecord::read(kind, &from_str(json)?))),
        Feed::Owners(kind) => Record::Live(Arc::new(live(kind, json)?)),
        Feed::ServiceCidrs => Record::ServiceCidr(from_str::<ServiceCidrObject>(json)?.read()),
        Feed::Namespaces => {
            let Meta { name, labels, .. } = from_str::<AnyObject>(json)?.metadata;
            Record::Namespace(name, labels)
        }
        Feed::IpAddresses => {
            let name = from_str::<AnyObject>(json)?.metadata.name;
            Record::IpAddress(
                Address::as_stored(&name)
                    .ok_or_else(|| Error::custom(format!("IPAddress {name} is not an address")))?,
            )
        }
    })
}
