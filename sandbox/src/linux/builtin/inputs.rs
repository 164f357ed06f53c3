//! Makes the inputs that are shared with a store or with other jobs act as the job's own files.
//!
//! Such an input arrives as a hard link to the stored copy, which the job must never reach. Small
//! ones are copied, and so are all on a file system that can clone a file. Otherwise `/work` becomes
//! an overlay, in which each is a stub that borrows its data from the stored copy until the job
//! changes it. A kernel that is too old for such stubs leaves only copying.
//!
//! All paths are relative to the attempt's folder, because an overlay's options cannot hold every
//! character that a home's path can.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};
use std::time::Duration;

use protocol::units::Bytes;
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, XattrFlags};
use rustix::mount::{MountFlags, UnmountFlags};

use super::{RootSource, advice, mounts};
use crate::linux::supervisor::{Plan, ready};
use crate::linux::tree;
use crate::room::free_space;

const WORK: &str = "work";
/// Holds the three below. The job cannot see it, and it does not count against the disk limit.
const SHARED: &str = "shared";
/// The links to the stored copies, each named by its number.
const DATA: &str = "shared/data";
const STUBS: &str = "shared/stubs";
const OVERLAY: &str = "shared/overlay";
/// The copy that is about to replace an input of a persistent sandbox.
const DRAFT: &str = "shared/draft";

/// Copying this much takes a few hundredths of a second, and keeps `/work` a plain folder.
const MAX_COPIED: Bytes = Bytes::mib(64);
/// How much is copied between two looks for an order to stop.
const CHUNK_BYTES: u64 = 64 << 20;
/// The first kernel whose overlays take a data-only layer together with `userxattr`.
const STUBS_SINCE: (u32, u32) = (6, 16);

/// One shared input.
struct Input {
    /// From `/work`.
    path: PathBuf,
    /// Its name in [`DATA`].
    number: usize,
    metadata: Metadata,
}

/// The overlay on `work`, in the supervisor's own mount namespace.
pub(super) struct Overlay(Vec<Input>);

/// Takes the links out of `work`. It fails with `Interrupted` if an order comes on `control`.
pub(super) fn unshare(plan: &Plan, control: BorrowedFd) -> io::Result<Option<Overlay>> {
    let inputs = list()?;
    let Some(first) = inputs.first() else { return Ok(None) };
    fs::create_dir_all(DATA)?;
    for input in &inputs {
        keeping_folder_time(input, |place| fs::rename(place, input.data()))?;
    }
    let (owner, total) = (plan.container.borrowed, inputs.iter().map(Input::size).sum::<Bytes>());
    if total > MAX_COPIED && !can_clone(&first.data())? {
        if can_use_stubs(&plan.container.base) && mount_overlay(&inputs, owner).is_ok() {
            return Ok(Some(Overlay(inputs)));
        }
        check_room(plan, total)?;
    }
    for input in &inputs {
        keeping_folder_time(input, |place| {
            copy(input, &input.data(), place, owner, control).map(drop)
        })?;
    }
    tree::remove(SHARED.as_ref()).map(|()| None)
}

/// The same for a persistent sandbox, which always gets copies. Each replaces its link in one step,
/// so that the next run can go on if this one is cut short.
pub(super) fn make_own(plan: &Plan, control: BorrowedFd) -> io::Result<()> {
    tree::remove(SHARED.as_ref())?;
    let inputs = list()?;
    let Some(first) = inputs.first() else { return Ok(()) };
    fs::create_dir(SHARED)?;
    let total = inputs.iter().map(Input::size).sum::<Bytes>();
    if total > MAX_COPIED && !can_clone(&Path::new(WORK).join(&first.path))? {
        check_room(plan, total)?;
    }
    for input in &inputs {
        keeping_folder_time(input, |place| {
            copy(input, place, DRAFT.as_ref(), plan.container.borrowed, control)?.sync_all()?;
            fs::rename(DRAFT, place)
        })?;
    }
    tree::remove(SHARED.as_ref())
}

fn check_room(plan: &Plan, total: Bytes) -> io::Result<()> {
    if Bytes(free_space(WORK.as_ref())?) - plan.disk_reserve < total {
        let cause = format!("the disk has no room for a copy of {total}");
        return Err(io::Error::new(io::ErrorKind::StorageFull, cause));
    }
    Ok(())
}

fn list() -> io::Result<Vec<Input>> {
    let (mut inputs, work) = (Vec::new(), Path::new(WORK));
    let below = |folder: &PathBuf, name: &OsStr| folder.join(name);
    tree::inspect_labelled(work, PathBuf::new(), below, |_, _, stat, path| {
        if tree::is_shared_file(stat) {
            let metadata = work.join(path).symlink_metadata()?;
            inputs.push(Input { path: path.clone(), number: inputs.len(), metadata });
        }
        Ok(())
    })?;
    Ok(inputs)
}

impl Input {
    fn data(&self) -> PathBuf {
        Path::new(DATA).join(self.number.to_string())
    }

    fn size(&self) -> Bytes {
        Bytes(self.metadata.len())
    }

    /// Gives `file`, which stands for this input, its mode and its time.
    fn stamp(&self, file: &File, owner: Option<(u32, u32)>) -> io::Result<()> {
        fchown(file, owner.map(|it| it.0), owner.map(|it| it.1))?;
        file.set_permissions(self.metadata.permissions())?;
        file.set_modified(self.metadata.modified()?)
    }
}

/// Calls `change` with the input's path, and then sets its folder's time back.
fn keeping_folder_time(
    input: &Input,
    change: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let place = Path::new(WORK).join(&input.path);
    let folder = File::open(place.parent().unwrap_or(&place))?;
    let time = folder.metadata()?.modified()?;
    change(&place)?;
    folder.set_modified(time)
}

/// Whether a copy would share its blocks with the original.
fn can_clone(original: &Path) -> io::Result<bool> {
    Ok(rustix::fs::ioctl_ficlone(tempfile::tempfile_in(SHARED)?, File::open(original)?).is_ok())
}

/// An image with files of its own in `/work` needs `work` as another overlay's upper layer.
fn can_use_stubs(base: &RootSource) -> bool {
    let is_taken = match base {
        RootSource::Image { rootfs } => {
            File::open(rootfs).is_ok_and(|it| mounts::work_of_image(&it).is_some())
        }
        RootSource::Host { .. } => false,
    };
    advice::kernel_is_at_least(STUBS_SINCE) && !is_taken
}

/// The standard library copies with `copy_file_range`, which clones where it can.
fn copy(
    input: &Input,
    source: &Path,
    place: &Path,
    owner: Option<(u32, u32)>,
    control: BorrowedFd,
) -> io::Result<File> {
    let (source, mut copy) = (File::open(source)?, File::create_new(place)?);
    while io::copy(&mut (&source).take(CHUNK_BYTES), &mut copy)? > 0 {
        if !ready([control], Duration::ZERO)[0].is_empty() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    input.stamp(&copy, owner).map(|()| copy)
}

/// It fails on a file system that cannot hold an overlay's upper layer, and leaves no mount then.
fn mount_overlay(inputs: &[Input], owner: Option<(u32, u32)>) -> io::Result<()> {
    fs::create_dir(OVERLAY)?;
    for input in inputs {
        let place = Path::new(STUBS).join(&input.path);
        fs::create_dir_all(place.parent().unwrap_or(&place))?;
        let stub = File::create_new(place)?;
        stub.set_len(input.metadata.len())?;
        for (name, value) in
            [("metacopy", String::new()), ("redirect", format!("/{}", input.number))]
        {
            let name = format!("user.overlay.{name}");
            rustix::fs::fsetxattr(&stub, name, value.as_bytes(), XattrFlags::CREATE)?;
        }
        input.stamp(&stub, owner)?;
    }
    let options = std::ffi::CString::new(format!(
        "lowerdir={STUBS}::{DATA},upperdir={WORK},workdir={OVERLAY},userxattr,volatile"
    ))?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    Ok(rustix::mount::mount("overlay", WORK, "overlay", flags, options.as_c_str())?)
}

impl Overlay {
    /// Leaves in `work` itself what the job saw there when it ended. An input that it did not
    /// change is a link to the stored copy again.
    pub fn flatten(self) -> io::Result<()> {
        let merged = File::open(WORK)?;
        let remaining: Vec<_> =
            self.0.iter().filter(|input| open_beneath(&merged, &input.path).is_ok()).collect();
        rustix::mount::unmount(WORK, UnmountFlags::DETACH)?;
        // An overlay marks a deletion with a device, which a job cannot make otherwise.
        tree::inspect(WORK.as_ref(), |folder, name, stat| {
            if FileType::from_raw_mode(stat.st_mode).is_char_device() {
                rustix::fs::unlinkat(folder, name, AtFlags::empty())?;
            }
            Ok(())
        })?;
        let work = File::open(WORK)?;
        for input in remaining.into_iter().filter(|input| open_beneath(&work, &input.path).is_err())
        {
            let (parent, name) = (input.path.parent(), input.path.file_name().unwrap_or_default());
            let folder = open_beneath(&work, parent.unwrap_or(Path::new("")))?;
            rustix::fs::linkat(CWD, input.data(), folder, name, AtFlags::empty())?;
        }
        tree::remove(SHARED.as_ref())
    }
}

/// Follows none of the links that the job may have left on the way.
fn open_beneath(folder: &File, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    Ok(rustix::fs::openat2(folder, Path::new(".").join(path), flags, Mode::empty(), resolve)?)
}
