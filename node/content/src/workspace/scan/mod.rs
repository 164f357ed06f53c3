//! Lists the files of a project, on either side, and keeps that list up to date. These calls block.
//!
//! On the person's computer, git says which files count. In a workspace the ignore files do, and
//! the watched paths cover what git tracks in spite of them.
//!
//! | Module     | Job                                                             |
//! |------------|-----------------------------------------------------------------|
//! | `due`      | Finds out which paths may have changed, or that any may have    |
//! | `update`   | Looks at those paths again, and corrects the folders above them |
//! | `walk`     | Reads one of them from disk, with all that is under it          |
//! | `judge`    | Decides whether one name is synced, by the rules of `filter`    |
//! | `findings` | What a walk returns, and the index keeps                        |
//! | `ignored`  | Answers questions about what is left out                        |

mod due;
mod filter;
mod findings;
mod ignored;
mod judge;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod update;
mod walk;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use os::watch::Watch;
use protocol::files::TreePath;
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::workspace::merge::wire::Scope;
use protocol::workspace::merge::{Item, MAX_ENTRIES, PathMap};

use self::due::Depth;
pub use self::filter::{Filter, with_folders};
use self::findings::{Nested, Notes, Paths};
use super::repository::{GitInputs, Repository};
use super::tree::Tree;
use crate::transfer::Error;
use crate::transfer::gate::Gate;
use crate::transfer::inputs::git::GitFiles;

/// The files of one side. Each sync calls [`Self::prepare`], and then [`Self::scan`].
pub struct Index {
    pub items: PathMap<Item>,
    notes: Notes,
    /// That of the last scan.
    scope: Scope,
    /// Git's list, if the project is in a work tree on the person's computer.
    git: Option<GitFiles>,
    git_inputs: Option<GitInputs>,
    /// The paths that the next scan looks at.
    due: BTreeMap<TreePath, Depth>,
    watch: Option<Watch>,
    max_watches: usize,
    max_file_watches: usize,
    /// Until then the watch is kept, or a project that is too large for one goes without.
    renew_at: Option<Instant>,
    /// The files that were open for writing before the watch could see that.
    writers: Vec<TreePath>,
    /// The files that the next scan reads whatever their stamps say, since a write through a memory
    /// mapping may leave a stamp as it was.
    unhashed: Vec<TreePath>,
}

/// What one scan works with.
pub struct Scanner<'a> {
    pub tree: &'a Tree,
    /// The project's path, if it is on the person's computer.
    pub local_root: Option<&'a Path>,
    pub scope: &'a Scope,
    pub filter: &'a Filter,
    /// Whether a path is listed even if it is ignored. It holds for the folders around such a path
    /// too. Where its answer may have changed, [`Index::reconsider`] must be told.
    pub is_watched: &'a (dyn Fn(&TreePath) -> bool + Sync),
    pub gate: &'a Gate,
}

impl Default for Index {
    fn default() -> Self {
        Self {
            items: PathMap::default(),
            notes: Notes::default(),
            scope: Scope::default(),
            git: None,
            git_inputs: None,
            due: BTreeMap::new(),
            watch: None,
            max_watches: usize::MAX,
            max_file_watches: usize::MAX,
            renew_at: None,
            writers: Vec::new(),
            unhashed: Vec::new(),
        }
    }
}

impl Index {
    /// Takes note of a change that the sync itself has made.
    pub fn amend(&mut self, path: &TreePath, item: Option<Item>) {
        self.items.set(path, item);
        self.mark(path.clone(), Depth::Whole);
    }

    pub fn is_in_work_tree(&self) -> bool {
        self.git.is_some()
    }

    /// The submodules and nested repositories, on the person's computer.
    pub fn repositories(&self) -> Vec<Repository> {
        let listed = self.notes.nested.values().filter_map(|nested| match nested {
            Nested::Local { inputs, is_listed: true } => Some(inputs.repository().clone()),
            _ => None,
        });
        listed.collect()
    }

    /// Each `.git` that is not in an ignored folder, whether or not it was listed.
    pub fn dot_gits(&self) -> impl Iterator<Item = &TreePath> {
        self.notes.dot_gits.keys()
    }

    /// The items that are ignored, and were listed only because they are watched.
    pub fn only_watched(&self) -> &Paths {
        &self.notes.only_watched
    }

    /// Whether `path` is an ignored file that was listed because it is included or named.
    pub fn is_forced(&self, path: &TreePath) -> bool {
        self.notes.forced.contains_key(path)
    }
}

/// As [`GitFiles::of`]. Its hint does not fit here, since a project cannot do without git's list.
fn list_with_git(folder: &Path) -> Result<Option<GitFiles>, Error> {
    GitFiles::of(folder).map_err(|error| match error {
        Error::Source(Notice { text, .. }) => Error::Source(Notice::new(
            text,
            hint!["check that `git status` works there; after installing git, restart the node"],
        )),
        other => other,
    })
}

pub fn too_many_files() -> Error {
    Error::Source(Notice::new(
        format!("the project holds over {MAX_ENTRIES} files"),
        hint!["add folders to .gitignore, or leave them out with ", Param::Exclude],
    ))
}
