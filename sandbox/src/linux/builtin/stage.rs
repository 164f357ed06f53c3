//! The parts of a root that are the same for all of a slot's jobs: `/dev`, `/sys`, and the layer of
//! pitchin's own files.
//!
//! They are built once, on a tmpfs in the supervisor's mount namespace. Init starts with a copy of
//! that namespace, so it has only to move two mounts into its root.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, UnmountFlags};

use super::devices::{self, Snapshot};
use super::mounts::{READ_ONLY, mount};
use super::{RootSource, layer, sysfs};
use crate::linux::supervisor::Plan;
use crate::linux::{sys, tree};
use crate::step::Step;

/// An empty folder on which an image is mounted.
pub(super) const ROOT: &str = "root";
/// The overlay layer that lies above an image.
pub(super) const LAYER: &str = "layer";
const DEV: &str = "dev";
const SYS: &str = "sys";
/// The file that a job sees as its list of online cores.
const ONLINE: &str = "online";

/// A stage that is mounted.
pub(super) struct Stage {
    top: PathBuf,
    /// `/dev` as it was built. It is the only part that a job can write to.
    devices: Snapshot,
    /// The cores that `/sys` lists.
    cores: Vec<usize>,
}

impl Stage {
    pub fn build(plan: &Plan) -> io::Result<Self> {
        let (top, container) = (PathBuf::from(&plan.stage), &plan.container);
        mount("tmpfs", &top, MountFlags::NODEV, "mode=755,size=16m")
            .and_then(|()| {
                [ROOT, LAYER, DEV, SYS].iter().try_for_each(|it| fs::create_dir(top.join(it)))
            })
            .step("mount a folder in memory")?;
        if matches!(container.base, RootSource::Image { .. }) {
            let files = top.join(LAYER);
            layer::folders(&files)
                .and_then(|()| layer::settings(&files.join("etc"), container))
                .and_then(|()| {
                    container.system_owner().map_or(Ok(()), |it| tree::hand_over(&files, it))
                })
                .step("write the job's /etc")?;
        }
        let devices = devices::build(&top.join(DEV), plan).step("mount /dev")?;
        sysfs::build(&top.join(SYS), &top.join(ONLINE), plan).step("mount /sys")?;
        Ok(Self { top, devices, cores: plan.cores.clone() })
    }

    /// Whether no job has left a trace in it.
    pub fn is_untouched(&self) -> bool {
        Snapshot::of(&self.top.join(DEV)).is_ok_and(|now| now == self.devices)
    }

    /// Replaces it, and so frees all that a job has left in `/dev/shm`.
    pub fn rebuild(&mut self, plan: &Plan) -> io::Result<()> {
        rustix::mount::unmount(&self.top, UnmountFlags::DETACH)?;
        *self = Self::build(plan)?;
        Ok(())
    }

    pub fn unmount_root(&self) -> io::Result<()> {
        Ok(rustix::mount::unmount(self.top.join(ROOT), UnmountFlags::DETACH)?)
    }

    /// Lists the cores of `plan`, also to an init that has built its root already.
    pub fn show_cores(&mut self, plan: &Plan) -> io::Result<()> {
        if self.cores != plan.cores {
            sysfs::show_cores(&self.top.join(SYS), &self.top.join(ONLINE), plan)?;
            self.cores.clone_from(&plan.cores);
        }
        Ok(())
    }

    /// Removes the slot's cgroup, and shows a new one in its place.
    pub fn replace_cgroup(&self, plan: &Plan) -> io::Result<()> {
        sysfs::hide_cgroup(&self.top.join(SYS), plan);
        plan.cgroup.replace(&plan.limits, plan.lent)?;
        sysfs::show_cgroup(&self.top.join(SYS), plan)
    }
}

/// Removes the cgroup and the folder of the slot that `plan` has run in, however far that was built.
pub(in crate::linux) fn remove_slot(plan: &Plan) -> io::Result<()> {
    // Mounts on the cgroup would keep it from being removed, and a persistent sandbox's overlay must
    // have gone before its next run. This fails if there is no stage.
    rustix::mount::unmount(Path::new(&plan.stage), UnmountFlags::DETACH).ok();
    let removed = plan.cgroup.remove();
    plan.slot_folder.iter().map(|folder| tree::remove(folder.as_ref())).fold(removed, Result::and)
}

/// Init's part: moves its copies of `/dev` and `/sys` into `root`.
pub(super) fn move_into(root: &Path, plan: &Plan) -> io::Result<()> {
    for part in [DEV, SYS] {
        rustix::mount::mount_move(Path::new(&plan.stage).join(part), root.join(part))?;
    }
    devices::mount_queues(&root.join(DEV));
    sys::restrict_mounts(&root.join(SYS), READ_ONLY)
}
