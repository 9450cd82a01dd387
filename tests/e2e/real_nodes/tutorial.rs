//! The commands of docs/tutorial.md. These are the last steps of the bootstrap test.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use cadastre_testkit::User;
use ipnet::IpNet;

use super::parse;
use crate::fixtures::{Manual, SERVICE_POOL, assert_says};

/// The cluster must be as kind leaves one: its nodes have blocks and the image, and Cadastre is not installed.
pub async fn follow(admin: &User) -> Result<()> {
    let manual = Manual::open("docs/tutorial.md", admin)?;
    let address_of = async |name: &str| parse::<IpAddr>(&admin.get("Service", name).await?["spec"]["clusterIP"]);
    assert_says(&manual.run("3. Install").await?, &["service/default/kubernetes", "node/n1"]);

    manual.run("4. Give a team its own addresses").await?;
    let pool: IpNet = parse(&admin.get(SERVICE_POOL, "shop").await?["spec"]["ranges"][0])?;
    let address = address_of("shop/web").await?;
    ensure!(pool.contains(&address), "{address} is outside {pool}");

    assert_says(&manual.run("5. Get an address back").await?, &["held", &address.to_string()]);
    ensure!(address_of("shop/web").await? == address);

    manual.step("6. Switch it off", 0)?.ok().await?;
    ensure!(!pool.contains(&address_of("other").await?));
    let refused = manual.step("6. Switch it off", 1)?.output().await?;
    assert_says(&refused.stderr, &["Cadastre did not answer", "ServiceIPPool shop"]);

    manual.run("7. Clean up").await?;
    ensure!(admin.get("MutatingWebhookConfiguration", "cadastre").await.is_err());
    Ok(())
}
