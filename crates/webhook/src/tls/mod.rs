//! The serving certificate, and the API server's trust in it.
//!
//! The certificate lives in a Secret that all replicas share. Whoever replaces it (a replica, cert-manager or an
//! operator), each replica takes the same steps: add the new CA to the webhook configurations, give the API servers
//! time to see it, serve the new certificate, and much later drop the old CA.

mod bundle;
mod configurations;
mod issue;
mod keeper;
mod options;
mod pair;

pub use configurations::NAME as CONFIGURATION_NAME;
use keeper::Keeper;
pub use options::Options;
pub use pair::{Tls, crypto_provider};
use tokio::task::JoinHandle;

/// Returns once a certificate is loaded and its CA is published. The returned task keeps both fresh. It ends only by
/// a panic, and the replica must then stop, or it would serve its certificate past the expiry.
pub async fn start(client: kube::Client, namespace: &str, options: &Options) -> anyhow::Result<(Tls, JoinHandle<()>)> {
    let mut keeper = Keeper::new(client, namespace, options.clone());
    let tls = keeper.first_certificate().await?;
    Ok((tls, tokio::spawn(keeper.keep_fresh())))
}
