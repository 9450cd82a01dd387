//! The serving certificate, and the API server's trust in it.
//!
//! The certificate lives in a Secret that all replicas share. Whoever replaces it (a replica, cert-manager or an
//! operator), each replica takes the same steps: add the new CA to the webhook configurations, give the API servers
//! time to see it, serve the new certificate, and much later drop the old CA.

mod bundle;
mod configurations;
mod issue;
mod keeper;
mod pair;

use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use parking_lot::RwLock;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

pub use configurations::NAME as CONFIGURATION_NAME;
use keeper::Keeper;
use pair::Pair;

/// A certificate is renewed with a third of its life left, which must leave time for the change of CA.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(10);
const LONGEST_LIFETIME: Duration = Duration::from_hours(100 * 365 * 24);

/// Who writes the Secret and the CA bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Mode {
    /// Make and rotate a CA and a certificate, and publish the CA
    SelfManaged,
    /// Serve the certificate in the Secret, and publish its ca.crt
    Secret,
    /// Serve the certificate in the Secret; something else, such as cert-manager, publishes the CA
    External,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "tls")]
#[command(next_help_heading = "Certificates")]
pub struct Options {
    /// Where the serving certificate comes from
    #[arg(long, value_enum, default_value = "self-managed")]
    tls_mode: Mode,

    /// The Secret, in --namespace, that holds the serving certificate
    #[arg(long, value_name = "NAME", default_value = "cadastre-tls")]
    tls_secret: String,

    /// Life of a self-managed certificate
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = lifetime)]
    cert_lifetime: Duration,

    /// Life of a self-managed CA
    #[arg(long, value_name = "DURATION", default_value = "1825d", value_parser = lifetime)]
    ca_lifetime: Duration,

    /// How long a replaced CA stays trusted, for replicas that have not yet changed over
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = lifetime)]
    ca_overlap: Duration,
}

fn lifetime(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!((SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(&duration), "must be between 10 seconds and 100 years");
    Ok(duration)
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that kube already links")]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The certificate being served. Clones follow every rotation.
#[derive(Clone, Debug)]
pub struct Tls(Arc<RwLock<Pair>>);

impl Tls {
    /// When the certificate being served expires, in Unix seconds.
    pub fn expires_at(&self) -> i64 {
        self.0.read().validity.not_after
    }
}

impl ResolvesServerCert for Tls {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().key.clone())
    }
}

/// Returns once a certificate is loaded and its CA is published, and keeps both fresh in the background.
pub async fn start(client: kube::Client, namespace: &str, options: &Options) -> anyhow::Result<Tls> {
    let mut keeper = Keeper::new(client, namespace, options.clone());
    let tls = keeper.first_certificate().await?;
    tokio::spawn(keeper.keep_fresh());
    Ok(tls)
}
