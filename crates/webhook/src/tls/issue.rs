//! Self-managed certificates: when to replace them, and making the replacement.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::pair::{CA_CERT, CA_KEY, CERT, KEY, Pair, SecretData, Validity, entry};

/// Certificates start this long before they are made, for API servers whose clocks are behind.
const BACKDATE_SECONDS: i64 = 3600;

/// What the Secret should hold.
pub struct Wanted {
    pub hosts: BTreeSet<String>,
    pub cert_lifetime: Duration,
    pub ca_lifetime: Duration,
}

impl Wanted {
    /// New contents for the Secret, or `None` while `current` will do.
    pub fn renewal(&self, current: &SecretData, now: i64) -> anyhow::Result<Option<SecretData>> {
        let Ok(authority) = self.usable_authority(current, now) else {
            return self.issue(&Authority::new(self.ca_lifetime, now)?, now).map(Some);
        };
        if self.certificate_will_do(current, now) {
            return Ok(None);
        }
        // A damaged CA, such as one with another CA's key, shows only in what it signs.
        match self.issue(&authority, now) {
            Ok(renewed) if self.certificate_will_do(&renewed, now) => Ok(Some(renewed)),
            _ => self.issue(&Authority::new(self.ca_lifetime, now)?, now).map(Some),
        }
    }

    fn usable_authority(&self, data: &SecretData, now: i64) -> anyhow::Result<Authority> {
        let authority = Authority::read(data)?;
        ensure!(!is_due(authority.validity, self.ca_lifetime, now), "the CA is due for renewal");
        Ok(authority)
    }

    fn certificate_will_do(&self, data: &SecretData, now: i64) -> bool {
        Pair::read(data).is_ok_and(|pair| {
            pair.verify(&self.hosts, &pair.cas, now).is_ok() && !is_due(pair.validity, self.cert_lifetime, now)
        })
    }

    fn issue(&self, authority: &Authority, now: i64) -> anyhow::Result<SecretData> {
        let mut params = CertificateParams::new(self.hosts.iter().cloned().collect::<Vec<_>>())?;
        params.distinguished_name.push(DnType::CommonName, "cadastre");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        set_dates(&mut params, now, (now + seconds(self.cert_lifetime)).min(authority.validity.not_after));
        let key = new_key()?;
        let certificate = params.signed_by(&key, &authority.issuer)?;
        let entries = [
            (CERT, certificate.pem()),
            (KEY, key.serialize_pem()),
            (CA_CERT, authority.pem.clone()),
            (CA_KEY, authority.issuer.key().serialize_pem()),
        ];
        Ok(entries.into_iter().map(|(name, pem)| (name.to_owned(), ByteString(pem.into_bytes()))).collect())
    }
}

/// Due after two thirds of its own life, or at once if it would outlive the setting. A shorter life than the setting
/// is no reason: during a rollout, replicas with different settings would undo each other's work without end.
fn is_due(validity: Validity, setting: Duration, now: i64) -> bool {
    let life = validity.not_after - validity.not_before - BACKDATE_SECONDS;
    life > seconds(setting) || now >= validity.not_after - life.max(0) / 3
}

/// Go verifies P-256 many times faster than rcgen's default, and a burst of calls is a burst of handshakes.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn seconds(duration: Duration) -> i64 {
    duration.as_secs().cast_signed()
}

fn set_dates(params: &mut CertificateParams, now: i64, not_after: i64) {
    let date = |unix: i64| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(unix.max(0).unsigned_abs());
    params.not_before = date(now - BACKDATE_SECONDS);
    params.not_after = date(not_after);
}

struct Authority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
    validity: Validity,
}

impl Authority {
    fn new(lifetime: Duration, now: i64) -> anyhow::Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("cadastre-ca-{now}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        set_dates(&mut params, now, now + seconds(lifetime));
        let key = new_key()?;
        let certificate = params.self_signed(&key)?;
        Ok(Self {
            validity: Validity::of(certificate.der())?,
            pem: certificate.pem(),
            issuer: Issuer::new(params, key),
        })
    }

    fn read(data: &SecretData) -> anyhow::Result<Self> {
        let pem = std::str::from_utf8(entry(data, CA_CERT)?)?;
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).context(CA_CERT)?;
        let key = KeyPair::from_pem(std::str::from_utf8(entry(data, CA_KEY)?)?)?;
        Ok(Self { validity: Validity::of(&der)?, pem: pem.to_owned(), issuer: Issuer::from_ca_cert_der(&der, key)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_800_000_000;

    fn wanted(cert_seconds: u64, ca_seconds: u64) -> Wanted {
        Wanted {
            hosts: ["cadastre.ipam-system.svc", "127.0.0.1", "::1"].map(String::from).into(),
            cert_lifetime: Duration::from_secs(cert_seconds),
            ca_lifetime: Duration::from_secs(ca_seconds),
        }
    }

    fn fresh(wanted: &Wanted) -> SecretData {
        wanted.renewal(&SecretData::new(), START).unwrap().unwrap()
    }

    fn fault(data: &SecretData, wanted: &Wanted, now: i64) -> Option<String> {
        let result = Pair::read(data).and_then(|pair| pair.verify(&wanted.hosts, &pair.cas, now));
        result.err().map(|error| error.to_string())
    }

    #[test]
    fn the_certificate_is_renewed_at_two_thirds_of_its_life_under_the_same_ca() {
        let wanted = wanted(60, 6000);
        let first = fresh(&wanted);
        assert!(wanted.renewal(&first, START + 39).unwrap().is_none());
        let second = wanted.renewal(&first, START + 40).unwrap().unwrap();
        assert_eq!(first[CA_CERT], second[CA_CERT]);
        assert_eq!(Pair::read(&second).unwrap().validity.not_after, START + 100);
    }

    #[test]
    fn the_secret_is_always_valid_some_seconds_ahead_through_many_changes_of_ca() {
        for wanted in [wanted(30, 100), wanted(100, 30)] {
            let mut data = fresh(&wanted);
            let mut cas = BTreeSet::new();
            for now in START..START + 300 {
                data = wanted.renewal(&data, now).unwrap().unwrap_or(data);
                assert_eq!(fault(&data, &wanted, now + 9), None);
                cas.insert(data[CA_CERT].0.clone());
            }
            assert!(cas.len() >= 5, "{} CAs", cas.len());
        }
    }

    #[test]
    fn replicas_with_different_lifetimes_settle_on_the_shorter() {
        let (long, short) = (wanted(6000, 60_000), wanted(60, 600));
        let shortened = short.renewal(&fresh(&long), START).unwrap().unwrap();
        assert!(long.renewal(&shortened, START).unwrap().is_none());
        assert!(short.renewal(&shortened, START).unwrap().is_none());
    }

    #[test]
    fn any_damage_to_the_secret_is_repaired() {
        let wanted = wanted(60, 6000);
        let (good, other) = (fresh(&wanted), fresh(&wanted));
        for key in [CERT, KEY, CA_CERT, CA_KEY] {
            for damage in [ByteString(vec![]), ByteString(vec![0xff; 9]), other[key].clone()] {
                let mut data = good.clone();
                data.insert(key.to_owned(), damage);
                for now in [START, START + 50] {
                    data = wanted.renewal(&data, now).unwrap().unwrap_or(data);
                    assert_eq!(fault(&data, &wanted, now), None, "{key}");
                }
            }
        }
    }

    #[test]
    fn each_fault_of_a_pair_is_named() {
        let mut wanted = wanted(60, 6000);
        let (good, other) = (fresh(&wanted), fresh(&wanted));
        let with_other = |key: &str| {
            let mut data = good.clone();
            data.insert(key.to_owned(), other[key].clone());
            fault(&data, &wanted, START).unwrap()
        };
        assert_eq!(with_other(KEY), "tls.key does not fit tls.crt");
        assert_eq!(with_other(CA_CERT), "tls.crt is not a server certificate signed by a trusted CA");
        assert_eq!(fault(&good, &wanted, START + 65).unwrap(), "tls.crt expired 5 s ago");
        assert_eq!(fault(&good, &wanted, START - 3605).unwrap(), "tls.crt is valid only in 5 s");
        wanted.hosts.insert("new.example".to_owned());
        assert_eq!(fault(&good, &wanted, START).unwrap(), "tls.crt is not for new.example");
        assert_eq!(fault(&wanted.renewal(&good, START).unwrap().unwrap(), &wanted, START), None);
    }
}
