//! What must hold once the faults and the churn have stopped.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cadastre_testkit::{User, eventually_within};
use serde_json::{Value, json};

use super::churn::Client;
use super::objects::{BALANCER_NAMESPACE, NAMESPACE, ROOM, SHARING_KEY};
use super::{Kind, Soak, checker, edits};

/// Cadastre promises to free an unused claim within the grace and this.
pub const SLACK: Duration = Duration::from_secs(30);

pub async fn check_for_leaks(soak: &Soak, admin: &User) -> Result<()> {
    claims_match(soak, admin, "With the last objects in place").await?;
    for kind in Kind::ALL {
        for object in objects(admin, kind).await? {
            let path = format!("{}/{}?gracePeriodSeconds=0", kind.collection(), name(&object));
            admin.request("DELETE", &path, None).await?;
        }
    }
    claims_match(soak, admin, "With all deleted").await?;
    remove_stray_ip_addresses(admin, NAMESPACE).await?;
    if soak.is_wide {
        edits::undo_all(soak, admin).await?;
    }
    futures::future::try_join_all(Kind::ALL.map(|kind| fill(admin, kind))).await?;
    println!("The pools then took exactly {ROOM} new objects of each kind.");
    claims_match(soak, admin, "With the pools full").await
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

async fn objects(admin: &User, kind: Kind) -> Result<Vec<Value>> {
    let mut list = admin.request("GET", &kind.collection(), None).await?.object;
    Ok(serde_json::from_value(list["items"].take())?)
}

async fn claims_match(soak: &Soak, admin: &User, when: &str) -> Result<()> {
    let began = Instant::now();
    let count = eventually_within(soak.grace + SLACK, "the claims are exactly the addresses in use", async || {
        let (mut in_use, mut sharing, mut listed) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for kind in Kind::ALL {
            for object in admin.list(kind.api_kind(), "").await? {
                let addresses = checker::addresses(kind, &object)?;
                if kind == Kind::Balancer {
                    ensure!(checker::given(&object)? == checker::shown(&object)?, "its status differs: {object}");
                    if object["metadata"]["annotations"][SHARING_KEY].is_string() {
                        let owner = format!("service/{BALANCER_NAMESPACE}/{}", name(&object));
                        sharing.extend(addresses.iter().map(|address| (*address, owner.clone())));
                    }
                }
                in_use.extend(addresses);
            }
        }
        ensure!(soak.checker.lock().in_use() == in_use, "the checker and the API server disagree");
        let mut leaked = Vec::new();
        let count = in_use.len();
        for claim in admin.list("IPAllocation", "").await? {
            let address = checker::parse(claim["spec"]["address"].as_str().unwrap_or_default())?;
            let sharers = claim["spec"]["sharers"].as_array().into_iter().flatten();
            listed.extend(sharers.map(|sharer| (address, sharer["owner"].as_str().unwrap_or_default().to_owned())));
            if !in_use.remove(&address) {
                leaked.push(claim["spec"].to_string());
            }
        }
        ensure!(leaked.is_empty(), "leaked:\n{}", leaked.join("\n"));
        ensure!(in_use.is_empty(), "in use without a claim: {in_use:?}");
        ensure!(listed == sharing, "the claims list other sharers than there are: {:?}", &listed ^ &sharing);
        Ok(count)
    })
    .await
    .with_context(|| when.to_lowercase())?;
    println!("{when}, the claims were the {count} addresses in use after {:.1?}.", began.elapsed());
    Ok(())
}

/// An API server that is killed in the middle of a Service's write keeps its own record of the
/// ClusterIP, and takes minutes to repair that.
pub async fn remove_stray_ip_addresses(admin: &User, namespace: &str) -> Result<()> {
    let mut strays = admin.list("IPAddress", "").await?;
    strays.retain(|record| record["spec"]["parentRef"]["namespace"] == namespace);
    for stray in &strays {
        match admin.delete("IPAddress", name(stray)).await {
            Err(refusal) if !refusal.is_not_found() => return Err(refusal.into()),
            _ => {}
        }
    }
    println!(
        "The API server had {} IPAddresses of its own left over in {namespace}, which were removed.",
        strays.len()
    );
    Ok(())
}

/// Shows without reading a claim that nothing leaked, and that the pool has no room to spare.
async fn fill(admin: &User, kind: Kind) -> Result<()> {
    let create = async |name: &str| admin.request("POST", &kind.collection(), Some(&kind.object(name))).await;
    for number in 0..ROOM {
        let name = format!("last-{number}");
        // A replica may not have seen every release yet.
        eventually_within(SLACK, &format!("{} {name} fits", kind.name()), async || {
            let object = match create(&name).await {
                Err(refusal) if refusal.is_already_exists() => {
                    admin.request("GET", &format!("{}/{name}", kind.collection()), None).await?.object
                }
                created => created?.object,
            };
            ensure!(checker::addresses(kind, &object)?.len() == 2, "it lacks an address: {object}");
            Ok(())
        })
        .await?;
    }
    match create("surplus").await {
        Ok(reply) => ensure!(checker::addresses(kind, &reply.object)?.is_empty(), "one more fits: {}", reply.object),
        Err(refusal) => ensure!(refusal.reason == "Exhausted", "one more {} got: {refusal}", kind.name()),
    }
    Ok(())
}

/// Has a client ask for another Service's address, with the webhook out of the way.
pub async fn plant_refused_duplicate(soak: &Soak, admin: &User) -> Result<()> {
    admin.delete("MutatingWebhookConfiguration", "cadastre").await?;
    let mut service = Kind::Service.object("planted");
    let taken = admin.get("Service", &format!("{NAMESPACE}/last-0")).await?;
    service["spec"]["clusterIP"] = taken["spec"]["clusterIP"].clone();
    let client = Client { soak, kind: Kind::Service, number: 0, random: fastrand::Rng::new() };
    eventually_within(SLACK, "a client notices a planted duplicate", async || {
        client.post("create that is planted", &service).await;
        let objection = soak.objection.get().context("it has not")?;
        ensure!(objection.contains("Service planted, while last-0"), "{objection}");
        Ok(())
    })
    .await
}

/// Stores a Node with another's block. Cadastre must be down, or it would refuse.
pub async fn plant_duplicate(admin: &User) -> Result<()> {
    let mut node = Kind::Node.object("planted");
    node["spec"] = json!({"podCIDR": admin.get("Node", "last-0").await?["spec"]["podCIDR"]});
    Ok(admin.create(&node).await.map(drop)?)
}
