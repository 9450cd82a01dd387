//! Clients that create and delete Nodes, Services and pods without a break, and check what they are given.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cadastre_testkit::{User, eventually};
use futures::future::try_join_all;

use crate::objects::{Kind, Owner, claims};

const CLIENTS_PER_KIND: usize = 2;
/// Enough that objects which one version has served are deleted under the next.
const LIVE_PER_CLIENT: usize = 4;
/// Keeps a fast machine from filling a pool with claims that wait out their grace.
const PAUSE: Duration = Duration::from_millis(200);

struct Load<'a> {
    cluster: &'a User,
    /// Who has each address. An owner enters after its create and leaves before its delete, so a clash is real.
    taken: RefCell<BTreeMap<String, String>>,
    stopping: Cell<bool>,
}

/// Runs `work` under load. No request may fail, and no address may be given twice or change.
///
/// At the end the clients delete their objects, and exactly the claims of the beginning must be left.
pub async fn under_load(cluster: &User, work: impl Future<Output = Result<()>>) -> Result<()> {
    let before = claims(cluster).await?;
    let taken = before.iter().map(|(address, claim)| (address.clone(), claim["spec"].to_string())).collect();
    let load = Load { cluster, taken: RefCell::new(taken), stopping: Cell::new(false) };
    let clients = Kind::ALL.into_iter().flat_map(|kind| (0..CLIENTS_PER_KIND).map(move |number| (kind, number)));
    let (created, ()) =
        tokio::try_join!(try_join_all(clients.map(|(kind, number)| load.client(kind, number))), async {
            work.await?;
            load.stopping.set(true);
            Ok(())
        })?;
    println!("the load created and deleted {} objects", created.iter().sum::<usize>());

    let after = eventually("the load's claims are freed", async || {
        let now = claims(cluster).await?;
        let left: Vec<_> = now.iter().filter(|(address, _)| !before.contains_key(*address)).collect();
        ensure!(left.is_empty(), "{left:?}");
        Ok(now)
    })
    .await?;
    let lost: Vec<_> = before.keys().filter(|address| !after.contains_key(*address)).collect();
    ensure!(lost.is_empty(), "the claims on {lost:?} are lost");
    Ok(())
}

impl Load<'_> {
    /// Returns how many objects it created.
    async fn client(&self, kind: Kind, number: usize) -> Result<usize> {
        let (mut live, mut created) = (VecDeque::new(), 0);
        while !self.stopping.get() {
            let owner = Owner::new(kind, &format!("load-{number}-{created}"));
            let addresses = owner.create(self.cluster).await?;
            for address in &addresses {
                if let Some(other) = self.taken.borrow_mut().insert(address.clone(), owner.to_string()) {
                    bail!("{owner} was given {address}, which belongs to {other}");
                }
            }
            created += 1;
            live.push_back((owner, addresses));
            if live.len() > LIVE_PER_CLIENT
                && let Some((owner, addresses)) = live.pop_front()
            {
                self.check_and_delete(&owner, &addresses).await?;
            }
            tokio::time::sleep(PAUSE).await;
        }
        for (owner, addresses) in live {
            self.check_and_delete(&owner, &addresses).await?;
        }
        Ok(created)
    }

    async fn check_and_delete(&self, owner: &Owner, addresses: &[String]) -> Result<()> {
        let now = owner.addresses(self.cluster).await?;
        ensure!(now == addresses, "{owner} had {addresses:?}, and now has {now:?}");
        for address in addresses {
            let claim = self.cluster.get("IPAllocation", &claim_name(address)?).await;
            let is_its_own = claim.as_ref().is_ok_and(|claim| claim["spec"]["owner"] == owner.to_string());
            ensure!(is_its_own, "{owner} has {address}, whose claim is {claim:?}");
            self.taken.borrow_mut().remove(address);
        }
        owner.delete(self.cluster).await
    }
}

/// A claim is named after its address. Two versions exclude each other only if they spell that name alike.
fn claim_name(address: &str) -> Result<String> {
    let (first, suffix) = address.split_at(address.find('/').unwrap_or(address.len()));
    let first = match first.parse()? {
        std::net::IpAddr::V4(first) => first.to_string(),
        std::net::IpAddr::V6(first) => first.segments().map(|segment| format!("{segment:04x}")).join("-"),
    };
    Ok(format!("{first}{}", suffix.replace('/', "-")))
}
