//! The URL, the token and the certificates, as people write them.

use std::{fs, net::IpAddr, path::Path};

use anyhow::{Context, Result, ensure};
use http::{HeaderValue, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig};

/// The root of the API, from the address of NetBox's front page or of the API itself.
pub fn api_url(text: &str) -> Result<String> {
    let text = text.trim();
    // The message must not repeat a password.
    ensure!(
        !text.contains('@'),
        "--url has a user name in it; leave that out, since the token is all that NetBox needs"
    );
    let is_plain = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    let is_valid = text.parse().is_ok_and(|url| is_plain(&url)) && !text.contains(['?', '#']);
    ensure!(is_valid, "--url is not a plain URL; write it as https://netbox.example.com");
    let root = text.trim_end_matches('/');
    let has_a_path = root.matches('/').count() > 2;
    Ok(format!("{}/api/", root.strip_suffix("/api").filter(|_| has_a_path).unwrap_or(root)))
}

pub fn agent(base: &str, ca_file: Option<&Path>) -> Result<ureq::Agent> {
    let url: Uri = base.parse()?;
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_on_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    if url.scheme_str() == Some("http") && !is_on_loopback {
        tracing::warn!("the URL is not https, so the token travels unencrypted");
    }
    let roots = ca_file.map_or(Ok(RootCerts::WebPki), authorities)?;
    #[expect(deprecated, reason = "ring is the provider that kube brings")]
    let provider = rustls::crypto::ring::default_provider().into();
    let config = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build())
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_on_loopback))
        .user_agent(concat!("cadastre-netbox/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        // A redirect could lead the token elsewhere, or turn a write into a read.
        .max_redirects(0)
        // A connection that the server has just closed would look like a lost reply.
        .max_idle_connections(0);
    Ok(config.build().into())
}

fn text_of(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn authorities(path: &Path) -> Result<RootCerts> {
    let (text, mut certificates) = (text_of(path)?, Vec::new());
    for item in ureq::tls::parse_pem(text.as_bytes()) {
        if let PemItem::Certificate(certificate) = item.with_context(|| format!("{} is not PEM", path.display()))? {
            certificates.push(certificate);
        }
    }
    ensure!(
        !certificates.is_empty(),
        "{} has no certificate; it must be PEM, and not in base64 once more",
        path.display()
    );
    Ok(RootCerts::new_with_certs(&certificates))
}

/// It has no `Debug` or `Display`, so that it cannot be logged by mistake.
pub struct Token {
    secret: String,
    header: HeaderValue,
}

impl Token {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text_of(path)?)
            .with_context(|| format!("{} holds no token; it must have one word, such as nbt_KEY.TOKEN", path.display()))
    }

    /// NetBox shows a new token after the word `Bearer`, and people copy both.
    fn parse(text: &str) -> Option<Self> {
        let is_scheme = |word: &str| ["bearer", "token"].contains(&word.to_lowercase().as_str());
        let secret = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [secret] if !is_scheme(secret) => secret,
            [scheme, secret] if is_scheme(scheme) => secret,
            _ => return None,
        };
        let scheme = if secret.starts_with("nbt_") { "Bearer" } else { "Token" };
        let mut header = HeaderValue::try_from(format!("{scheme} {secret}")).ok().filter(|_| secret.is_ascii())?;
        header.set_sensitive(true);
        Some(Self { secret: secret.into(), header })
    }

    pub fn header(&self) -> HeaderValue {
        self.header.clone()
    }

    /// A proxy's error, or NetBox's in debug mode, may repeat the request.
    pub fn removed_from(&self, text: &str) -> String {
        let after_key = self.secret.rsplit('.').next().filter(|part| !part.is_empty());
        text.replace(after_key.unwrap_or(&self.secret), "…")
    }
}

#[cfg(test)]
mod tests {
    use cadastre_fuzzing::mutated;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_url_leads_to_the_api_however_it_is_written() {
        for (written, api) in [
            ("https://netbox.example.com", "https://netbox.example.com/api/"),
            (" https://netbox.example.com/api/\n", "https://netbox.example.com/api/"),
            ("http://[::1]:8000/netbox/", "http://[::1]:8000/netbox/api/"),
            ("https://api", "https://api/api/"),
        ] {
            assert_eq!(api_url(written).unwrap(), api);
        }
        for written in ["", "netbox.example.com", "ftp://a", "https://a/?x=hunter2", "https://me:hunter2@a"] {
            assert!(!api_url(written).unwrap_err().to_string().contains("hunter2"), "{written}");
        }
    }

    #[test]
    fn a_token_is_one_word_with_or_without_its_scheme() {
        for (text, header) in [
            ("nbt_key.secret\r\n", Some("Bearer nbt_key.secret")),
            ("Bearer nbt_key.secret", Some("Bearer nbt_key.secret")),
            (" 0123abcd\n", Some("Token 0123abcd")),
            ("token 0123abcd", Some("Token 0123abcd")),
            ("", None),
            ("Bearer\n", None),
            ("two words", None),
            ("“quoted”", None),
        ] {
            assert_eq!(Token::parse(text).map(|token| token.header()), header.map(HeaderValue::from_static), "{text}");
        }
        let token = Token::parse("nbt_key.secret").unwrap();
        assert_eq!(token.removed_from("got Bearer nbt_key.secret"), "got Bearer nbt_key.…");
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn a_harmed_token_is_refused_or_sent_as_it_was_written(text in mutated("(Bearer )?nbt_key\\.secret|0123abcd")) {
            if let Some(token) = Token::parse(&text) {
                let header = token.header();
                prop_assert!(header.is_sensitive());
                prop_assert_eq!(header.as_bytes().rsplit(|byte| *byte == b' ').next(), text.split_whitespace().last().map(str::as_bytes));
            }
        }

        #[test]
        fn a_harmed_url_is_refused_or_leads_to_an_api(text in mutated("https?://(netbox\\.example\\.com|\\[::1\\]:8000)(/netbox)?(/api/)?")) {
            if let Ok(api) = api_url(&text) {
                prop_assert!(api.ends_with("/api/"), "{api}");
                prop_assert_eq!(api_url(&api).ok(), Some(api));
            }
        }
    }
}
