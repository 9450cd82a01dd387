//! Copying this program onto a node. The image has no shell to do it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Replaces the plugin by renaming, so that the runtime never runs half a file and running copies are undisturbed.
pub fn copy_self_into(dir: &Path) -> io::Result<PathBuf> {
    let (partial, target) = (dir.join(".cadastre-cni.partial"), dir.join("cadastre-cni"));
    let copied = write_copy(&partial).and_then(|()| fs::rename(&partial, &target));
    if copied.is_err() {
        let _ = fs::remove_file(&partial);
    }
    copied.map(|()| target)
}

fn write_copy(path: &Path) -> io::Result<()> {
    let mut copy = File::create(path)?;
    io::copy(&mut File::open(std::env::current_exe()?)?, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(0o755))?;
    copy.sync_all()
}
