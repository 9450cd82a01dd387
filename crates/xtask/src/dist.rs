//! The plugin's release archives and their krew manifest.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, ensure};
use cadastre_testkit::workspace;
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{VERSION, cargo};

/// A script rather than a link, since krew unpacks no links.
const COMPLETER: &str = "#!/bin/sh\nexec kubectl-ipam __complete \"$@\"\n";

/// As krew names them. The release workflow packs the archives that are not for Linux.
const PLATFORMS: [(&str, &str); 5] =
    [("linux", "amd64"), ("linux", "arm64"), ("darwin", "amd64"), ("darwin", "arm64"), ("windows", "amd64")];

#[derive(Default, clap::Args)]
pub struct Args {
    /// The URL under which the archives will be published. Without it, the manifest is good only
    /// for `kubectl krew install --manifest FILE --archive FILE`
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// The project's page, for the manifest
    #[arg(long, value_name = "URL")]
    pub homepage: Option<String>,
    /// Build nothing: describe the archives that are in dist/ already
    #[arg(long)]
    pub manifest_only: bool,
    /// Use the dev profile, which builds sooner and runs slower
    #[arg(long)]
    pub dev: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let dist = workspace::root().join("dist");
    fs::create_dir_all(&dist)?;
    if !args.manifest_only {
        ensure!(cfg!(target_os = "linux"), "release archives are built on Linux only");
        let archive = dist.join(archive_name("linux", workspace::architecture()?));
        write_archive(&cargo::build_static(&["kubectl-ipam"], args.dev)?.join("kubectl-ipam"), &archive)?;
        println!("Wrote {}", archive.display());
    }
    let path = dist.join("ipam.yaml");
    fs::write(&path, serde_saphyr::to_string(&manifest(&dist, args)?)?)?;
    println!("Wrote {}", path.display());
    Ok(())
}

fn archive_name(os: &str, architecture: &str) -> String {
    format!("kubectl-ipam-{VERSION}-{os}-{architecture}.tar.gz")
}

fn write_archive(plugin: &Path, to: &Path) -> Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(File::create(to)?, Compression::default()));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.append_path_with_name(plugin, "kubectl-ipam")?;
    let mut script = tar::Header::new_gnu();
    script.set_mode(0o755);
    script.set_size(COMPLETER.len() as u64);
    archive.append_data(&mut script, "kubectl_complete-ipam", COMPLETER.as_bytes())?;
    archive.append_path_with_name(workspace::root().join("LICENSE"), "LICENSE")?;
    archive.into_inner()?.finish()?;
    Ok(())
}

fn manifest(dist: &Path, args: &Args) -> Result<Value> {
    let mut platforms = Vec::new();
    for (os, architecture) in PLATFORMS {
        let name = archive_name(os, architecture);
        if !dist.join(&name).exists() {
            continue;
        }
        platforms.push(json!({
            "selector": {"matchLabels": {"os": os, "arch": architecture}},
            "sha256": format!("{:x}", Sha256::digest(fs::read(dist.join(&name))?)),
            "uri": match &args.base_url {
                Some(base) => format!("{}/{name}", base.trim_end_matches('/')),
                None => name,
            },
            "bin": if os == "windows" { "kubectl-ipam.exe" } else { "kubectl-ipam" },
        }));
    }
    ensure!(!platforms.is_empty(), "{} has no archive of version {VERSION}", dist.display());
    let mut spec = json!({
        "version": format!("v{VERSION}"),
        "shortDescription": "Inspect and edit Cadastre's address pools",
        "description": "Shows who holds each node block, ClusterIP and floating pod IP, edits pools and audits a cluster's addresses.",
        "caveats": "For completion, link kubectl_complete-ipam on your PATH to kubectl-ipam.",
        "platforms": platforms,
    });
    if let Some(homepage) = &args.homepage {
        spec["homepage"] = homepage.as_str().into();
    }
    Ok(json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "ipam"},
        "spec": spec,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manifest_has_each_platform_that_the_workflow_packs() -> Result<()> {
        let workflow = fs::read_to_string(workspace::root().join(".github/workflows/release.yml"))?;
        let workflow: Value = serde_saphyr::from_str(&workflow)?;
        let dist = tempfile::tempdir()?;
        for job in workflow["jobs"]["plugin"]["strategy"]["matrix"]["include"].as_array().unwrap() {
            fs::write(
                dist.path().join(format!("kubectl-ipam-{VERSION}-{}.tar.gz", job["platform"].as_str().unwrap())),
                "",
            )?;
        }
        let manifest =
            manifest(dist.path(), &Args { base_url: None, homepage: None, manifest_only: true, dev: false })?;
        let platforms = manifest["spec"]["platforms"].as_array().unwrap().iter();
        let found: Value = platforms.map(|it| json!([it["selector"]["matchLabels"]["os"], it["bin"]])).collect();
        assert_eq!(
            found,
            json!([["darwin", "kubectl-ipam"], ["darwin", "kubectl-ipam"], ["windows", "kubectl-ipam.exe"]])
        );
        Ok(())
    }

    #[test]
    fn the_manifest_points_at_the_archive_and_its_program() -> Result<()> {
        let dist = tempfile::tempdir()?;
        let (plugin, archive) = (dist.path().join("plugin"), dist.path().join(archive_name("linux", "arm64")));
        fs::write(&plugin, "#!/bin/sh\necho \"$@\"\n")?;
        fs::set_permissions(&plugin, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        write_archive(&plugin, &archive)?;
        let base_url = Some("https://example.org/v1/".to_owned());
        let manifest = manifest(dist.path(), &Args { base_url, homepage: None, manifest_only: true, dev: false })?;

        let [platform] = &manifest["spec"]["platforms"].as_array().unwrap()[..] else { panic!("{manifest}") };
        assert_eq!(platform["uri"], format!("https://example.org/v1/kubectl-ipam-{VERSION}-linux-arm64.tar.gz"));
        assert_eq!(platform["sha256"], format!("{:x}", Sha256::digest(fs::read(&archive)?)));
        let unpacked = dist.path().join("unpacked");
        tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?)).unpack(&unpacked)?;
        assert_eq!(fs::read_to_string(unpacked.join(platform["bin"].as_str().unwrap()))?, "#!/bin/sh\necho \"$@\"\n");
        let completed = std::process::Command::new(unpacked.join("kubectl_complete-ipam"))
            .arg("wh")
            .env("PATH", &unpacked)
            .output()?;
        assert_eq!(completed.stdout, b"__complete wh\n");
        assert!(fs::read_to_string(unpacked.join("LICENSE"))?.contains("Apache License"));
        Ok(())
    }
}
