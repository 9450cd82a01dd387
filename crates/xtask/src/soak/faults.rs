//! Two series of faults that run side by side: on the processes, and on the replicas' requests.

use std::time::Duration;

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster};
use tokio::time::sleep;

use super::proxy::{Proxy, Trouble};
use super::{Soak, outage, servers};

const LONGEST_OUTAGE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    Pause,
    RestartApiServer,
    Compact,
    KillFirstApiServer,
    KillSecondApiServer,
    Outage,
}

impl Fault {
    pub fn all(is_wide: bool) -> &'static [Self] {
        if is_wide {
            &[Self::Kill, Self::Pause, Self::KillFirstApiServer, Self::KillSecondApiServer, Self::Compact, Self::Outage]
        } else {
            &[Self::Kill, Self::Pause, Self::RestartApiServer, Self::Compact]
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kill => "kills of one replica or more",
            Self::Pause => "pauses of a replica",
            Self::RestartApiServer => "kills of the API server",
            Self::Compact => "compactions of etcd",
            Self::KillFirstApiServer => "kills of the first API server",
            Self::KillSecondApiServer => "kills of the second API server",
            Self::Outage => "outages under the guard",
        }
    }
}

/// Each of `cards` once in a random order, again and again.
pub fn dealt<T: Copy>(cards: &[T], mut random: fastrand::Rng) -> impl Iterator<Item = T> + use<T> {
    let mut cards = cards.to_vec();
    std::iter::repeat_with(move || {
        random.shuffle(&mut cards);
        cards.clone()
    })
    .flatten()
}

/// Each fault is undone before the next, so that all is running when this returns.
pub async fn upset_processes(
    soak: &Soak,
    cluster: &mut Cluster,
    cadastre: &mut Cadastre,
    mut random: fastrand::Rng,
) -> Result<()> {
    for fault in dealt(Fault::all(soak.is_wide), random.fork()) {
        if !soak.goes_on_after(soak.calm.mul_f64(random.f64())).await {
            break;
        }
        if !soak.calls_for(fault.name()) {
            continue;
        }
        let outage = LONGEST_OUTAGE.mul_f64(random.f64());
        let replicas = &mut cadastre.replicas;
        // A kill must not hide that a replica had ended by itself.
        replicas.iter_mut().try_for_each(|replica| replica.process()?.ensure_running())?;
        let first = random.usize(..replicas.len());
        match fault {
            Fault::Kill => {
                let victims = &mut replicas[first..];
                victims.iter_mut().for_each(cadastre_testkit::Replica::kill);
                sleep(outage).await;
                victims.iter_mut().try_for_each(cadastre_testkit::Replica::spawn)?;
                for victim in victims {
                    victim.wait_ready().await?;
                }
            }
            Fault::Pause => {
                // After a long one, it wakes to find its claims freed and given to others.
                let is_long = random.usize(..4) == 0;
                soak.paused.send_replace(true);
                replicas[first].process()?.pause()?;
                if soak.goes_on_after(if is_long { soak.grace + outage } else { outage }).await && is_long {
                    soak.faults.add("pauses that outlasted the grace");
                }
                replicas[first].process()?.resume()?;
                soak.paused.send_replace(false);
            }
            Fault::RestartApiServer => cluster.restart_api_server().await?,
            Fault::KillFirstApiServer => servers::kill_first(soak, cluster, outage).await?,
            Fault::KillSecondApiServer => servers::kill_second(soak, cluster, outage).await?,
            Fault::Outage => outage::strike(soak, cadastre).await?,
            Fault::Compact => {
                // No further than the checker has read, or its history would have a gap.
                let revision = soak.checker.lock().revision();
                match soak.etcd.compact(revision).await {
                    // Nothing was written since the last time.
                    Err(error) if format!("{error:#}").contains("has been compacted") => continue,
                    result => result?,
                }
            }
        }
        soak.faults.add(fault.name());
    }
    Ok(())
}

pub async fn upset_requests(soak: &Soak, proxies: &[Proxy], mut random: fastrand::Rng) {
    for trouble in dealt(&Trouble::ALL, random.fork()) {
        if !soak.goes_on_after(soak.calm.mul_f64(random.f64())).await {
            break;
        }
        if !soak.calls_for(trouble.name()) {
            continue;
        }
        let hit = &proxies[..random.usize(1..=proxies.len())];
        for proxy in hit {
            proxy.set(Some(trouble));
        }
        sleep(LONGEST_OUTAGE.min(soak.calm * 2).mul_f64(random.f64())).await;
        for proxy in hit {
            proxy.set(None);
        }
    }
    for proxy in proxies {
        proxy.finish_late_writes().await;
    }
}
