//! A bare HTTPS client, for what the API server would never do: new connections at will, and half a request.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_testkit::User;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::fixtures::{service, service_review};

pub type Certificate = CertificateDer<'static>;

/// The CAs that the API server is told to trust.
pub async fn published_cas(admin: &User) -> Result<Vec<Certificate>> {
    let configuration = admin.get("MutatingWebhookConfiguration", "cadastre").await?;
    let bundle = configuration["webhooks"][0]["clientConfig"]["caBundle"].as_str().context("no CA bundle")?;
    Ok(CertificateDer::pem_slice_iter(&BASE64_STANDARD.decode(bundle)?).collect::<Result<_, _>>()?)
}

/// A whole HTTP request that asks to admit a Service.
pub fn review_request(name: &str, timeout: &str) -> Vec<u8> {
    let body = service_review(name, &service(&format!("default/{name}"))).to_string();
    let head = format!("POST /mutate/services?timeout={timeout} HTTP/1.1\r\nhost: cadastre\r\n");
    format!("{head}content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into_bytes()
}

pub struct Connection(BufReader<TlsStream<TcpStream>>);

impl Connection {
    pub async fn open(address: SocketAddr, cas: &[Certificate]) -> Result<Self> {
        Self::open_as(address, cas, None).await
    }

    /// `identity` is a folder with client.crt and client.key.
    pub async fn open_as(address: SocketAddr, cas: &[Certificate], identity: Option<&Path>) -> Result<Self> {
        Self::over(TcpStream::connect(address).await?, cas, identity).await
    }

    pub async fn over(stream: TcpStream, cas: &[Certificate], identity: Option<&Path>) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(cas.iter().cloned());
        #[allow(deprecated, reason = "ring is the provider that kube already links")]
        let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        let config = match identity {
            None => config.with_no_client_auth(),
            Some(dir) => config.with_client_auth_cert(
                vec![CertificateDer::from_pem_file(dir.join("client.crt"))?],
                PrivateKeyDer::from_pem_file(dir.join("client.key"))?,
            )?,
        };
        let address = stream.peer_addr()?;
        Ok(Self(BufReader::new(TlsConnector::from(Arc::new(config)).connect(address.ip().into(), stream).await?)))
    }

    pub fn server_certificate(&self) -> Certificate {
        self.0.get_ref().get_ref().1.peer_certificates().unwrap()[0].clone()
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.write_all(bytes).await?;
        Ok(self.0.flush().await?)
    }

    /// The head of the next answer, in lower case, and the `response` of its review or else its text.
    pub async fn answer(&mut self) -> Result<(String, Value)> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            anyhow::ensure!(self.0.read_line(&mut head).await? > 0, "closed with no answer");
        }
        head.make_ascii_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.with_context(|| head.clone())?.parse()?];
        self.0.read_exact(&mut body).await?;
        let review = serde_json::from_slice::<Value>(&body);
        Ok((head, review.map_or_else(|_| String::from_utf8_lossy(&body).into(), |review| review["response"].clone())))
    }

    pub async fn review(&mut self, name: &str, timeout: &str) -> Result<Value> {
        self.send(&review_request(name, timeout)).await?;
        Ok(self.answer().await?.1)
    }
}
