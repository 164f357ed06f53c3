//! Decides whether one name in a folder is synced. These calls block.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use cap_std::fs::Dir;
use protocol::files::TreePath;
use protocol::workspace::merge::names;

use super::filter::Rules;
use super::walk::Walk;
use crate::transfer::disk;
use crate::transfer::inputs::git::GitFiles;
use crate::workspace::tree::is_absent;

/// What holds for all that is in one folder.
#[derive(Clone, Default)]
pub struct Context {
    /// `None` outside a work tree.
    pub rules: Option<Rules>,
    /// The top of the nested repository that it is in, with git's list, on the person's computer.
    pub nested: Option<Arc<(TreePath, GitFiles)>>,
    pub flags: Flags,
}

/// What a folder passes on to its contents.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Flags {
    pub is_ignored: bool,
    /// It is included or named, so that ignore rules do not apply.
    pub is_forced: bool,
    /// It is in a workspace's `.git`, where all is listed.
    pub is_metadata: bool,
}

/// A name in a folder.
pub struct Child {
    pub name: OsString,
    pub path: TreePath,
    pub is_folder: bool,
}

/// What became of a path. A folder's contents count as the greatest among them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    #[default]
    Absent,
    Ignored,
    OnlyWatched,
    Synced,
}

pub enum Judgement {
    /// It is one of pitchin's own files, or a `.git` that is not listed.
    Hidden,
    Excluded,
    Judged(Verdict),
}

/// What the rules say of a path, whatever is in it.
#[derive(Clone, Copy, Default)]
pub struct Verdict {
    pub own: Outcome,
    pub flags: Flags,
    /// It is a folder that is looked into.
    pub is_entered: bool,
    /// If it holds a `.git`, it has its own index and rules.
    pub may_be_repository: bool,
    /// It is a file that counts only because it is included or named.
    pub is_forced_file: bool,
    /// It is listed even if all in it is ignored.
    is_wanted: bool,
}

impl Verdict {
    pub fn outcome(&self, contents: Outcome) -> Outcome {
        // As for git, a folder that holds only ignored files is itself ignored.
        let is_hollow = contents == Outcome::Ignored && !self.is_wanted;
        if is_hollow { Outcome::Ignored } else { self.own.max(contents) }
    }

    /// Whether a folder's contents are judged in the same way under both.
    pub fn has_same_effect(&self, other: &Self) -> bool {
        let effect = |it: &Self| (it.flags, it.is_entered, it.may_be_repository);
        effect(self) == effect(other)
    }
}

impl Walk<'_> {
    pub(super) fn judge(&self, dir: &Dir, child: &Child, around: &Context) -> Judgement {
        let (name, path, is_folder) = (child.name.as_encoded_bytes(), &child.path, child.is_folder);
        let (filter, is_watched) = (self.scanner.filter, (self.scanner.is_watched)(path));
        let is_metadata = around.flags.is_metadata || name == b".git";
        if names::is_reserved(name) || (name == b".git" && !is_watched) {
            return Judgement::Hidden;
        }
        if !is_metadata && filter.excludes(path, is_folder) {
            return Judgement::Excluded;
        }

        let git = around.nested.as_deref().map(|(_, files)| files).or(self.git);
        let is_listed = git.map(|git| git.contains(&self.on_disk(path)));
        let is_ignored = around.flags.is_ignored
            || ((is_folder || is_listed != Some(true))
                && around.rules.as_ref().is_some_and(|rules| rules.ignore(path, is_folder)));
        let is_named = filter.names(path);
        let is_forced = around.flags.is_forced
            || filter.includes(path, is_folder)
            || (is_named && (is_ignored || self.holds_only_ignored(dir, child, around)));
        // Git lists no empty folder, and misses a file that an editor is replacing at that moment.
        let counts = match is_listed {
            _ if is_metadata || is_forced || is_named => true,
            Some(is_listed) => is_listed || (!is_ignored && (is_folder || is_watched)),
            None => !is_ignored,
        };
        let own = match (counts, is_watched) {
            (true, _) => Outcome::Synced,
            (false, true) => Outcome::OnlyWatched,
            (false, false) => Outcome::Ignored,
        };
        let watches_dot_git = || path.join(b".git").is_ok_and(|it| (self.scanner.is_watched)(&it));
        Judgement::Judged(Verdict {
            own,
            flags: Flags { is_ignored, is_forced, is_metadata },
            is_entered: is_folder && (own != Outcome::Ignored || filter.reaches_into(path)),
            may_be_repository: is_folder
                && (own == Outcome::Synced || watches_dot_git())
                && !git.is_some_and(|git| git.looks_inside(&self.on_disk(path))),
            is_forced_file: is_ignored && !is_folder && is_listed != Some(true),
            is_wanted: is_watched || is_named || is_forced,
        })
    }

    pub(super) fn on_disk(&self, path: &TreePath) -> PathBuf {
        let (root, within) = (self.scanner.local_root, disk::native(path.as_bytes()).ok());
        root.zip(within).map(|(root, within)| root.join(within)).unwrap_or_default()
    }
}

/// The names in `dir`, which is at `path`.
pub fn children(dir: &Dir, path: &TreePath) -> io::Result<Vec<Child>> {
    let mut children = Vec::new();
    for entry in dir.entries()? {
        let entry = entry?;
        let (name, kind) = (entry.file_name(), entry.file_type()?);
        // Some file systems do not give the kind with the name.
        let is_folder = if kind.is_file() || kind.is_dir() || kind.is_symlink() {
            kind.is_dir()
        } else {
            match dir.symlink_metadata(&name) {
                Err(gone) if is_absent(&gone) => continue,
                metadata => metadata?.is_dir(),
            }
        };
        let path = path
            .join(&disk::portable(&name))
            .map_err(|why| io::Error::new(ErrorKind::InvalidFilename, why))?;
        children.push(Child { name, path, is_folder });
    }
    Ok(children)
}
