//! `kubectl ipam delete`

use anyhow::Result;
use cadastre_api::keys;
use cadastre_uses::review;
use serde_json::json;

use super::Outcome;
use crate::{
    api::pools_path,
    connection::Connection,
    declared,
    editing::{EditFlags, rewrite_pool},
    names::PoolName,
    output,
    session::{ADDRESS_SPACE, Session},
};

/// Delete a pool
///
/// A pool with holders drains: it gives nothing new, they keep their addresses, and it goes after
/// the last of them. That cannot be undone, whereas `disable` can.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  kubectl ipam delete team-a --dry-run
  kubectl ipam delete service/team-a")]
pub struct Args {
    /// NAME, or KIND/NAME
    pool: PoolName,
    #[command(flatten)]
    flags: EditFlags,
}

impl Args {
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let session = Session::open(connection, &ADDRESS_SPACE).await?;
        let pool = session.pool(&self.pool)?;
        let (id, flags, object) = (&pool.id, self.flags, session.pool_object(&pool.id));
        let holders = review::holders_of(&session.index(), &pool).count();
        if holders > 0 && !pool.draining {
            // The webhook adds the finalizer, but may have been down since the pool was made.
            let guarded = rewrite_pool(&session, id, flags, |object, _| {
                let mut finalizers = object["metadata"]["finalizers"].as_array().cloned().unwrap_or_default();
                if !finalizers.contains(&json!(keys::DRAIN_FINALIZER)) {
                    finalizers.push(keys::DRAIN_FINALIZER.into());
                }
                object["metadata"]["finalizers"] = finalizers.into();
                Ok(())
            });
            guarded.await?;
        }
        if flags.sends() {
            session.api.delete(&pools_path(id.kind), object, flags.is_dry_run()).await?;
        }
        declared::warn_of_deletion(id, object);
        if holders > 0 {
            output::warn(format!(
                "{id} drains, and stays until it has no holder left; it has {}, and `kubectl ipam list --pool {}` shows all that lies in it. They keep their addresses while they live, and may be renumbered if they are created again",
                output::count(holders, "holder"),
                self.pool
            ));
        }
        flags.report_pool(id, object, "deleted")?;
        Ok(Outcome::Done)
    }
}
