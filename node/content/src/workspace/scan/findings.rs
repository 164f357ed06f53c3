//! What a scan has found, in the whole project or in a part of it.

use std::collections::BTreeMap;

use protocol::files::TreePath;
use protocol::ids::Blake3;
use protocol::workspace::merge::{Item, Stamp, within};

use super::judge::{Context, Outcome, Verdict};
use crate::workspace::repository::GitInputs;

/// A set of paths, in the form that [`within`] takes.
pub type Paths = BTreeMap<TreePath, ()>;

/// The result of one walk.
#[derive(Default)]
pub struct Findings {
    pub items: Vec<(TreePath, Item)>,
    pub hashes: Vec<(TreePath, (Stamp, Blake3))>,
    pub notes: Notes,
}

/// What is known besides the items.
#[derive(Default)]
pub struct Notes {
    /// The folders that were entered.
    pub folders: BTreeMap<TreePath, Folder>,
    /// The folders below the root that hold a `.git`.
    pub nested: BTreeMap<TreePath, Nested>,
    pub ignored: Paths,
    pub excluded: Paths,
    /// The items that are ignored, and were listed only because they are watched.
    pub only_watched: Paths,
    /// The files that are ignored, and were listed because they are included or named.
    pub forced: Paths,
    /// Each `.git` that is not in an ignored folder, whether or not it was listed.
    pub dot_gits: Paths,
    /// The files that have another hard link, through which they can change unreported.
    pub linked: Paths,
    /// What could not be listed, for a reason that may end unreported.
    pub opaque: Paths,
}

pub struct Folder {
    pub mode: u32,
    pub verdict: Verdict,
    pub context: Context,
    /// The hash of the text of its `.gitignore`, which is empty if there is none.
    pub ignore_file: Blake3,
}

/// What was read from the `.git` of a submodule or a nested repository, which is not watched.
pub enum Nested {
    /// On the person's computer. Git has listed its files unless it is no repository.
    Local { inputs: Box<GitInputs>, is_listed: bool },
    /// In a workspace.
    Remote { excludes: String },
}

impl Findings {
    /// Records `item` as its `outcome` demands, and returns what became of it.
    pub fn add(&mut self, path: &TreePath, outcome: Outcome, item: Option<Item>) -> Outcome {
        if matches!(item, Some(Item::Opaque(_))) {
            self.notes.opaque.insert(path.clone(), ());
        }
        if outcome == Outcome::Ignored {
            self.notes.ignored.insert(path.clone(), ());
            return outcome;
        }
        let Some(item) = item else { return Outcome::Absent };
        if outcome == Outcome::OnlyWatched {
            self.notes.only_watched.insert(path.clone(), ());
        }
        self.items.push((path.clone(), item));
        outcome
    }

    pub fn extend(&mut self, other: Self) {
        self.items.extend(other.items);
        self.hashes.extend(other.hashes);
        self.notes.extend(other.notes);
    }
}

impl Notes {
    /// Makes `new` the only notes at or under `top`.
    pub fn replace(&mut self, top: &TreePath, new: Self) {
        if top.is_root() {
            *self = new;
            return;
        }
        remove(&mut self.folders, top);
        remove(&mut self.nested, top);
        for paths in self.sets() {
            remove(paths, top);
        }
        self.extend(new);
    }

    fn extend(&mut self, mut other: Self) {
        for (own, others) in self.sets().into_iter().zip(other.sets()) {
            own.extend(std::mem::take(others));
        }
        self.folders.extend(other.folders);
        self.nested.extend(other.nested);
    }

    fn sets(&mut self) -> [&mut Paths; 7] {
        let Self { ignored, excluded, only_watched, forced, dot_gits, linked, opaque, .. } = self;
        [ignored, excluded, only_watched, forced, dot_gits, linked, opaque]
    }
}

fn remove<V>(map: &mut BTreeMap<TreePath, V>, top: &TreePath) {
    let paths: Vec<_> = within(map, top).map(|(path, _)| path.clone()).collect();
    for path in &paths {
        map.remove(path);
    }
}
