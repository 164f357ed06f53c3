//! Sums up inotify's events.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;

use protocol::files::TreePath;
use rustix::fs::inotify::{Event, ReadFlags, Reader};
use rustix::io::Errno;

use super::{Change, Changes};

/// The most changed or open paths that are remembered. Beyond it, a full scan is no slower.
const MAX_PATHS: usize = 50_000;
/// The most events that one call reads, so that it ends however fast they come.
const MAX_EVENTS: usize = 1 << 20;

/// A name in the folder with this watch descriptor.
type Name = (i32, Vec<u8>);

#[derive(Default)]
pub struct Events {
    /// By watch descriptor, each with the path at which it was last found.
    folders: BTreeMap<i32, TreePath>,
    /// The same for the files that are watched themselves.
    files: BTreeMap<i32, TreePath>,
    changes: Changes,
    /// How many times each file is open. A mapping keeps its file open. The kernel merges two
    /// equal events in a row, so the count of a file that is not watched itself can be off.
    open: BTreeMap<Name, usize>,
    /// The cookie of the latest rename, and how many times its file is open.
    moving: Option<(u32, usize)>,
    is_lost: bool,
    pub is_exhausted: bool,
}

impl Events {
    pub fn folder_count(&self) -> usize {
        self.folders.len()
    }

    pub fn add_folder(&mut self, id: i32, path: &TreePath) {
        if self.folders.insert(id, path.clone()).as_ref() != Some(path) {
            self.changes.new_folders.push(path.clone());
        }
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    pub fn add_file(&mut self, id: i32, path: &TreePath) {
        self.files.insert(id, path.clone());
    }

    /// Empties the kernel's queue.
    pub fn read(&mut self, inotify: &OwnedFd) {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = Reader::new(inotify, &mut buffer);
        for _ in 0..MAX_EVENTS {
            match reader.next() {
                Ok(event) if !self.is_lost => self.note(&event),
                Ok(_) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return,
                Err(_) => break,
            }
        }
        self.is_lost = true;
    }

    /// `None` if an event has been lost.
    pub fn take(&mut self) -> Option<Changes> {
        if self.is_lost || self.is_exhausted {
            return None;
        }
        let open = self.open.keys().filter_map(|(id, name)| self.folders.get(id)?.join(name).ok());
        Some(Changes { open: open.collect(), ..mem::take(&mut self.changes) })
    }

    fn note(&mut self, event: &Event<'_>) {
        let (id, flags) = (event.wd(), event.events());
        let name = event.file_name().map(CStr::to_bytes);
        let is_read = flags.intersects(ReadFlags::OPEN | ReadFlags::CLOSE_NOWRITE);
        if let Some(name) = name.filter(|_| !flags.contains(ReadFlags::ISDIR)) {
            self.count_opens((id, name.into()), event);
        }
        if let Some(folder) = self.folders.get(&id).filter(|_| !is_read) {
            // The root's inode number may be used again for the folder that replaces it.
            self.is_lost |= folder.is_root() && flags.contains(ReadFlags::IGNORED);
            // A name that is too long changes what can be said of its folder.
            let path = name.and_then(|name| folder.join(name).ok());
            let is_created = flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
            let change = if is_created { Change::Created } else { Change::Altered };
            let noted = self.changes.paths.entry(path.unwrap_or_else(|| folder.clone()));
            noted.and_modify(|earlier| *earlier = change.max(*earlier)).or_insert(change);
        }
        if let Some(file) = self.files.get(&id).filter(|_| !is_read) {
            self.changes.paths.entry(file.clone()).or_insert(Change::Altered);
        }
        if flags.contains(ReadFlags::IGNORED) {
            self.folders.remove(&id);
            self.files.remove(&id);
        }
        self.is_lost |= flags.intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT)
            || self.changes.paths.len() + self.open.len() > MAX_PATHS;
    }

    fn count_opens(&mut self, name: Name, event: &Event<'_>) {
        let (flags, before) = (event.events(), self.open.remove(&name).unwrap_or(0));
        let count = if flags.contains(ReadFlags::OPEN) {
            before + 1
        } else if flags.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::CLOSE_NOWRITE) {
            before.saturating_sub(1)
        } else if flags.contains(ReadFlags::MOVED_FROM) {
            self.moving = Some((event.cookie(), before));
            0
        } else if flags.contains(ReadFlags::MOVED_TO) {
            let moved = self.moving.take().filter(|(cookie, _)| *cookie == event.cookie());
            self.changes.has_moved_in |= moved.is_none();
            moved.map_or(0, |(_, count)| count)
        } else if flags.contains(ReadFlags::DELETE) {
            0
        } else {
            before
        };
        if count > 0 {
            self.open.insert(name, count);
        }
    }
}
