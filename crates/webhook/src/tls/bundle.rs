//! Which CAs the API server is told to trust.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// A set of CA certificates, in a fixed order so that replicas agree on its text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle(Vec<CertificateDer<'static>>);

impl Bundle {
    /// Reads every certificate that can be read, as the API server does.
    pub fn from_pem(text: &[u8]) -> Self {
        CertificateDer::pem_slice_iter(text).flatten().collect()
    }

    pub fn to_pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        self.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), config)).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = CertificateDer<'static>> + use<> {
        self.0.clone().into_iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, certificate: &CertificateDer<'_>) -> bool {
        self.0.iter().any(|own| own.as_ref() == certificate.as_ref())
    }
}

impl FromIterator<CertificateDer<'static>> for Bundle {
    fn from_iter<I: IntoIterator<Item = CertificateDer<'static>>>(certificates: I) -> Self {
        let mut certificates: Vec<_> = certificates.into_iter().collect();
        certificates.sort_by(|a, b| a.as_ref().cmp(b.as_ref()));
        certificates.dedup();
        Self(certificates)
    }
}

/// Times the published CAs that this replica has no use for. Another replica may still serve under one of them.
#[derive(Debug, Default)]
pub struct Retirement {
    unneeded_since: HashMap<CertificateDer<'static>, Instant>,
}

impl Retirement {
    /// The bundle to publish: all that is `needed`, and the rest of `published` until its overlap has passed.
    pub fn next_bundle(&mut self, published: &Bundle, needed: &Bundle, overlap: Duration, now: Instant) -> Bundle {
        self.unneeded_since.retain(|ca, _| published.contains(ca) && !needed.contains(ca));
        let overlapping = published.iter().filter(|ca| !needed.contains(ca)).filter(|ca| {
            let since = *self.unneeded_since.entry(ca.clone()).or_insert(now);
            now.duration_since(since) < overlap
        });
        needed.iter().chain(overlapping).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OVERLAP: Duration = Duration::from_mins(10);

    fn bundle(ids: &[u8]) -> Bundle {
        ids.iter().map(|id| CertificateDer::from(vec![*id])).collect()
    }

    #[test]
    fn a_replaced_ca_is_dropped_only_after_the_overlap() {
        let (mut retirement, start) = (Retirement::default(), Instant::now());
        let (old, new, both) = (bundle(&[1]), bundle(&[2]), bundle(&[2, 1]));
        assert_eq!(retirement.next_bundle(&old, &new, OVERLAP, start), both);
        assert_eq!(retirement.next_bundle(&both, &new, OVERLAP, start + OVERLAP / 2), both);
        assert_eq!(retirement.next_bundle(&both, &new, OVERLAP, start + OVERLAP), new);
    }

    #[test]
    fn a_ca_that_is_needed_again_gets_a_whole_new_overlap() {
        let (mut retirement, start) = (Retirement::default(), Instant::now());
        let (new, both) = (bundle(&[2]), bundle(&[1, 2]));
        retirement.next_bundle(&both, &new, OVERLAP, start);
        retirement.next_bundle(&both, &both, OVERLAP, start + OVERLAP / 2);
        assert_eq!(retirement.next_bundle(&both, &new, OVERLAP, start + OVERLAP), both);
    }

    #[test]
    fn a_bundle_survives_pem_and_ignores_text_around_it() {
        let text = format!("comment\n{}\ntrailer", bundle(&[2, 1, 2]).to_pem());
        assert_eq!(Bundle::from_pem(text.as_bytes()), bundle(&[1, 2]));
        assert!(Bundle::from_pem(b"-----BEGIN CERTIFICATE-----\n!").is_empty());
    }
}
