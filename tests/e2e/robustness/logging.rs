//! The replica's log and its audit lines.

use std::io::{ErrorKind, PipeReader, PipeWriter, Write};

use anyhow::{Context, Result};
use cadastre_testkit::eventually;
use kube::api::PostParams;
use rustix::io::ioctl_fionbio;
use serde_json::Value;

use super::{log_after, until_readiness};
use crate::fixtures::*;
use crate::harness::scenarios;

scenarios! {
    on Scene::start:
    admission_goes_on_while_nobody_reads_the_audit_lines,
    a_refusal_is_logged_with_the_uid_of_its_request,
}

/// A pipe on which the next write blocks, for as long as its reader is kept and not read.
fn full_pipe() -> Result<(PipeReader, PipeWriter)> {
    let (reader, mut writer) = std::io::pipe()?;
    ioctl_fionbio(&writer, true)?;
    let stopped_by = std::iter::repeat_with(|| writer.write(b"\n")).find_map(Result::err);
    assert_eq!(stopped_by.map(|error| error.kind()), Some(ErrorKind::WouldBlock));
    ioctl_fionbio(&writer, false)?;
    Ok((reader, writer))
}

async fn admission_goes_on_while_nobody_reads_the_audit_lines(scene: &mut Scene) -> Result<()> {
    let (_reader, writer) = full_pipe()?;
    scene.cadastre.spawn_with(|command| _ = command.stdout(writer))?;
    scene.cadastre.wait_ready().await?;

    // There are more Services than the replica has threads to lose.
    for number in 0..20 {
        let name = format!("web-{number}");
        assert_eq!(scene.born(&service(&name)).await?.len(), 1);
        scene.delete("Service", &name).await?;
    }
    scene.until_nothing_is_claimed().await?;
    until_readiness(scene, 200, &[]).await
}

/// Calls the webhook directly, since the API server tells no one the UID that it gives a request.
async fn review(scene: &Scene, uid: &str, service: &Value) -> Result<Value> {
    let mut config = kube::Config::new(scene.cadastre.url().parse()?);
    config.accept_invalid_certs = true;
    config.root_cert = Some(Vec::new());
    let review = service_review(uid, service);
    let request =
        kube::core::Request::new("/mutate/services").create(&PostParams::default(), review.to_string().into())?;
    Ok(kube::Client::try_from(config)?.request::<Value>(request).await?["response"].take())
}

async fn a_refusal_is_logged_with_the_uid_of_its_request(scene: &mut Scene) -> Result<()> {
    const UID: &str = "705ab4f5-6393-11e8-b7cc-42010a800002";
    scene.cadastre.spawn_with(|command| _ = command.env("RUST_LOG", "info").arg("--log-format=json"))?;
    scene.cadastre.wait_ready().await?;
    let earlier_log = scene.cadastre.log().len();

    let response = review(scene, UID, &service("default/web").asking("pool", "absent")).await?;
    assert_eq!(response["allowed"], false, "{response}");
    let line = eventually("the refusal is logged", async || {
        log_after(scene, earlier_log).into_iter().find(|line| line["message"] == "refused").context("it is not")
    });
    let line = line.await?;
    assert_eq!([&line["span"]["name"], &line["span"]["uid"]], ["admission", UID], "{line}");
    Ok(())
}
