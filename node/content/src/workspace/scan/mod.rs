//! Lists the files of a project, on either side. These calls block.
//!
//! On the person's computer, git says which files count. In a workspace the ignore files do, and
//! the watched paths cover what git tracks in spite of them.

mod filter;
mod ignored;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cap_std::fs::Dir;
use protocol::files::TreePath;
use protocol::hint;
use protocol::hint::{Notice, Param};
use protocol::workspace::merge::wire::{MAX_IGNORED, Scope};
use protocol::workspace::merge::{Item, Listing, MAX_ENTRIES, Obstacle, names};

use self::filter::Rules;
pub use self::filter::{Filter, with_folders};
pub use self::ignored::IgnoreRules;
use super::hashes::{self, Hashes};
use super::repository::Repository;
use super::tree::{Draft, Tree, is_absent, read_text};
use crate::transfer::gate::Gate;
use crate::transfer::inputs::git::GitFiles;
use crate::transfer::{Error, disk};

/// What a [`Scanner`] found.
#[derive(Default)]
pub struct Scan {
    pub items: Listing,
    /// Those of the items that are ignored, and were listed only because they are watched.
    pub only_watched: BTreeSet<TreePath>,
    /// The files that are ignored, and were listed because they are included or named.
    pub forced: BTreeSet<TreePath>,
    /// The topmost paths that were left out as ignored.
    pub ignored: Vec<TreePath>,
    /// The submodules and nested repositories, on the person's computer.
    pub repositories: Vec<Repository>,
    /// Each `.git` that is not in an ignored folder, whether or not it was listed.
    pub dot_gits: Vec<TreePath>,
    /// Filled only on the person's computer.
    pub rules: IgnoreRules,
    pub withheld: Withheld,
}

/// The folders in which a rule has left something out.
#[derive(Default)]
pub struct Withheld {
    /// Those in a work tree, whatever the kind of rule.
    pub ignored: BTreeSet<TreePath>,
    pub excluded: BTreeSet<TreePath>,
}

pub struct Scanner<'a> {
    pub tree: &'a Tree,
    /// The project's path, if it is on the person's computer.
    pub local_root: Option<&'a Path>,
    pub filter: &'a Filter,
    /// The paths that are listed even if they are ignored, with the folders around them.
    pub watched: &'a BTreeSet<TreePath>,
    pub hashes: &'a mut Hashes,
    pub gate: &'a Gate,
}

/// What holds for all that is in one folder.
#[derive(Clone, Default)]
struct Context {
    /// `None` outside a work tree.
    rules: Option<Rules>,
    git: Option<Rc<GitFiles>>,
    is_ignored: bool,
    /// It is included or named, so that ignore rules do not apply.
    is_forced: bool,
    /// It is in a workspace's `.git`, where all is listed.
    is_metadata: bool,
}

/// A name in a folder.
struct Child {
    name: OsString,
    path: TreePath,
    is_folder: bool,
}

/// What became of a path. A folder's contents count as the greatest among them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Absent,
    Ignored,
    OnlyWatched,
    Synced,
}

impl Scanner<'_> {
    /// `git` is git's own list for the project, where there is one.
    pub fn scan(mut self, scope: &Scope, git: Option<GitFiles>) -> Result<Scan, Error> {
        let rules = scope.ignores.as_deref().map(Rules::outer);
        let context = Context { rules, git: git.map(Rc::new), ..Context::default() };
        let (tree, mut scan) = (self.tree, Scan::default());
        let children = children(tree.root(), &TreePath::ROOT)
            .map_err(|cause| Error::unreadable("the project folder", cause))?;
        self.contents(tree.root(), &TreePath::ROOT, children, context, &mut scan)?;
        Ok(scan)
    }

    fn contents(
        &mut self,
        dir: &Dir,
        path: &TreePath,
        children: Vec<Child>,
        mut context: Context,
        scan: &mut Scan,
    ) -> Result<Outcome, Error> {
        if children.iter().any(|child| child.name == ".gitignore") && !context.is_ignored {
            let text = read_text(dir, ".gitignore");
            context.rules = context.rules.map(|rules| rules.with(path, &text));
        }
        let mut outcome = Outcome::Absent;
        for child in children {
            self.gate.step().map_err(Error::Link)?;
            let own = self.child(dir, child, &context, scan)?;
            if matches!(own, Outcome::Ignored | Outcome::OnlyWatched) && context.rules.is_some() {
                scan.withheld.ignored.insert(path.clone());
            }
            outcome = outcome.max(own);
            if scan.items.len() > MAX_ENTRIES {
                return Err(too_many_files());
            }
        }
        if self.local_root.is_some() {
            scan.rules.0.insert(path.clone(), context);
        }
        Ok(outcome)
    }

    fn child(
        &mut self,
        dir: &Dir,
        child: Child,
        around: &Context,
        scan: &mut Scan,
    ) -> Result<Outcome, Error> {
        let (name, path, is_folder) = (child.name.as_encoded_bytes(), &child.path, child.is_folder);
        let is_watched = self.watched.contains(path);
        let is_metadata = around.is_metadata || name == b".git";
        if Draft::has_name(name) {
            // A sync that was killed has left it behind.
            self.gate.create(|| dir.remove_file(&child.name)).ok();
        }
        if name == b".git" && !(around.is_metadata || around.is_ignored || around.is_forced) {
            scan.dot_gits.push(path.clone());
        }
        if names::is_reserved(name) || (name == b".git" && !is_watched) {
            return Ok(Outcome::Absent);
        }
        if !is_metadata && self.filter.excludes(path, is_folder) {
            scan.withheld.excluded.extend(path.split().map(|(folder, _)| folder));
            return Ok(Outcome::Ignored);
        }

        let is_listed = around.git.as_ref().map(|git| git.contains(&self.on_disk(path)));
        let is_ignored = around.is_ignored
            || ((is_folder || is_listed != Some(true))
                && around.rules.as_ref().is_some_and(|rules| rules.ignore(path, is_folder)));
        let is_named = self.filter.names(path);
        let is_forced = around.is_forced
            || self.filter.includes(path, is_folder)
            || (is_named && (is_ignored || self.holds_only_ignored(dir, &child, around)));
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

        let ignored_before = scan.ignored.len();
        let (outcome, item) = if own != Outcome::Ignored && !is_folder {
            let item = match self.hashes.inspect(dir, &child.name, path, self.gate) {
                Ok(found) => found.map(|found| found.item),
                Err(_) => Some(Item::Opaque(Obstacle::Unreadable)),
            };
            (own, item)
        } else if is_folder && (own != Outcome::Ignored || self.filter.reaches_into(path)) {
            let context = Context { is_ignored, is_forced, is_metadata, ..around.clone() };
            let (contents, item) = self.folder(dir, &child, context, own, scan)?;
            // As for git, a folder that holds only ignored files is itself ignored.
            let is_hollow = contents == Outcome::Ignored && !(is_watched || is_named || is_forced);
            (if is_hollow { Outcome::Ignored } else { own.max(contents) }, item)
        } else {
            (Outcome::Ignored, None)
        };

        if outcome == Outcome::Ignored {
            scan.ignored.truncate(ignored_before);
            if ignored_before < MAX_IGNORED {
                scan.ignored.push(child.path);
            }
            return Ok(outcome);
        }
        let Some(item) = item else { return Ok(Outcome::Absent) };
        if outcome == Outcome::OnlyWatched {
            scan.only_watched.insert(child.path.clone());
        } else if is_ignored && !is_folder && is_listed != Some(true) {
            scan.forced.insert(child.path.clone());
        }
        scan.items.insert(child.path, item);
        Ok(outcome)
    }

    /// Scans a folder. Returns what became of its contents, and the folder itself if it exists.
    fn folder(
        &mut self,
        parent: &Dir,
        child: &Child,
        mut context: Context,
        own: Outcome,
        scan: &mut Scan,
    ) -> Result<(Outcome, Option<Item>), Error> {
        let opened = self.tree.enter(parent, &child.name).and_then(|dir| {
            Ok((hashes::mode(&dir.dir_metadata()?), children(&dir, &child.path)?, dir))
        });
        let (mode, children, dir) = match opened {
            Ok(opened) => opened,
            Err(gone) if gone.kind() == ErrorKind::NotFound => return Ok((Outcome::Absent, None)),
            Err(error) => return Ok((Outcome::Absent, Some(Item::Opaque(obstacle(&error))))),
        };
        if let Some(dot_git) = children.iter().find(|child| child.name == ".git")
            && (own == Outcome::Synced || self.watched.contains(&dot_git.path))
        {
            self.enter_repository(&dir, &child.path, &mut context, scan)?;
        }
        let contents = self.contents(&dir, &child.path, children, context, scan)?;
        Ok((contents, Some(Item::Folder { mode })))
    }

    /// A submodule or a nested repository has its own index and its own rules.
    fn enter_repository(
        &self,
        dir: &Dir,
        path: &TreePath,
        context: &mut Context,
        scan: &mut Scan,
    ) -> Result<(), Error> {
        let excludes = if self.local_root.is_some() {
            let top = self.on_disk(path);
            if context.git.as_ref().is_some_and(|git| git.looks_inside(&top)) {
                return Ok(());
            }
            let repository = Repository::inside(&top, path.clone());
            // Git would look past a `.git` that is not a repository, and answer for the outer one.
            if !repository.own.join("HEAD").exists() {
                return Ok(());
            }
            let Some(files) = list_with_git(&top)? else { return Ok(()) };
            context.git = Some(Rc::new(files));
            let excludes = repository.excludes();
            scan.repositories.push(repository);
            excludes
        } else {
            read_text(dir, ".git/info/exclude")
        };
        context.rules = Some(Rules::default().with(path, &excludes));
        context.is_ignored = false;
        Ok(())
    }

    fn on_disk(&self, path: &TreePath) -> PathBuf {
        let within = disk::native(path.as_bytes()).ok();
        self.local_root.zip(within).map(|(root, within)| root.join(within)).unwrap_or_default()
    }
}

/// As [`GitFiles::of`]. Its hint does not fit here, since a project cannot do without git's list.
pub fn list_with_git(folder: &Path) -> Result<Option<GitFiles>, Error> {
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

fn children(dir: &Dir, path: &TreePath) -> io::Result<Vec<Child>> {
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

fn obstacle(error: &io::Error) -> Obstacle {
    match error.kind() {
        ErrorKind::InvalidInput => Obstacle::Protected,
        ErrorKind::InvalidFilename => Obstacle::TooLong,
        _ => Obstacle::Unreadable,
    }
}
