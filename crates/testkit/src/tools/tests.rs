//! Downloads are tested against a file server on loopback.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sha2::{Digest, Sha256};

use super::*;

struct Mirror {
    sources: Sources,
    requests: Arc<AtomicUsize>,
    _runtime: tokio::runtime::Runtime,
    _cache: tempfile::TempDir,
}

/// Serves `content` as the program's release, and `checksums` as its published list.
fn mirror(program: Program, content: &[u8], checksums: &str) -> Mirror {
    let release = program.release("1.2.3").unwrap();
    let files = HashMap::from([(release.file, content.to_vec()), (release.checksums, checksums.into())]);
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&requests);
    let router = axum::Router::new().fallback(async move |uri: http::Uri| {
        counter.fetch_add(1, Ordering::Relaxed);
        files.get(&uri.path()[1..]).cloned().ok_or(http::StatusCode::NOT_FOUND)
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let mirror = Some(format!("http://{}", listener.local_addr().unwrap()));
    runtime.spawn(async { axum::serve(listener, router).await });
    let cache = tempfile::tempdir().unwrap();
    let sources = Sources { cache: cache.path().to_owned(), folder: None, conda: None, mirror };
    Mirror { sources, requests, _runtime: runtime, _cache: cache }
}

fn digest(content: &[u8]) -> String {
    format!("{:x}", Sha256::digest(content))
}

#[test]
fn concurrent_fetches_download_a_program_once() {
    let mirror = mirror(Program::Kubectl, b"program", &digest(b"program"));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let path = mirror.sources.fetch(Program::Kubectl, "1.2.3").unwrap();
                assert_eq!(fs::read(&path).unwrap(), b"program");
                assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o755);
            });
        }
    });
    assert_eq!(mirror.requests.load(Ordering::Relaxed), 2, "the checksum and the program");
}

#[test]
fn a_program_is_taken_out_of_its_archive() {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for name in ["etcdctl", "etcd"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        archive.append_data(&mut header, format!("etcd-v1.2.3/{name}"), name.as_bytes()).unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let arch = crate::workspace::architecture().unwrap();
    let list = format!("{}  other.zip\n{}  etcd-v1.2.3-linux-{arch}.tar.gz\n", digest(b""), digest(&archive));
    let path = |mirror: &Mirror| mirror.sources.fetch(Program::Etcd, "1.2.3").unwrap();
    assert_eq!(fs::read(path(&mirror(Program::Etcd, &archive, &list))).unwrap(), b"etcd");
}

#[test]
fn a_download_that_cannot_be_verified_is_not_kept() {
    for (checksums, reason) in [(digest(b"other"), "is published"), ("<html>".to_owned(), "has no SHA-256")] {
        let mirror = mirror(Program::Kubectl, b"program", &checksums);
        let error = format!("{:#}", mirror.sources.fetch(Program::Kubectl, "1.2.3").unwrap_err());
        assert!(error.contains(reason), "{error}");
        assert!(!mirror.sources.cache.join("kubernetes-1.2.3/kubectl").exists());
    }
}

#[test]
fn a_named_folder_comes_first_but_never_stands_in_for_another_version() {
    let mut mirror = mirror(Program::Kubectl, b"program", &digest(b"program"));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kubectl"), "mine").unwrap();
    mirror.sources.folder = Some(folder.path().to_owned());
    let fetch = |version| fs::read(mirror.sources.fetch(Program::Kubectl, version).unwrap()).unwrap();
    assert_eq!(fetch(Program::Kubectl.pinned_version()), b"mine");
    assert_eq!(fetch("1.2.3"), b"program");
}
