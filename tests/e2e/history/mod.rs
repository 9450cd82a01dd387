//! Who had which address when.

mod answers;
mod crashes;
mod moving;
mod report;

use anyhow::Result;
use cadastre_testkit::{Cadastre, Cluster, User, eventually};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fixtures::*;

/// A cluster whose history has begun.
async fn start(replicas: usize, history: Value) -> Result<Scene> {
    let cadastre = Cadastre::options().short_grace().replicas(replicas).values(json!({"history": history}));
    let scene = Scene::start_with(Cluster::options(), cadastre).await?;
    eventually("the history has begun", async || {
        anyhow::ensure!(scene.get("IPHistoryPage", "head").await?["spec"]["contents"]["cursors"]["pods"].is_u64());
        Ok(())
    })
    .await?;
    Ok(scene)
}

fn ipam(scene: &Scene) -> Ipam {
    Ipam(User::clone(scene))
}

/// The history has whole seconds. This returns one in which nothing else happens, nor in those beside it.
async fn a_quiet_second() -> Result<Timestamp> {
    let second = Timestamp::now().as_second() + 2;
    eventually("the second has passed", async || {
        anyhow::ensure!(Timestamp::now().as_second() > second + 1);
        Ok(Timestamp::from_second(second)?)
    })
    .await
}

/// The tenures that `history` shows, each as `STATE OWNER`.
async fn tenures(ipam: &Ipam, subject: &str) -> Result<Vec<String>> {
    let list = ipam.json(&format!("history {subject}"), 0).await?;
    Ok(list["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", text(&it["state"]), text(&it["owner"])))
        .collect())
}
