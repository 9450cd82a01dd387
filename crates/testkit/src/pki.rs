//! A cluster's certificate authority. All keys are ECDSA, which costs no time to make.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair, KeyUsagePurpose,
};

use crate::sandbox::Sandbox;

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub(crate) struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.distinguished_name = subject("kubernetes", None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self(CertifiedIssuer::self_signed(params, KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Issues a certificate that is good for a client, and for a server on `hosts`.
    pub fn issue(&self, name: &str, group: Option<&str>, hosts: &[&str]) -> Result<Identity> {
        let mut params = CertificateParams::new(crate::strings(hosts.iter().copied()).collect::<Vec<_>>())?;
        params.distinguished_name = subject(name, group);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Identity { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }

    /// Writes the files that the control plane's flags name.
    pub fn write_files(&self, sandbox: &Sandbox, api_server_hosts: &[&str]) -> Result<()> {
        let server = self.issue("kube-apiserver", Some("system:masters"), api_server_hosts)?;
        let token_key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        sandbox.write("pki/ca.crt", self.pem())?;
        sandbox.write("pki/apiserver.crt", server.certificate)?;
        sandbox.write("pki/apiserver.key", server.key)?;
        sandbox.write("pki/sa.key", token_key.serialize_pem())?;
        sandbox.write("pki/sa.pub", token_key.public_key_pem())?;
        Ok(())
    }
}

#[expect(deprecated, reason = "ring is the provider that kube brings")]
pub(crate) fn crypto_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn subject(name: &str, group: Option<&str>) -> DistinguishedName {
    let mut subject = DistinguishedName::new();
    subject.push(DnType::CommonName, name);
    if let Some(group) = group {
        subject.push(DnType::OrganizationName, group);
    }
    subject
}
