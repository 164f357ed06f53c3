//! Answers the requests of one sync. These calls block.

use std::io::{self, ErrorKind, Write as _};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, thread};

use cap_fs_ext::DirExt;
use os::clock::{self, KERNEL_TICK};
use protocol::files::{Entry, TreePath};
use protocol::workspace::merge::wire::{
    Listed, MAX_UNASKED_BYTES, Open, Opened, Reply, Request, Write,
};
use protocol::workspace::merge::{Item, within};

use super::Site;
use super::list::{Asked, small_files};
use super::memory::Memory;
use crate::transfer::gate::Gate;
use crate::transfer::{Error, disk};
use crate::workspace::link::{Link, out_of_turn};
use crate::workspace::tree::{Place, Tree, is_absent};

/// The most that an offer may take in memory: its contents, and room for its paths.
const MAX_OFFER_BYTES: usize = 4 * MAX_UNASKED_BYTES as usize;

pub struct Session<'a, 'link> {
    pub link: &'a mut Link<'link>,
    pub gate: &'a Gate,
    pub tree: &'a Tree,
    pub memory: &'a mut Memory,
    pub open: &'a Open,
    pub is_report: bool,
    pub asked: Asked,
    has_opened: bool,
    /// The time that the last file was given.
    last_time: Option<SystemTime>,
    refused: Vec<(TreePath, String)>,
}

/// With `is_report`, nothing is read from `link`.
pub fn run(
    link: &mut Link<'_>,
    gate: &Gate,
    site: &Site,
    memory: &mut Memory,
    open: &Open,
    is_report: bool,
) -> Result<(), Error> {
    let tree =
        Tree::open(&site.root).map_err(|cause| Error::unreadable("the project folder", cause))?;
    let mut session = Session {
        link,
        gate,
        tree: &tree,
        memory,
        open,
        is_report,
        asked: Asked::default(),
        has_opened: false,
        last_time: None,
        refused: Vec::new(),
    };
    if is_report {
        session.send_opened();
        return session.send_listing(false);
    }
    let mut wanted = Vec::new();
    loop {
        match session.link.receive::<Request>()? {
            Request::Open(_) | Request::Report(_) => return Err(out_of_turn()),
            Request::Watch(paths) => session.asked.watch(&paths),
            Request::Unwatch(paths) => session.asked.unwatch(paths),
            Request::List(has_offer) => session.answer_list(has_offer)?,
            Request::Want(paths) => wanted.extend(paths),
            Request::Fetch(()) => session.send_files(mem::take(&mut wanted), false)?,
            Request::Set((path, item)) => {
                let result = session.set(&path, item.as_ref());
                session.record(path, result.map(|()| item));
            }
            Request::Write(write) => session.write(write)?,
            Request::Touch((path, is_tied)) => session.touch(&path, is_tied),
            Request::Finish(()) => {
                session.note_start_of_command();
                session.finish();
                return Ok(());
            }
        }
    }
}

impl Session<'_, '_> {
    fn answer_list(&mut self, has_offer: bool) -> Result<(), Error> {
        // The other end reads nothing until it has sent all of its offer.
        let has_offer = has_offer && self.link.hold_until(&Request::Finish(()), MAX_OFFER_BYTES)?;
        if !self.has_opened {
            self.send_opened();
            if self.memory.stored.view.digest() != self.open.view {
                self.memory.stored.view.clear();
                self.link.drop_held();
                return Ok(());
            }
        }
        self.send_listing(has_offer)
    }

    fn send_opened(&mut self) {
        let stored = &self.memory.stored;
        let opened = Opened { generation: stored.generation, view: stored.view.digest() };
        self.link.send(&Reply::Opened(opened));
        self.has_opened = true;
    }

    fn send_listing(&mut self, has_offer: bool) -> Result<(), Error> {
        let changes = self.list()?;
        let accepts_offer = has_offer
            && changes.is_empty()
            && self.memory.stored.generation.continues(self.open.generation);
        if !accepts_offer {
            self.link.drop_held();
        }
        let ignored = self.memory.index.ignored();
        self.link.send(&Reply::Listed(Listed { ignored, accepts_offer }));
        if !self.open.is_before_command {
            self.send_files(small_files(changes), true)?;
            self.finish();
        }
        Ok(())
    }

    /// A file that is sent unasked is left out if it has grown since it was listed.
    fn send_files(&mut self, mut paths: Vec<TreePath>, is_unasked: bool) -> Result<(), Error> {
        let (tree, view) = (self.tree, &mut self.memory.stored.view);
        paths.sort_by_cached_key(|path| {
            tree.metadata(path).and_then(|it| it.modified()).map(|time| time.into_std()).ok()
        });
        for path in paths {
            let listed = view.get(&path).cloned();
            let size = listed.as_ref().map_or(0, Item::size);
            let file = tree.read(&path).ok().filter(|file| !is_unasked || file.limit() <= size);
            self.link.send(&Reply::File(path.clone()));
            if let (Some(sent), Some(listed)) = (self.link.send_file(file)?, listed) {
                view.set(&path, Some(sent.with_mode(listed.mode().unwrap_or_default())));
            }
        }
        Ok(())
    }

    fn set(&mut self, path: &TreePath, item: Option<&Item>) -> io::Result<()> {
        let Some(item) = item else { return self.remove(path) };
        let (place, old) = self.verify(path)?;
        self.gate.create(|| {
            if !old.as_ref().is_some_and(|old| old.has_same_content(item)) {
                if matches!(item, Item::File { .. } | Item::Opaque(_)) {
                    return Err(changed_meanwhile());
                }
                self.clear(&place, path, old.as_ref())?;
                match item {
                    Item::Link(target) => place.create_link(target)?,
                    _ => place.edit(|dir, name| dir.create_dir(name))?,
                }
            }
            item.mode().map_or(Ok(()), |mode| self.tree.set_mode(&place, mode))
        })
    }

    fn remove(&mut self, path: &TreePath) -> io::Result<()> {
        if self.tree.metadata(path).is_err_and(|error| is_absent(&error)) {
            return Ok(());
        }
        let (place, old) = self.verify(path)?;
        self.gate.create(|| match old {
            // A folder stays for the sake of the ignored files in it.
            Some(Item::Folder { .. }) => disk::ignore_error(
                place.edit(|dir, name| dir.remove_dir(name)),
                ErrorKind::DirectoryNotEmpty,
            ),
            _ => self.clear(&place, path, old.as_ref()),
        })
    }

    fn write(&mut self, Write { path, mode, is_tied }: Write) -> Result<(), Error> {
        let (tree, mode) = (self.tree, mode & Entry::MODE_BITS);
        let mut draft = tree.draft(&path, 0o600, self.gate);
        let contents = self.link.receive_file(|bytes| match &mut draft {
            Ok((_, file)) => file.write_all(bytes).map_err(|why| Error::unwritable(&path, why)),
            Err(_) => Ok(()),
        })?;
        let time = self.next_time(is_tied);
        let Some(contents) = contents else { return Ok(()) };

        let written = draft.and_then(|(draft, file)| {
            disk::set_file_mode(&file, mode)?;
            file.set_modified(time)?;
            let (place, old) = self.verify(&path)?;
            self.gate.create(|| {
                self.clear(&place, &path, old.as_ref().filter(|old| old.is_folder()))?;
                draft.move_over(&place)
            })
        });
        self.record(path, written.map(|()| Some(contents.with_mode(mode))));
        Ok(())
    }

    fn touch(&mut self, path: &TreePath, is_tied: bool) {
        let time = self.next_time(is_tied);
        // A running command may have removed it.
        self.tree.read(path).and_then(|file| file.get_ref().set_modified(time)).ok();
    }

    fn next_time(&mut self, is_tied: bool) -> SystemTime {
        let time = self.last_time.filter(|_| is_tied).unwrap_or_else(|| self.memory.tick());
        self.last_time = Some(time);
        time
    }

    /// The place of `path` and what is there. It fails if a command has changed that since.
    fn verify(&mut self, path: &TreePath) -> io::Result<(Place, Option<Item>)> {
        let place = self.gate.create(|| self.tree.make_way(path))?;
        let found = self.memory.stored.hashes.inspect(&place.dir, &place.name, path, self.gate)?;
        match found.map(|found| found.item) {
            Some(item) if !item.is_folder() && self.memory.stored.view.get(path) != Some(&item) => {
                Err(changed_meanwhile())
            }
            item => Ok((place, item)),
        }
    }

    /// Deletes `old` from `place`. A folder goes with its ignored files, but not with synced ones.
    fn clear(&self, place: &Place, path: &TreePath, old: Option<&Item>) -> io::Result<()> {
        match old {
            None => Ok(()),
            Some(Item::Folder { .. }) => {
                if within(&self.memory.stored.view, path).any(|(_, item)| !item.is_folder()) {
                    return Err(changed_meanwhile());
                }
                place.edit(|dir, name| dir.remove_dir_all(name))
            }
            Some(_) => place.edit(|dir, name| dir.remove_file_or_symlink(name)),
        }
    }

    fn record(&mut self, path: TreePath, result: io::Result<Option<Item>>) {
        match result {
            Ok(item) => self.memory.stored.view.set(&path, item),
            Err(cause) => self.refused.push((path, cause.to_string())),
        }
    }

    fn finish(&mut self) {
        // A full disk must not stop the command that would free some space.
        self.memory.save(self.gate).ok();
        // Otherwise the first things that a command builds could look older than their sources.
        let began = Instant::now();
        while self.last_time.is_some_and(|last| clock::for_files() <= last)
            && began.elapsed() < KERNEL_TICK
        {
            thread::sleep(Duration::from_micros(250));
        }
        for refusal in mem::take(&mut self.refused) {
            self.link.send(&Reply::Refused(refusal));
        }
        self.link.send(&Reply::Finished(self.memory.stored.generation));
    }
}

fn changed_meanwhile() -> io::Error {
    io::Error::other("a running command has changed it")
}
