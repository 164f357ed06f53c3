//! Changes the person's files without ever losing an edit. These calls block.
//!
//! A file is never overwritten. It is renamed aside, checked once more, and deleted only when its
//! successor is in place.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::iter;

use cap_fs_ext::DirExt;
use protocol::files::{STAGING_PREFIX, TreePath};
use protocol::workspace::merge::names::conflict_names;
use protocol::workspace::merge::{Intent, Item, MergeState};

use crate::transfer::gate::Gate;
use crate::transfer::{Error, disk};
use crate::workspace::hashes::{self, Found, Hashes};
use crate::workspace::tree::{Draft, Place, Tree, is_absent, native};

pub struct Installer<'a> {
    pub tree: &'a Tree,
    pub hashes: &'a mut Hashes,
    pub gate: &'a Gate,
}

/// The workspace's version of a path.
#[derive(Clone, Copy)]
pub struct Incoming<'a> {
    pub item: &'a Item,
    /// A file's contents, unless they are here already.
    pub draft: Option<&'a Draft<'a>>,
}

pub enum Installed {
    /// With what is there now, in the permissions that this file system gave it.
    Done(Option<Item>),
    /// Something else than expected is there, and stays.
    Changed,
}

impl Installer<'_> {
    /// Replaces `expected` at `path` with `new`.
    pub fn install(
        &mut self,
        path: &TreePath,
        expected: Option<&Item>,
        new: Option<Incoming<'_>>,
    ) -> io::Result<Installed> {
        let place = match new {
            Some(_) => self.gate.create(|| self.tree.make_way(path)),
            None => self.tree.locate(path),
        };
        let place = match place {
            Err(error) if is_absent(&error) && new.is_none() => return Ok(Installed::Done(None)),
            Err(error) if is_absent(&error) => return Ok(Installed::Changed),
            place => place?,
        };
        let found = self.hashes.inspect(&place.dir, &place.name, path, self.gate)?;
        let is_expected = found.as_ref().map(|found| &found.item) == expected;
        let changed = self.gate.create(|| match (&found, new) {
            (None, None) => Ok(true),
            (Some(found), Some(new)) if found.item.has_same_content(new.item) => {
                if is_expected {
                    self.set_mode(&place, new.item);
                }
                Ok(true)
            }
            _ if !is_expected => Ok(false),
            (Some(found), _) if !found.item.is_folder() => self.replace(&place, path, found, new),
            (folder, _) => {
                if folder.is_some() {
                    place.edit(|dir, name| dir.remove_dir(name))?;
                }
                new.map_or(Ok(()), |new| self.create(&place, new)).map(|()| true)
            }
        });
        match changed {
            Ok(true) => {}
            Ok(false) => return Ok(Installed::Changed),
            Err(error) if is_occupied(&error) => return Ok(Installed::Changed),
            Err(error) => return Err(error),
        }
        // The content is not read again: an edit from now on must show as a change.
        let mode = place.dir.symlink_metadata(&place.name).map(|it| hashes::mode(&it));
        Ok(Installed::Done(new.map(|new| new.item.with_mode(mode.unwrap_or_default()))))
    }

    /// Saves `new` as a conflict file of `path`, and returns where. If a file is in the way of the
    /// folders around `path`, those become a conflict folder of that file.
    pub fn save_beside(&mut self, path: &TreePath, new: Incoming<'_>) -> io::Result<TreePath> {
        let taken = match self.gate.create(|| self.tree.make_way(path)) {
            Err(error) if is_absent(&error) => self.tree.frontier(path)?,
            made => made.map(|_| path.clone())?,
        };
        let (folder, name) = taken.split().ok_or(ErrorKind::InvalidFilename)?;
        let rest = path.under(&taken).unwrap_or_default();
        for name in conflict_names(name) {
            let mut names = iter::once(name.as_slice()).chain(rest.names());
            let beside = names.try_fold(folder.clone(), |at, name| at.join(name));
            let beside = beside.map_err(io::Error::other)?;
            let place = match self.gate.create(|| self.tree.make_way(&beside)) {
                Err(error) if is_absent(&error) => continue,
                place => place?,
            };
            match self.hashes.inspect(&place.dir, &place.name, &beside, self.gate)? {
                None => return self.gate.create(|| self.create(&place, new)).map(|()| beside),
                Some(found) if found.item.has_same_content(new.item) => return Ok(beside),
                Some(_) => {}
            }
        }
        Err(too_many_conflicts())
    }

    /// Replaces or deletes the file or link `old`, unless it has been written since it was found.
    fn replace(
        &self,
        place: &Place,
        path: &TreePath,
        old: &Found,
        new: Option<Incoming<'_>>,
    ) -> io::Result<bool> {
        let aside = aside_name(path);
        place.edit(|dir, name| disk::move_new(dir, name, dir, &aside))?;
        let replaced = self.is_still(old, place, &aside, path).and_then(|is_unchanged| match new {
            Some(new) if is_unchanged => self.create(place, new).map(|()| true),
            _ => Ok(is_unchanged),
        });
        if matches!(replaced, Ok(true)) {
            place.edit(|dir, _| dir.remove_file_or_symlink(&aside))?;
        } else {
            put_back(place, &aside)?;
        }
        replaced
    }

    fn is_still(
        &self,
        old: &Found,
        place: &Place,
        aside: &OsStr,
        path: &TreePath,
    ) -> io::Result<bool> {
        if old.is_settled {
            return Ok(hashes::stamp(&place.dir.symlink_metadata(aside)?).is_same_file(&old.stamp));
        }
        let found = Hashes::default().inspect(&place.dir, aside, path, self.gate)?;
        Ok(found.is_some_and(|found| found.item == old.item))
    }

    /// Fails if `place` is taken.
    fn create(&self, place: &Place, new: Incoming<'_>) -> io::Result<()> {
        match (new.item, new.draft) {
            (Item::File { .. }, Some(draft)) => draft.move_to(place),
            (Item::Link(target), _) => place.create_link(target),
            (Item::Folder { .. }, _) => {
                place.edit(|dir, name| dir.create_dir(name))?;
                // It was made with all that the umask allows.
                let allowed = hashes::mode(&place.dir.symlink_metadata(&place.name)?);
                let mode = new.item.mode().unwrap_or_default() & allowed;
                self.set_mode(place, &new.item.with_mode(mode));
                Ok(())
            }
            _ => Err(io::Error::other("its contents were not fetched")),
        }
    }

    /// The person can always read the result. A file system that keeps no permissions may refuse.
    fn set_mode(&self, place: &Place, item: &Item) {
        if let Some(mode) = item.mode() {
            self.tree.set_mode(place, mode | if item.is_folder() { 0o500 } else { 0o400 }).ok();
        }
    }
}

/// Deals with the files that a killed sync left set aside.
pub fn restore_set_aside(tree: &Tree, state: &MergeState, gate: &Gate) -> Result<(), Error> {
    for (path, intent) in state.journal.iter() {
        let Intent::Pull { from, .. } = intent else { continue };
        let Ok(place) = tree.locate(path) else { continue };
        let aside = aside_name(path);
        let restore = || -> io::Result<()> {
            let Some(found) = Hashes::default().inspect(&place.dir, &aside, path, gate)? else {
                return Ok(());
            };
            let has_successor = place.dir.symlink_metadata(&place.name).is_ok();
            if has_successor && from.as_ref() == Some(&found.item) {
                gate.create(|| place.edit(|dir, _| dir.remove_file_or_symlink(&aside)))
            } else {
                gate.create(|| put_back(&place, &aside))
            }
        };
        restore().map_err(|cause| Error::unwritable(path, cause))?;
    }
    Ok(())
}

/// The name that `path` has while it is being replaced.
fn aside_name(path: &TreePath) -> OsString {
    let hash = blake3::hash(path.as_bytes()).to_hex();
    format!("{STAGING_PREFIX}old-{}", &hash[..32]).into()
}

/// Gives a file that was set aside its name back, or that of a conflict file if it has been taken.
fn put_back(place: &Place, aside: &OsStr) -> io::Result<()> {
    let own = disk::portable(&place.name);
    for name in iter::once(own.clone()).chain(conflict_names(&own)) {
        match place.edit(|dir, _| disk::move_new(dir, aside, dir, native(&name)?)) {
            Err(error) if is_occupied(&error) => {}
            moved => return moved,
        }
    }
    Err(too_many_conflicts())
}

fn is_occupied(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty)
}

fn too_many_conflicts() -> io::Error {
    io::Error::other("it has too many conflict files")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The texts of `a` and of its conflict file, after a sync was killed while it replaced "old".
    fn recovered(aside: &str, in_place: Option<&str>) -> [Option<String>; 2] {
        let scratch = tempfile::tempdir().unwrap();
        let (root, path) = (scratch.path(), TreePath::new("a").unwrap());
        fs::write(root.join(aside_name(&path)), aside).unwrap();
        if let Some(text) = in_place {
            fs::write(root.join("a"), text).unwrap();
        }
        let mode =
            hashes::mode(&Tree::open(root).unwrap().root().metadata(aside_name(&path)).unwrap());
        let from = Some(Item::File { size: 3, hash: blake3::hash(b"old").into(), mode });
        let mut state = MergeState::default();
        state.journal.set(&path, Some(Intent::Pull { from, to: None, stamp: None }));

        restore_set_aside(&Tree::open(root).unwrap(), &state, &Gate::default()).unwrap();
        assert!(!root.join(aside_name(&path)).exists());
        ["a", "a.pitchin-conflict"].map(|name| fs::read_to_string(root.join(name)).ok())
    }

    #[test]
    fn a_file_that_was_set_aside_is_deleted_only_if_it_was_replaced_and_not_edited() {
        let texts = |texts: [Option<&str>; 2]| texts.map(|text| text.map(String::from));
        assert_eq!(recovered("old", None), texts([Some("old"), None]));
        assert_eq!(recovered("old", Some("new")), texts([Some("new"), None]));
        assert_eq!(recovered("edited", Some("new")), texts([Some("new"), Some("edited")]));
    }
}
