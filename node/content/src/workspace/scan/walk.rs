//! Reads a part of the project from disk, on several threads if it is large. These calls block.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::{panic, thread};

use cap_std::fs::Dir;
use os::watch::Watch;
use protocol::files::TreePath;
use protocol::ids::Blake3;
use protocol::workspace::merge::{Item, MAX_ENTRIES, Obstacle};

use super::filter::Rules;
use super::findings::{Findings, Folder, Nested};
use super::judge::{Child, Context, Flags, Judgement, Outcome, Verdict, children};
use super::{Scanner, list_with_git, too_many_files};
use crate::transfer::Error;
use crate::transfer::inputs::git::GitFiles;
use crate::workspace::hashes::{self, Hashes};
use crate::workspace::repository::{GitInputs, Repository};
use crate::workspace::tree::{Draft, read_text};

/// A nested repository's private ignore rules, from its top.
pub const EXCLUDES: &str = ".git/info/exclude";

const MAX_THREADS: usize = 8;
/// A walk stays on one thread until it has listed this many paths.
const SMALL_WALK: usize = 1000;
/// The fewest files of one folder that are worth a second thread.
const MANY_FILES: usize = 256;

/// One walk. It changes nothing in the index.
pub struct Walk<'a> {
    pub scanner: &'a Scanner<'a>,
    /// Git's list for the project, on the person's computer.
    pub git: Option<&'a GitFiles>,
    hashes: &'a Hashes,
    watch: Option<&'a Watch>,
    listed: AtomicUsize,
    spare_threads: AtomicIsize,
}

impl<'a> Walk<'a> {
    pub fn new(
        scanner: &'a Scanner<'a>,
        git: Option<&'a GitFiles>,
        hashes: &'a Hashes,
        watch: Option<&'a Watch>,
    ) -> Self {
        let (listed, spare_threads) = (AtomicUsize::new(0), AtomicIsize::new(0));
        Self { scanner, git, hashes, watch, listed, spare_threads }
    }

    /// Walks the whole project.
    pub fn root(&self, found: &mut Findings) -> Result<(), Error> {
        let (dir, path) = (self.scanner.tree.root(), TreePath::ROOT);
        let children =
            self.read(dir, &path).map_err(|why| Error::unreadable("the project folder", why))?;
        let rules = self.scanner.scope.ignores.as_deref().map(Rules::outer);
        let mut context = Context { rules, ..Context::default() };
        let ignore_file = add_rules(dir, &path, &children, &mut context);
        self.each(dir, &children, &context, found)?;
        let root = Folder { mode: 0, verdict: Verdict::default(), context, ignore_file };
        found.notes.folders.insert(path, root);
        Ok(())
    }

    /// Walks `child` of `dir`, and returns what became of it.
    pub fn child(
        &self,
        dir: &Dir,
        child: &Child,
        around: &Context,
        found: &mut Findings,
    ) -> Result<Outcome, Error> {
        let (gate, path) = (self.scanner.gate, &child.path);
        gate.step().map_err(Error::Link)?;
        if Draft::has_name(child.name.as_encoded_bytes()) {
            // A sync that was killed has left it behind.
            gate.create(|| dir.remove_file(&child.name)).ok();
        }
        if child.name == ".git" && around.flags == Flags::default() {
            found.notes.dot_gits.insert(path.clone(), ());
        }
        let verdict = match self.judge(dir, child, around) {
            Judgement::Hidden => return Ok(Outcome::Absent),
            Judgement::Excluded => {
                found.notes.excluded.insert(path.clone(), ());
                return Ok(Outcome::Ignored);
            }
            Judgement::Judged(verdict) => verdict,
        };
        let (contents, item) = if verdict.is_entered {
            self.folder(dir, child, verdict, around, found)?
        } else if verdict.own == Outcome::Ignored {
            (Outcome::Absent, None)
        } else {
            (Outcome::Absent, self.file(dir, child, verdict, found))
        };
        let outcome = found.add(path, verdict.outcome(contents), item);
        if outcome > Outcome::Ignored {
            self.count_item()?;
        }
        Ok(outcome)
    }

    fn count_item(&self) -> Result<(), Error> {
        let earlier = self.listed.fetch_add(1, Relaxed);
        if earlier == SMALL_WALK {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            self.spare_threads.store(cores.min(MAX_THREADS).cast_signed() - 1, Relaxed);
        }
        if earlier < MAX_ENTRIES { Ok(()) } else { Err(too_many_files()) }
    }

    fn file(
        &self,
        dir: &Dir,
        child: &Child,
        verdict: Verdict,
        found: &mut Findings,
    ) -> Option<Item> {
        let path = &child.path;
        if let Some(watch) = self.watch.filter(|_| !verdict.flags.is_metadata) {
            watch.add_file(dir, &child.name, path);
        }
        let Ok(file) = self.hashes.look(dir, &child.name, path, self.scanner.gate) else {
            return Some(Item::Opaque(Obstacle::Unreadable));
        };
        let file = file?;
        found.hashes.extend(file.new_hash.map(|hash| (path.clone(), hash)));
        if file.is_linked {
            found.notes.linked.insert(path.clone(), ());
        }
        if verdict.is_forced_file && verdict.own == Outcome::Synced {
            found.notes.forced.insert(path.clone(), ());
        }
        Some(file.item)
    }

    /// Returns what became of the folder's contents, and the folder itself if it exists.
    fn folder(
        &self,
        parent: &Dir,
        child: &Child,
        verdict: Verdict,
        around: &Context,
        found: &mut Findings,
    ) -> Result<(Outcome, Option<Item>), Error> {
        let path = &child.path;
        let opened =
            self.scanner.tree.enter(parent, &child.name).and_then(|dir| {
                Ok((self.read(&dir, path)?, hashes::mode(&dir.dir_metadata()?), dir))
            });
        let (children, mode, dir) = match opened {
            Ok(opened) => opened,
            Err(gone) if gone.kind() == ErrorKind::NotFound => return Ok((Outcome::Absent, None)),
            Err(error) => return Ok((Outcome::Absent, Some(Item::Opaque(obstacle(&error))))),
        };
        let mut context = Context { flags: verdict.flags, ..around.clone() };
        if verdict.may_be_repository && children.iter().any(|child| child.name == ".git") {
            let nested = self.enter_repository(&dir, path, &mut context)?;
            found.notes.nested.insert(path.clone(), nested);
        }
        let ignore_file = add_rules(&dir, path, &children, &mut context);
        let contents = self.each(&dir, &children, &context, found)?;
        found.notes.folders.insert(path.clone(), Folder { mode, verdict, context, ignore_file });
        Ok((contents, Some(Item::Folder { mode })))
    }

    /// The watch comes first, so that it reports all that the reading misses.
    fn read(&self, dir: &Dir, path: &TreePath) -> io::Result<Vec<Child>> {
        if let Some(watch) = self.watch {
            watch.add(dir, path);
        }
        children(dir, path)
    }

    /// A submodule or a nested repository has its own index and its own rules.
    fn enter_repository(
        &self,
        dir: &Dir,
        path: &TreePath,
        context: &mut Context,
    ) -> Result<Nested, Error> {
        let (excludes, nested) = if self.scanner.local_root.is_some() {
            let top = self.on_disk(path);
            let repository = Repository::inside(&top, path.clone());
            let inputs = Box::new(GitInputs::read(&repository));
            // Git would look past a `.git` that is not a repository, and answer for the outer one.
            let has_head = repository.own.join("HEAD").exists();
            let listed = if has_head { list_with_git(&top)? } else { None };
            let Some(files) = listed else { return Ok(Nested::Local { inputs, is_listed: false }) };
            context.nested = Some(Arc::new((path.clone(), files)));
            (repository.excludes(), Nested::Local { inputs, is_listed: true })
        } else {
            let excludes = read_text(dir, EXCLUDES);
            (excludes.clone(), Nested::Remote { excludes })
        };
        context.rules = Some(Rules::default().with(path, &excludes));
        context.flags.is_ignored = false;
        Ok(nested)
    }

    /// Walks some children of `dir`, and returns the greatest of their outcomes.
    fn each(
        &self,
        dir: &Dir,
        children: &[Child],
        context: &Context,
        found: &mut Findings,
    ) -> Result<Outcome, Error> {
        let (mut outcome, mut rest) = (Outcome::Absent, children);
        while let Some((child, later)) = rest.split_first() {
            if self.takes_thread_for(rest) {
                return Ok(outcome.max(self.split(dir, rest, context, found)?));
            }
            outcome = outcome.max(self.child(dir, child, context, found)?);
            rest = later;
        }
        Ok(outcome)
    }

    fn takes_thread_for(&self, children: &[Child]) -> bool {
        let spare = self.spare_threads.load(Relaxed);
        let is_much = || {
            children.len() >= MANY_FILES
                || children.iter().filter(|child| child.is_folder).nth(1).is_some()
        };
        spare > 0
            && is_much()
            && self.spare_threads.compare_exchange(spare, spare - 1, Relaxed, Relaxed).is_ok()
    }

    /// As [`Self::each`], with half of the children on a thread that has been taken for them.
    fn split(
        &self,
        dir: &Dir,
        children: &[Child],
        context: &Context,
        found: &mut Findings,
    ) -> Result<Outcome, Error> {
        let (first, second) = children.split_at(children.len() / 2);
        let help = || {
            let mut found = Findings::default();
            let outcome = self.each(dir, second, context, &mut found);
            self.spare_threads.fetch_add(1, Relaxed);
            (outcome, found)
        };
        thread::scope(|scope| {
            let Ok(helper) = thread::Builder::new().spawn_scoped(scope, help) else {
                return self.each(dir, children, context, found);
            };
            let own = self.each(dir, first, context, found);
            // While this thread waits, another may take its core.
            self.spare_threads.fetch_add(1, Relaxed);
            let (other, more) = helper.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
            self.spare_threads.fetch_sub(1, Relaxed);
            found.extend(more);
            Ok(own?.max(other?))
        })
    }
}

/// Adds the folder's `.gitignore` to `context`, and returns the hash of its text.
fn add_rules(dir: &Dir, path: &TreePath, children: &[Child], context: &mut Context) -> Blake3 {
    let has_file = children.iter().any(|child| child.name == ".gitignore");
    let text = if has_file { read_text(dir, ".gitignore") } else { String::new() };
    if has_file && !context.flags.is_ignored {
        context.rules = context.rules.take().map(|rules| rules.with(path, &text));
    }
    Blake3::of(text.as_bytes())
}

fn obstacle(error: &io::Error) -> Obstacle {
    match error.kind() {
        ErrorKind::InvalidInput => Obstacle::Protected,
        ErrorKind::InvalidFilename => Obstacle::TooLong,
        _ => Obstacle::Unreadable,
    }
}
