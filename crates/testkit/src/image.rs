//! Writing container images, without a daemon. The real nodes need this for their own image, and `cargo xtask image`
//! uses it for the release.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use oci_spec::image::{
    ANNOTATION_REF_NAME, Config, Descriptor, Digest, ImageConfigurationBuilder, ImageIndexBuilder,
    ImageManifestBuilder, MediaType, OciLayoutBuilder, Os, RootFsBuilder, SCHEMA_VERSION,
};
use serde::Serialize;
use serde_json::json;
use sha2::{Digest as _, Sha256};

/// The annotation from which containerd takes an imported image's full name.
const CONTAINERD_NAME: &str = "io.containerd.image.name";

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
    pub fn write(self, config: Config, to: &Path) -> Result<String> {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        let file = File::create(to).with_context(|| format!("cannot write {}", to.display()))?;
        let mut archive = tar::Builder::new(file);
        let layer = blob(&mut archive, MediaType::ImageLayer, &self.layer.into_inner()?)?;

        let config = ImageConfigurationBuilder::default()
            .architecture(crate::workspace::architecture()?)
            .os(Os::Linux)
            .config(config)
            .rootfs(RootFsBuilder::default().diff_ids([layer.digest().to_string()]).build()?);
        let config = blob(&mut archive, MediaType::ImageConfig, &sorted_json(&config.build()?)?)?;
        // Docker's own list of an archive's images is no part of the OCI specification.
        let for_docker =
            json!([{"Config": blob_path(&config), "RepoTags": [self.name], "Layers": [blob_path(&layer)]}]);

        let manifest = ImageManifestBuilder::default()
            .schema_version(SCHEMA_VERSION)
            .media_type(MediaType::ImageManifest)
            .config(config)
            .layers([layer]);
        let mut manifest = blob(&mut archive, MediaType::ImageManifest, &sorted_json(&manifest.build()?)?)?;
        manifest.set_annotations(Some(
            [(CONTAINERD_NAME.into(), self.name), (ANNOTATION_REF_NAME.into(), self.tag)].into(),
        ));
        let digest = manifest.digest().to_string();

        let layout = OciLayoutBuilder::default().image_layout_version("1.0.0").build()?;
        let index = ImageIndexBuilder::default().schema_version(SCHEMA_VERSION).manifests([manifest]).build()?;
        append(&mut archive, "oci-layout", &sorted_json(&layout)?, 0o644)?;
        append(&mut archive, "index.json", &sorted_json(&index)?, 0o644)?;
        append(&mut archive, "manifest.json", &sorted_json(&for_docker)?, 0o644)?;
        archive.finish()?;
        Ok(digest)
    }
}

/// oci-spec keeps labels and annotations in hash maps, whose order would change the digests from run to run.
fn sorted_json(document: &impl Serialize) -> Result<Vec<u8>> {
    let mut value = serde_json::to_value(document)?;
    value.sort_all_objects();
    Ok(serde_json::to_vec(&value)?)
}

/// Adds a blob, and returns its descriptor.
fn blob(archive: &mut tar::Builder<File>, media_type: MediaType, content: &[u8]) -> Result<Descriptor> {
    let digest: Digest = format!("sha256:{:x}", Sha256::digest(content)).parse()?;
    let descriptor = Descriptor::new(media_type, content.len() as u64, digest);
    append(archive, &blob_path(&descriptor), content, 0o644)?;
    Ok(descriptor)
}

fn blob_path(descriptor: &Descriptor) -> String {
    format!("blobs/{}/{}", descriptor.digest().algorithm(), descriptor.digest().digest())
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

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use oci_spec::image::{ConfigBuilder, ImageConfiguration, ImageIndex, ImageManifest};

    use super::*;

    #[test]
    fn an_archive_is_reproducible_and_leads_from_its_index_to_its_files() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let path = |name: &str| dir.path().join(name);
        fs::write(path("program"), "content")?;
        for name in ["first.tar", "second.tar"] {
            let labels: HashMap<_, _> = ('a'..='z').map(|key| (key.to_string(), String::new())).collect();
            let mut image = Image::new("localhost/example:1")?;
            image.file("program", &path("program"), 0o755)?;
            image.write(ConfigBuilder::default().user("7").labels(labels).build()?, &path(name))?;
        }
        assert_eq!(fs::read(path("first.tar"))?, fs::read(path("second.tar"))?);

        tar::Archive::new(File::open(path("first.tar"))?).unpack(dir.path())?;
        let index = ImageIndex::from_file(path("index.json"))?;
        let manifest = ImageManifest::from_file(path(&blob_path(&index.manifests()[0])))?;
        let config = ImageConfiguration::from_file(path(&blob_path(manifest.config())))?;
        assert_eq!(config.config().as_ref().unwrap().user().as_deref(), Some("7"));
        let layer = fs::read(path(&blob_path(&manifest.layers()[0])))?;
        assert_eq!(*config.rootfs().diff_ids(), [format!("sha256:{:x}", Sha256::digest(&layer))]);
        tar::Archive::new(&layer[..]).unpack(path("root"))?;
        assert_eq!(fs::read_to_string(path("root/program"))?, "content");
        Ok(())
    }
}
