//! The TLS handshake, with the optional check of the API server's client certificate.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::Options;
use crate::tls::Tls;

/// Failed handshakes are how a wrong CA shows, but anyone can cause them, so they must not flood the log.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Handshaker {
    tls: Tls,
    options: Arc<Options>,
    client_cas: Option<Arc<[CertificateDer<'static>]>>,
    acceptor: TlsAcceptor,
    last_warning: Arc<Mutex<Option<Instant>>>,
}

impl Handshaker {
    pub fn new(tls: Tls, options: &Options) -> anyhow::Result<Self> {
        let client_cas = options.client_ca_file.as_deref().map(read_cas).transpose()?;
        let acceptor = acceptor(&tls, client_cas.as_deref())?;
        Ok(Self { tls, options: Arc::new(options.clone()), client_cas, acceptor, last_warning: Arc::default() })
    }

    /// Compares contents, since a mounted ConfigMap changes by swapping a symbolic link.
    pub fn reload(&mut self) {
        let Some(path) = &self.options.client_ca_file else { return };
        let reloaded = read_cas(path).and_then(|cas| {
            if self.client_cas.as_ref() != Some(&cas) {
                self.acceptor = acceptor(&self.tls, Some(&cas))?;
                self.client_cas = Some(cas);
                tracing::info!("reloaded the client CAs");
            }
            Ok(())
        });
        if let Err(error) = reloaded {
            tracing::warn!(error = format!("{error:#}"), "keeping the current client CAs");
        }
    }

    pub async fn accept(&self, stream: TcpStream, peer: SocketAddr) -> Option<TlsStream<TcpStream>> {
        let accepted = self.handshake(stream).await;
        if let Err(error) = &accepted {
            let mut last_warning = self.last_warning.lock();
            if last_warning.is_none_or(|last| last.elapsed() >= WARNING_INTERVAL) {
                *last_warning = Some(Instant::now());
                tracing::warn!(%peer, error = format!("{error:#}"), "TLS handshake failed");
            }
        }
        accepted.ok()
    }

    async fn handshake(&self, stream: TcpStream) -> anyhow::Result<TlsStream<TcpStream>> {
        stream.set_nodelay(true)?;
        let stream = self.acceptor.accept(stream).await?;
        let allowed = &self.options.client_names;
        if !allowed.is_empty() {
            let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            let name = certificate.and_then(common_name).context("the client certificate has no common name")?;
            ensure!(allowed.contains(&name), "client {name:?} is not in --client-names");
        }
        Ok(stream)
    }
}

fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let name = parsed.subject().iter_common_name().last()?;
    name.as_str().ok().map(str::to_owned)
}

fn read_cas(path: &Path) -> anyhow::Result<Arc<[CertificateDer<'static>]>> {
    let cas: Arc<[_]> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the client CAs in {}", path.display()))?;
    ensure!(!cas.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(cas)
}

fn acceptor(tls: &Tls, client_cas: Option<&[CertificateDer<'static>]>) -> anyhow::Result<TlsAcceptor> {
    let provider = Arc::new(crate::tls::crypto_provider());
    let verifier = match client_cas {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(cas) => {
            let mut roots = RootCertStore::empty();
            for ca in cas {
                roots.add(ca.clone()).context("a client CA is not usable")?;
            }
            WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone()).build()?
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(tls.clone()));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(TlsAcceptor::from(Arc::new(config)))
}
