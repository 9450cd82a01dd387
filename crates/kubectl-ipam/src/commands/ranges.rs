//! `kubectl ipam add-range` and `remove-range`
//!
//! Entries that an edit does not touch keep their text, so that Helm goes on owning them.

use anyhow::{Context, Result, bail, ensure};
use cadastre_core::{Pool, PoolKind, Range, RangeSet, Rules, list};
use serde_json::{Value, json};

use super::Outcome;
use crate::{
    connection::Connection,
    editing::{EditFlags, rewrite_pool},
    manifest::{self, distinct, family_field},
    names::{self, PoolName},
    next_range::Size,
    session::{ADDRESS_SPACE, Session},
};

#[derive(clap::Args)]
struct Edit {
    /// NAME, or KIND/NAME
    pool: PoolName,
    /// Edit the pool's exclude list instead
    #[arg(long)]
    exclude: bool,
    #[command(flatten)]
    flags: EditFlags,
}

/// Add ranges to a pool
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam add-range team-a 10.96.3.0/24
  kubectl ipam add-range team-a --size /24
  kubectl ipam add-range nodes fd00:244::/48 --block-size 64
  kubectl ipam add-range nodes 10.244.9.0/24 --exclude")]
pub struct Add {
    #[command(flatten)]
    edit: Edit,
    /// Such as 10.0.0.0/24, 10.0.0.5-10.0.0.9 or 10.0.0.7
    #[arg(value_name = "RANGE", required_unless_present = "size", conflicts_with = "size", value_delimiter = ',')]
    ranges: Vec<Range>,
    #[command(flatten)]
    size: Size,
    /// The prefix length of a block, for a family that a node pool does not have yet
    #[arg(long, value_name = "LENGTH", value_parser = names::prefix_len, conflicts_with = "exclude")]
    block_size: Option<u8>,
}

/// Take ranges out of a pool, splitting its own where needed
///
/// Refused if an address in them is in use or held.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam remove-range team-a 10.96.1.100-10.96.1.119
  kubectl ipam remove-range nodes 10.244.128.0/17 --dry-run -o yaml")]
pub struct Remove {
    #[command(flatten)]
    edit: Edit,
    /// Such as 10.0.0.0/24, 10.0.0.5-10.0.0.9 or 10.0.0.7
    #[arg(value_name = "RANGE", required = true, value_delimiter = ',')]
    ranges: Vec<Range>,
}

impl Add {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let Edit { exclude, .. } = self.edit;
        ensure!(!exclude || !self.size.is_given(), "--size picks a range that no pool has; name the range to exclude");
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        let pool = session.pool(&self.edit.pool)?;
        let picked = self.size.pick(&session.index(), pool.id.kind, pool.pod_rules().and_then(|rules| rules.subnet))?;
        let ranges = [&self.ranges, picked.as_slice()].concat();
        self.edit
            .run(&session, &ranges, "now", |spec, pool, range| add(spec, pool, range, exclude, self.block_size))
            .await
    }
}

impl Remove {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let Edit { exclude, .. } = self.edit;
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        let (id, index) = (&session.pool(&self.edit.pool)?.id, session.index());
        let mut drawn = index.uses.pools.get(id).into_iter().flat_map(|record| record.status.drawn());
        if let Some(drawn) = drawn.find(|drawn| !exclude && self.ranges.iter().any(|range| range.overlaps(*drawn))) {
            bail!(
                "{id} has drawn {drawn} from NetBox, and keeps it until the pool is deleted; to stop it giving a part of that, use `add-range --exclude`"
            );
        }
        self.edit.run(&session, &self.ranges, "no longer", |spec, pool, range| remove(spec, pool, range, exclude)).await
    }
}

impl Edit {
    async fn run(
        &self,
        session: &Session,
        ranges: &[Range],
        when: &str,
        edit: impl Fn(&mut Value, &Pool, Range) -> Result<()>,
    ) -> Result<Outcome> {
        let id = &session.pool(&self.pool)?.id;
        let rewritten = rewrite_pool(session, id, self.flags, |object, pool| {
            ranges.iter().try_for_each(|range| edit(&mut object["spec"], pool, *range))
        });
        let has = format!("{} {}", if self.exclude { "excludes" } else { "has" }, list(ranges));
        rewritten.await?.report(id, self.flags, &format!("{when} {has}"), &format!("it {has} already"))?;
        Ok(Outcome::Done)
    }
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(|text| Some(text.as_str()?.into())).collect()
}

fn covered(texts: &[String]) -> RangeSet {
    texts.iter().filter_map(|text| text.parse::<Range>().ok()).collect()
}

/// The entries of the list that `range` belongs in.
fn entries(spec: &Value, pool: &Pool, range: Range, exclude: bool) -> Vec<String> {
    match pool.id.kind {
        _ if exclude => texts(&spec["exclude"]),
        PoolKind::Node => texts(&spec[family_field(range.family())]["cidrs"]),
        PoolKind::Pod if spec["ranges"].is_null() => texts(&json!([spec["subnet"]])),
        _ => texts(&spec["ranges"]),
    }
}

fn list_mut<'a>(spec: &'a mut Value, pool: &Pool, range: Range, exclude: bool) -> &'a mut Value {
    match pool.id.kind {
        _ if exclude => &mut spec["exclude"],
        PoolKind::Node => &mut spec[family_field(range.family())]["cidrs"],
        _ => &mut spec["ranges"],
    }
}

fn block_size_of(pool: &Pool, range: Range) -> Option<u8> {
    let Rules::Node(rules) = &pool.rules else { return None };
    rules.block_sizes.iter().find(|(family, _)| *family == range.family()).map(|(_, size)| *size)
}

fn add(spec: &mut Value, pool: &Pool, range: Range, exclude: bool, block_size: Option<u8>) -> Result<()> {
    let (id, family) = (&pool.id, range.family());
    ensure!(id.kind == PoolKind::Node || block_size.is_none(), "{id} gives single addresses; leave --block-size out");
    let mut entries = entries(spec, pool, range, exclude);
    if id.kind == PoolKind::Node && !exclude {
        let size = block_size_of(pool, range).or(block_size).with_context(|| {
            format!("{id} has no {family} ranges yet; say how large its {family} blocks are with --block-size")
        })?;
        ensure!(
            block_size.is_none_or(|wanted| wanted == size),
            "the {family} blocks of {id} are /{size}; leave --block-size out, or create another pool"
        );
        let (before, mut after) = (covered(&entries), covered(&entries));
        after.insert(range);
        ensure!(
            before.contains(range) || after.count_blocks(family, size) > before.count_blocks(family, size),
            "{range} adds no whole /{size} block to {id}; give a wider range"
        );
        spec[family_field(family)]["blockSize"] = size.into();
        // Gaining IPv4 must not change which family comes first on new nodes.
        if !pool.has_family(family) && pool.has_family(cadastre_core::Family::V6) {
            spec["primaryFamily"] = "IPv6".into();
        }
    }
    if !covered(&entries).contains(range) {
        entries.push(written(pool, range, exclude));
        *list_mut(spec, pool, range, exclude) = entries.into();
    }
    Ok(())
}

/// Whether the list that `range` is in may be empty, since the pool draws ranges for it.
fn grows(pool: &Pool, range: Range) -> bool {
    pool.growth.iter().any(|growth| pool.id.kind != PoolKind::Node || growth.family() == range.family())
}

fn written(pool: &Pool, range: Range, exclude: bool) -> String {
    let block_size = block_size_of(pool, range).filter(|_| !exclude);
    block_size.map_or_else(|| range.to_string(), |size| manifest::node_range(range, size))
}

fn remove(spec: &mut Value, pool: &Pool, range: Range, exclude: bool) -> Result<()> {
    let id = &pool.id;
    let (verb, all) = if exclude { ("excludes", &pool.exclude) } else { ("has", &pool.ranges) };
    ensure!(all.overlaps(range), "{id} {verb} no part of {range}; it {verb} [{all}]");
    let split = |text: String| match text.parse::<Range>() {
        Ok(entry) if entry.overlaps(range) => {
            let mut rest = RangeSet::from_iter([entry]);
            rest.remove(range);
            rest.iter().map(|part| written(pool, part, exclude)).collect()
        }
        _ => vec![text],
    };
    let rest = distinct(entries(spec, pool, range, exclude).into_iter().flat_map(split));
    if exclude || !rest.is_empty() || grows(pool, range) {
        *list_mut(spec, pool, range, exclude) = rest.into();
        return Ok(());
    }
    let has_other_family = id.kind == PoolKind::Node && pool.has_family(range.family().other());
    ensure!(has_other_family, "that would leave {id} with no range; use `kubectl ipam disable` or `delete` instead");
    if let Some(spec) = spec.as_object_mut() {
        spec.retain(|field, _| field != family_field(range.family()) && field != "primaryFamily");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use cadastre_api::PoolRecord;
    use cadastre_core::{Family, PoolId};
    use proptest::prelude::*;

    use super::*;

    fn read(kind: PoolKind, spec: &Value) -> Pool {
        PoolRecord::read(kind, &manifest::pool(&PoolId { kind, name: "a".into() }, spec.clone())).pool
    }

    fn removed(kind: PoolKind, mut spec: Value, range: &str) -> Result<Value> {
        let pool = read(kind, &spec);
        remove(&mut spec, &pool, range.parse()?, false).map(|()| spec)
    }

    #[test]
    fn a_cut_splits_one_entry_and_keeps_the_text_of_the_others() {
        let spec = json!({"ranges": ["10.0.1.0-10.0.1.255", "10.0.0.0/24"]});
        let spec = removed(PoolKind::Service, spec, "10.0.0.128").unwrap();
        assert_eq!(spec["ranges"], json!(["10.0.1.0-10.0.1.255", "10.0.0.0/25", "10.0.0.129-10.0.0.255"]));
    }

    #[test]
    fn a_pod_pool_never_falls_back_to_its_whole_subnet() {
        let half = removed(PoolKind::Pod, json!({"subnet": "10.9.0.0/24"}), "10.9.0.0/25").unwrap();
        assert_eq!(half["ranges"], json!(["10.9.0.128/25"]));
        assert!(removed(PoolKind::Pod, half, "10.9.0.0/24").unwrap_err().to_string().contains("no range"));
    }

    #[test]
    fn a_node_pool_loses_a_family_with_its_last_range() {
        let ipv4 = json!({"cidrs": ["10.0.0.0/22"], "blockSize": 24});
        let spec = json!({"ipv4": ipv4, "ipv6": {"cidrs": ["fd00::/48"], "blockSize": 64}, "primaryFamily": "IPv6"});
        assert_eq!(removed(PoolKind::Node, spec, "fd00::/32").unwrap(), json!({"ipv4": ipv4}));
    }

    proptest! {
        #[test]
        fn edits_change_exactly_the_addresses_named(edits in prop::collection::vec((any::<bool>(), 0..64u128, 0..16u128), 0..12)) {
            let mut spec = json!({"ranges": ["0.0.0.8/29"]});
            for (adds, first, length) in edits {
                let (range, pool) = (Range::from_numbers(Family::V4, first, first + length).unwrap(), read(PoolKind::Service, &spec));
                let mut expected = pool.ranges.clone();
                if adds {
                    add(&mut spec, &pool, range, false, None).unwrap();
                    expected.insert(range);
                } else if remove(&mut spec, &pool, range, false).is_ok() {
                    expected.remove(range);
                }
                prop_assert_eq!(read(PoolKind::Service, &spec).ranges, expected);
            }
        }
    }
}
