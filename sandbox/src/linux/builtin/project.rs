//! A workspace's project folder. It is a mount, so that it is empty at first whatever the image has
//! at its path.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::StatVfsMountFlags;
use rustix::mount::MountFlags;

use super::attached::DetachedMount;
use super::layer::is_in_system_folder;
use super::mounts::{self, PLAIN, READ_ONLY};
use crate::linux::sys;
use crate::step::Step;

/// Where its files are, in the workspace's folder.
const SOURCE: &str = "scratch/project";
/// The most entries of a read-only folder to which a mount point is added. Each becomes a mount.
const MAX_NEIGHBOURS: usize = 512;

/// Makes the folder unless it is there. It goes to `borrowed`, if the workspace runs as that.
pub(super) fn create(borrowed: Option<(u32, u32)>) -> io::Result<()> {
    if Path::new(SOURCE).exists() {
        return Ok(());
    }
    fs::create_dir(SOURCE)?;
    borrowed.map_or(Ok(()), |(uid, gid)| std::os::unix::fs::chown(SOURCE, Some(uid), Some(gid)))
}

/// The folder, on its way to its path in the workspace.
pub(super) struct Project<'a> {
    mount: DetachedMount<'a>,
    path: &'a Path,
}

impl<'a> Project<'a> {
    /// Call it while the workspace's folder is in sight.
    pub fn detach(path: &'a str) -> io::Result<Self> {
        let path = Path::new(path);
        Ok(Self { mount: DetachedMount::new(SOURCE.as_ref(), path, PLAIN)?, path })
    }

    /// Call it after the root has changed.
    pub fn attach(self, borrowed: Option<(u32, u32)>) -> io::Result<()> {
        make_in_system_folder(self.path)
            .step(format_args!("make the project's folder {}", self.path.display()))?;
        self.mount.attach(borrowed, &mut Vec::new())
    }
}

/// Makes `path` if it is missing from a read-only folder of the `host` image. That folder is
/// replaced by one in memory, which shows the same entries and has room for one more.
fn make_in_system_folder(path: &Path) -> io::Result<()> {
    let Some(nearest) = path.ancestors().find(|it| it.exists()).filter(|it| *it != path) else {
        return Ok(());
    };
    let folder = fs::canonicalize(nearest)?;
    let flags = rustix::fs::statvfs(&folder)?.f_flag;
    if !is_in_system_folder(&folder) || !flags.contains(StatVfsMountFlags::RDONLY) {
        return Ok(());
    }
    let entries = fs::read_dir(&folder)?.map(|entry| entry.map(|entry| entry.path()));
    let entries = entries.collect::<io::Result<Vec<PathBuf>>>()?;
    if entries.len() > MAX_NEIGHBOURS {
        return Err(io::Error::other(format!(
            "{} is read-only in the `host` image and has more than {MAX_NEIGHBOURS} entries; move \
             the project, or name an image",
            folder.display()
        )));
    }
    let (mut links, mut others) = (Vec::new(), Vec::new());
    for entry in &entries {
        match fs::read_link(entry) {
            Ok(target) => links.push((target, entry)),
            Err(_) => others.push(DetachedMount::new(entry, entry, READ_ONLY)?),
        }
    }
    mounts::mount("tmpfs", &folder, MountFlags::NODEV, "mode=755,size=4m")?;
    links.into_iter().try_for_each(|(target, link)| symlink(target, link))?;
    others.into_iter().try_for_each(|mount| mount.attach(None, &mut Vec::new()))?;
    fs::create_dir_all(path)?;
    sys::restrict_mounts(&folder, READ_ONLY)
}
