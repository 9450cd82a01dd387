//! `kubectl ipam disable` and `enable`

use anyhow::{Result, ensure};

use super::Outcome;
use crate::{
    connection::Connection,
    editing::{EditFlags, rewrite_pool},
    names::PoolName,
    session::{POOLS, Session},
};

#[derive(clap::Args)]
pub struct Args {
    /// NAME, or KIND/NAME
    pool: PoolName,
    #[command(flatten)]
    flags: EditFlags,
}

impl Args {
    pub async fn run(self, connection: &Connection, disables: bool) -> Result<Outcome> {
        let session = Session::open(connection, &POOLS).await?;
        let id = &session.pool(&self.pool)?.id;
        let rewritten = rewrite_pool(&session, id, self.flags, |object, pool| {
            ensure!(disables || !pool.draining, "{id} is being deleted; create it again once it has drained");
            if pool.disabled != disables {
                object["spec"]["disabled"] = disables.into();
            }
            Ok(())
        });
        let state = if disables { "disabled" } else { "enabled" };
        rewritten.await?.report(id, self.flags, state, &format!("it is {state} already"))?;
        Ok(Outcome::Done)
    }
}
