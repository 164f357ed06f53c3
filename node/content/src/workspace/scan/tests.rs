//! Compares an index that is kept up to date with a full scan.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use protocol::files::TreePath;
use protocol::ids::Blake3;
use protocol::workspace::merge::wire::Scope;
use protocol::workspace::merge::{Listing, within};
use tempfile::TempDir;

use super::findings::Paths;
use super::{Filter, Index, Scanner};
use crate::transfer::gate::Gate;
use crate::transfer::inputs::git::git;
use crate::workspace::hashes::{Hashes, stamp_at};
use crate::workspace::tree::Tree;

const PATHS: [&str; 10] =
    ["a", "a.log", "d", "d.txt", "d/b.log", "d/x", "d/y", "d/y/z", "out", "out/x"];
const FOLDERS: [&str; 4] = ["", "d", "d/y", "out"];
const RULES: [&str; 6] = ["", "*.log", "out/", "*", "x\n!b.log", "/d/y\n*.txt"];
const GLOBS: [&str; 4] = ["*.log", "out/x", "d/y", "d/*.log"];

/// With no watch and this long until the next, an index starts none.
const WITHOUT_WATCH: Duration = Duration::from_secs(3600);

struct Project {
    scratch: TempDir,
    root: PathBuf,
    is_local: bool,
    scope: Scope,
    watched: Paths,
    index: Index,
    hashes: Hashes,
}

struct Random(blake3::OutputReader);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        let mut bytes = [0; 2];
        self.0.fill(&mut bytes);
        usize::from(u16::from_le_bytes(bytes)) % limit
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.below(choices.len())]
    }

    fn at_most_one(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.get(self.below(choices.len() + 1)).copied()
    }
}

impl Project {
    /// It is on tmpfs, which can be watched whatever holds the other temporary files.
    fn new(is_local: bool) -> Self {
        let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
        let root = scratch.path().canonicalize().unwrap().join("project");
        fs::create_dir(&root).unwrap();
        let scope = Scope { ignores: Some(Vec::new()), ..Scope::default() };
        let (index, hashes) = (Index::default(), Hashes::default());
        Self { scratch, root, is_local, scope, watched: Paths::new(), index, hashes }
    }

    /// Returns how many steps it took.
    fn scan(&self, index: &mut Index, hashes: &mut Hashes) -> u64 {
        let (tree, gate) = (Tree::open(&self.root).unwrap(), Gate::default());
        let (local_root, watched) = (self.is_local.then_some(self.root.as_path()), &self.watched);
        index.prepare(&tree, local_root).unwrap();
        let scanner = Scanner {
            tree: &tree,
            local_root,
            scope: &self.scope,
            filter: &Filter::new(&self.scope).unwrap(),
            is_watched: &|path: &TreePath| within(watched, path).next().is_some(),
            gate: &gate,
        };
        index.scan(&scanner, hashes).unwrap();
        gate.steps()
    }

    /// Brings the index up to date, and compares it with a new one. Returns the steps of the first.
    #[track_caller]
    fn check(&mut self, context: &str) -> u64 {
        let (mut index, mut hashes) =
            (std::mem::take(&mut self.index), std::mem::take(&mut self.hashes));
        let steps = self.scan(&mut index, &mut hashes);
        let mut full = Index { renew_at: Some(Instant::now() + WITHOUT_WATCH), ..Index::default() };
        self.scan(&mut full, &mut Hashes::default());
        assert_eq!(facts(&index), facts(&full), "{context}");
        self.index = index;
        self.hashes = hashes;
        steps
    }

    fn write(&self, path: &str, text: &str) {
        let file = self.root.join(path);
        fs::create_dir_all(file.parent().unwrap()).ok();
        // A link may be there, which is replaced.
        if file.is_symlink() {
            fs::remove_file(&file).unwrap();
        }
        fs::write(file, text).ok();
    }

    /// Writes to a file in a way that its folder's watch does not report, as through a mapping.
    fn write_unseen(&self, path: &str, text: &str) {
        let link = self.scratch.path().join("link");
        fs::hard_link(self.root.join(path), &link).unwrap();
        fs::write(&link, text).unwrap();
        fs::remove_file(link).unwrap();
    }

    /// Some changes fail, as when a file is in the way of a folder.
    fn change_files(&self, random: &mut Random, may_stage: bool) {
        let (name, folder) = (random.pick(&PATHS), random.pick(&FOLDERS));
        let (path, outside) = (self.root.join(name), self.scratch.path().join("outside"));
        match random.below(14) {
            0..=2 => self.write(name, &random.below(1000).to_string()),
            3 => drop(fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))),
            4 => drop(fs::create_dir_all(path)),
            5 | 6 => drop(fs::rename(path, self.root.join(random.pick(&PATHS)))),
            7 => drop(fs::rename(&path, &outside).or_else(|_| fs::rename(&outside, &path))),
            8 => {
                let mode = [0o700, 0o755][random.below(2)];
                fs::set_permissions(path, Permissions::from_mode(mode)).ok();
            }
            9 => drop(symlink("nowhere", path)),
            10 => drop(fs::write(self.root.join(folder).join(".gitignore"), random.pick(&RULES))),
            11 => {
                let top = self.root.join(folder);
                if folder.is_empty() || fs::remove_dir_all(top.join(".git")).is_err() {
                    init(&top);
                }
            }
            12 => {
                let file = self.root.join(folder).join(".git/info/exclude");
                fs::write(file, random.pick(&RULES)).ok();
            }
            _ if may_stage => drop(git(&self.root, ["add", "-f", name]).output().unwrap()),
            _ => drop(fs::remove_file(self.root.join(folder).join(".gitignore"))),
        }
    }

    fn change_options(&mut self, random: &mut Random) {
        let path = |text: &str| TreePath::new(text).unwrap();
        match random.below(6) {
            0 => self.scope.include = Vec::from_iter(random.at_most_one(&GLOBS).map(String::from)),
            1 => self.scope.exclude = Vec::from_iter(random.at_most_one(&GLOBS).map(String::from)),
            2 => self.scope.named = Vec::from_iter(random.at_most_one(&PATHS).map(path)),
            choice => {
                let is_metadata = choice == 3 && !self.is_local;
                let path = path(if is_metadata { "d/.git" } else { random.pick(&PATHS) });
                if self.watched.remove(&path).is_none() {
                    self.watched.insert(path.clone(), ());
                }
                self.index.reconsider([&path]);
            }
        }
    }
}

fn init(top: &Path) {
    if top.is_dir() {
        git(top, ["init", "-q", "--template="]).output().unwrap();
        fs::create_dir_all(top.join(".git/info")).unwrap();
    }
}

fn facts(index: &Index) -> (&Listing, [&Paths; 5], Vec<&TreePath>) {
    let notes = &index.notes;
    let sets =
        [&notes.ignored, &notes.excluded, &notes.only_watched, &notes.forced, &notes.dot_gits];
    (&*index.items, sets, notes.folders.keys().chain(notes.nested.keys()).collect())
}

#[test]
fn it_equals_a_full_scan_after_random_changes_of_every_kind() {
    for (seed, is_local, rounds) in [(0, true, 50), (1, true, 50), (2, false, 150), (3, false, 150)]
    {
        let mut random = Random(blake3::Hasher::new().update(&[seed]).finalize_xof());
        let mut project = Project::new(is_local);
        init(&project.root);
        for round in 0..rounds {
            for _ in 0..=random.below(4) {
                // A fresh index has git asked every time, which would hide a failure to ask it.
                project.change_files(&mut random, is_local && round > 35);
            }
            if random.below(3) == 0 {
                project.change_options(&mut random);
            }
            project.check(&format!("seed {seed}, round {round}"));
            assert!(project.index.watch.is_some());
        }
    }
}

#[test]
fn one_edit_among_many_files_takes_a_few_steps() {
    let mut project = Project::new(false);
    for number in 0..1500 {
        project.write(&format!("{}/{number}", number % 5), "1");
    }
    assert!(project.check("at first") > 1500);
    assert_eq!(project.index.items.len(), 1505);
    project.write("2/7", "2");
    project.scope.named = vec![TreePath::new("3").unwrap()];
    assert!(project.check("after an edit") < 100);
}

#[test]
fn a_file_that_is_open_or_has_another_link_is_always_checked() {
    let mut project = Project::new(false);
    project.index.max_file_watches = 0;
    for path in ["early", "late", "linked", "linked later"] {
        project.write(path, "1");
    }
    let open = |project: &Project, path: &str| {
        File::options().write(true).open(project.root.join(path)).unwrap()
    };
    let _before_the_watch = open(&project, "early");
    let outside = project.scratch.path().join("outside");
    fs::hard_link(project.root.join("linked"), &outside).unwrap();
    project.check("at first");
    project.check("once the writers are known");

    let _during_the_watch = open(&project, "late");
    for text in ["22", "333"] {
        project.write_unseen("early", text);
        project.write_unseen("late", text);
        fs::write(&outside, text).unwrap();
        project.check(text);
    }
    fs::hard_link(project.root.join("linked later"), project.root.join("twin")).unwrap();
    project.write("twin", "22");
    project.check("after a new link");
}

#[test]
fn a_write_through_a_new_link_outside_the_project_is_found() {
    let mut project = Project::new(false);
    project.write("d/a", "1");
    project.check("at first");
    project.write_unseen("d/a", "22");
    project.check("through a link that is gone");

    let outside = project.scratch.path().join("outside");
    fs::hard_link(project.root.join("d/a"), &outside).unwrap();
    for text in ["333", "4444"] {
        fs::write(&outside, text).unwrap();
        project.check(text);
    }
}

#[test]
fn a_file_that_may_be_mapped_is_read_although_its_stamp_is_the_same() {
    let mut project = Project::new(false);
    project.write("a", "1");
    let file = project.root.join("a");
    let open = || File::options().write(true).open(&file).unwrap();
    // This is the cache after a second write to a mapped page, which changes no time.
    let check_outdated = |project: &mut Project, context: &str| {
        let outdated = (stamp_at(&file).unwrap(), Blake3::of(b"0"));
        project.hashes.0.set(&TreePath::new("a").unwrap(), Some(outdated));
        project.check(context);
    };
    let early = open();
    check_outdated(&mut project, "opened before the watch");
    drop(early);
    check_outdated(&mut project, "just closed");
    let _late = open();
    check_outdated(&mut project, "opened during the watch");
}

#[test]
fn every_file_is_checked_whenever_the_watch_cannot_be_trusted() {
    type Cause = fn(&mut Project);
    let fallbacks: [(&str, Cause); 3] = [
        ("it is old", |project| project.index.renew_at = Some(Instant::now())),
        ("there are too few watches", |project| {
            project.index = Index { max_watches: 1, ..Index::default() };
            project.check("while it runs out");
            assert!(project.index.watch.is_none());
        }),
        ("the folder is another", |project| {
            fs::rename(&project.root, project.scratch.path().join("old")).unwrap();
            project.write("d/a", "1");
        }),
    ];
    for (reason, cause) in fallbacks {
        let mut project = Project::new(false);
        project.index.max_file_watches = 0;
        project.write("d/a", "1");
        project.check("at first");
        cause(&mut project);
        project.write_unseen("d/a", "22");
        project.check(reason);
    }
}
