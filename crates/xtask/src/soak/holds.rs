//! Owners of each kind that leave under a holding policy, while rivals try for their addresses.
//!
//! This makes the promises, and [`super::claims`] judges them. `WithWorkload` is in [`super::workloads`].

use std::time::Duration;

use anyhow::Result;
use futures::future::{join_all, try_join_all};
use ipnet::IpNet;
use serde_json::json;

use super::claims::Promise;
use super::faults::dealt;
use super::history::now;
use super::wide::{self, Object, Policy, Pool};
use super::{Kind, Soak, commands};

pub const HOLD_FOR: Duration = Duration::from_secs(30);
/// As many as a pool has addresses, so that the last finds only the held one left.
const RIVALS: usize = 4;
const LONGEST_STAY: Duration = Duration::from_secs(6);

pub const POOLS: [Pool; 4] = [
    Pool { kind: Kind::Node, name: "held-nodes", range: "10.245.0.0/22", policy: Policy::HoldFor },
    Pool { kind: Kind::Service, name: "held-services", range: "10.96.4.0/30", policy: Policy::Never },
    Pool { kind: Kind::Pod, name: "held-pods", range: "10.9.1.8/30", policy: Policy::Never },
    Pool { kind: Kind::Balancer, name: "held-balancers", range: "192.0.2.64/30", policy: Policy::HoldFor },
];

/// By kind.
pub const RETURNS: [&str; 4] = [
    "Nodes that got a held block back",
    "Services that got a held address back",
    "pods that got a held address back",
    "load balancers that got a held address back",
];
const REFUSED: &str = "refusals of a rival that asked for a held or reserved address";
const EXPIRED: &str = "holds that ran out";
const RELEASED: &str = "holds ended by release";
const RELAXED: &str = "holds ended by set-policy";
pub const EVENTS: [&str; 4] = [REFUSED, EXPIRED, RELEASED, RELAXED];

pub async fn run(soak: &Soak, mut random: fastrand::Rng) -> Result<()> {
    try_join_all(POOLS.map(|pool| come_and_go(soak, pool, random.fork()))).await.map(drop)
}

async fn come_and_go(soak: &Soak, pool: Pool, mut random: fastrand::Rng) -> Result<()> {
    let object = pool.object("owner");
    let owner = object.owner();
    let mut address = object.create(soak).await?;
    for comes_back in dealt(&[true, true, false], random.fork()) {
        wide::rest(soak, LONGEST_STAY.mul_f64(random.f64())).await;
        // Only now, or a timed promise could be over before the hold begins.
        promise_hold(soak, pool, &owner, address).await?;
        object.delete(soak).await?;
        until_held(soak, pool, &owner, address).await?;
        send_rivals(soak, pool, address, random.usize(1..=RIVALS)).await?;
        if comes_back {
            wide::until_replicas_know_the_claims(soak).await?;
        } else {
            end_hold(soak, pool, &owner, address).await?;
        }
        let old = std::mem::replace(&mut address, object.create(soak).await?);
        if soak.claims.lock().withdraw(old, now()) && comes_back {
            soak.events.add(RETURNS[pool.kind as usize]);
        }
    }
    Ok(())
}

/// Waits until the claim records its live owner, since one that no replica saw leaves no hold.
pub async fn promise_hold(soak: &Soak, pool: Pool, owner: &str, address: IpNet) -> Result<()> {
    wide::wait(&format!("the claim on {address} records {owner}"), || {
        let mut claims = soak.claims.lock();
        claims.of(owner, address).filter(|claim| claim.is_confirmed())?;
        // The hold begins later than this. Its start is stored in whole seconds.
        let until = (pool.policy == Policy::HoldFor).then(|| now().saturating_add_unsigned(HOLD_FOR.as_secs() - 1));
        claims.promise(address, Promise { kind: pool.kind, owner: owner.into(), until })
    })
    .await
}

/// Waits until the hold is recorded, which can take the grace. A timed one is then promised for its whole time.
async fn until_held(soak: &Soak, pool: Pool, owner: &str, address: IpNet) -> Result<()> {
    wide::wait(&format!("{address} is held for {owner}"), || {
        let mut claims = soak.claims.lock();
        // A timed hold may be over before anyone looks. One that ended too early has failed the run already.
        let Some(claim) = claims.of(owner, address) else { return Some(()) };
        let since = claim.held_since()?;
        let until = (pool.policy == Policy::HoldFor).then(|| since.saturating_add_unsigned(HOLD_FOR.as_secs()));
        claims.promise(address, Promise { kind: pool.kind, owner: owner.into(), until })
    })
    .await
}

/// The first asks for the address by number, and the others take what the pool has. All are then deleted.
pub async fn send_rivals(soak: &Soak, pool: Pool, address: IpNet, count: usize) -> Result<()> {
    let rival = |name: &str| {
        let mut rival = pool.object(name);
        if pool.policy == Policy::Never {
            rival.manifest["metadata"]["annotations"]["ipam.cadastre.dev/release-policy"] = json!("OnDelete");
        }
        rival
    };
    let rivals: Vec<Object> = (0..count).map(|number| rival(&format!("rival-{number}"))).collect();
    if pool.kind != Kind::Node {
        let direct = rival("rival").asking_for(address);
        if direct
            .post(soak, soak.servers.any())
            .await
            .is_err_and(|refusal| refusal.message.contains(&wide::text(address)))
        {
            soak.events.add(REFUSED);
        }
        direct.delete(soak).await?;
    }
    join_all(rivals.iter().map(|rival| rival.post(soak, soak.servers.any()))).await;
    for rival in rivals {
        rival.delete(soak).await?;
    }
    Ok(())
}

async fn end_hold(soak: &Soak, pool: Pool, owner: &str, address: IpNet) -> Result<()> {
    let event = if pool.policy == Policy::HoldFor {
        EXPIRED
    } else {
        soak.claims.lock().withdraw(address, now());
        // In turn, so that a short run has both.
        if soak.events.get(RELEASED) <= soak.events.get(RELAXED) {
            commands::release(soak, owner, address).await?;
            RELEASED
        } else {
            let line = format!("set-policy {} OnDelete", wide::text(address));
            commands::repeat(soak, &line, || soak.claims.lock().of(owner, address).is_none()).await?;
            RELAXED
        }
    };
    wide::wait(&format!("the hold on {address} has ended"), || {
        soak.claims.lock().of(owner, address).is_none().then_some(())
    })
    .await?;
    soak.events.add(event);
    Ok(())
}
