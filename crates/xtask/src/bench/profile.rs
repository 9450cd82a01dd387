//! The API server's own CPU profile, for `go tool pprof`.

use std::path::Path;

use anyhow::{Context, Result};
use cadastre_testkit::User;
use futures::AsyncReadExt;

use super::load::{self, CLIENTS};
use super::objects::Kind;

const SECONDS: u32 = 15;
const BATCH: usize = 4 * CLIENTS;

/// Keeps creating objects for as long as the profile takes.
pub async fn save(admin: &User, kind: Kind, path: &Path) -> Result<()> {
    let (mut profile, mut created) = (Vec::new(), 0);
    let fetch = async {
        let request = http::Request::get(format!("/debug/pprof/profile?seconds={SECONDS}")).body(Vec::new())?;
        anyhow::Ok(std::pin::pin!(admin.client().request_stream(request).await?).read_to_end(&mut profile).await?)
    };
    let create = async {
        loop {
            load::create(admin, kind, &format!("profiled-{created}"), BATCH, CLIENTS).await?;
            created += BATCH;
        }
    };
    tokio::select! {
        fetched = fetch => fetched,
        failed = create => failed,
    }?;
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::write(path, profile).with_context(|| format!("cannot write {}", path.display()))?;
    println!("  {} covers about {created} creates", path.display());
    Ok(())
}
