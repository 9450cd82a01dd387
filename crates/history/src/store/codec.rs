//! The text of a page: JSON, deflated, in base64. Rows are stored as columns, in which like values stand together.

use std::{
    collections::HashMap,
    io::{self, Read},
};

use base64::{Engine, prelude::*};
use cadastre_core::{PoolKind, Shared, Text};
use cadastre_ledger::Uid;
use flate2::{Compression, read::ZlibDecoder, write::ZlibEncoder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{Details, Moment, Role, Row, State};

/// A real page is far smaller. This keeps a crafted one from filling the memory.
const MOST_UNPACKED: u64 = 32 << 20;
/// A row's state and role are stored as their places in these.
const STATES: [State; 4] = [State::InUse, State::Found, State::Held, State::Reserved];
const ROLES: [Role; 8] = [
    Role::Unstated,
    Role::For(PoolKind::Node),
    Role::For(PoolKind::Service),
    Role::For(PoolKind::Pod),
    Role::For(PoolKind::LoadBalancer),
    Role::OrdinaryPod,
    Role::Listed,
    Role::NodeAddress,
];

pub fn pack(value: &impl Serialize) -> String {
    let deflate = || {
        let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
        io::Write::write_all(&mut encoder, &serde_json::to_vec(value)?)?;
        encoder.finish()
    };
    // Writing to memory cannot fail.
    BASE64_STANDARD.encode(deflate().unwrap_or_default())
}

pub fn unpack<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let deflated = BASE64_STANDARD.decode(text).map_err(|error| format!("its data is not base64: {error}"))?;
    let mut json = Vec::new();
    let inflated = ZlibDecoder::new(&deflated[..]).take(MOST_UNPACKED).read_to_end(&mut json);
    inflated.map_err(|error| format!("its data is damaged: {error}"))?;
    serde_json::from_slice(&json).map_err(|error| format!("its data is damaged: {error}"))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Columns {
    address: Vec<String>,
    state: Vec<usize>,
    r#use: Vec<usize>,
    /// Less that of the row before.
    from: Vec<i64>,
    from_doubt: Vec<u32>,
    /// From the earliest start to the earliest end, or null while it is open.
    length: Vec<Option<u32>>,
    until_doubt: Vec<u32>,
    /// The place in `details`, whose entries are the pool, the user, the workload, and how the holder begins.
    detail: Vec<usize>,
    details: Vec<[String; 4]>,
    holder: Vec<String>,
    /// The place in `nodes`.
    node: Vec<usize>,
    nodes: Vec<String>,
    uid: Vec<String>,
}

/// A UUID is most of a row, and hexadecimal deflates badly. Any other UID follows a `=`, which base64 never begins with.
fn pack_uid(uid: &str) -> String {
    match Uid::from(uid) {
        Uid::Uuid(parsed) => BASE64_STANDARD_NO_PAD.encode(parsed),
        _ if uid.is_empty() => String::new(),
        _ => format!("={uid}"),
    }
}

fn unpack_uid(text: &str) -> Option<Text> {
    if text.is_empty() || text.starts_with('=') {
        return Some(text.get(1..).unwrap_or_default().into());
    }
    Some(Uuid::from_slice(&BASE64_STANDARD_NO_PAD.decode(text).ok()?).ok()?.to_string().into())
}

/// The pods of one workload differ only after their last dash, and the objects of one namespace after the last slash.
fn split_holder(row: &Row) -> (&str, &str) {
    let mark = if row.details.workload.is_empty() { '/' } else { '-' };
    row.holder.split_at(row.holder.rfind(mark).map_or(0, |place| place + 1))
}

pub fn encode(rows: &[&Row]) -> String {
    let (mut columns, mut before) = (Columns::default(), 0);
    let (mut details, mut nodes) = (HashMap::new(), HashMap::new());
    let seconds = |from: i64, until: i64| u32::try_from(until - from).unwrap_or(0);
    let doubt = |moment: Moment| seconds(moment.earliest(), moment.latest());
    for row in rows {
        let (from, (start, rest)) = (row.from.earliest(), split_holder(row));
        columns.address.push(row.address.to_string());
        columns.state.extend(STATES.iter().position(|state| *state == row.state));
        columns.r#use.extend(ROLES.iter().position(|role| *role == row.role));
        columns.from.push(from - std::mem::replace(&mut before, from));
        columns.from_doubt.push(doubt(row.from));
        columns.length.push(row.until.map(|until| seconds(from, until.earliest())));
        columns.until_doubt.push(row.until.map_or(0, doubt));
        columns.detail.push(*details.entry((&row.details, start)).or_insert_with(|| {
            let Details { pool, by, workload } = Details::clone(&row.details);
            columns.details.push([pool, by, workload, start.into()]);
            columns.details.len() - 1
        }));
        columns.holder.push(rest.into());
        columns.node.push(*nodes.entry(&row.node).or_insert_with(|| {
            columns.nodes.push(row.node.to_string());
            columns.nodes.len() - 1
        }));
        columns.uid.push(pack_uid(&row.uid));
    }
    pack(&columns)
}

pub fn decode(text: &str) -> Result<Vec<Row>, String> {
    let columns: Columns = unpack(text)?;
    let nodes: Vec<Text> = columns.nodes.iter().map(|node| node.as_str().into()).collect();
    let details = columns.details.iter().cloned();
    let details: Vec<_> =
        details.map(|[pool, by, workload, start]| (Shared::new(Details { pool, by, workload }), start)).collect();
    let moment = |earliest: i64, doubt: &u32| Moment::between(earliest, earliest.saturating_add((*doubt).into()));
    let mut from = 0_i64;
    let mut row = |place: usize| {
        from = from.checked_add(*columns.from.get(place)?)?;
        let ((details, start), until_doubt) =
            (details.get(*columns.detail.get(place)?)?, columns.until_doubt.get(place)?);
        Some(Row {
            address: columns.address[place].parse().ok()?,
            holder: format!("{start}{}", columns.holder.get(place)?).into(),
            uid: unpack_uid(columns.uid.get(place)?)?,
            state: *STATES.get(*columns.state.get(place)?)?,
            role: *ROLES.get(*columns.r#use.get(place)?)?,
            from: moment(from, columns.from_doubt.get(place)?),
            until: columns.length.get(place)?.map(|length| moment(from.saturating_add(length.into()), until_doubt)),
            node: nodes.get(*columns.node.get(place)?)?.clone(),
            details: details.clone(),
        })
    };
    (0..columns.address.len()).map(|place| row(place).ok_or_else(|| format!("its row {place} is damaged"))).collect()
}
