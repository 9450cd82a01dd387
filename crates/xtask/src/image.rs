//! The container image. The Containerfile describes the same one.

use std::path::PathBuf;

use anyhow::Result;
use cadastre_testkit::{Image, workspace};
use oci_spec::image::{ANNOTATION_LICENSES, ANNOTATION_TITLE, ConfigBuilder};

use crate::{VERSION, cargo};

const PROGRAMS: [&str; 3] = ["ipam-webhook", "cadastre-cni", "cadastre-netbox"];

#[derive(clap::Args, Default)]
pub struct Args {
    /// The image's name [default: localhost/cadastre:VERSION]
    #[arg(long, value_name = "NAME:TAG")]
    pub tag: Option<String>,
    /// Where to write the archive [default: dist/cadastre-image-ARCH.tar]
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Use the dev profile, which builds sooner and runs slower
    #[arg(long)]
    pub dev: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let tag = args.tag.clone().unwrap_or_else(|| format!("localhost/cadastre:{VERSION}"));
    let mut image = Image::new(&tag)?;
    let default = workspace::root().join(format!("dist/cadastre-image-{}.tar", workspace::architecture()?));
    let output = args.output.as_ref().unwrap_or(&default);
    let built = cargo::build_static(&PROGRAMS, args.dev)?;
    for program in PROGRAMS {
        image.file(program, &built.join(program), 0o755)?;
    }
    image.file("LICENSE", &workspace::root().join("LICENSE"), 0o644)?;
    let labels = [(ANNOTATION_TITLE, "Cadastre"), (ANNOTATION_LICENSES, env!("CARGO_PKG_LICENSE"))];
    let config = ConfigBuilder::default()
        .user("65532:65532")
        .entrypoint(["/ipam-webhook".to_owned()])
        .labels(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let digest = image.write(config.build()?, output)?;
    println!("Wrote {tag} ({digest}) to {}", output.display());
    Ok(())
}
