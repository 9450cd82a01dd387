//! Kills every replica, and checks at each API server what the guard promises meanwhile.

use anyhow::{Context, Result, bail, ensure};
use cadastre_testkit::{Cadastre, Refusal, Replica, User, eventually_within};
use serde_json::Value;

use super::ending::SLACK;
use super::wide::{self, Object, Policy, Pool};
use super::{Kind, Soak, checker, commands};

const GUARDED: Pool = Pool { kind: Kind::Service, name: "guarded", range: "10.96.6.0/28", policy: Policy::OnDelete };
const LATE: Pool = Pool { kind: Kind::Node, name: "late", range: "10.246.0.0/21", policy: Policy::OnDelete };
pub const POOLS: [Pool; 2] = [GUARDED, LATE];
/// This one is not installed, so no pool serves its Services.
const NO_POOL: Pool = Pool { name: "unpooled", ..GUARDED };
const INSIDE_GUARDED: &str = "10.96.6.9";

pub async fn strike(soak: &Soak, cadastre: &mut Cadastre) -> Result<()> {
    cadastre.kill();
    let mut admitted = Vec::new();
    for (number, server) in soak.servers.all().iter().enumerate() {
        let (service, node) = (NO_POOL.object(&number.to_string()), LATE.object(&number.to_string()));
        // A refusal quotes the Service's name, which must therefore not have the pool's in it.
        let mut pooled = NO_POOL.object("selected");
        pooled.manifest["metadata"]["labels"][super::objects::PART] = GUARDED.name.into();
        must_be_refused(soak, server, &pooled, GUARDED.name).await?;
        let trespasser = NO_POOL.object("trespasser").asking_for(checker::parse(INSIDE_GUARDED)?);
        must_be_refused(soak, server, &trespasser, INSIDE_GUARDED).await?;
        for object in [service, node] {
            must_be_admitted(soak, server, &object).await?;
            admitted.push(object);
        }
    }
    repair(soak, &admitted[0]).await?;

    cadastre.replicas.iter_mut().try_for_each(Replica::spawn)?;
    for replica in &mut cadastre.replicas {
        replica.wait_ready().await?;
    }
    for object in admitted {
        let what = format!("{}, which came during an outage, has an address and a claim", object.owner());
        wide::wait(&what, || has_claim(soak, &object).then_some(())).await?;
        object.delete(soak).await?;
    }
    Ok(())
}

fn has_claim(soak: &Soak, object: &Object) -> bool {
    object.address(soak).is_some_and(|address| soak.claims.lock().of(&object.owner(), address).is_some())
}

async fn must_be_refused(soak: &Soak, server: &User, object: &Object, cause: &str) -> Result<()> {
    // An API server that has just started may refuse for a reason of its own, which proves nothing.
    let what = format!("the guard refuses {}", object.owner());
    let reply = eventually_within(SLACK, &what, async || match object.post(soak, server).await {
        Err(refusal) if !refusal.message.contains("cadastre-guard") => Err(refusal.into()),
        reply => Ok(reply),
    });
    judge_refusal(reply.await?, cause).with_context(|| format!("{} came during an outage", object.owner()))
}

fn judge_refusal(reply: Result<Value, Refusal>, cause: &str) -> Result<()> {
    match reply {
        Ok(service) => bail!("the guard admitted it on {}", service["spec"]["clusterIP"]),
        Err(refusal) => ensure!(refusal.message.contains(cause), "the refusal does not name {cause}: {refusal}"),
    }
    Ok(())
}

/// It may take several tries, since the API server's pick for a Service may fall in a pool.
async fn must_be_admitted(soak: &Soak, server: &User, object: &Object) -> Result<()> {
    let what = format!("{} is admitted during an outage", object.owner());
    let stored = eventually_within(SLACK, &what, async || Ok(object.post(soak, server).await?)).await?;
    ensure!(stored["spec"]["podCIDR"].is_null(), "a Node got a block with no replica up: {stored}");
    Ok(())
}

/// No replica is there to adopt this Service's address, so a claim can only be the plugin's work.
async fn repair(soak: &Soak, service: &Object) -> Result<()> {
    ensure!(commands::check_and_fix(soak).await?, "`check --fix` printed no report during an outage");
    eventually_within(SLACK, "`check --fix` has written a missing claim", async || {
        ensure!(has_claim(soak, service), "{} has none", service.owner());
        Ok(())
    })
    .await
}

#[cfg(test)]
mod tests {
    use kube::core::Status;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_refusal_that_names_its_cause_passes() {
        let refusal = |message| Err(Status::failure(message, "Forbidden").boxed());
        assert!(judge_refusal(refusal("ServiceIPPool guarded serves it"), "guarded").is_ok());
        assert!(judge_refusal(refusal("every Service is refused"), "guarded").is_err());
        assert!(judge_refusal(Ok(json!({})), "guarded").is_err());
    }
}
