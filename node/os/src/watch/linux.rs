//! A watch through inotify. These calls block.

use std::ffi::OsStr;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use cap_fs_ext::MetadataExt;
use cap_std::fs::Dir;
use parking_lot::Mutex;
use protocol::files::TreePath;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::Changes;
use super::events::Events;

/// The file systems that only this kernel writes, and only through the files that are watched:
/// ext4, XFS, Btrfs, tmpfs, F2FS, ZFS and bcachefs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1, 0xca45_1a4e];

const MASK: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS)
    .union(WatchFlags::EXCL_UNLINK)
    .union(WatchFlags::ONLYDIR);

/// A new hard link changes the attributes. Openings and closings are reported by the folder too, and
/// the two reports alternate, which keeps the kernel from merging equal ones. The name may be a
/// watched folder by now, whose mask must not shrink.
const FILE_MASK: WatchFlags = WatchFlags::ATTRIB
    .union(WatchFlags::OPEN)
    .union(WatchFlags::CLOSE)
    .union(WatchFlags::DONT_FOLLOW)
    .union(WatchFlags::MASK_ADD);

/// How long events gather in the kernel's queue before the thread empties it again.
const PAUSE: Duration = Duration::from_millis(10);

/// The watched folders of one tree.
pub struct Watch {
    pub(super) shared: Arc<Shared>,
    root: PathBuf,
    identity: (u64, u64),
    max_folders: usize,
    max_files: usize,
    /// Dropping it ends the thread.
    _alive: PipeWriter,
}

pub(super) struct Shared {
    inotify: OwnedFd,
    pub events: Mutex<Events>,
}

impl Watch {
    /// A watch of no folder yet. It fails if changes under `root` could go unreported. Of the user's
    /// limit on watches, it takes at most a quarter for folders and a sixteenth for files.
    pub fn new(root: &Dir, max_folders: usize, max_files: usize) -> io::Result<Self> {
        let path = fs::read_link(handle_path(root))?;
        let kind = rustix::fs::fstatfs(root)?.f_type as u32;
        if !LOCAL_FILE_SYSTEMS.contains(&kind) || holds_mount(&path)? {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let limit = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
        let limit = limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(usize::MAX);
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let shared = Arc::new(Shared { inotify, events: Mutex::default() });
        let ((dropped, alive), reader) = (io::pipe()?, Arc::clone(&shared));
        thread::Builder::new().name("watch".into()).spawn(move || reader.keep_reading(&dropped))?;
        let (identity, max_folders) = (identity(root)?, max_folders.min(limit / 4));
        let max_files = max_files.min(limit / 16);
        Ok(Self { shared, root: path, identity, max_folders, max_files, _alive: alive })
    }

    /// The resolved path of the tree.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Reports changes to the names in `folder` from now on, under `path`. Call it before reading
    /// the folder, and again wherever the folder is found after it has moved.
    pub fn add(&self, folder: &Dir, path: &TreePath) {
        // The thread must not meet an event before the folder has its path.
        let mut events = self.shared.events.lock();
        events.is_exhausted |= events.folder_count() >= self.max_folders;
        if events.is_exhausted {
            return;
        }
        match inotify::add_watch(&self.shared.inotify, handle_path(folder), MASK) {
            Ok(id) => events.add_folder(id, path),
            // It cannot be read either, and a change of its permissions is reported.
            Err(Errno::ACCESS) => {}
            Err(_) => events.is_exhausted = true,
        }
    }

    /// Also reports a new hard link to `name` in the watched `folder`, wherever it is made, unless
    /// the watches for files have run out. Call it before looking at the file.
    pub fn add_file(&self, folder: &Dir, name: &OsStr, path: &TreePath) {
        let mut events = self.shared.events.lock();
        if events.file_count() >= self.max_files {
            return;
        }
        let file = Path::new(&handle_path(folder)).join(name);
        if let Ok(id) = inotify::add_watch(&self.shared.inotify, file, FILE_MASK) {
            events.add_file(id, path);
        }
    }

    /// Whether a folder could not be watched, as for lack of watches.
    pub fn is_exhausted(&self) -> bool {
        self.shared.events.lock().is_exhausted
    }

    /// All changes that were complete before this call. `root` is the tree, opened afresh. `None`
    /// if some may be missing, after which this watch is of no use.
    pub fn drain(&self, root: &Dir) -> Option<Changes> {
        let is_same = identity(root).ok()? == self.identity
            && fs::read_link(handle_path(root)).ok()? == self.root;
        if !is_same || holds_mount(&self.root).ok()? {
            return None;
        }
        let mut events = self.shared.events.lock();
        events.read(&self.shared.inotify);
        events.take()
    }
}

impl Shared {
    /// Keeps the kernel's short queue from overflowing between two drains.
    fn keep_reading(&self, dropped: &PipeReader) {
        loop {
            let mut ready =
                [PollFd::new(&self.inotify, PollFlags::IN), PollFd::new(dropped, PollFlags::IN)];
            let polled = poll(&mut ready, None);
            if polled.is_err_and(|error| error != Errno::INTR) || !ready[1].revents().is_empty() {
                return;
            }
            self.events.lock().read(&self.inotify);
            thread::sleep(PAUSE);
        }
    }
}

/// A path that leads to `folder` itself, whatever is renamed meanwhile.
fn handle_path(folder: &Dir) -> String {
    format!("/proc/self/fd/{}", folder.as_raw_fd())
}

fn identity(folder: &Dir) -> io::Result<(u64, u64)> {
    folder.dir_metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

fn holds_mount(root: &Path) -> io::Result<bool> {
    Ok(lists_mount_under(&fs::read("/proc/self/mountinfo")?, root))
}

pub(super) fn lists_mount_under(mountinfo: &[u8], root: &Path) -> bool {
    let mut prefix = Vec::new();
    for &byte in root.as_os_str().as_bytes().iter().chain(b"/") {
        match byte {
            b' ' | b'\t' | b'\n' | b'\\' => prefix.extend(format!("\\{byte:03o}").bytes()),
            _ => prefix.push(byte),
        }
    }
    let lines = mountinfo.split(|byte| *byte == b'\n');
    let mut points = lines.filter_map(|line| line.split(|byte| *byte == b' ').nth(4));
    root.parent().is_none() || points.any(|point| point.starts_with(&prefix))
}
