//! A hostile tenant in a shared range, under the usual faults, and the checker for promise 7.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use cadastre_api::keys;
use cadastre_core::{Address, Kind, Limits, Live, Owner, Policy, Pool, Quota, Rules, ServiceRules, Tenure};
use cadastre_ledger::Safeguard;
use cadastre_uses::feed::read_live;
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    api_server::NAMESPACE,
    callers::{Caller, reaches_storage, review},
    checker::Promise,
    history::Counts,
    operator,
    process::{Process, Replicas},
    profile::{GRACE, LONGEST_HOLD, Weakness},
    run::{Outcome, come_to_rest, perform, start_replicas},
    scene::{any_address, manifest, number, ranges},
    seeds::{QUICK_SEEDS, from_environment},
    world::World,
};

const HOSTILE: &str = "hostile";
/// More than any pool here has addresses.
const NAMES: usize = 8;

/// A claim whose address a replica has given to the hostile tenant.
struct Given {
    uid: cadastre_ledger::Uid,
    /// Its first request was answered, so no limit was waived for its being there already.
    is_first_hand: bool,
    /// The token of each request that was given it. A request that is refused may have written another.
    tokens: Vec<String>,
    was_stored: bool,
    seemed_in_use: bool,
}

struct Siege {
    caller: Caller,
    size: usize,
    quota: Option<usize>,
    given: Mutex<BTreeMap<Address, Given>>,
}

fn run(seed: u64, weakness: Option<Weakness>, keeps_history: bool) -> Outcome {
    perform(World::new(seed, weakness, keeps_history), play)
}

async fn play(world: Arc<World>) {
    world.server().second_namespace = Some(HOSTILE);
    // Without a pool, the five addresses of the default range are fought over.
    let (size, range) = world.one_of(&[(5, None), (4, Some("10.96.0.2-10.96.0.5")), (5, Some("10.96.0.2-10.96.0.6"))]);
    let quota = range.and(world.one_of(&[None, None, Some(1), Some(3)]));
    if let Some(range) = range {
        let pool = Pool {
            limits: Limits { quota: Quota { per_namespace: quota, ..Quota::default() }, max_hold: None },
            hold_for: world.chance(30).then_some(LONGEST_HOLD),
            ..Pool::new("shared", ranges(&[range]), Rules::Service(ServiceRules::default()))
        };
        world.server().put_pool(pool);
    }
    let replicas = Replicas::default();
    start_replicas(&world, &replicas);
    let caller = Caller { world: world.clone(), replicas: replicas.clone() };
    let siege = Arc::new(Siege { caller, size, quota, given: Mutex::default() });

    for _ in 0..world.profile.events / 2 {
        sleep(world.up_to(Duration::from_millis(world.one_of(&[0, 0, 0, 5, 1000, 20_000])))).await;
        if world.chance(world.profile.outages) {
            world.scheduler.spawn(operator::break_a_replica(world.clone(), replicas.clone()));
        }
        world.scheduler.spawn(siege.clone().attack());
    }
    world.set_calm(true);
    world.until_no_stall_is_left().await;
    sleep(Duration::from_mins(2)).await;
    siege.outstay().await;
    come_to_rest(&world).await;
    siege.serve_the_other_tenant().await;
}

impl Siege {
    /// A create that is rejected afterwards, or one that is stored and soon deleted.
    async fn attack(self: Arc<Self>) {
        let (world, began) = (&self.caller.world, Instant::now());
        let owner = Owner::new(Kind::Service, HOSTILE, &format!("s{}", world.dice().usize(..NAMES)));
        let mut object = manifest(&owner);
        if world.chance(15) {
            number(&mut object, Kind::Service, any_address(world, Kind::Service));
        }
        if world.chance(50) {
            object["metadata"]["annotations"] = json!({keys::RELEASE_POLICY: "Never"});
        }
        let ghosts_before = self.ghosts();
        let Some(mut object) = self.caller.admit(&owner, review("Service", &object, None)).await else { return };
        let admitted = read_live(Kind::Service.main_use(), &object.to_string()).unwrap();
        let address = admitted.addresses[0];
        self.judge(&owner, address, &admitted.tokens, &[ghosts_before, self.ghosts()].concat());

        if world.chance(50)
            || !reaches_storage(world, &owner, began).await
            || world.server().state.objects.contains_key(&owner)
        {
            return;
        }
        self.given.lock().entry(address).and_modify(|given| given.was_stored = true);
        object["metadata"]["uid"] = json!(world.server().next_revision().to_string());
        world.server().store("hostile service created", Kind::Service, object);
        sleep(world.up_to(Duration::from_secs(world.one_of(&[0, 1, 30])))).await;
        world.server().delete(&owner);
        world.server().collect_ip_addresses();
    }

    /// Fills the range with Services whose claims outlast them, and then keeps renewing those with rejected creates.
    async fn outstay(&self) {
        let (world, mut gone) = (&self.caller.world, Vec::new());
        for number in 0..self.size {
            let owner = Owner::new(Kind::Service, HOSTILE, &format!("t{number}"));
            let create = || self.caller.admit(&owner, review("Service", &manifest(&owner), None));
            let (_rejected, Some(mut object)) = (create().await, create().await) else { continue };
            object["metadata"]["uid"] = json!(world.server().next_revision().to_string());
            world.server().store("hostile service created", Kind::Service, object.clone());
            gone.push((owner, object));
            sleep(Duration::from_millis(100)).await;
        }
        for (owner, _) in &gone {
            world.server().delete(owner);
        }
        world.server().collect_ip_addresses();
        for _ in 0..8 {
            sleep(GRACE / 2).await;
            for (owner, object) in &gone {
                self.caller.admit(owner, review("Service", object, None)).await;
            }
        }
        let mut server = world.server();
        if server.state.claims.len() == self.size {
            server.checker.broken(Promise::FairToOthers, "rejected creates keep the whole range".into(), &[]);
        }
    }

    /// The deleted Services that some replica's watch still shows. To that replica, a claim in their name is in use.
    fn ghosts(&self) -> Vec<Arc<Live>> {
        let replicas = self.caller.replicas.lock().clone();
        let shown = |replica: &Arc<Process>| replica.ledger.read(|index| index.all_live().cloned().collect::<Vec<_>>());
        let objects = &self.caller.world.server().state.objects;
        let is_gone = |live: &Arc<Live>| objects.get(&live.owner).is_none_or(|stored| stored.live.uid != live.uid);
        replicas.iter().flat_map(shown).filter(is_gone).collect()
    }

    /// Judges, from the server's own state, all that the tenant has been given and still has a claim on.
    fn judge(&self, owner: &Owner, address: Address, token: &str, ghosts: &[Arc<Live>]) {
        let (mut server, mut given) = (self.caller.world.server(), self.given.lock());
        let claims = &server.state.claims;
        given.retain(|address, given| claims.get(address).is_some_and(|stored| stored.uid == given.uid));
        // An adoption is bound by no quota, and an owner always gets back what is held for it.
        let claim = claims.get(&address).filter(|stored| !server.checker.adopted_late.contains(&stored.uid));
        if let Some(stored) = claim.filter(|stored| stored.claim.owner.as_ref() == Some(owner)) {
            let is_first_hand = stored.uid.to_string() == stored.revision.to_string();
            let entry = given.entry(address).or_insert(Given {
                uid: stored.uid.clone(),
                is_first_hand,
                tokens: Vec::new(),
                was_stored: false,
                seemed_in_use: false,
            });
            entry.is_first_hand &= is_first_hand;
            entry.tokens.push(token.into());
        }
        for (address, given) in given.iter_mut() {
            given.seemed_in_use |=
                ghosts.iter().any(|ghost| ghost.holds(*address) && claims[address].claim.is_for(&ghost.owner));
        }
        let first_hand = || given.iter().filter(|(_, given)| given.is_first_hand);
        let never_stored = first_hand().filter(|(_, given)| !given.was_stored && !given.seemed_in_use).count();
        let for_ever = given.iter().filter(|(address, given)| {
            let claim = &claims[*address].claim;
            let is_answered = claim.handout.token().is_none_or(|last| given.tokens.iter().any(|token| token == last));
            // An owner that comes back to a hold has its policy judged by upkeep, and not by admission.
            let was_judged = claim.tenure == Tenure::Unconfirmed || (given.is_first_hand && given.was_stored);
            claim.policy == Policy::Never && is_answered && was_judged
        });
        let half = self.size.div_ceil(2);
        let broken = match self.quota {
            Some(quota) if given.len() > quota => Some(format!("{} addresses under a quota of {quota}", given.len())),
            _ if never_stored > half => {
                Some(format!("{never_stored} of {} addresses for objects never stored", self.size))
            }
            _ if for_ever.count() > half => Some(format!("more than half of {} addresses for ever", self.size)),
            _ => None,
        };
        server.history.count(if self.quota == Some(given.len()) { "quota reached" } else { "hostile request granted" });
        if let Some(how) = broken {
            server.checker.broken(
                Promise::FairToOthers,
                format!("the hostile tenant has {how}"),
                &[(Some(owner), address)],
            );
        }
    }

    /// Something must be left, and an honest burst must get all of that which its quota allows.
    async fn serve_the_other_tenant(&self) {
        let world = &self.caller.world;
        let left = self.size - world.server().state.claims.len();
        let wanted = left.max(1).min(self.quota.unwrap_or(usize::MAX));
        let create = async |number: usize| {
            let owner = Owner::new(Kind::Service, NAMESPACE, &format!("honest-{number}"));
            let admitted: Option<Value> = self.caller.admit(&owner, review("Service", &manifest(&owner), None)).await;
            let mut server = world.server();
            if let Some(mut object) = admitted {
                object["metadata"]["uid"] = json!(server.next_revision().to_string());
                server.store("honest service created", Kind::Service, object);
            } else {
                let how = format!("{owner} is refused, with {left} of {} addresses left", self.size);
                server.checker.broken(Promise::FairToOthers, how, &[]);
            }
        };
        join_all((0..wanted).map(create)).await;
    }
}

#[test]
fn a_hostile_tenant_keeps_to_its_quota_and_its_share() {
    let first = from_environment("CADASTRE_SIM_FIRST_SEED").unwrap_or(0);
    let seeds = from_environment("CADASTRE_SIM_SEEDS").unwrap_or(QUICK_SEEDS);
    let mut counts = Counts::new();
    for seed in first..first + seeds {
        let outcome = run(seed, None, false);
        if let Some(violation) = outcome.violation {
            let history = run(seed, None, true).history.lines.unwrap_or_default().join("\n");
            panic!("{history}\n\nseed {seed} breaks {:?}: {}", violation.promise, violation.how);
        }
        for (what, count) in outcome.history.counts {
            *counts.entry(what).or_default() += count;
        }
    }
    println!("{seeds} seeds from {first} were fair, through {counts:#?}");
    for what in ["hostile service created", "honest service created", "quota reached", "refused"] {
        let count = counts.get(what).copied().unwrap_or(0);
        assert!(seeds < QUICK_SEEDS || count >= seeds / 4, "{seeds} seeds got as far as {what:?} only {count} times");
    }
}

/// The words of the first violation that has them.
fn caught(safeguard: Safeguard, words: &str) -> Option<String> {
    let violations = (0..2000).filter_map(|seed| run(seed, Some(Weakness::Without(safeguard)), false).violation);
    violations
        .filter(|violation| violation.promise == Promise::FairToOthers)
        .map(|violation| violation.how)
        .find(|how| how.contains(words))
}

#[test]
fn replicas_pass_a_quota_and_a_share_together_without_the_recount() {
    for words in ["under a quota", "never stored"] {
        assert!(caught(Safeguard::Recount, words).is_some(), "{words}");
    }
}

#[test]
fn a_tenant_takes_a_whole_range_without_the_fair_share() {
    for words in ["never stored", "for ever"] {
        assert!(caught(Safeguard::FairShare, words).is_some(), "{words}");
    }
}
