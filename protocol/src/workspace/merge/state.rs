//! The bases of all paths, and their repair after an interrupted sync or a crash of the workspace.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::iter;

use serde::{Deserialize, Serialize};

use super::decide::{Decision, decide, decide_ignored};
use super::{Action, Base, Item, Listing, PathMap, Stamp, git, within};
use crate::codec;
use crate::files::TreePath;

/// What the person's computer remembers between syncs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MergeState {
    pub bases: PathMap<Base>,
    /// The changes that may or may not have been made. Each is on disk before it is tried.
    pub journal: PathMap<Intent>,
    /// The paths that were synced once, and were ignored here when they were last seen.
    pub ignored: PathMap<()>,
    /// Hashes of the versions that the workspace had before its present ones, the oldest first.
    pub retired: VecDeque<u64>,
    /// How many of those have been added since the owner last reset this count.
    pub newly_retired: usize,
}

/// A change that is about to be made.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    /// The remote version `from` becomes `to`, since the local one is `local`.
    Push { from: Option<Item>, to: Option<Item>, local: Option<Item> },
    /// The local version `from` becomes `to`. The stamp is that of a file or a link.
    Pull { from: Option<Item>, to: Option<Item>, stamp: Option<Stamp> },
}

impl MergeState {
    /// How many replaced versions are remembered.
    pub const MAX_RETIRED: usize = 10_000;

    /// What must be done about `paths`. It records the changes that need no action. A path that
    /// [is in sync](Self::is_in_sync) may be left out.
    pub fn plan(
        &mut self,
        paths: &[&TreePath],
        local: &Listing,
        remote: &Listing,
    ) -> Vec<(TreePath, Action)> {
        let decided = paths.iter().filter(|path| !git::is_metadata(path)).filter_map(|&path| {
            let decision = self.decide(path, local, remote);
            let is_due = decision != Decision::Unchanged
                && !self.journal.contains_key(path)
                && !is_hidden(path, local)
                && !is_hidden(path, remote);
            is_due.then(|| (path.clone(), decision))
        });
        let decided: Vec<_> = decided.collect();
        let mut actions = Vec::new();
        for (path, decision) in decided {
            match decision {
                Decision::Unchanged => {}
                Decision::Agree => {
                    self.agree(&path, local.get(&path).cloned(), remote.get(&path).cloned());
                }
                Decision::Forget => self.set(&path, None),
                Decision::Act(action) => actions.push((path, action)),
            }
        }
        actions
    }

    /// Whether `path` needs nothing. That holds until its own entry changes, here or in a listing.
    pub fn is_in_sync(&self, path: &TreePath, local: &Listing, remote: &Listing) -> bool {
        self.decide(path, local, remote) == Decision::Unchanged && !self.journal.contains_key(path)
    }

    /// Whether `path` or anything under it has a base, or is in the journal.
    pub fn remembers(&self, path: &TreePath) -> bool {
        self.bases.contains_key(path)
            || within(&self.bases, path).next().is_some()
            || within(&self.journal, path).next().is_some()
    }

    /// Records that `path` is in sync. If either side lacks it, it has no base.
    pub fn agree(&mut self, path: &TreePath, local: Option<Item>, remote: Option<Item>) {
        self.set(path, local.zip(remote).map(|(local, remote)| Base::Agreed { local, remote }));
    }

    /// Records that the local version wins over `remote`, so that the next push sends it.
    pub fn supersede(&mut self, path: &TreePath, remote: Option<Item>) {
        self.set(path, remote.map(Base::Superseded));
    }

    /// Takes the paths of `local` that are `ignored` now. One that was deleted keeps its status.
    pub fn note_ignored(&mut self, mut ignored: BTreeMap<TreePath, ()>, local: &Listing) {
        let is_deleted =
            |path: &&TreePath| !local.contains_key(*path) && self.bases.contains_key(*path);
        ignored.extend(self.ignored.keys().filter(is_deleted).map(|path| (path.clone(), ())));
        self.ignored.replace(&TreePath::ROOT, ignored);
    }

    /// Empties the journal, by judging from the two sides which of its changes were made.
    /// `stamp_of` gives the present stamp of a local file or link.
    pub fn recover(
        &mut self,
        local: &Listing,
        remote: &Listing,
        stamp_of: impl Fn(&TreePath) -> Option<Stamp>,
    ) {
        let journal = BTreeMap::clone(&self.journal);
        self.journal.clear();
        for (path, intent) in journal {
            match intent {
                Intent::Push { from, to, local } => match remote.get(&path) {
                    found if found == to.as_ref() => self.agree(&path, local, to),
                    found if found == from.as_ref() => {}
                    None => self.set(&path, None),
                    Some(_) => self.set(&path, Some(Base::Unknown)),
                },
                Intent::Pull { from, to, stamp } => {
                    // The old content in a new file means that the person has put it back.
                    let is_untouched = stamp.is_none_or(|before| {
                        stamp_of(&path).is_some_and(|now| now.is_same_file(&before))
                    });
                    match (local.get(&path), &to) {
                        (found, _) if found == from.as_ref() && is_untouched => {}
                        (Some(found), Some(new)) if found.has_same_content(new) => {
                            self.agree(&path, Some(found.clone()), Some(new.clone()));
                        }
                        (None, _) if to.is_none() || stamp.is_none() => self.set(&path, None),
                        _ => self.set(&path, Some(Base::Unknown)),
                    }
                }
            }
        }
    }

    /// Stops trusting the changes in a workspace that may have been wiped, rolled back or damaged.
    /// What is missing, emptied or outdated there is sent again, and any other change to a synced
    /// file becomes a conflict.
    pub fn distrust(&mut self, remote: &Listing) {
        let retired: BTreeSet<_> = self.retired.iter().copied().collect();
        let paths: BTreeSet<_> = self.bases.keys().chain(remote.keys()).cloned().collect();
        for path in paths.iter().filter(|path| !git::is_metadata(path)) {
            let base = self.bases.get(path);
            let Some(found) = remote.get(path) else {
                self.set(path, None);
                continue;
            };
            if base.and_then(Base::remote) == Some(found) {
                continue;
            }
            let is_emptied = base.is_some() && matches!(found, Item::File { size: 0, .. });
            if is_emptied || retired.contains(&fingerprint(path, found)) {
                self.supersede(path, Some(found.clone()));
            } else if base.is_some() {
                self.set(path, Some(Base::Unknown));
            }
        }
    }

    fn decide(&self, path: &TreePath, local: &Listing, remote: &Listing) -> Decision {
        let rule = if self.ignored.contains_key(path) { decide_ignored } else { decide };
        rule(self.bases.get(path), local.get(path), remote.get(path))
    }

    fn set(&mut self, path: &TreePath, base: Option<Base>) {
        self.journal.set(path, None);
        let old = self.bases.set(path, base);
        if let Some(old) = old.as_ref().and_then(Base::remote) {
            if self.retired.len() >= Self::MAX_RETIRED {
                self.retired.pop_front();
            }
            self.retired.push_back(fingerprint(path, old));
            self.newly_retired += 1;
        }
    }
}

/// Whether `listing` cannot say what is at `path`.
fn is_hidden(path: &TreePath, listing: &Listing) -> bool {
    iter::successors(Some(path.clone()), |path| path.split().map(|(folder, _)| folder))
        .any(|above| matches!(listing.get(&above), Some(Item::Opaque(_))))
}

fn fingerprint(path: &TreePath, item: &Item) -> u64 {
    let hash = blake3::hash(&codec::encode(&(path, item)));
    hash.as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
}
