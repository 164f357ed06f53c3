//! The few files that pitchin adds to a job's root, and the list of what the `host` image shows.
//!
//! They are written to a new folder, where nothing from an image or a job can redirect a path. On an
//! image that folder is an overlay layer, so its folders replace any link that the image has at a
//! mount point. On the `host` image it is `scratch/base`, the root itself.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use super::{Container, RootSource};
use crate::linux::tree;
use crate::process::HOSTNAME;

/// The system folders of the `host` image. On most systems all but `usr` are links into it.
const SYSTEM: [&str; 7] = ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"];

/// A longer `/etc/hosts` is a list of sites to block, and would take from the job's memory.
const MAX_HOSTS_BYTES: usize = 1 << 20;

/// This computer's folders that the `host` image shows whole.
pub(in crate::linux) fn host_paths() -> Vec<PathBuf> {
    let system = SYSTEM.iter().map(|name| Path::new("/").join(name));
    system.filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_dir())).collect()
}

/// Whether the `host` image has this computer's own file at `path`.
pub(in crate::linux) fn is_in_system_folder(path: &Path) -> bool {
    SYSTEM.iter().any(|name| path.starts_with(Path::new("/").join(name)))
}

/// The system folders that are links here, and so are links in the `host` image.
pub(in crate::linux) fn host_links() -> Vec<PathBuf> {
    SYSTEM.iter().map(|name| Path::new("/").join(name)).filter(|it| it.is_symlink()).collect()
}

/// Makes the part of `scratch` that is on the disk, for `owner` if there is one. Each entry there
/// costs a job's start more than a mount does, so all that can be is in memory.
pub(super) fn scratch(
    scratch: &Path,
    base: &RootSource,
    owner: Option<(u32, u32)>,
) -> io::Result<()> {
    let make = |folder: &Path| {
        fs::create_dir(folder)?;
        owner.map_or(Ok(()), |(uid, gid)| chown(folder, Some(uid), Some(gid)))
    };
    make(scratch)?;
    if matches!(base, RootSource::Image { .. }) {
        return ["upper", "overlay"].iter().try_for_each(|it| make(&scratch.join(it)));
    }
    let root = scratch.join("base");
    fs::create_dir(&root)?;
    for link in host_links() {
        symlink(fs::read_link(&link)?, root.join(link.file_name().unwrap_or_default()))?;
    }
    folders(&root)?;
    owner.map_or(Ok(()), |owner| tree::hand_over(&root, owner))
}

/// Makes the folders that every root has.
pub(super) fn folders(root: &Path) -> io::Result<()> {
    for folder in ["dev", "etc", "proc", "sys", "tmp", "var", "var/tmp", "work"] {
        fs::create_dir(root.join(folder))?;
        if folder.ends_with("tmp") {
            fs::set_permissions(root.join(folder), Permissions::from_mode(0o1777))?;
        }
    }
    Ok(())
}

/// Writes the job's own files into `etc`.
pub(super) fn settings(etc: &Path, container: &Container) -> io::Result<()> {
    let mut hosts =
        format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOSTNAME}\n").into_bytes();
    let mut resolver = None;
    if container.network {
        hosts.extend(
            fs::read("/etc/hosts")
                .ok()
                .filter(|it| it.len() <= MAX_HOSTS_BYTES)
                .unwrap_or_default(),
        );
        resolver = fs::read("/etc/resolv.conf").ok();
    }
    let process = &container.process;
    let files = [
        ("hosts", Some(hosts)),
        ("hostname", Some(format!("{HOSTNAME}\n").into())),
        ("resolv.conf", resolver),
        ("passwd", process.passwd.clone().map(Into::into)),
        ("group", process.group.clone().map(Into::into)),
    ];
    for (name, text) in files {
        text.map(|text| fs::write(etc.join(name), text)).transpose()?;
    }
    symlink("../proc/self/mounts", etc.join("mtab"))
}
