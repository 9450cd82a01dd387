//! An operator's changes to claims. Safe beside running replicas, and none takes an address from
//! a live object. With `dry_run`, each checks the same things and writes nothing.

use std::sync::Arc;

use cadastre_core::{Address, Claim, ClaimState, Kind, Live, Origin, Owner, Policy, Reason, Refusal, list};

use crate::{Index, Ledger, Store, StoreError, Stored, plan::taken};

/// Tries of one edit against other writers.
const MOST_TRIES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Released {
    Freed(Claim),
    /// A request that was given the address may still be stored, and only a replica, which has
    /// watched the claim, can tell when that is over. It frees the claim then, unless it is used.
    Requested(Claim),
    NotClaimed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placed {
    Created(Claim),
    Changed(Claim),
    Unchanged(Claim),
}

impl Index {
    /// What placing `claim` would do: nothing if its holder has the address already.
    pub fn check_placing(&self, claim: &Claim) -> Result<Placed, Refusal> {
        let address = claim.address;
        if let Some(kind) = claim.kind().filter(|kind| (*kind == Kind::Node) != address.is_block()) {
            let holds = if kind == Kind::Node { "a block, such as 10.244.3.0/24" } else { "one address, not a block" };
            return Err(
                Reason::Invalid.because(format!("{address} cannot be for {}: a {kind} holds {holds}", claim.holder()))
            );
        }
        let existing = self.space().get(address).and_then(|slot| Some((slot, slot.claim()?)));
        // An address imported for a workload or group may have passed to one of its pods since.
        let is_same_holder = |old: &Claim| {
            let shared = claim.workload.as_ref().is_some_and(|workload| !workload.stable_names)
                && old.workload == claim.workload;
            let same_owner = old.owner == claim.owner && (claim.owner.is_some() || old.holder() == claim.holder());
            same_owner || shared || (claim.group.is_some() && old.group == claim.group)
        };
        let is_reserved_as_asked = |old: &Claim| {
            old.origin == Origin::Reserved && !old.release_requested && (claim.note.is_none() || claim.note == old.note)
        };
        match existing {
            Some((slot, old)) if !is_same_holder(old) => Err(taken(address, address, slot)),
            Some((_, old)) if claim.origin == Origin::Reserved && !is_reserved_as_asked(old) => {
                let note = claim.note.clone().or(old.note.clone());
                Ok(Placed::Changed(Claim {
                    origin: Origin::Reserved,
                    release_requested: false,
                    held_since: None,
                    note,
                    ..old.clone()
                }))
            }
            Some((_, old)) => Ok(Placed::Unchanged(old.clone())),
            None => {
                if let Some((other, slot)) = self.rival(address, claim.owner.as_ref()) {
                    return Err(taken(address, other, slot));
                }
                // What its owner has already is recorded, wherever it lies.
                let unrecorded = claim.kind().filter(|_| self.space().get(address).is_none());
                let of_a_node =
                    || self.nodes_at(address).next().map(|(node, ip)| format!("{ip}, the address of {}", node.owner));
                if let Some(other) =
                    unrecorded.and_then(|kind| self.layout().foreign_territory(kind, address).or_else(of_a_node))
                {
                    let holder = claim.holder();
                    return Err(Reason::OutOfRange
                        .because(format!("{address} cannot be for {holder}: it overlaps {other}; choose another")));
                }
                let around = self
                    .layout()
                    .pool_around(address, None)
                    .filter(|pool| claim.kind().is_none_or(|kind| kind == pool.id.kind));
                Ok(Placed::Created(Claim {
                    pool: claim.pool.clone().or(around.map(|pool| pool.id.name.clone())),
                    ..claim.clone()
                }))
            }
        }
    }

    /// Why a claim that an operator has placed may not do what they hope.
    pub fn remarks_on(&self, claim: &Claim) -> Vec<String> {
        let (address, layout) = (claim.address, self.layout());
        let live = claim.owner.as_ref().and_then(|owner| self.live(owner));
        if live.is_some_and(|live| live.holds(address)) {
            return Vec::new();
        }
        let in_pool = layout.pools().iter().any(|pool| pool.ranges.overlaps(address));
        let in_cidr = layout.service_cidrs().iter().flat_map(|cidr| &cidr.cidrs).any(|range| range.overlaps(address));
        let giver = |kind| {
            let mut sources =
                layout.sources().iter().filter(move |source| source.pool_id().is_some_and(|id| id.kind == kind));
            sources.find(|source| source.usable.contains(address))
        };
        let astray = match (claim.kind(), layout.excluded_by(address)) {
            (Some(Kind::Node), _) if !in_pool => {
                Some("is outside every pool, so its node gets no block but those reserved for it".into())
            }
            _ if !in_pool && !in_cidr => {
                Some("is outside every pool and ServiceCIDR, so Cadastre does not give it out".into())
            }
            (Some(_), Some(pool)) => Some(format!("is excluded by {}", pool.id)),
            (Some(Kind::Node), _) => giver(Kind::Node)
                .filter(|source| source.prefix_len() != address.prefix_len())
                .map(|source| format!("is not of the size that {source} gives, which is /{}", source.prefix_len())),
            (Some(Kind::Service), _) if !layout.service_space().contains(address) => {
                Some("is not an address that the ready ServiceCIDRs allow, so no Service gets it".into())
            }
            (Some(Kind::Pod), _) if giver(Kind::Pod).is_none() => {
                Some("is not an address that a PodIPPool gives, so no pod gets it".into())
            }
            _ => None,
        };
        let numbered = live.filter(|live| !live.addresses.is_empty()).map(|live| {
            format!("{} has {}, and gets {address} only when it is created again", live.owner, list(&live.addresses))
        });
        astray.map(|how: String| format!("{address} {how}")).into_iter().chain(numbered).collect()
    }
}

impl<S: Store> Ledger<S> {
    /// Stores a reservation or an imported claim. The claims' feed must be followed meanwhile.
    pub async fn place(&self, claim: &Claim, dry_run: bool) -> Result<Placed, Refusal> {
        for _ in 0..MOST_TRIES {
            let (placed, old) = {
                let index = self.index();
                (index.check_placing(claim)?, index.space().get(claim.address).and_then(|slot| slot.stored().cloned()))
            };
            let (Placed::Created(new) | Placed::Changed(new)) = &placed else { return Ok(placed) };
            if dry_run {
                return Ok(placed);
            }
            match self.write(old.as_deref(), new.clone()).await {
                Ok(stored) if old.is_some() || self.stands_alone(&stored).await? => return Ok(placed),
                // An overlapping block was claimed just before. The next try names it.
                Ok(stored) => self.delete(&stored).await?,
                Err(StoreError::Changed) => drop(self.refresh(claim.address).await?),
                Err(error) => return Err(error.into()),
            }
        }
        Err(StoreError::Changed.into())
    }

    /// Writes the missing claim of an address, once a live read has shown that `owner` has it.
    pub async fn adopt_for(&self, address: Address, owner: &Owner) -> Result<(), Refusal> {
        let Some(live) = self.store.read_owner(owner).await?.filter(|live| live.holds(address)) else { return Ok(()) };
        let claim = self.index().adoption(address, &live);
        match self.adopt(claim).await {
            // A replica was quicker.
            Ok(()) | Err(StoreError::Changed) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Frees an address that no live object has, if `expected` is absent or is its owner.
    pub async fn release(
        &self,
        address: Address,
        expected: Option<&Owner>,
        dry_run: bool,
    ) -> Result<Released, Refusal> {
        retrying(|| async {
            let Some(stored) = self.unused_claim(address, expected).await? else {
                let index = self.index();
                let Some((other, slot)) = index.space().overlapping(address).find(|(other, _)| *other != address)
                else {
                    return Ok(Released::NotClaimed);
                };
                let message =
                    format!("{address} has no claim of its own, and overlaps {other}, which is {}", slot.describe());
                return Err(Reason::Taken.because(message).into());
            };
            Ok(self.release_unused(&stored, dry_run).await?)
        })
        .await
    }

    /// Frees exactly this version of a claim, for a caller that has judged it to be a leak.
    pub async fn release_version(&self, judged: &Stored) -> Result<Released, Refusal> {
        match self.unused_claim(judged.claim.address, None).await {
            Ok(None) => Ok(Released::NotClaimed),
            Ok(Some(current)) if *current == *judged => Ok(self.release_unused(judged, false).await?),
            Ok(Some(_)) => Err(StoreError::Changed.into()),
            Err(Failure::Store(error)) => Err(error.into()),
            Err(Failure::Refused(refusal)) => Err(refusal),
        }
    }

    async fn release_unused(&self, stored: &Stored, dry_run: bool) -> Result<Released, StoreError> {
        let claim = stored.claim.clone();
        if claim.is_at_rest() {
            if !dry_run {
                self.delete(stored).await?;
            }
            return Ok(Released::Freed(claim));
        }
        if !dry_run && !claim.release_requested {
            self.write(Some(stored), Claim { release_requested: true, ..claim.clone() }).await?;
        }
        Ok(Released::Requested(claim))
    }

    /// Makes a held or reserved address wait for another owner.
    pub async fn transfer(&self, address: Address, from: &Owner, to: &Owner, dry_run: bool) -> Result<Claim, Refusal> {
        if from.kind() != to.kind() {
            return Err(Reason::Invalid.because(format!(
                "{address} cannot pass from a {} to a {}; name two owners of one kind",
                from.kind(),
                to.kind()
            )));
        }
        self.change_held(address, Some(from), dry_run, |old| {
            if !old.is_at_rest() {
                return Err(Reason::InUse.because(format!(
                    "{address} was given to a request for {from} that may still be stored; try again once the webhook has settled it, within the claim grace"
                )));
            }
            let new = Claim::new(address, Some(to.clone()), old.origin);
            Ok(Claim { pool: old.pool.clone(), policy: old.policy, note: old.note.clone(), awaiting_owner: old.origin != Origin::Reserved, ..new })
        })
        .await
    }

    /// Changes the policy of a held claim. The webhook then frees it if nothing holds it.
    pub async fn set_policy(&self, address: Address, policy: Policy, dry_run: bool) -> Result<Claim, Refusal> {
        self.change_held(address, None, dry_run, |old| match old.state(false) {
            ClaimState::Held if policy == Policy::WithWorkload && old.workload.is_none() => Err(Reason::Invalid
                .because(format!(
                    "{address} is held for {}, which has no workload; use OnDelete or Never",
                    old.holder()
                ))),
            ClaimState::Held => Ok(Claim { policy, ..old.clone() }),
            state => Err(Reason::Invalid.because(format!(
                "{address} is {state} for {}, and only a held claim's policy can be changed",
                old.holder()
            ))),
        })
        .await
    }

    async fn change_held(
        &self,
        address: Address,
        expected: Option<&Owner>,
        dry_run: bool,
        change: impl Fn(&Claim) -> Result<Claim, Refusal>,
    ) -> Result<Claim, Refusal> {
        retrying(|| async {
            let unclaimed =
                || Reason::Invalid.because(format!("{address} has no claim; see `kubectl ipam whois {address}`"));
            let stored = self.unused_claim(address, expected).await?.ok_or_else(unclaimed)?;
            let new = change(&stored.claim)?;
            if !dry_run {
                self.write(Some(&stored), new.clone()).await?;
            }
            Ok(new)
        })
        .await
    }

    /// The current claim, read before its owner so that any later use changes its version.
    async fn unused_claim(&self, address: Address, expected: Option<&Owner>) -> Result<Option<Arc<Stored>>, Failure> {
        let stored = self.refresh(address).await?;
        let mut suspects: Vec<Owner> = stored.iter().filter_map(|stored| stored.claim.owner.clone()).collect();
        suspects.extend(
            self.index()
                .space()
                .get(address)
                .into_iter()
                .flat_map(crate::Slot::holders)
                .map(|holder| holder.owner.clone()),
        );
        suspects.dedup();
        // A pod that another IPAM numbered shows its address only in its status, if at all.
        let has_it = |live: Live| {
            let shows_it = live.pod().is_some_and(|pod| !pod.finished && pod.real_ips.contains(&address));
            live.holds(address)
                || shows_it
                || stored.as_ref().is_some_and(|stored| stored.claim.is_on_foreign_pod(&live))
        };
        let reserved = stored.as_ref().filter(|stored| stored.claim.origin == Origin::Reserved);
        let patch = r#"--type merge -p '{"spec": {"origin": "Adopted"}}'"#;
        let or_end = reserved.map_or(String::new(), |_| {
            format!(", or end only the reservation with `kubectl patch ipallocation {} {patch}`", address.object_name())
        });
        for suspect in suspects {
            if self.store.read_owner(&suspect).await?.is_some_and(has_it) {
                return Err(Reason::InUse.because(format!("{address} is in use by {suspect}; no command takes an address from a live object, so delete that first{or_end}")).into());
            }
        }
        match stored.as_ref().map(|stored| &stored.claim).zip(expected) {
            Some((claim, expected)) if claim.owner.as_ref() != Some(expected) => {
                let (state, holder) = (claim.state(false), claim.holder());
                Err(Reason::Taken.because(format!("{address} is {state} for {holder}, not for {expected}; check it with `kubectl ipam whois {address}`")).into())
            }
            _ => Ok(stored),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Runs a read-then-write again for as long as another writer comes between the two.
async fn retrying<T, F: Future<Output = Result<T, Failure>>>(edit: impl Fn() -> F) -> Result<T, Refusal> {
    for _ in 0..MOST_TRIES {
        match edit().await {
            Ok(done) => return Ok(done),
            Err(Failure::Store(StoreError::Changed)) => {}
            Err(Failure::Store(error)) => return Err(error.into()),
            Err(Failure::Refused(refusal)) => return Err(refusal),
        }
    }
    Err(StoreError::Changed.into())
}
