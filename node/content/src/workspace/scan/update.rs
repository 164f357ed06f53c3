//! Brings the index up to date with the paths that are due. These calls block.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::{iter, mem};

use cap_fs_ext::MetadataExt;
use cap_std::fs::{Dir, Metadata};
use protocol::files::TreePath;
use protocol::workspace::merge::{Item, MAX_ENTRIES, git, inside};

use super::due::Depth;
use super::findings::Findings;
use super::judge::{Child, Judgement, Outcome};
use super::walk::Walk;
use super::{Index, Scanner, too_many_files, with_folders};
use crate::transfer::{Error, disk};
use crate::workspace::hashes::Hashes;
use crate::workspace::tree::{is_absent, native};

/// Up to this many paths are looked at one by one. So are more, up to a quarter of the project.
const FEW_PATHS: usize = 1000;

/// How the look at one path ended.
enum Visit {
    /// What is under it may still be due.
    Shallow,
    Deep,
    /// Only a full scan can be trusted.
    Unclear,
}

impl Index {
    /// Gives the same result as a scan of every file.
    pub fn scan(&mut self, scanner: &Scanner<'_>, hashes: &mut Hashes) -> Result<(), Error> {
        self.adopt(scanner.scope, scanner.local_root)?;
        for path in mem::take(&mut self.unhashed) {
            hashes.0.set(&path, None);
        }
        let due = mem::take(&mut self.due);
        let scanned = self.scan_due(&due, scanner, hashes);
        if scanned.is_err() {
            self.mark(TreePath::ROOT, Depth::Whole);
        }
        // The user's other programs need watches too.
        self.watch.take_if(|watch| watch.is_exhausted());
        scanned
    }

    fn scan_due(
        &mut self,
        due: &BTreeMap<TreePath, Depth>,
        scanner: &Scanner<'_>,
        hashes: &mut Hashes,
    ) -> Result<(), Error> {
        let is_much =
            due.contains_key(&TreePath::ROOT) || due.len() > FEW_PATHS.max(self.items.len() / 4);
        if is_much || !self.visit_each(due, scanner, hashes)? {
            let mut found = Findings::default();
            Walk::new(scanner, self.git.as_ref(), hashes, self.watch.as_ref()).root(&mut found)?;
            self.replace(&TreePath::ROOT, found, scanner, hashes);
        }
        if self.items.len() > MAX_ENTRIES { Err(too_many_files()) } else { Ok(()) }
    }

    /// Returns false if a full scan is needed after all.
    fn visit_each(
        &mut self,
        due: &BTreeMap<TreePath, Depth>,
        scanner: &Scanner<'_>,
        hashes: &mut Hashes,
    ) -> Result<bool, Error> {
        let mut walked = BTreeSet::new();
        // Rules pass downwards, and outcomes upwards.
        for (path, depth) in due {
            let parent = |path: &TreePath| path.split().map(|(folder, _)| folder);
            if iter::successors(parent(path), parent).any(|above| walked.contains(&above)) {
                continue;
            }
            match self.visit(path, *depth, scanner, hashes)? {
                Visit::Shallow => {}
                Visit::Deep => {
                    walked.insert(path.clone());
                }
                Visit::Unclear => return Ok(false),
            }
        }
        for folder in with_folders(due.keys()).iter().rev() {
            self.sum_up(folder);
        }
        Ok(true)
    }

    fn visit(
        &mut self,
        path: &TreePath,
        depth: Depth,
        scanner: &Scanner<'_>,
        hashes: &mut Hashes,
    ) -> Result<Visit, Error> {
        let Some(around) = path.split().and_then(|(folder, _)| self.notes.folders.get(&folder))
        else {
            return Ok(Visit::Shallow);
        };
        let Ok(place) = scanner.tree.locate(path) else { return Ok(Visit::Unclear) };
        let mut found = Findings::default();
        match place.dir.symlink_metadata(&place.name) {
            // A word of a command line may be too long for a name.
            Err(none) if is_absent(&none) || none.kind() == ErrorKind::InvalidFilename => {}
            Ok(metadata) if !has_other_spelling(&place.dir, &place.name, &metadata) => {
                let is_folder = metadata.is_dir();
                let child = Child { name: place.name, path: path.clone(), is_folder };
                let walk = Walk::new(scanner, self.git.as_ref(), hashes, self.watch.as_ref());
                if let Some(known) = self.notes.folders.get(path).filter(|_| depth == Depth::Itself)
                    && let Judgement::Judged(new) = walk.judge(&place.dir, &child, &around.context)
                    && new.has_same_effect(&known.verdict)
                {
                    self.notes.folders.entry(path.clone()).and_modify(|it| it.verdict = new);
                    return Ok(Visit::Shallow);
                }
                walk.child(&place.dir, &child, &around.context, &mut found)?;
            }
            _ => return Ok(Visit::Unclear),
        }
        // The other name of a new hard link is not reported. Build tools link their products often,
        // and among themselves, so those are let pass.
        let has_new_link = found.notes.linked.keys().any(|path| {
            !self.notes.linked.contains_key(path) && !found.notes.forced.contains_key(path)
        });
        self.replace(path, found, scanner, hashes);
        Ok(if has_new_link { Visit::Unclear } else { Visit::Deep })
    }

    fn replace(
        &mut self,
        top: &TreePath,
        found: Findings,
        scanner: &Scanner<'_>,
        hashes: &mut Hashes,
    ) {
        self.items.replace(top, found.items.into_iter().collect());
        self.notes.replace(top, found.notes);
        for (path, hash) in found.hashes {
            hashes.0.set(&path, Some(hash));
        }
        // On the person's computer, git's metadata is listed apart.
        let is_local = scanner.local_root.is_some();
        hashes.prune(top, &|path| {
            self.items.contains_key(path) || (is_local && git::is_metadata(path))
        });
    }

    /// Works out again what becomes of the folder at `path`, from what is known of its contents.
    fn sum_up(&mut self, path: &TreePath) {
        let notes = &mut self.notes;
        let Some(folder) = notes.folders.get(path) else { return };
        let is_synced = |(path, _): (&TreePath, &Item)| !notes.only_watched.contains_key(path);
        let contents = if inside(&self.items, path).any(is_synced) {
            Outcome::Synced
        } else if inside(&self.items, path).next().is_some() {
            Outcome::OnlyWatched
        } else if inside(&notes.ignored, path).chain(inside(&notes.excluded, path)).next().is_some()
        {
            Outcome::Ignored
        } else {
            Outcome::Absent
        };
        let (outcome, item) =
            (folder.verdict.outcome(contents), Item::Folder { mode: folder.mode });
        self.items.set(path, (outcome != Outcome::Ignored).then_some(item));
        for (paths, kind) in [
            (&mut notes.ignored, Outcome::Ignored),
            (&mut notes.only_watched, Outcome::OnlyWatched),
        ] {
            if outcome == kind {
                paths.insert(path.clone(), ());
            } else {
                paths.remove(path);
            }
        }
    }
}

/// Whether the file system ignores case here. Only a folder's listing then shows the true spelling.
fn has_other_spelling(dir: &Dir, name: &OsStr, metadata: &Metadata) -> bool {
    let name = disk::portable(name);
    let others = [name.to_ascii_lowercase(), name.to_ascii_uppercase()];
    others.iter().find(|other| **other != name).is_some_and(|other| {
        let found = native(other).and_then(|other| dir.symlink_metadata(other));
        found.is_ok_and(|found| found.ino() == metadata.ino())
    })
}
