//! The flags that say where the certificate comes from, and how long it lives.

use std::time::Duration;

use anyhow::ensure;

/// A certificate is renewed with a third of its life left, which must leave time for the change of CA.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(10);
const LONGEST_LIFETIME: Duration = Duration::from_hours(100 * 365 * 24);

/// Who writes the Secret and the CA bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Mode {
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
    pub(super) tls_mode: Mode,

    /// The Secret, in --namespace, that holds the serving certificate
    #[arg(long, value_name = "NAME", default_value = "cadastre-tls")]
    pub(super) tls_secret: String,

    /// Life of a self-managed certificate
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = lifetime)]
    pub(super) cert_lifetime: Duration,

    /// Life of a self-managed CA
    #[arg(long, value_name = "DURATION", default_value = "1825d", value_parser = lifetime)]
    pub(super) ca_lifetime: Duration,

    /// How long a replaced CA stays trusted, for replicas that have not yet changed over
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = lifetime)]
    pub(super) ca_overlap: Duration,
}

fn lifetime(text: &str) -> anyhow::Result<Duration> {
    let duration = cadastre_api::parse_duration(text)?;
    ensure!((SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(&duration), "must be between 10 seconds and 100 years");
    Ok(duration)
}
