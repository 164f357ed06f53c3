//! The overlay that makes an image a job's root.
//!
//! The supervisor mounts it on the stage, and init inherits it. All that a job changes in it lands in
//! its upper folder. While that is empty the root is as good as new, and a slot keeps it: the folders
//! of a new overlay cost more than any other part of a short job.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::Dir;
use rustix::mount::MountFlags;

use super::mounts::lifetime;
use super::stage;
use crate::linux::supervisor::Plan;
use crate::step::Step;

/// A root that is mounted.
pub(in crate::linux) struct ImageRoot {
    upper: File,
    /// The upper folder before any job.
    at_first: Option<EmptyFolder>,
}

impl ImageRoot {
    /// Mounts the image at `rootfs` under the current folder's `scratch`.
    pub(super) fn mount(rootfs: &OsStr, plan: &Plan) -> io::Result<Self> {
        overlay(&File::open(rootfs).step("open the image")?, plan)
            .step("mount the image (the home must not be on NFS or an overlay)")?;
        let upper = File::open("scratch/upper")?;
        Ok(Self { at_first: EmptyFolder::of(&upper), upper })
    }

    /// Whether it is still the bare image.
    pub fn is_unchanged(&self) -> bool {
        self.at_first.is_some() && EmptyFolder::of(&self.upper) == self.at_first
    }
}

/// One layer is in memory, so without `xino` files would seem to be on another device than their
/// folders, which misleads `du -x`.
fn overlay(rootfs: &File, plan: &Plan) -> io::Result<()> {
    let (stage, container) = (Path::new(&plan.stage), &plan.container);
    let layer = File::open(stage.join(stage::LAYER))?;
    let options = CString::new(format!(
        "lowerdir=/proc/self/fd/{}:/proc/self/fd/{},upperdir=scratch/upper,workdir=scratch/overlay,userxattr,{},xino=on",
        layer.as_raw_fd(),
        rootfs.as_raw_fd(),
        lifetime(container)
    ))?;
    // `su` and `sudo` need set-user-id programs. The kernel heeds only those of the job's own users.
    let set_id = if container.ids().is_some() { MountFlags::empty() } else { MountFlags::NOSUID };
    let (target, flags) = (stage.join(stage::ROOT), MountFlags::NODEV | set_id);
    Ok(rustix::mount::mount("overlay", target, "overlay", flags, options.as_c_str())?)
}

/// All that can be changed about a folder that has no entries.
#[derive(PartialEq, Eq)]
struct EmptyFolder {
    mode_and_owner: [u32; 3],
    times: [i64; 4],
    /// The length of the list of its extended attributes, where the file system has them.
    attributes: Option<usize>,
}

impl EmptyFolder {
    /// `None` if it has entries, or cannot be read.
    fn of(folder: &File) -> Option<Self> {
        for entry in Dir::read_from(folder).ok()? {
            if ![c".", c".."].contains(&entry.ok()?.file_name()) {
                return None;
            }
        }
        let it = folder.metadata().ok()?;
        Some(Self {
            mode_and_owner: [it.mode(), it.uid(), it.gid()],
            times: [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()],
            attributes: rustix::fs::flistxattr(folder, &mut [0_u8; 0]).ok(),
        })
    }
}
