//! The user's own copy of another project's program and CRDs. No task fetches or builds these.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::{User, eventually, workspace};

/// What the folder that `variable` names must have.
pub(crate) struct Contents {
    pub variable: &'static str,
    pub project: &'static str,
    /// The program's file name.
    pub program: &'static str,
    /// The name of one CRD among those in `crds/*.yaml`.
    pub crd: &'static str,
}

/// A folder that was found complete.
#[derive(Debug)]
pub(crate) struct Folder {
    pub program: PathBuf,
    crds: Vec<PathBuf>,
}

impl Contents {
    pub fn find(&self) -> Result<Folder> {
        let Self { variable, project, program, .. } = self;
        let wanted = format!("a folder with {project}'s program `{program}`, and its CRDs as `crds/*.yaml`");
        let folder = std::env::var_os(variable).filter(|folder| !folder.is_empty());
        let folder = folder.with_context(|| format!("{variable} is not set: set it to {wanted}"))?;
        self.read(&workspace::root().join(folder)).with_context(|| format!("{variable} must name {wanted}"))
    }

    fn read(&self, folder: &Path) -> Result<Folder> {
        let (program, crd_folder) = (folder.join(self.program), folder.join("crds"));
        let file = program.metadata().with_context(|| format!("cannot read {}", program.display()))?;
        ensure!(file.is_file() && file.permissions().mode() & 0o111 != 0, "{} is not a program", program.display());
        let entries = crd_folder.read_dir().with_context(|| format!("cannot read {}", crd_folder.display()))?;
        let mut crds = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        crds.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
        let texts = crds.iter().map(std::fs::read_to_string).collect::<Result<String, _>>()?;
        ensure!(texts.contains(self.crd), "no file in {} defines {}", crd_folder.display(), self.crd);
        Ok(Folder { program, crds })
    }
}

impl Folder {
    /// Creates the CRDs, and waits until they are served.
    pub async fn install_crds(&self, admin: &User) -> Result<()> {
        let files = || self.crds.iter().map(|file| format!("--filename={}", file.display()));
        admin.kubectl(["create"]).args(files()).ok().await?;
        // kubectl fails on a CRD that has no conditions yet.
        eventually("the kit's CRDs are served", async || {
            admin.kubectl(["wait", "--for=condition=Established"]).args(files()).ok().await.map(drop)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_incomplete_folder_is_refused_for_what_it_lacks() -> Result<()> {
        let contents = Contents { variable: "KIT", project: "It", program: "controller", crd: "pools.example.org" };
        let folder = tempfile::tempdir()?;
        let (controller, crds) = (folder.path().join("controller"), folder.path().join("crds"));
        let problem = || contents.read(folder.path()).unwrap_err().to_string();

        assert_eq!(problem(), format!("cannot read {}", controller.display()));
        fs::write(&controller, "")?;
        assert_eq!(problem(), format!("{} is not a program", controller.display()));
        fs::set_permissions(&controller, PermissionsExt::from_mode(0o755))?;
        assert_eq!(problem(), format!("cannot read {}", crds.display()));
        fs::create_dir(&crds)?;
        fs::write(crds.join("notes.txt"), "pools.example.org")?;
        assert_eq!(problem(), format!("no file in {} defines pools.example.org", crds.display()));
        fs::write(crds.join("pools.yaml"), "name: pools.example.org")?;
        assert_eq!(contents.read(folder.path())?.crds, [crds.join("pools.yaml")]);
        Ok(())
    }
}
