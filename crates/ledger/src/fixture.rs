//! Toy uses, a store in memory, and small builders, for the tests of this crate.
//!
//! There is one use for each [`Landing`], and an address tells which use it is for:
//!
//! | Pool | Gives | Its requests land |
//! |---|---|---|
//! | `main` | 10.0.0.1 to 10.0.0.4 | `OnOneObject` |
//! | `timed` | 10.1.0.1 to 10.1.0.4 | `UntilDeadline` |
//! | `blocks` | The four /24 of 10.2.0.0/22 | `UntilFenced` |
//!
//! Unless a test says otherwise, every claim, object and request is that of the owner `a`.

use std::{
    borrow::BorrowMut,
    cell::Cell,
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Once, Weak},
};

use async_trait::async_trait;
use cadastre_core::{
    Address, BalancerFacts, Claim, Handout, Labels, Layout, Live, LiveDetail, Origin, Owner, Policy, Pool, PoolId,
    PoolKind, Range, RangeSet, Refusal, Request, Rules, Scale, Share, Sharing, Source, Tenure, UnixTime, Workload,
    list,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tracing::span;

use crate::{
    Index, Landing, Ledger, Revision, Settings, Slot, Store, StoreError, Stored, Use, Uses,
    plan::{Choice, Demand, Need, Situation},
};

pub const NOW: UnixTime = 1_000_000;
/// The one host that is not ready.
pub const DOWN: &str = "down";
/// A machine has this address, and no claim on it.
pub const MACHINE: &str = "10.7.0.1";
/// Each landing, with the first address of its pool.
pub static LANDINGS: [(Landing, &str); 3] =
    [(Landing::OnOneObject, "10.0.0.1"), (Landing::UntilDeadline, "10.1.0.1"), (Landing::UntilFenced, "10.2.0.0/24")];
pub const NAMESPACE: &str = "team";
pub const KEY: &str = "red";
const TOKEN: &str = "earlier";

pub fn at(text: &str) -> Address {
    text.parse().unwrap()
}

pub fn ranges(text: &str) -> RangeSet {
    text.split(' ').map(|range| range.parse::<Range>().unwrap()).collect()
}

fn kind(landing: Landing) -> PoolKind {
    let (blocks, singles): (Vec<_>, Vec<_>) = PoolKind::ALL.into_iter().partition(|kind| kind.takes_blocks());
    match landing {
        Landing::UntilFenced => blocks[0],
        Landing::UntilDeadline => singles[0],
        Landing::OnOneObject => singles[1],
    }
}

fn landing_at(address: Address) -> Landing {
    match address {
        _ if address.is_block() => Landing::UntilFenced,
        _ if ranges("10.1.0.0/16").contains(address) => Landing::UntilDeadline,
        _ => Landing::OnOneObject,
    }
}

pub fn owner(landing: Landing, name: &str) -> Owner {
    Owner::new(kind(landing).owner_kind(), NAMESPACE, name)
}

pub fn pool(landing: Landing, name: &str, text: &str) -> Pool {
    Pool::new(name, ranges(text), Rules::from(kind(landing)))
}

pub fn main_pool() -> Pool {
    pool(Landing::OnOneObject, "main", "10.0.0.1-10.0.0.4")
}

fn usual_pools() -> Vec<Pool> {
    let timed = pool(Landing::UntilDeadline, "timed", "10.1.0.1-10.1.0.4");
    vec![main_pool(), timed, pool(Landing::UntilFenced, "blocks", "10.2.0.0/22")]
}

pub fn layout(pools: Vec<Pool>) -> Layout {
    let mut layout = Layout::new(pools, Vec::new());
    let sources = layout.pools().iter().flat_map(|pool| {
        let block_size = pool.id.kind.takes_blocks().then_some(24);
        pool.ranges.families().map(move |family| Source::new(Some(pool.clone()), family, block_size, &pool.ranges))
    });
    layout.sources = sources.map(Arc::new).collect();
    layout
}

pub fn workload(stable_names: bool) -> Workload {
    let [api_version, kind, namespace, name] = ["toy/v1", "Fleet", NAMESPACE, "web"].map(String::from);
    Workload { api_version, kind, namespace, name, stable_names }
}

/// A true reference to the workload of this name in a [`World::chain`].
pub fn controller(name: &str) -> cadastre_core::Controller {
    cadastre_core::Controller {
        workload: Workload { name: name.into(), ..workload(false) },
        uid: format!("uid-of-{name}"),
    }
}

/// A create.
pub fn request(landing: Landing) -> Request {
    Request::new(kind(landing), &owner(landing, "a"))
}

/// An assigned claim that is at rest, under `OnDelete`, and that no owner is known to have used.
pub fn claim(address: &str) -> Claim {
    let address = at(address);
    let pool = usual_pools().into_iter().find(|pool| pool.ranges.contains(address)).map(|pool| pool.id.name.into());
    Claim { pool, ..Claim::new(address, Some(owner(landing_at(address), "a")), Origin::Assigned) }
}

pub trait ClaimBuilder: BorrowMut<Claim> + Sized {
    fn with(mut self, change: impl FnOnce(&mut Claim)) -> Self {
        change(self.borrow_mut());
        self
    }

    fn of(self, name: &str) -> Self {
        self.with(|claim| claim.owner = Some(owner(landing_at(claim.address), name)))
    }

    /// One request was given the address, and may still be stored.
    fn requested(self) -> Self {
        self.with(|claim| claim.handout = Handout::Once(TOKEN.into()))
    }

    /// Several requests were.
    fn reissued(self) -> Self {
        self.with(|claim| claim.handout = Handout::Again(TOKEN.into()))
    }

    /// It has the UID of the object that [`live`] or [`waiting`] makes.
    fn tied(self) -> Self {
        self.with(|claim| claim.owner_uid = Some("first".into()))
    }

    fn under(self, policy: Policy) -> Self {
        self.with(|claim| claim.policy = policy)
    }

    fn tenure(self, tenure: Tenure) -> Self {
        self.with(|claim| claim.tenure = tenure)
    }

    /// Its owner has gone, and the policy `Never` holds it.
    fn held(self) -> Self {
        self.under(Policy::Never).tenure(Tenure::Held { since: NOW })
    }

    fn reserved(self) -> Self {
        self.with(|claim| claim.origin = Origin::Reserved)
    }

    fn release_requested(self) -> Self {
        self.with(|claim| claim.release_requested = true)
    }

    fn on_host(self, host: &str) -> Self {
        self.with(|claim| claim.placement.host = Some(host.into()))
    }

    fn in_workload(self, workload: Workload) -> Self {
        self.with(|claim| claim.placement.workload = Some(workload.into()))
    }

    fn in_group(self, group: &str) -> Self {
        self.with(|claim| claim.placement.group = Some(group.into()))
    }

    /// It is shared under [`KEY`] by these names, each with its ports and its handout.
    fn shared_by(self, shares: &[(&str, &str, Handout)]) -> Self {
        self.with(|claim| {
            let share = |(name, ports, handout): &(&str, &str, Handout)| Share {
                owner: owner(landing_at(claim.address), name),
                ports: ports.parse().unwrap(),
                handout: handout.clone(),
            };
            claim.sharing = Some(Sharing { key: KEY.into(), shares: shares.iter().map(share).collect() }.into());
            let last = shares.iter().rev().find_map(|(.., handout)| handout.token());
            claim.handout = last.map_or(Handout::AtRest, |token| Handout::Again(token.into()));
        })
    }

    fn asked_by(self, requester: &str) -> Self {
        self.with(|claim| claim.requester = Some(requester.into()))
    }
}

impl ClaimBuilder for Claim {}

/// An object that has the address.
pub fn live(name: &str, address: &str) -> Live {
    Live::new(owner(landing_at(at(address)), name), "first", vec![at(address)])
}

/// An object that has the address, on these ports and under this sharing key.
pub fn sharer(name: &str, address: &str, ports: &str, key: Option<&str>) -> Live {
    let facts = BalancerFacts { ports: ports.parse().unwrap(), sharing_key: key.map(Into::into), ..Default::default() };
    Live { detail: LiveDetail::Balancer(facts.into()), ..live(name, address) }
}

/// The handout of the one request whose token [`with_token`] adds.
pub fn once() -> Handout {
    Handout::Once(TOKEN.into())
}

/// An object that has no address, and could still be given one.
pub fn waiting(landing: Landing, name: &str) -> Live {
    Live::new(owner(landing, name), "first", Vec::new())
}

/// An object that runs on addresses from another IPAM.
pub fn foreign(name: &str) -> Live {
    let mut live = Live { can_gain: false, ..waiting(Landing::OnOneObject, name) };
    live.placement.host = Some("up".into());
    live
}

/// The object, with the token of the request that [`ClaimBuilder::requested`] marks.
pub fn with_token(live: Live) -> Live {
    Live { tokens: TOKEN.into(), ..live }
}

pub fn stored(claim: Claim, revision: Revision) -> Arc<Stored> {
    Arc::new(Stored { claim, uid: crate::store::Uid::None, revision, created: NOW })
}

#[derive(Clone, Debug, Default)]
pub struct Toy {
    pub are_pools_shared: bool,
}

impl Use<Toy> for Landing {
    fn landing(&self) -> Landing {
        *self
    }

    fn needs_a_fresh_address_for_each_try(&self) -> bool {
        *self == Self::UntilDeadline
    }

    fn may_linger_on(&self, _: &Index<Toy>, host: &str) -> bool {
        host == DOWN
    }

    fn has_left(&self, _: &Index<Toy>, live: &Live, _: Address, pool: &Pool) -> bool {
        !live.addresses.iter().any(|address| pool.ranges.contains(*address))
    }
}

impl Uses for Toy {
    type Store = Memory;

    fn of(wanted: PoolKind) -> &'static dyn Use<Self> {
        &LANDINGS.iter().find(|(landing, _)| kind(*landing) == wanted).unwrap().0
    }

    fn is_shared(&self, _: &PoolId) -> bool {
        self.are_pools_shared
    }

    fn occupant(&self, range: Range) -> Option<String> {
        range.contains(at(MACHINE)).then(|| "a machine".into())
    }
}

/// A demand for one address from the pools of the request's use, in the order of their names.
#[derive(Clone, Default)]
pub struct Wants {
    lists: Vec<RangeSet>,
    exact: Option<Address>,
    last: Option<Address>,
    spare: Option<Address>,
}

impl Wants {
    pub fn any() -> Self {
        Self::default()
    }

    pub fn exactly(address: &str) -> Self {
        Self { exact: Some(at(address)), ..Self::default() }
    }

    pub fn one_from_each(self, lists: &[&str]) -> Self {
        Self { lists: lists.iter().map(|list| ranges(list)).collect(), ..self }
    }

    /// The owner had this address last.
    pub fn last(self, address: &str) -> Self {
        Self { last: Some(at(address)), ..self }
    }

    /// The request may take this address over from another owner.
    pub fn spare(self, address: &str) -> Self {
        Self { spare: Some(at(address)), ..self }
    }
}

impl Demand<Toy> for Wants {
    fn choose<'a>(&'a self, situation: &Situation<'a, Toy>) -> Result<Choice<'a>, Refusal> {
        let sources = situation.index.layout().all_sources();
        let sources = sources.filter(|source| source.pool_id().unwrap().kind == situation.request.kind).collect();
        let need = Need { sources, exact: self.exact, preferred: self.last, ..Need::default() };
        let needs: Vec<_> = self.lists.iter().map(|list| Need { within: Some(list), ..need.clone() }).collect();
        Ok(Choice { alternatives: vec![if needs.is_empty() { vec![need] } else { needs }], ..Choice::default() })
    }

    fn spare<'a>(
        &self,
        situation: &Situation<'a, Toy>,
        _: &Need<'a>,
        _: &RangeSet,
    ) -> Result<Option<&'a Slot>, Refusal> {
        let spare = self.spare.filter(|spare| !situation.attempt.lost.overlaps(*spare));
        Ok(spare.and_then(|spare| situation.index.space().get(spare)))
    }

    fn may_take_over(&self, _: &Situation<'_, Toy>, _: &Slot, claim: &Claim) -> bool {
        self.spare == Some(claim.address)
    }
}

/// What becomes of one write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    /// It is stored, and the writer is not told.
    ReplyLost,
    /// It is not stored, and the writer is not told.
    Dropped,
    Refused,
}

/// All that the store has. A test may change any of it.
#[derive(Default)]
pub struct State {
    pub claims: BTreeMap<Address, Stored>,
    pub revision: Revision,
    pub owners: BTreeMap<Owner, Live>,
    pub scales: BTreeMap<Workload, Scale>,
    pub links: BTreeMap<Workload, cadastre_core::Link>,
    /// The fates of the next writes. Those after them are answered.
    pub fates: VecDeque<Fate>,
    /// Every read of an owner or a workload fails with this.
    pub read_error: Option<StoreError>,
    /// Every read of a link in a chain of owners fails with this.
    pub link_error: Option<StoreError>,
    /// A write that makes its object this lands just before the next fence.
    pub lands_before_fence: Option<Live>,
    /// Otherwise the claims' watch catches up at every write.
    pub is_watch_stuck: bool,
    pub calls: Vec<(&'static str, Instant)>,
    undelivered: Vec<(Address, Revision, Option<Arc<Stored>>)>,
}

impl State {
    fn put(&mut self, address: Address, claim: Option<&Claim>) -> Option<Stored> {
        self.revision += 1;
        let new = claim.map(|claim| stored(claim.clone(), self.revision));
        self.claims.remove(&address);
        self.claims.extend(new.as_deref().map(|new| (address, new.clone())));
        self.undelivered.push((address, self.revision, new.clone()));
        new.as_deref().cloned()
    }
}

pub struct Memory {
    state: Mutex<State>,
    watcher: Weak<Ledger<Toy>>,
    started: Instant,
}

impl Memory {
    fn call(&self, name: &'static str) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        state.calls.push((name, Instant::now()));
        state
    }

    fn read<T>(&self, name: &'static str, read: impl FnOnce(&State) -> T) -> Result<T, StoreError> {
        let state = self.call(name);
        state.read_error.clone().map_or_else(|| Ok(read(&state)), Err)
    }

    fn write(&self, address: Address, old: Option<&Stored>, new: Option<&Claim>) -> Result<Option<Stored>, StoreError> {
        let (mut state, silence) = (self.call("write"), StoreError::Uncertain("timeout".into()));
        let result = match state.fates.pop_front().unwrap_or(Fate::Answered) {
            Fate::Refused => Err(StoreError::Refused("forbidden".into())),
            Fate::Dropped => Err(silence),
            _ if state.claims.get(&address) != old => Err(StoreError::Changed),
            Fate::Answered => Ok(state.put(address, new)),
            Fate::ReplyLost => {
                state.put(address, new);
                Err(silence)
            }
        };
        drop(state);
        self.deliver();
        result
    }

    fn deliver(&self) {
        let mut state = self.state.lock();
        let events = if state.is_watch_stuck { Vec::new() } else { std::mem::take(&mut state.undelivered) };
        for (address, revision, new) in events {
            self.watcher.upgrade().unwrap().update(|index| index.watch_claim(address, revision, new.as_ref()));
        }
    }
}

#[async_trait]
impl Store for Memory {
    async fn create(&self, claim: &Claim) -> Result<Stored, StoreError> {
        self.write(claim.address, None, Some(claim)).map(Option::unwrap)
    }

    async fn update(&self, old: &Stored, new: &Claim) -> Result<Stored, StoreError> {
        self.write(new.address, Some(old), Some(new)).map(Option::unwrap)
    }

    async fn delete(&self, old: &Stored) -> Result<(), StoreError> {
        self.write(old.claim.address, Some(old), None).map(drop)
    }

    async fn read_claim(&self, address: Address) -> Result<Option<Stored>, StoreError> {
        Ok(self.call("read claim").claims.get(&address).cloned())
    }

    async fn read_owner(&self, owner: &Owner) -> Result<Option<Live>, StoreError> {
        self.read("read owner", |state| state.owners.get(owner).cloned())
    }

    async fn fence(&self, owner: &Owner, _: &str) -> Result<Option<Live>, StoreError> {
        self.read("fence", |state| state.lands_before_fence.as_ref().or(state.owners.get(owner)).cloned())
    }

    async fn read_scale(&self, workload: &Workload) -> Result<Option<Scale>, StoreError> {
        self.read("read scale", |state| state.scales.get(workload).cloned())
    }

    async fn read_link(&self, workload: &Workload) -> Result<Option<cadastre_core::Link>, StoreError> {
        self.read("read link", |state| {
            state.link_error.clone().map_or_else(|| Ok(state.links.get(workload).cloned()), Err)
        })?
    }

    async fn read_namespace(&self, _: &str) -> Result<Option<Labels>, StoreError> {
        self.read("read namespace", |_| None)
    }

    fn now(&self) -> UnixTime {
        NOW + self.started.elapsed().as_secs().cast_signed()
    }
}

/// A ledger on a store of its own. What is called "unseen" is in the store, and no watch has shown it yet.
pub struct World {
    pub ledger: Arc<Ledger<Toy>>,
}

/// It has the usual pools and the default settings: a grace of 90 s and a quarantine of 300 s.
pub fn world() -> World {
    // Tracing remembers whether anyone listens to a line, so the counter must be there before any test logs.
    static COUNTER: Once = Once::new();
    COUNTER.call_once(|| tracing::subscriber::set_global_default(LineCounter).unwrap());
    let ledger = Arc::new_cyclic(|ledger| {
        let store = Memory { state: Mutex::default(), watcher: ledger.clone(), started: Instant::now() };
        Ledger::new(store.into(), Settings { seed: 1, ..Settings::default() }, Vec::new())
    });
    ledger.update(|index| index.namespaces.insert(NAMESPACE.into(), Some(Labels::new())));
    World { ledger }.pools(usual_pools())
}

impl World {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.ledger.store().state.lock()
    }

    pub fn with(self, change: impl FnOnce(&mut State)) -> Self {
        change(&mut self.state());
        self
    }

    pub fn pools(self, pools: Vec<Pool>) -> Self {
        self.ledger.update(|index| index.set_layout(layout(pools)));
        self
    }

    pub fn claim(self, claim: Claim) -> Self {
        let world = self.unseen_claim(claim);
        world.ledger.store().deliver();
        world
    }

    pub fn claims(self, claims: impl IntoIterator<Item = Claim>) -> Self {
        claims.into_iter().fold(self, Self::claim)
    }

    pub fn unseen_claim(self, claim: Claim) -> Self {
        self.with(move |state| drop(state.put(claim.address, Some(&claim))))
    }

    pub fn live(self, live: Live) -> Self {
        self.stale_live(live.clone()).unseen_live(live)
    }

    pub fn unseen_live(self, live: Live) -> Self {
        self.with(|state| drop(state.owners.insert(live.owner.clone(), live)))
    }

    /// The watch still shows the object, though it is gone.
    pub fn stale_live(self, live: Live) -> Self {
        let live = Arc::new(live);
        self.ledger.update(|index| index.set_live(&live.owner, Some(&live)));
        self
    }

    /// The watch has shown the object come and go.
    pub fn departed(self, live: Live) -> Self {
        let owner = live.owner.clone();
        let world = self.stale_live(live);
        world.ledger.update(|index| index.set_live(&owner, None));
        world
    }

    /// The watch has shown the object, and a later list lacks it.
    pub fn missing_from_a_list(self, live: Live) -> Self {
        let owner = live.owner.clone();
        let world = self.stale_live(live);
        world.ledger.update(|index| index.take_in_list(|index| index.set_live(&owner, None)));
        world
    }

    pub fn scaled(self, workload: Workload, replicas: u32) -> Self {
        self.with(|state| {
            state
                .scales
                .extend([(workload, Scale { replicas: Some(replicas), gaps: Some(Vec::new()), ..Scale::default() })]);
        })
    }

    /// Workloads of these names exist, each owned by the next.
    pub fn chain(self, names: &str) -> Self {
        let names: Vec<&str> = names.split(' ').collect();
        self.with(|state| {
            for (place, name) in names.iter().enumerate() {
                let (own, above) = (controller(name), names.get(place + 1).map(|above| controller(above)));
                state.links.entry(own.workload).or_insert(cadastre_core::Link { uid: own.uid, controller: above });
            }
        })
    }

    pub fn fates(self, fates: &[Fate]) -> Self {
        self.with(|state| state.fates.extend(fates))
    }

    /// Other namespaces may use the pools too.
    pub fn shared(self) -> Self {
        self.ledger.update(|index| index.uses.are_pools_shared = true);
        self
    }

    pub fn stuck_watch(self) -> Self {
        self.with(|state| state.is_watch_stuck = true)
    }

    pub fn stored_claim(&self, address: &str) -> Option<Claim> {
        self.state().claims.get(&at(address)).map(|stored| stored.claim.clone())
    }

    /// Every claim in the store, as in `10.0.0.1 for a, 10.0.0.2 for b`.
    pub fn holdings(&self) -> String {
        let holding = |Stored { claim, .. }: &Stored| {
            format!("{} for {}", claim.address, claim.owner.as_ref().map_or("no one", Owner::name))
        };
        list(self.state().claims.values().map(holding))
    }

    pub fn calls(&self) -> Vec<&'static str> {
        self.state().calls.iter().map(|(name, _)| *name).collect()
    }
}

/// Runs `scenario` while `background`, which never returns, runs beside it.
pub async fn during(background: impl Future<Output = ()>, scenario: impl Future<Output = ()>) {
    tokio::select! {
        biased;
        () = background => panic!("the background work has returned"),
        () = scenario => {}
    }
}

thread_local! {
    /// How many lines the test on this thread has logged.
    pub static LINES_LOGGED: Cell<usize> = const { Cell::new(0) };
}

struct LineCounter;

impl tracing::Subscriber for LineCounter {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, _: &tracing::Event<'_>) {
        LINES_LOGGED.set(LINES_LOGGED.get() + 1);
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
