//! A tenant that tries to use up a shared pool and to pass its quota, and the checks of promise 7.

use std::time::Duration;

use anyhow::{Result, ensure};
use cadastre_testkit::{User, eventually_within};
use serde_json::{Value, json};

use super::Soak;
use super::ending::{SLACK, remove_stray_ip_addresses};

const HOSTILE: &str = "hostile";
const VICTIM: &str = "victim";
const SHARED_SIZE: usize = 8;
const QUOTA: usize = 2;
/// More than the shared pool has addresses.
const NAMES: usize = 24;
const PAUSE: Duration = Duration::from_millis(300);

pub fn namespaces() -> [Value; 2] {
    [HOSTILE, VICTIM].map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"tenant": "yes"}}}))
}

/// The specs of two Service pools by name. A Service names the one that it wants.
pub fn pools() -> [(&'static str, Value); 2] {
    let tenants = json!({"matchLabels": {"tenant": "yes"}});
    [
        ("shared", json!({"ranges": ["10.96.2.0/29"], "namespaceSelector": tenants})),
        ("capped", json!({"ranges": ["10.96.3.0/28"], "namespaceSelector": tenants, "quota": {"perNamespace": QUOTA}})),
    ]
}

fn collection(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/services")
}

fn service(name: &str, pool: &str, policy: &str, port: u32) -> Value {
    let annotations = json!({"ipam.cadastre.dev/pool": pool, "ipam.cadastre.dev/release-policy": policy});
    let metadata = json!({"name": name, "labels": {"pool": pool}, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"ports": [{"port": port}]}})
}

/// Runs until the churn stops, and fails as soon as the tenant has more live Services than its quota.
pub async fn attack(soak: &Soak, mut random: fastrand::Rng) -> Result<()> {
    let send = async |method: &str, path: &str, body: Option<Value>| {
        let path = format!("{}{path}timeout={}ms", collection(HOSTILE), soak.request_timeout.as_millis());
        soak.servers.any().request(method, &path, body.as_ref()).await
    };
    let create = async |what: &str, service: Value| {
        let outcome = send("POST", "?", Some(service))
            .await
            .map_or_else(|refusal| format!("{} {}", refusal.code, refusal.reason), |_| "ok".into());
        soak.requests.add(format!("Hostile {what}: {outcome}"));
    };
    while soak.goes_on_after(PAUSE).await {
        let name = format!("s{}", random.usize(..NAMES));
        match random.usize(..3) {
            0 => create("create that is rejected", service(&name, "shared", "OnDelete", 99_999)).await,
            1 => {
                create("create to hold", service(&name, "shared", "Never", 80)).await;
                send("DELETE", &format!("/{name}?"), None).await.ok();
            }
            _ => {
                let burst = (0..=QUOTA).map(|number| {
                    create("create under a quota", service(&format!("q{number}"), "capped", "OnDelete", 80))
                });
                futures::future::join_all(burst).await;
                if let Ok(list) = send("GET", "?labelSelector=pool%3Dcapped&", None).await {
                    let live = list.object["items"].as_array().map_or(0, Vec::len);
                    ensure!(live <= QUOTA, "the hostile tenant has {live} Services under a quota of {QUOTA}");
                }
                send("DELETE", "?labelSelector=pool%3Dcapped&", None).await.ok();
            }
        }
    }
    Ok(())
}

/// The other tenant must be served, with all the hostile one's holds in place. Then `maxHold` clears those away.
pub async fn check_and_clear(soak: &Soak, admin: &User) -> Result<()> {
    admin.request("DELETE", &collection(HOSTILE), None).await?;
    remove_stray_ip_addresses(admin, HOSTILE).await?;
    let served = SHARED_SIZE / 4;
    for number in 0..served {
        let service = service(&format!("s{number}"), "shared", "OnDelete", 80);
        eventually_within(soak.grace + SLACK, "the other tenant is served", async || {
            match admin.request("POST", &collection(VICTIM), Some(&service)).await {
                Err(refusal) if !refusal.is_already_exists() => Err(refusal.into()),
                _ => Ok(()),
            }
        })
        .await?;
    }
    let claims = admin.list("IPAllocation", "").await?;
    let held = claims
        .iter()
        .filter(|claim| claim["spec"]["pool"] == "shared" && claim["spec"]["heldSince"].is_string())
        .count();
    println!(
        "The hostile tenant held {held} of {SHARED_SIZE} shared addresses, and the other was given the {served} that it asked for."
    );
    admin.request("DELETE", &collection(VICTIM), None).await?;
    Ok(admin.patch("ServiceIPPool", "shared", &json!({"spec": {"maxHold": "0"}})).await.map(drop)?)
}
