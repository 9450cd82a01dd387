//! What fills a source, and what would make room in it.

use std::fmt;

use cadastre_core::{Address, Owner, RangeSet, Source, Usage, list};

use crate::index::{Index, Tally};

pub struct Census<'a> {
    source: &'a Source,
    in_use: u128,
    pending: u128,
    held: u128,
    reserved: u128,
    /// By someone else, in NetBox.
    recorded: u128,
    widest_reservation: Option<Address>,
    terminating: Option<&'a Owner>,
}

impl<'a> Census<'a> {
    /// It goes through the reservations, and through no other claims.
    pub fn of<U>(index: &'a Index<U>, source: &'a Source, usage: Usage) -> Self {
        let tally = index.tallies().of_source(&source.id());
        let count = |size: fn(&Tally) -> usize| tally.map_or(0, size) as u128;
        let (pending, held) = (count(|tally| tally.pending.len()), count(|tally| tally.held.len()));
        let is_idle = |address: &Address| index.space().get(*address).is_some_and(|slot| slot.holders().is_empty());
        let reservations = index.tallies().reservations().iter().copied();
        let reservations: Vec<_> =
            reservations.filter(|address| source.usable.overlaps(*address)).filter(is_idle).collect();
        let unreserved = source.usable.without(&reservations.iter().copied().collect::<RangeSet>());
        let reserved = source.capacity - unreserved.count_blocks(source.family, source.prefix_len());
        let unclaimed =
            |_| source.usable.without(index.space().taken()).count_blocks(source.family, source.prefix_len());
        let with_records = source.pool.as_ref().filter(|pool| !pool.recorded_elsewhere.is_empty());
        let recorded = with_records.map_or(0, unclaimed).saturating_sub(usage.free);
        let terminating = tally.and_then(|tally| index.claim(*tally.terminating.first()?)?.owner.as_ref());
        Self {
            source,
            in_use: usage.used.saturating_sub(reserved).saturating_sub(recorded).saturating_sub(pending + held),
            pending,
            held,
            reserved,
            recorded,
            widest_reservation: reservations.into_iter().min_by_key(|address| address.prefix_len()),
            terminating,
        }
    }

    /// The ways to make room without more addresses. Each is named only if it would help.
    pub fn steps(&self) -> Vec<String> {
        let Self { source, in_use, pending, held, reserved, recorded, .. } = self;
        if source.published_usage.is_some() {
            return Vec::new();
        }
        let id = source.id();
        let name = format!("{}/{}", id.kind, id.pool.as_deref().unwrap_or("default"));
        let is_mostly_in_use = *in_use > 0
            && [*pending, *held, *reserved, *recorded, source.taken_by_pools].iter().all(|other| other <= in_use);
        let steps = [
            (*held > 0).then(|| format!("free what `kubectl ipam list --pool {name}` shows as held")),
            (*pending > 0).then(|| "wait for the pending claims to lapse".into()),
            self.widest_reservation
                .map(|address| format!("end a reservation, as with `kubectl ipam release {address}`")),
            (*recorded > 0).then(|| "delete the records in NetBox that are no longer true".into()),
            self.terminating.map(|owner| format!("see to it that the deletion of {owner} finishes")),
            (source.taken_by_pools > 0).then(|| "shrink a pool with `kubectl ipam remove-range`".into()),
            is_mostly_in_use.then(|| format!("delete a {}", id.kind.owner_kind())),
        ];
        steps.into_iter().flatten().collect()
    }
}

impl fmt::Display for Census<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.source.published_usage.is_some() {
            return f.write_str("all namespaces together fill it");
        }
        let parts = [
            (self.in_use, "in use"),
            (self.pending, "pending"),
            (self.held, "held"),
            (self.reserved, "reserved"),
            (self.recorded, "recorded by others in NetBox"),
        ];
        let parts = parts.into_iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}"));
        let terminating = self.terminating.map(|owner| format!("and {owner} is terminating"));
        let pools = Some(self.source.taken_by_pools).filter(|taken| *taken > 0);
        f.write_str(&list(
            parts.chain(terminating).chain(pools.map(|taken| format!("and pools have taken {taken} more"))),
        ))
    }
}
