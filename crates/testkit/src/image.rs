//! Writing container images, without a daemon.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// An image of one layer. The same files always give the same archive.
pub struct Image {
    name: String,
    tag: String,
    layer: tar::Builder<Vec<u8>>,
}

impl Image {
    /// Begins an image called `NAME:TAG`.
    pub fn new(name: &str) -> Result<Self> {
        let (_, tag) = name
            .rsplit_once(':')
            .filter(|(repository, tag)| !repository.is_empty() && !tag.is_empty() && !tag.contains('/'))
            .with_context(|| format!("{name:?} is not of the form NAME:TAG"))?;
        Ok(Self { name: name.to_owned(), tag: tag.to_owned(), layer: tar::Builder::new(Vec::new()) })
    }

    /// Copies a file into the image. `path` has no leading slash.
    pub fn file(&mut self, path: &str, source: &Path, mode: u32) -> Result<()> {
        let content = fs::read(source).with_context(|| format!("cannot read {}", source.display()))?;
        append(&mut self.layer, path, &content, mode)
    }

    /// Writes an OCI archive, which `docker load` reads too, and returns the manifest's digest.
    ///
    /// `config` holds the settings for running it, such as `Entrypoint`.
    pub fn write(self, config: &Value, to: &Path) -> Result<String> {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        let file = File::create(to).with_context(|| format!("cannot write {}", to.display()))?;
        let mut archive = tar::Builder::new(file);
        let layer = blob(&mut archive, "application/vnd.oci.image.layer.v1.tar", &self.layer.into_inner()?)?;
        let config = json!({
            "architecture": crate::workspace::architecture()?,
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        });
        let config = blob(&mut archive, "application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]});
        let mut manifest = blob(&mut archive, MANIFEST_TYPE, manifest.to_string().as_bytes())?;
        manifest["annotations"] = json!({
            "io.containerd.image.name": self.name,
            "org.opencontainers.image.ref.name": self.tag,
        });
        let for_docker =
            json!([{"Config": blob_path(&config), "RepoTags": [self.name], "Layers": [blob_path(&layer)]}]);
        for (path, content) in [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
            ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
            ("manifest.json", for_docker),
        ] {
            append(&mut archive, path, content.to_string().as_bytes(), 0o644)?;
        }
        archive.finish()?;
        Ok(manifest["digest"].as_str().unwrap_or_default().to_owned())
    }
}

/// Adds a blob, and returns its descriptor.
fn blob(archive: &mut tar::Builder<File>, media_type: &str, content: &[u8]) -> Result<Value> {
    let digest = format!("sha256:{:x}", Sha256::digest(content));
    let descriptor = json!({"mediaType": media_type, "digest": digest, "size": content.len()});
    append(archive, &blob_path(&descriptor), content, 0o644)?;
    Ok(descriptor)
}

fn blob_path(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}

fn append(archive: &mut tar::Builder<impl Write>, path: &str, content: &[u8], mode: u32) -> Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_size(content.len() as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    Ok(archive.append_data(&mut header, path, content)?)
}
