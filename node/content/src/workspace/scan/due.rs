//! Finds out which paths the next scan must look at. Whenever that is in doubt, it is all of them.
//! These calls block.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use os::watch::{Change, Changes, Watch};
use protocol::files::TreePath;
use protocol::ids::Blake3;
use protocol::workspace::merge::wire::Scope;

use super::filter::{root_of, with_folders};
use super::findings::Nested;
use super::walk::EXCLUDES;
use super::{Index, list_with_git};
use crate::transfer::{Error, disk};
use crate::workspace::repository::{GitInputs, Repository};
use crate::workspace::tree::{Tree, read_text};
use crate::workspace::writers::all_open_for_writing;

/// How long a watch is used. The full scan with which the next one starts finds the few writes that
/// no watch can see.
const WATCH_LIFE: Duration = Duration::from_secs(10 * 60);

/// How much of a path is looked at.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// A folder's contents are read only if the rules for them turn out to have changed.
    Itself,
    Whole,
}

/// The folders in which git's list may be out of date.
type Unlisted = BTreeSet<TreePath>;

impl Index {
    /// Collects the changes since the last scan, and asks git again if its answer may differ.
    /// `local_root` is the project's path, if it is on the person's computer.
    pub fn prepare(&mut self, tree: &Tree, local_root: Option<&Path>) -> Result<(), Error> {
        let mut unlisted = Unlisted::new();
        if let Some(changes) = self.drain(tree) {
            self.take_changes(tree, local_root, changes, &mut unlisted);
            self.check_nested(tree, local_root, &mut unlisted);
        } else {
            self.find_writers();
            self.mark(TreePath::ROOT, Depth::Whole);
            unlisted.insert(TreePath::ROOT);
        }
        self.unhashed.extend_from_slice(&self.writers);
        let Some(root) = local_root else { return Ok(()) };

        let mut is_outdated = false;
        for folder in &unlisted {
            let nested = self.notes.folders.get(folder).and_then(|it| it.context.nested.clone());
            match nested {
                Some(nested) => self.mark(nested.0.clone(), Depth::Whole),
                None => is_outdated = true,
            }
        }
        let around = Repository::around(root);
        is_outdated |= match (&self.git_inputs, &around) {
            (Some(inputs), Some(repository)) => !inputs.is_current(repository),
            (inputs, repository) => inputs.is_some() || repository.is_some(),
        };
        if is_outdated { self.ask_git(root, around.as_ref()) } else { Ok(()) }
    }

    /// Has the next scan judge `paths` again, and the folders around them.
    pub fn reconsider<'a>(&mut self, paths: impl IntoIterator<Item = &'a TreePath>) {
        if self.due.contains_key(&TreePath::ROOT) {
            return;
        }
        for path in with_folders(paths) {
            self.mark(path, Depth::Itself);
        }
    }

    pub(super) fn mark(&mut self, path: TreePath, depth: Depth) {
        let marked = self.due.entry(path).or_insert(depth);
        *marked = depth.max(*marked);
    }

    /// Marks what the step from the last scope to `new` can affect.
    pub(super) fn adopt(&mut self, new: &Scope, local_root: Option<&Path>) -> Result<(), Error> {
        let old = std::mem::replace(&mut self.scope, new.clone());
        if old.ignores != new.ignores || old.exclude != new.exclude {
            self.mark(TreePath::ROOT, Depth::Whole);
        }
        if old.include != new.include {
            let globs = old.include.iter().chain(&new.include);
            let roots: Vec<_> = globs.filter_map(|glob| root_of(glob)).collect();
            self.reconsider(&roots);
            for root in roots {
                self.mark(root, Depth::Whole);
            }
        }
        // What naming a folder means depends on all that is in it, so this is needed every time.
        self.reconsider(old.named.iter().chain(&new.named));
        match local_root {
            // Git was not asked about what happened in an excluded folder.
            Some(root) if old.exclude != new.exclude && !old.exclude.is_empty() => {
                self.ask_git(root, Repository::around(root).as_ref())
            }
            _ => Ok(()),
        }
    }

    /// `None` if there is no watch to trust. The full scan that follows then starts a new one.
    fn drain(&mut self, tree: &Tree) -> Option<Changes> {
        let is_due = self.renew_at.is_none_or(|time| time <= Instant::now());
        let changes = match &self.watch {
            _ if is_due => None,
            Some(watch) => watch.drain(tree.root()),
            // The project has proved too large.
            None => return None,
        };
        if changes.is_none() {
            self.writers.clear();
            self.watch = Watch::new(tree.root(), self.max_watches, self.max_file_watches).ok();
            self.renew_at = self.watch.is_some().then(|| Instant::now() + WATCH_LIFE);
            self.git_inputs.take_if(|_| self.watch.is_some());
        }
        changes
    }

    fn take_changes(
        &mut self,
        tree: &Tree,
        local_root: Option<&Path>,
        changes: Changes,
        unlisted: &mut Unlisted,
    ) {
        let may_have_closed =
            |path: &TreePath| changes.paths.contains_key(path) && self.items.contains_key(path);
        let has_other_writers = changes.has_moved_in
            || !changes.new_folders.is_empty()
            || self.writers.iter().any(may_have_closed);
        if has_other_writers {
            self.find_writers();
        }
        self.unhashed.extend(changes.paths.keys().chain(&changes.open).cloned());
        // Git was asked before their watch began.
        unlisted.extend(changes.new_folders);
        for (path, change) in changes.paths {
            let parts = path.split().filter(|(folder, _)| self.notes.folders.contains_key(folder));
            match parts {
                Some((folder, b".git")) => {
                    unlisted.insert(folder.split().map(|(above, _)| above).unwrap_or_default());
                    self.mark(folder, Depth::Whole);
                }
                Some((folder, b".gitignore")) => {
                    self.check_ignore_file(tree, &folder);
                    unlisted.insert(folder);
                }
                Some((folder, _)) if self.is_new_to_git(local_root, &path, change) => {
                    unlisted.insert(folder);
                }
                None if path.is_root() => {
                    unlisted.insert(TreePath::ROOT);
                }
                _ => {}
            }
            self.mark(path, Depth::Whole);
        }

        let silent = self.notes.linked.keys().chain(self.notes.opaque.keys()).chain(&self.writers);
        let silent: Vec<_> = silent.cloned().chain(changes.open).collect();
        for path in silent {
            if let Some((folder, b".gitignore")) = path.split()
                && self.check_ignore_file(tree, &folder)
            {
                unlisted.insert(folder);
            }
            self.mark(path, Depth::Itself);
        }
    }

    fn find_writers(&mut self) {
        let Some(root) = self.watch.as_ref().map(Watch::root) else { return };
        let Ok(files) = all_open_for_writing(root) else {
            return self.mark(TreePath::ROOT, Depth::Whole);
        };
        let relative = |file: &Path| {
            TreePath::new(disk::portable(file.strip_prefix(root).ok()?.as_os_str())).ok()
        };
        self.writers = files.iter().filter_map(|file| relative(file)).collect();
    }

    /// Whether git could list more after this `change`. A folder may have become readable.
    fn is_new_to_git(&self, local_root: Option<&Path>, path: &TreePath, change: Change) -> bool {
        let (Some(root), Ok(within)) = (local_root, disk::native(path.as_bytes())) else {
            return false;
        };
        let on_disk = root.join(within);
        let Ok(metadata) = on_disk.symlink_metadata() else { return false };
        let folder = path.split().and_then(|(folder, _)| self.notes.folders.get(&folder));
        let nested = folder.and_then(|folder| folder.context.nested.as_deref());
        let git = nested.map(|(_, files)| files).or(self.git.as_ref());
        let was_file = self.items.get(path).is_some_and(|item| !item.is_folder());
        git.is_some_and(|git| {
            metadata.is_dir()
                || (change == Change::Created && !(was_file && git.contains(&on_disk)))
        })
    }

    /// Marks `folder` if its `.gitignore` has another text now, and says whether it has.
    fn check_ignore_file(&mut self, tree: &Tree, folder: &TreePath) -> bool {
        let Some(known) = self.notes.folders.get(folder) else { return false };
        let text = text_in(tree, folder, ".gitignore");
        let has_changed = Blake3::of(text.as_bytes()) != known.ignore_file;
        if has_changed {
            self.mark(folder.clone(), Depth::Whole);
        }
        has_changed
    }

    fn check_nested(&mut self, tree: &Tree, local_root: Option<&Path>, unlisted: &mut Unlisted) {
        let is_current = |top: &TreePath, nested: &Nested| match nested {
            Nested::Remote { excludes } => text_in(tree, top, EXCLUDES) == *excludes,
            Nested::Local { inputs, .. } => {
                let on_disk = local_root.zip(disk::native(top.as_bytes()).ok());
                on_disk.is_some_and(|(root, within)| {
                    inputs.is_current(&Repository::inside(&root.join(within), top.clone()))
                })
            }
        };
        let changed = self.notes.nested.iter().filter(|(top, nested)| !is_current(top, nested));
        let changed: Vec<_> = changed.map(|(top, _)| top.clone()).collect();
        for top in changed {
            // It may have become a repository, or ceased to be one.
            unlisted.extend(top.split().map(|(above, _)| above));
            self.mark(top, Depth::Whole);
        }
    }

    fn ask_git(&mut self, root: &Path, around: Option<&Repository>) -> Result<(), Error> {
        let earlier = self.git_inputs.take();
        let inputs = around.map(|repository| match earlier {
            Some(earlier) => earlier.renew(repository),
            None => GitInputs::read(repository),
        });
        let files = list_with_git(root)?;
        let differences = match (&self.git, &files) {
            (Some(old), Some(new)) => old.differences(new),
            (None, None) => Some(Vec::new()),
            _ => None,
        };
        match differences {
            Some(paths) => self.reconsider(&paths),
            None => self.mark(TreePath::ROOT, Depth::Whole),
        }
        self.git = files;
        self.git_inputs = inputs;
        Ok(())
    }
}

/// As [`read_text`], for the file `name` in `folder`.
fn text_in(tree: &Tree, folder: &TreePath, name: &str) -> String {
    tree.folder(folder).map(|dir| read_text(&dir, name)).unwrap_or_default()
}
