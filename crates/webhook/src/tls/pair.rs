//! A certificate and its key: read from a Secret, checked as the API server would, and offered in handshakes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::ByteString;
use parking_lot::RwLock;
use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::bundle::Bundle;

pub type SecretData = BTreeMap<String, ByteString>;

pub const CERT: &str = "tls.crt";
pub const KEY: &str = "tls.key";
pub const CA_CERT: &str = "ca.crt";
pub const CA_KEY: &str = "ca.key";

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the provider that kube already links")]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn entry<'a>(data: &'a SecretData, key: &str) -> anyhow::Result<&'a [u8]> {
    data.get(key).map(|bytes| bytes.0.as_slice()).with_context(|| format!("{key} is missing"))
}

/// A certificate's dates, in Unix seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: i64,
    pub not_after: i64,
}

impl Validity {
    pub fn of(certificate: &CertificateDer<'_>) -> anyhow::Result<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).context("not an X.509 certificate")?;
        let dates = parsed.validity();
        Ok(Self { not_before: dates.not_before.timestamp(), not_after: dates.not_after.timestamp() })
    }
}

/// A certificate chain, the key that belongs to it, and the CAs that came with them.
#[derive(Clone, Debug)]
pub struct Pair {
    pub key: Arc<CertifiedKey>,
    pub validity: Validity,
    pub cas: Bundle,
}

impl Pair {
    pub fn read(data: &SecretData) -> anyhow::Result<Self> {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(entry(data, CERT)?)
            .collect::<Result<_, _>>()
            .context("tls.crt is not valid PEM")?;
        let validity = Validity::of(chain.first().context("tls.crt holds no PEM certificate")?).context(CERT)?;
        let key = PrivateKeyDer::from_pem_slice(entry(data, KEY)?)
            .map_err(|_| anyhow!("tls.key holds no unencrypted PEM private key"))?;
        let key = CertifiedKey::from_der(chain, key, &crypto_provider()).context("tls.key does not fit tls.crt")?;
        let cas = Bundle::from_pem(entry(data, CA_CERT).unwrap_or_default());
        Ok(Self { key: Arc::new(key), validity, cas })
    }

    pub fn same_as(&self, other: &Self) -> bool {
        self.key.cert == other.key.cert && self.cas == other.cas
    }

    /// Checks the dates, the names and, unless `trusted` is empty, the chain.
    pub fn verify(&self, hosts: &BTreeSet<String>, trusted: &Bundle, now: i64) -> anyhow::Result<()> {
        ensure!(now <= self.validity.not_after, "tls.crt expired {} s ago", now - self.validity.not_after);
        ensure!(now >= self.validity.not_before, "tls.crt is valid only in {} s", self.validity.not_before - now);
        let (leaf, intermediates) = self.key.cert.split_first().context("tls.crt is empty")?;
        let parsed = ParsedCertificate::try_from(leaf).context(CERT)?;
        for host in hosts {
            let name = ServerName::try_from(host.as_str()).with_context(|| format!("{host} is not a host name"))?;
            verify_server_name(&parsed, &name).with_context(|| format!("tls.crt is not for {host}"))?;
        }
        // The API server accepts a certificate that is itself in the bundle; rustls would not.
        if trusted.is_empty() || trusted.contains(leaf) {
            return Ok(());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter());
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now.unsigned_abs()));
        let algorithms = crypto_provider().signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&parsed, &roots, intermediates, now, algorithms)
            .context("tls.crt is not a server certificate signed by a trusted CA")
    }
}

/// The certificate being served. Clones follow every rotation.
#[derive(Clone, Debug)]
pub struct Tls(pub(super) Arc<RwLock<Pair>>);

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
