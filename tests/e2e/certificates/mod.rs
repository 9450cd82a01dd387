//! The serving certificate in each mode, and client certificates.

mod recipes;
mod self_managed;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use cadastre_testkit::{NAMESPACE, User};
use rustls::pki_types::pem::PemObject;

use crate::serving::client::Certificate;

async fn stored_certificate(admin: &User, secret: &str, key: &str) -> Result<Certificate> {
    let secret = admin.get("Secret", &format!("{NAMESPACE}/{secret}")).await?;
    Ok(Certificate::from_pem_slice(&BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap_or_default())?)?)
}
