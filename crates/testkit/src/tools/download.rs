//! Fetching a program from its makers, checked against the SHA-256 that they publish.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};

use super::catalog::Release;

pub(super) fn install(release: &Release, name: &str, mirror: Option<&str>, staging: &Path, home: &Path) -> Result<()> {
    let base = mirror.map_or("https:/", |mirror| mirror.trim_end_matches('/'));
    let url = format!("{base}/{}", release.file);
    let file_name = url.rsplit('/').next().unwrap_or_default();
    let checksums_url = format!("{base}/{}", release.checksums);
    let checksums = get(&checksums_url)?.read_to_string()?;
    let expected = find_checksum(&checksums, file_name)
        .with_context(|| format!("{checksums_url} has no SHA-256 for {file_name}"))?;

    eprintln!("Downloading {url}");
    let download = staging.join("download");
    let body = get(&url)?;
    let bar = ProgressBar::new(body.content_length().unwrap_or(0))
        .with_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?);
    io::copy(&mut bar.wrap_read(body.into_reader()), &mut File::create(&download)?)
        .with_context(|| format!("cannot download {url}"))?;
    bar.finish_and_clear();

    let mut hasher = Sha256::new();
    io::copy(&mut File::open(&download)?, &mut hasher)?;
    let actual = format!("{:x}", hasher.finalize());
    ensure!(actual.eq_ignore_ascii_case(expected), "{url} has SHA-256 {actual}, but {expected} is published");

    let program = staging.join(name);
    if file_name.ends_with(".tar.gz") {
        extract(&download, name, &program)?;
    } else {
        fs::rename(download, &program)?;
    }
    fs::set_permissions(&program, Permissions::from_mode(0o755))?;
    Ok(fs::rename(program, home.join(name))?)
}

fn get(url: &str) -> Result<ureq::Body> {
    let wait = Some(Duration::from_secs(30));
    let tls = ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(crate::pki::crypto_provider());
    let mut config =
        ureq::Agent::config_builder().tls_config(tls.build()).timeout_connect(wait).timeout_recv_response(wait);
    if url.starts_with("http://127.0.0.1:") {
        config = config.proxy(None);
    }
    let response = config.build().new_agent().get(url).call();
    Ok(response.with_context(|| format!("cannot download {url}"))?.into_body())
}

/// Reads `sha256sum` output, or a lone digest.
fn find_checksum<'a>(list: &'a str, file_name: &str) -> Option<&'a str> {
    list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next().filter(|digest| digest.len() == 64)?;
        words.next().is_none_or(|name| name.trim_start_matches('*') == file_name).then_some(digest)
    })
}

fn extract(archive: &Path, name: &str, to: &Path) -> Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            io::copy(&mut entry, &mut File::create(to)?)?;
            return Ok(());
        }
    }
    bail!("the archive has no {name}")
}
