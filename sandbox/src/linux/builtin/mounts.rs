//! Builds a job's file system inside its own mount namespace, and makes that the root.
//!
//! All is done from inside the attempt's folder, by short relative paths: the options of an
//! overlay cannot hold every character that a home's path can.

use std::ffi::{CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, UnmountFlags};

use super::attached::DetachedMount;
use super::project::Project;
use super::{Container, RootSource, gpus, layer, stage};
use crate::linux::supervisor::Plan;
use crate::linux::{sys, tree};
use crate::step::Step;

/// The root of a job on the `host` image.
const ROOT: &str = "scratch/base";
/// The kernel's own folder for the overlay on `/work`, where there is one. It serves only once.
pub(super) const WORK_OVERLAY: &str = "scratch/overlay-work";

/// No set-user-id programs and no devices.
pub(super) const PLAIN: u64 = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
pub(super) const READ_ONLY: u64 = PLAIN | libc::MOUNT_ATTR_RDONLY;

/// Leaves this process in `/work`, with none of the host's mounts in reach. Returns the places of the
/// writable mounts, with no link in them. A root that `is_ahead` of its job has an empty `/work`.
pub(super) fn enter_root(plan: &Plan, is_ahead: bool) -> io::Result<Vec<PathBuf>> {
    let root = match &plan.container.base {
        RootSource::Host { hidden, etc } => {
            host(hidden.iter().map(Path::new)).step("mount the host image")?;
            host_etc(etc.as_deref(), &plan.container).step("mount /etc")?;
            if !is_ahead {
                bind("work", &inside("work"), PLAIN).step("mount /work")?;
            }
            PathBuf::from(ROOT)
        }
        RootSource::Image { rootfs } => {
            let root = Path::new(&plan.stage).join(stage::ROOT);
            if !is_ahead {
                let rootfs = File::open(rootfs).step("open the image")?;
                work(&rootfs, &root.join("work"), &plan.container).step("mount /work")?;
            }
            root
        }
    };
    stage::move_into(&root, plan).step("mount /dev and /sys")?;
    processes(&root.join("proc")).step("mount /proc")?;
    let driver = gpus::detach(&plan.container).collect::<io::Result<Vec<_>>>()?;
    let folders = plan.container.attached.iter().map(DetachedMount::of_folder);
    let folders = folders.collect::<io::Result<Vec<_>>>()?;
    let project = plan.container.mode.project.as_deref().map(Project::detach).transpose()?;

    // The old root ends up stacked on the new one, from where it can be detached.
    std::env::set_current_dir(root)?;
    rustix::process::pivot_root(".", ".").step("change the root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).step("detach the host's root")?;
    let (borrowed, mut writable) = (plan.container.borrowed, Vec::new());
    driver.into_iter().try_for_each(|mount| mount.attach(borrowed, &mut writable))?;
    gpus::link(&plan.container.gpus)?;
    project.map(|project| project.attach(borrowed)).transpose()?;
    folders.into_iter().try_for_each(|mount| mount.attach(borrowed, &mut writable))?;
    std::env::set_current_dir("/work")?;
    Ok(writable)
}

/// Where `path` of a job on the `host` image is while its root is being built.
fn inside(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    Path::new(ROOT).join(path.strip_prefix("/").unwrap_or(path))
}

fn host<'a>(hidden: impl Iterator<Item = &'a Path>) -> io::Result<()> {
    bind(ROOT, Path::new(ROOT), PLAIN)?;
    let shown = layer::host_paths();
    for path in &shown {
        show(path, &inside(path))?;
    }
    for folder in hidden {
        let within = |shown: &PathBuf| folder.starts_with(shown) && folder != shown;
        // It is gone already if it lies in another hidden folder.
        if shown.iter().any(within) && inside(folder).is_dir() {
            mount("tmpfs", &inside(folder), MountFlags::RDONLY, "")?;
        }
    }
    Ok(())
}

/// Lays the job's own settings over the `copy` of this computer's. What it changes stays in memory.
fn host_etc(copy: Option<&OsStr>, container: &Container) -> io::Result<()> {
    let (etc, own) = (inside("etc"), inside("etc/upper"));
    mount("tmpfs", &etc, MountFlags::NODEV, "mode=755,size=16m")?;
    fs::create_dir(&own).and_then(|()| fs::create_dir(etc.join("overlay")))?;
    layer::settings(&own, container)?;
    container.system_owner().map_or(Ok(()), |owner| tree::hand_over(&etc, owner))?;
    if let Some(copy) = copy {
        let lower = File::open(copy)?;
        let options = format!(
            "lowerdir=/proc/self/fd/{},upperdir={ROOT}/etc/upper,workdir={ROOT}/etc/overlay,userxattr,xino=on",
            lower.as_raw_fd()
        );
        if mount("overlay", &etc, MountFlags::NODEV, &options).is_ok() {
            return Ok(());
        }
        // A kernel that has no overlays runs no image, but it can still run this one.
        for entry in fs::read_dir(copy)?.flatten().filter(|it| !own.join(it.file_name()).exists()) {
            match entry.path().read_link() {
                Ok(target) => symlink(target, own.join(entry.file_name()))?,
                Err(_) => show(&entry.path(), &own.join(entry.file_name()))?,
            }
        }
    }
    bind(own, &etc, PLAIN)
}

/// The option of an overlay that says how long its upper layer lasts. Without `volatile`, unmounting
/// flushes the whole disk; with it, the layer cannot be mounted again. An index would tie the layer
/// to the very folders that first lay below it.
pub(super) fn lifetime(container: &Container) -> &'static str {
    if container.mode.persistent && !container.mode.volatile { "index=off" } else { "volatile" }
}

/// The image's own `/work`, if there is anything in it.
pub(super) fn work_of_image(rootfs: &File) -> Option<OwnedFd> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = rustix::fs::openat(rootfs, "work", flags, Mode::empty()).ok()?;
    fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()?.next().map(|_| folder)
}

/// Mounts the job's folder at `/work`. If the image has files there, they lie under it.
fn work(rootfs: &File, target: &Path, container: &Container) -> io::Result<()> {
    let Some(lower) = work_of_image(rootfs) else { return bind("work", target, PLAIN) };
    let lower = format!("/proc/self/fd/{}", lower.as_raw_fd());
    fs::create_dir_all(WORK_OVERLAY)?;
    let lifetime = lifetime(container);
    let options =
        format!("lowerdir={lower},upperdir=work,workdir={WORK_OVERLAY},userxattr,{lifetime}");
    mount("overlay", target, MountFlags::NODEV, &options)
}

fn processes(proc: &Path) -> io::Result<()> {
    mount("proc", proc, MountFlags::NODEV | MountFlags::NOEXEC, "")?;
    bind(proc.join("sys"), &proc.join("sys"), READ_ONLY)?;
    // It lists the keys of the host's user.
    match rustix::mount::mount_bind("/dev/null", proc.join("keys")) {
        Err(rustix::io::Errno::NOENT) => Ok(()),
        masked => Ok(masked?),
    }
}

/// Shows the host's file or folder `source` at the new path `target`, read-only.
pub(super) fn show(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        File::create(target)?;
    }
    bind(source, target, READ_ONLY)
}

/// A remount would leave the mounts under `source` as they were; `mount_setattr` reaches them all.
pub(super) fn bind(source: impl AsRef<Path>, target: &Path, attributes: u64) -> io::Result<()> {
    rustix::mount::mount_bind_recursive(source.as_ref(), target)?;
    sys::restrict_mounts(target, attributes)
}

pub(super) fn mount(kind: &str, target: &Path, flags: MountFlags, options: &str) -> io::Result<()> {
    let options = CString::new(options)?;
    Ok(rustix::mount::mount(kind, target, kind, flags | MountFlags::NOSUID, options.as_c_str())?)
}
