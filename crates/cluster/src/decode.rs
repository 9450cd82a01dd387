//! Reads the API server's JSON into the index's records.

use std::sync::Arc;

use cadastre_api::{DefaultRangeSpec, IPAllocationSpec, PoolRecord, keys};
use cadastre_core::{Address, Claim, Origin};
use cadastre_ledger::{Revision, Stored};
use cadastre_uses::{
    Feed,
    cluster_ip::ServiceCidrObject,
    feed::{Record, read_uses},
    object::{AnyObject, Meta},
};
use serde::{Deserialize, de::Error as _};
use serde_json::{Error, from_str, value::RawValue};

/// One version of an object, or of a list.
#[derive(Clone, Debug)]
pub struct Version {
    pub namespace: String,
    pub name: String,
    pub revision: Revision,
}

pub fn version(json: &str) -> Result<Version, Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Identity {
        namespace: String,
        name: String,
        resource_version: String,
    }
    #[derive(Deserialize)]
    struct Object {
        metadata: Identity,
    }
    let Identity { namespace, name, resource_version } = from_str::<Object>(json)?.metadata;
    Ok(Version { namespace, name, revision: revision(&resource_version)? })
}

pub fn revision(text: &str) -> Result<Revision, Error> {
    text.parse().map_err(|_| Error::custom(format!("resourceVersion {text:?} is not a number")))
}

pub fn claim(json: &str) -> Result<Stored, Error> {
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
pub fn created(claim: &Claim, json: &str) -> Result<Stored, Error> {
    stored(claim.clone(), from_str::<AnyObject>(json)?.metadata)
}

fn stored(claim: Claim, metadata: Meta) -> Result<Stored, Error> {
    Ok(Stored {
        claim,
        revision: revision(&metadata.resource_version)?,
        created: metadata.creation_timestamp.map_or(0, |time| time.0.as_second()),
        uid: metadata.uid.as_str().into(),
    })
}

pub fn record(feed: Feed, json: &str) -> Result<Record, Error> {
    Ok(match feed {
        Feed::Claims => Record::Claim(Arc::new(claim(json)?)),
        Feed::Pools(kind) => Record::Pool(Arc::new(PoolRecord::read(kind, &from_str(json)?))),
        Feed::Owners(kind) => Record::Object(read_uses(kind, json)?),
        Feed::ServiceCidrs => Record::ServiceCidr(from_str::<ServiceCidrObject>(json)?.read().into()),
        Feed::Namespaces => {
            let metadata = from_str::<AnyObject>(json)?.metadata;
            Record::Namespace(metadata.name.clone(), metadata.bounded_labels().cloned())
        }
        Feed::DefaultRange => {
            let spec = DefaultRangeSpec::read(from_str::<AnyObject>(json)?.metadata.annotation(keys::DEFAULT_RANGE));
            Record::DefaultRange(
                spec.map_err(|problem| Error::custom(format!("{}: {problem}", keys::DEFAULT_RANGE)))?.into(),
            )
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
