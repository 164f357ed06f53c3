//! Answers the requests of one sync. These calls block.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write as _};
use std::time::{Duration, SystemTime};
use std::{mem, thread};

use cap_fs_ext::DirExt;
use protocol::files::{Entry, TreePath};
use protocol::workspace::merge::wire::{BATCH, Open, Opened, Reply, Request, Scope, Write};
use protocol::workspace::merge::{Item, Stamp, digest};

use super::Site;
use super::memory::Memory;
use super::named::{Stamps, add_stamps};
use super::repositories::Repositories;
use crate::transfer::gate::Gate;
use crate::transfer::{Error, disk};
use crate::workspace::hashes;
use crate::workspace::link::{Link, out_of_turn};
use crate::workspace::scan::{Filter, Scanner, with_folders};
use crate::workspace::tree::{Place, Tree, is_absent};

/// How far the clock that the kernel dates files with may lag behind the real one.
const KERNEL_TICK: Duration = Duration::from_millis(10);
/// How many named paths of earlier commands are remembered.
const MAX_NAMED: usize = 10_000;

struct Session<'a, 'link> {
    link: &'a mut Link<'link>,
    gate: &'a Gate,
    tree: &'a Tree,
    memory: Memory,
    /// The time that the last file was given.
    last_time: Option<SystemTime>,
    refused: Vec<(TreePath, String)>,
    has_changed: bool,
    /// The named paths that no running command had named.
    newly_named: Vec<TreePath>,
}

pub fn run(link: &mut Link<'_>, gate: &Gate, site: &Site, open: &Open) -> Result<(), Error> {
    let tree =
        Tree::open(&site.root).map_err(|cause| Error::unreadable("the project folder", cause))?;
    let mut memory = Memory::load(site);
    let has_view = digest(&memory.view) == open.view;
    if !has_view {
        memory.view.clear();
    }
    link.send(&Reply::Opened(Opened { generation: memory.generation, has_view }));

    let mut session = Session {
        link,
        gate,
        tree: &tree,
        memory,
        last_time: None,
        refused: Vec::new(),
        has_changed: false,
        newly_named: Vec::new(),
    };
    let (mut watched, mut wanted) = (Vec::new(), Vec::new());
    loop {
        match session.link.receive::<Request>()? {
            Request::Open(_) => return Err(out_of_turn()),
            Request::Watch(paths) => watched.extend(paths),
            Request::Unwatch(paths) => {
                for path in paths {
                    session.memory.view.remove(&path);
                }
            }
            Request::List(()) => session.list(open, &watched)?,
            Request::Want(paths) => wanted.extend(paths),
            Request::Fetch(()) => session.send_files(mem::take(&mut wanted))?,
            Request::Set((path, item)) => {
                let result = session.set(&path, item.as_ref());
                session.record(path, result.map(|()| item));
            }
            Request::Write(write) => session.write(write)?,
            Request::Touch((path, is_tied)) => session.touch(&path, is_tied),
            Request::Finish(()) => {
                if open.is_before_command {
                    session.note_start_of_command();
                }
                session.finish(site);
                return Ok(());
            }
        }
    }
}

impl Session<'_, '_> {
    fn list(&mut self, open: &Open, watched: &[TreePath]) -> Result<(), Error> {
        let watched = with_folders(self.memory.view.keys().chain(watched));
        let scope = Scope { named: self.named_outputs(open, &watched), ..open.scope.clone() };
        let scanner = Scanner {
            tree: self.tree,
            local_root: None,
            filter: &Filter::new(&scope)?,
            watched: &watched,
            hashes: &mut self.memory.hashes,
            gate: self.gate,
        };
        let scan = scanner.scan(&scope, None)?;

        let (view, items) = (&self.memory.view, &scan.items);
        let gone = view.keys().filter(|path| !items.contains_key(*path));
        let new = items.iter().filter(|(path, item)| view.get(*path) != Some(*item));
        let new = new.map(|(path, item)| (path.clone(), Some(item.clone())));
        let changes: Vec<_> = gone.map(|path| (path.clone(), None)).chain(new).collect();
        for batch in changes.chunks(BATCH) {
            self.link.send(&Reply::Changed(batch.to_vec()));
        }
        self.has_changed |= !changes.is_empty();
        self.memory.hashes.0.retain(|path, _| items.contains_key(path));
        self.memory.view = scan.items;

        let repositories = Repositories::read(self.tree, scan.dot_gits.iter());
        let changed: Vec<_> =
            repositories.changed_since(&self.memory.repositories).take(BATCH).collect();
        if !changed.is_empty() {
            self.link.send(&Reply::GitChanged(changed));
        }
        self.memory.repositories = repositories;
        self.link.send(&Reply::Listed(scan.ignored));
        Ok(())
    }

    /// The named paths to list even if they are ignored. A build product that a command only reads,
    /// as in `du target`, is not among them: it was there before, and the person does not have it.
    /// Of such a folder, only the files that the command wrote are.
    fn named_outputs(&mut self, open: &Open, watched: &BTreeSet<TreePath>) -> Vec<TreePath> {
        let (tree, before) = (self.tree, &mut self.memory.named);
        let stamp = |path: &TreePath| {
            let metadata = tree.metadata(path).ok()?;
            Some(if metadata.is_dir() { Stamp::default() } else { hashes::stamp(&metadata) })
        };
        if !open.is_before_command {
            let is_output = |path: &&TreePath| {
                watched.contains(*path) || before.get(*path).copied().flatten() != stamp(path)
            };
            let (outputs, others): (Vec<&TreePath>, Vec<&TreePath>) =
                open.scope.named.iter().partition(is_output);
            let mut now = Stamps::new();
            for path in others {
                add_stamps(tree, path, self.gate, &mut now);
            }
            now.retain(|path, stamp| self.memory.in_named.get(path) != Some(&*stamp));
            return outputs.into_iter().cloned().chain(now.into_keys()).collect();
        }
        if !open.is_busy || before.len() > MAX_NAMED {
            before.clear();
            self.memory.in_named.clear();
        }
        for path in &open.scope.named {
            // It may be the output of a command that is still running.
            before.entry(path.clone()).or_insert_with(|| {
                self.newly_named.push(path.clone());
                stamp(path)
            });
        }
        Vec::new()
    }

    fn send_files(&mut self, mut paths: Vec<TreePath>) -> Result<(), Error> {
        let tree = self.tree;
        paths.sort_by_cached_key(|path| {
            tree.metadata(path).and_then(|it| it.modified()).map(|time| time.into_std()).ok()
        });
        for path in paths {
            self.link.send(&Reply::File(path.clone()));
            let sent = self.link.send_file(tree.read(&path).ok())?;
            if let (Some(sent), Some(item)) = (sent, self.memory.view.get_mut(&path)) {
                *item = sent.with_mode(item.mode().unwrap_or_default());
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
        let found = self.memory.hashes.inspect(&place.dir, &place.name, path, self.gate)?;
        match found.map(|found| found.item) {
            Some(item) if !item.is_folder() && self.memory.view.get(path) != Some(&item) => {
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
                let later = self.memory.view.range::<TreePath, _>(path..);
                let mut near =
                    later.take_while(|(other, _)| other.as_bytes().starts_with(path.as_bytes()));
                if near.any(|(other, item)| !item.is_folder() && other.under(path).is_some()) {
                    return Err(changed_meanwhile());
                }
                place.edit(|dir, name| dir.remove_dir_all(name))
            }
            Some(_) => place.edit(|dir, name| dir.remove_file_or_symlink(name)),
        }
    }

    fn record(&mut self, path: TreePath, result: io::Result<Option<Item>>) {
        self.has_changed = true;
        match result {
            Ok(Some(item)) => {
                self.memory.view.insert(path, item);
            }
            Ok(None) => {
                self.memory.view.remove(&path);
            }
            Err(cause) => self.refused.push((path, cause.to_string())),
        }
    }

    /// Remembers how this sync leaves things, so that the next can tell what the command did.
    fn note_start_of_command(&mut self) {
        let Memory { view, in_named, repositories, .. } = &mut self.memory;
        for path in self.newly_named.iter().filter(|path| !view.contains_key(*path)) {
            add_stamps(self.tree, path, self.gate, in_named);
        }
        let sent = view.keys().filter(|path| path.names().last().is_some_and(|it| it == b".git"));
        let dot_gits: BTreeSet<_> = sent.chain(repositories.0.keys()).cloned().collect();
        *repositories = Repositories::read(self.tree, dot_gits.iter());
    }

    fn finish(mut self, site: &Site) {
        let mut generation = self.memory.generation;
        self.memory.generation.count += u64::from(self.has_changed);
        // A full disk must not stop the command that would free some space.
        if self.memory.save(site, self.gate).is_ok() {
            generation = self.memory.generation;
        }
        // Otherwise the first things that a command builds could look older than their sources.
        if let Some(last) = self.last_time {
            thread::sleep(KERNEL_TICK.saturating_sub(last.elapsed().unwrap_or_default()));
        }
        for refusal in self.refused {
            self.link.send(&Reply::Refused(refusal));
        }
        self.link.send(&Reply::Finished(generation));
    }
}

fn changed_meanwhile() -> io::Error {
    io::Error::other("a running command has changed it")
}
