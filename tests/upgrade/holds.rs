//! Addresses that are kept in every way that Cadastre knows, and the checks that they stay kept.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{User, eventually};
use serde_json::{Value, json};

use crate::objects::{Kind, Owner, SHOP, claims};
use crate::version::Version;

/// The fields of a claim that say whose it is and how long it lasts.
const LASTING_FIELDS: [&str; 8] =
    ["owner", "pool", "origin", "releasePolicy", "heldSince", "awaitingOwner", "workload", "note"];

/// Whom some addresses are kept for.
pub enum Holder {
    Live(Owner),
    Absent(Owner),
    NoOne,
}

pub struct Hold {
    pub holder: Holder,
    pub addresses: Vec<String>,
}

/// One hold of every kind.
pub struct Holds {
    pub list: Vec<Hold>,
    /// What each address's claim said once all were made.
    recorded: BTreeMap<String, Value>,
    /// The manifests of the pods' workloads, each after its owner.
    workloads: Vec<Value>,
}

impl Holds {
    /// Makes them with the plugin of `version`, under names that start with `prefix`. No load may run meanwhile.
    pub async fn make(cluster: &User, version: &Version, prefix: &str) -> Result<Self> {
        let mut maker = Maker { cluster, version, prefix, list: Vec::new(), workloads: Vec::new() };
        for kind in Kind::ALL {
            maker.by_operator(kind).await?;
            maker.by_policy(kind).await?;
        }
        maker.by_workload().await?;
        maker.by_transfer().await?;

        let claims = claims(cluster).await?;
        let record = |address: &String| {
            let claim = claims.get(address).with_context(|| format!("{address} has no claim"))?;
            Ok((address.clone(), lasting_part(claim)))
        };
        let recorded = maker.list.iter().flat_map(|hold| &hold.addresses).map(record).collect::<Result<_>>()?;
        Ok(Self { list: maker.list, recorded, workloads: maker.workloads })
    }

    /// Fails if a claim is gone, was made again or says something else, or if a live owner has other addresses.
    pub async fn ensure_intact(&self, cluster: &User) -> Result<()> {
        let claims = claims(cluster).await?;
        for (address, recorded) in &self.recorded {
            let claim = claims.get(address).with_context(|| format!("the claim on {address} is lost: {recorded}"))?;
            let now = lasting_part(claim);
            ensure!(now == *recorded, "the claim on {address} has changed from {recorded} to {now}");
        }
        for Hold { holder, addresses } in &self.list {
            if let Holder::Live(owner) = holder {
                let now = owner.addresses(cluster).await?;
                ensure!(now == *addresses, "{owner} had {addresses:?}, and now has {now:?}");
            }
        }
        Ok(())
    }

    /// Checks the claims once more, and then creates each absent owner, which must get what was kept for it.
    pub async fn give_back(&self, cluster: &User) -> Result<()> {
        self.ensure_intact(cluster).await?;
        for Hold { holder, addresses } in self.list.iter().rev() {
            if let Holder::Absent(owner) = holder {
                ensure_given(cluster, owner, addresses).await?;
            }
        }
        Ok(())
    }

    /// Creates every owner in another cluster, where each must get the same addresses.
    pub async fn give_back_elsewhere(&self, cluster: &User) -> Result<()> {
        // An owner reference counts only with the UID that its object has here.
        let mut uids = BTreeMap::new();
        for workload in &self.workloads {
            let mut stored = cluster.create(&with_uids(workload.clone(), &uids)).await?;
            uids.insert(workload["metadata"]["name"].to_string(), stored["metadata"]["uid"].take());
        }
        // In reverse order, so that no address is right merely by being the next free one.
        for Hold { holder, addresses } in self.list.iter().rev() {
            if let Holder::Live(owner) | Holder::Absent(owner) = holder {
                let owner = owner.clone().with(&with_uids(owner.manifest().clone(), &uids));
                ensure_given(cluster, &owner, addresses).await?;
            }
        }
        Ok(())
    }
}

/// Gives each of the object's owner references the UID that its name has in `uids`.
fn with_uids(mut object: Value, uids: &BTreeMap<String, Value>) -> Value {
    let references = object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut);
    for reference in references.into_iter().flatten() {
        reference["uid"] = uids[&reference["name"].to_string()].clone();
    }
    object
}

async fn ensure_given(cluster: &User, owner: &Owner, kept: &[String]) -> Result<()> {
    let given = owner.create(cluster).await?;
    ensure!(kept.iter().all(|address| given.contains(address)), "{kept:?} was kept for {owner}, which got {given:?}");
    Ok(())
}

fn lasting_part(claim: &Value) -> Value {
    let fields = LASTING_FIELDS.into_iter().map(|field| (field, claim["spec"][field].clone()));
    fields.chain([("uid", claim["metadata"]["uid"].clone())]).collect()
}

struct Maker<'a> {
    cluster: &'a User,
    version: &'a Version,
    prefix: &'a str,
    list: Vec<Hold>,
    workloads: Vec<Value>,
}

impl Maker<'_> {
    fn owner(&self, kind: Kind, name: &str) -> Owner {
        Owner::new(kind, &format!("{}-{name}", self.prefix))
    }

    async fn ipam(&self, line: &str) -> Result<()> {
        self.version.ipam(self.cluster, line).ok().await.map(drop)
    }

    async fn free_address(&self, kind: Kind) -> Result<String> {
        let claims = claims(self.cluster).await?;
        kind.shared_addresses().find(|address| !claims.contains_key(address)).context("the pool is full")
    }

    /// A reservation for an owner, one for no one, and an imported claim.
    async fn by_operator(&mut self, kind: Kind) -> Result<()> {
        let (owner, address) = (self.owner(kind, "reserved"), self.free_address(kind).await?);
        self.ipam(&format!("reserve {address} --for {owner}")).await?;
        self.list.push(Hold { holder: Holder::Absent(owner), addresses: vec![address] });

        let address = self.free_address(kind).await?;
        self.ipam(&format!("reserve {address} --note firewall")).await?;
        self.list.push(Hold { holder: Holder::NoOne, addresses: vec![address] });

        let (owner, address) = (self.owner(kind, "imported"), self.free_address(kind).await?);
        let claim = json!({
            "apiVersion": "ipam.cadastre.dev/v1",
            "kind": "IPAllocation",
            "metadata": {"name": address.replace('/', "-")},
            "spec": {"address": address, "owner": owner.to_string(), "origin": "Imported"},
        });
        self.version.ipam(self.cluster, "import -f -").stdin(claim.to_string()).ok().await?;
        self.list.push(Hold { holder: Holder::Absent(owner), addresses: vec![address] });
        Ok(())
    }

    /// A live owner, and what deleted ones leave under `holdFor` and under `Never`.
    async fn by_policy(&mut self, kind: Kind) -> Result<()> {
        let live = self.owner(kind, "live");
        self.list.push(Hold { addresses: live.create(self.cluster).await?, holder: Holder::Live(live) });

        let mut owners = vec![self.owner(kind, "hold-for").with(&json!({"metadata": {"labels": {"hold-for": "1d"}}}))];
        // Nodes have no release policy.
        if !matches!(kind, Kind::Node) {
            owners.push(self.owner(kind, "never").annotated("release-policy", "Never"));
        }
        for owner in owners {
            self.list.push(Hold { addresses: self.leave_hold(&owner).await?, holder: Holder::Absent(owner) });
        }
        Ok(())
    }

    /// `WithWorkload` keeps a StatefulSet's address for the same name, and a Deployment's for its next pod.
    async fn by_workload(&mut self) -> Result<()> {
        let set = self.create_workload("StatefulSet", "db", &[]).await?;
        let deployment = self.create_workload("Deployment", "web", &[]).await?;
        let replica_set = self.create_workload("ReplicaSet", "web-5d", &[deployment]).await?;
        for (controller, first, next) in [(set, "db-0", "db-0"), (replica_set, "web-5d-first", "web-5d-next")] {
            let metadata =
                json!({"metadata": {"ownerReferences": [controller], "labels": {"pod-template-hash": "5d"}}});
            let pod = |name| self.owner(Kind::Pod, name).with(&metadata).annotated("release-policy", "WithWorkload");
            let hold = Hold { addresses: self.leave_hold(&pod(first)).await?, holder: Holder::Absent(pod(next)) };
            self.list.push(hold);
        }
        Ok(())
    }

    /// Holds that were passed to an owner that has never existed.
    async fn by_transfer(&mut self) -> Result<()> {
        for kind in Kind::ALL {
            let labelled = json!({"metadata": {"labels": {"hold-for": "1d"}}});
            let [giver, heir] = ["giver", "heir"].map(|name| self.owner(kind, name).with(&labelled));
            let addresses = self.leave_hold(&giver).await?;
            for address in &addresses {
                self.ipam(&format!("transfer {address} --from {giver} --to {heir}")).await?;
            }
            self.list.push(Hold { holder: Holder::Absent(heir), addresses });
        }
        Ok(())
    }

    /// Returns an owner reference to it. No controller runs, so it makes no pods.
    async fn create_workload(&mut self, kind: &str, name: &str, owners: &[Value]) -> Result<Value> {
        let name = format!("{}-{name}", self.prefix);
        let labels = json!({"app": name});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none"}]}});
        let workload = json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"namespace": SHOP, "name": name, "ownerReferences": owners},
            "spec": {"replicas": 1, "selector": {"matchLabels": labels}, "template": template},
        });
        let uid = self.cluster.create(&workload).await?["metadata"]["uid"].take();
        self.workloads.push(workload);
        Ok(json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}))
    }

    /// Creates and deletes an owner, and waits until its addresses are held with no request outstanding.
    async fn leave_hold(&self, owner: &Owner) -> Result<Vec<String>> {
        let addresses = owner.create(self.cluster).await?;
        owner.delete(self.cluster).await?;
        eventually(&format!("the addresses of {owner} are held"), async || {
            let claims = claims(self.cluster).await?;
            for address in &addresses {
                let spec = &claims.get(address).with_context(|| format!("{address} has no claim"))?["spec"];
                ensure!(spec["heldSince"].is_string() && spec["token"].is_null(), "{spec}");
            }
            Ok(())
        })
        .await?;
        Ok(addresses)
    }
}
