//! The TLS handshake, with the optional check of the API server's client certificate.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use axum_server::accept::Accept;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use futures::future::BoxFuture;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpStream;

use super::connections::{Connections, CountedApp};
use crate::tls::Tls;

const CLIENT_CA_RELOAD: Duration = Duration::from_secs(5);

/// The TLS configuration, which follows the file of `--client-ca-file`.
pub struct ClientCas {
    tls: Tls,
    file: Option<PathBuf>,
    loaded: Option<Vec<CertificateDer<'static>>>,
    config: RustlsConfig,
}

impl ClientCas {
    pub fn load(tls: Tls, file: Option<PathBuf>) -> anyhow::Result<Self> {
        let loaded = file.as_deref().map(read_cas).transpose()?;
        let config = RustlsConfig::from_config(server_config(&tls, loaded.as_deref())?);
        Ok(Self { tls, file, loaded, config })
    }

    pub fn config(&self) -> RustlsConfig {
        self.config.clone()
    }

    pub async fn keep_fresh(mut self) {
        loop {
            tokio::time::sleep(CLIENT_CA_RELOAD).await;
            if let Err(error) = self.reload() {
                tracing::warn!(error = format!("{error:#}"), "keeping the current client CAs");
            }
        }
    }

    /// Compares contents, since a mounted ConfigMap changes by swapping a symbolic link.
    fn reload(&mut self) -> anyhow::Result<()> {
        let cas = self.file.as_deref().map(read_cas).transpose()?;
        if cas != self.loaded {
            self.config.reload_from_config(server_config(&self.tls, cas.as_deref())?);
            self.loaded = cas;
            tracing::info!("reloaded the client CAs");
        }
        Ok(())
    }
}

/// Adds the check of `--client-names` to axum-server's handshake.
#[derive(Clone)]
pub struct Handshaker {
    acceptor: RustlsAcceptor,
    connections: Connections,
    allowed: Arc<[String]>,
}

impl Handshaker {
    pub fn new(config: RustlsConfig, connections: Connections, allowed: &[String]) -> Self {
        Self { acceptor: RustlsAcceptor::new(config), connections, allowed: allowed.into() }
    }
}

impl Accept<TcpStream, Router> for Handshaker {
    type Stream = <RustlsAcceptor as Accept<TcpStream, CountedApp>>::Stream;
    type Service = <RustlsAcceptor as Accept<TcpStream, CountedApp>>::Service;
    type Future = BoxFuture<'static, io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: TcpStream, app: Router) -> Self::Future {
        let Self { acceptor, connections, allowed } = self.clone();
        Box::pin(async move {
            let (app, connection) = connections.supervise(&stream, app)?;
            let (stream, service) = acceptor.accept(stream, app).await?;
            if !allowed.is_empty() {
                let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
                let name = certificate.and_then(common_name);
                let name = name.ok_or_else(|| io::Error::other("the client certificate has no common name"))?;
                if !allowed.contains(&name) {
                    return Err(io::Error::other(format!("client {name:?} is not in --client-names")));
                }
            }
            connection.note_handshake();
            Ok((stream, service))
        })
    }
}

fn common_name(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let name = parsed.subject().iter_common_name().last()?;
    name.as_str().ok().map(str::to_owned)
}

fn read_cas(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let cas: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot read the client CAs in {}", path.display()))?;
    ensure!(!cas.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(cas)
}

fn server_config(tls: &Tls, client_cas: Option<&[CertificateDer<'static>]>) -> anyhow::Result<Arc<ServerConfig>> {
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
    Ok(Arc::new(config))
}
