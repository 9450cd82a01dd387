//! The user's own copy of MetalLB. No task fetches or builds it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::host::can_make_namespaces;
use crate::tools::on_path;
use crate::workspace;

const VARIABLE: &str = "CADASTRE_METALLB";
const CONTENTS: &str = "MetalLB's program `controller`, and its CRDs as `crds/*.yaml`";

#[derive(Debug)]
pub struct Kit {
    pub(super) controller: PathBuf,
    pub(super) crds: Vec<PathBuf>,
}

impl Kit {
    /// Reads the folder that `CADASTRE_METALLB` names. Fails if it is incomplete, or if this machine cannot run it.
    pub fn find() -> Result<Self> {
        let folder = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty());
        let folder = folder.with_context(|| format!("{VARIABLE} is not set: set it to a folder with {CONTENTS}"))?;
        let kit = Self::read(&workspace::root().join(folder))
            .with_context(|| format!("{VARIABLE} must name a folder with {CONTENTS}"))?;
        for program in ["ip", "nsenter", "setpriv", "unshare"] {
            ensure!(on_path(program).is_some(), "running MetalLB needs {program}: apt-get install iproute2 util-linux");
        }
        ensure!(can_make_namespaces(), "MetalLB runs in a network namespace of its own, and making one needs root");
        Ok(kit)
    }

    fn read(folder: &Path) -> Result<Self> {
        let (controller, crd_folder) = (folder.join("controller"), folder.join("crds"));
        let file = controller.metadata().with_context(|| format!("cannot read {}", controller.display()))?;
        ensure!(file.is_file() && file.permissions().mode() & 0o111 != 0, "{} is not a program", controller.display());
        let entries = crd_folder.read_dir().with_context(|| format!("cannot read {}", crd_folder.display()))?;
        let mut crds = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        crds.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
        let texts = crds.iter().map(std::fs::read_to_string).collect::<Result<String, _>>()?;
        ensure!(
            texts.contains("ipaddresspools.metallb.io"),
            "no file in {} defines IPAddressPool",
            crd_folder.display()
        );
        Ok(Self { controller, crds })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn an_incomplete_folder_is_refused_for_what_it_lacks() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (controller, crds) = (folder.path().join("controller"), folder.path().join("crds"));
        let problem = || Kit::read(folder.path()).unwrap_err().to_string();

        assert_eq!(problem(), format!("cannot read {}", controller.display()));
        fs::write(&controller, "")?;
        assert_eq!(problem(), format!("{} is not a program", controller.display()));
        fs::set_permissions(&controller, PermissionsExt::from_mode(0o755))?;
        assert_eq!(problem(), format!("cannot read {}", crds.display()));
        fs::create_dir(&crds)?;
        fs::write(crds.join("notes.txt"), "ipaddresspools.metallb.io")?;
        assert_eq!(problem(), format!("no file in {} defines IPAddressPool", crds.display()));
        fs::write(crds.join("pools.yaml"), "name: ipaddresspools.metallb.io")?;
        assert_eq!(Kit::read(folder.path())?.crds, [crds.join("pools.yaml")]);
        Ok(())
    }
}
