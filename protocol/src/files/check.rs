//! Validates a listing one entry at a time, as it is streamed.
//!
//! A listing is in depth-first order: a folder comes before its contents, and the names in a folder
//! ascend bytewise. So remembering one name for each open folder is enough to prove that no path
//! occurs twice, and that none passes through a link or a file.

use std::collections::BTreeSet;

use unicode_normalization::UnicodeNormalization;

use super::{Entry, Kind, MAX_ENTRIES, STAGING_PREFIX, TreePath};
use crate::units::Bytes;

/// The size of a listing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Totals {
    /// Files, folders and links.
    pub entries: u64,
    /// The sum of the files' sizes.
    pub size: Bytes,
}

/// Which differences between names a file system ignores.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Folding {
    /// `A` and `a` are one name.
    pub case: bool,
    /// The composed and the decomposed `é` are one name.
    pub accents: bool,
}

impl Folding {
    /// A key that is equal for all names that the file system treats as one. `None` if it folds
    /// nothing.
    pub fn key(self, name: &[u8]) -> Option<[u8; 16]> {
        let mut name = str::from_utf8(name).ok().filter(|_| self.case || self.accents)?.to_owned();
        if self.case {
            name = name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect();
        }
        if self.accents {
            name = name.nfd().collect();
        }
        blake3::hash(name.as_bytes()).as_bytes().first_chunk().copied()
    }
}

/// Why a listing is refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ListingError {
    /// There is more of it than the job said.
    #[error("the listing holds more than was announced: {} entries, {}", .0.entries, .0.size)]
    MoreThanAnnounced(Totals),
    /// The entry does not follow its folder.
    #[error("\"{0}\" is not inside a listed folder")]
    NoFolder(TreePath),
    /// The entry does not come after its siblings.
    #[error("\"{0}\" is listed twice, or out of order")]
    OutOfOrder(TreePath),
    /// The entry is a link that could lead out of the tree.
    #[error("the link \"{0}\" leads outside the job's files")]
    LinkEscapes(TreePath),
    /// The entry is named like a staging folder.
    #[error("\"{0}\" has a name that pitchin keeps for itself")]
    Reserved(TreePath),
    /// The listing is sound, but this file system cannot hold it.
    #[error(
        "\"{0}\" and another name in its folder differ only in capitals or in how an accent is \
         spelt, and this disk takes them for one; rename one, or use a disk that tells them apart"
    )]
    Collision(TreePath),
}

/// Validates the entries of one listing.
///
/// It stores one name for each open folder. If the file system folds names, it also stores 16 bytes
/// for each entry of those folders.
#[derive(Debug)]
pub struct Checker {
    announced: Totals,
    folding: Folding,
    seen: Totals,
    open: Vec<OpenFolder>,
}

#[derive(Debug, Default)]
struct OpenFolder {
    path: TreePath,
    last_name: Vec<u8>,
    folded_names: BTreeSet<[u8; 16]>,
}

impl Checker {
    /// A checker for a listing of at most `announced`, to be written to a file system with this
    /// `folding`.
    pub fn new(announced: Totals, folding: Folding) -> Self {
        let announced = Totals { entries: announced.entries.min(MAX_ENTRIES), ..announced };
        Self { announced, folding, seen: Totals::default(), open: vec![OpenFolder::default()] }
    }

    /// Checks the next entry. After an error, the whole listing must be refused.
    pub fn admit(&mut self, entry: &Entry) -> Result<(), ListingError> {
        let path = || entry.path.clone();
        let room = self.announced.size - self.seen.size;
        if self.seen.entries >= self.announced.entries || entry.size() > room.0 {
            return Err(ListingError::MoreThanAnnounced(self.announced));
        }
        self.seen.entries += 1;
        self.seen.size = self.seen.size + Bytes(entry.size());

        let (parent, name) = entry.path.split().ok_or_else(|| ListingError::NoFolder(path()))?;
        while self.open.pop_if(|folder| folder.path != parent).is_some() {}
        let folder = self.open.last_mut().ok_or_else(|| ListingError::NoFolder(path()))?;
        if name <= folder.last_name.as_slice() {
            return Err(ListingError::OutOfOrder(path()));
        }
        name.clone_into(&mut folder.last_name);
        if name.starts_with(STAGING_PREFIX.as_bytes()) {
            return Err(ListingError::Reserved(path()));
        }
        if self.folding.key(name).is_some_and(|key| !folder.folded_names.insert(key)) {
            return Err(ListingError::Collision(path()));
        }
        match &entry.kind {
            Kind::Folder => self.open.push(OpenFolder { path: path(), ..OpenFolder::default() }),
            Kind::Link(target) if target.resolve(&entry.path).is_none() => {
                return Err(ListingError::LinkEscapes(path()));
            }
            Kind::Link(_) | Kind::File(_) => {}
        }
        Ok(())
    }

    /// The totals of the entries so far.
    pub fn totals(&self) -> Totals {
        self.seen
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::ListingError::*;
    use super::*;
    use crate::files::{LinkTarget, Modified};

    const PLENTY: Totals = Totals { entries: 100, size: Bytes(1000) };

    /// `a/` is a folder, `a>b` a link, and anything else a file of ten bytes.
    fn entry(text: &str) -> Entry {
        let (path, kind) = match (text.strip_suffix('/'), text.split_once('>')) {
            (_, Some((path, target))) => (path, Kind::Link(LinkTarget(target.into()))),
            (Some(path), None) => (path, Kind::Folder),
            (None, None) => (text, Kind::File(Bytes(10))),
        };
        Entry { path: TreePath::new(path).unwrap(), kind, mode: 0, modified: Modified::default() }
    }

    fn check(announced: Totals, folding: Folding, listing: &[&str]) -> Result<(), ListingError> {
        let mut checker = Checker::new(announced, folding);
        listing.iter().try_for_each(|text| checker.admit(&entry(text)))
    }

    #[test]
    fn a_walk_is_admitted_and_anything_else_refused() {
        let check = |listing| check(PLENTY, Folding::default(), listing);
        assert_eq!(check(&["a/", "a/b/", "a/b/c", "a/d>../a.txt", "a.txt", "b/"]), Ok(()));
        assert!(matches!(check(&["a", "a"]), Err(OutOfOrder(_))));
        assert!(matches!(check(&["a/b"]), Err(NoFolder(_))));
        assert!(matches!(check(&["a>.", "a/b"]), Err(NoFolder(_))));
        assert!(matches!(check(&["a/", "b", "a/c"]), Err(NoFolder(_))));
        assert!(matches!(check(&[""]), Err(NoFolder(_))));
        assert!(matches!(check(&["a>../x"]), Err(LinkEscapes(_))));
        assert!(matches!(check(&[".pitchin-staging-1/"]), Err(Reserved(_))));
    }

    #[test]
    fn more_than_was_announced_is_refused() {
        let check = |entries, size| {
            check(Totals { entries, size: Bytes(size) }, Folding::default(), &["a", "b"])
        };
        assert_eq!(check(2, 20), Ok(()));
        assert!(matches!(check(1, 20), Err(MoreThanAnnounced(_))));
        assert!(matches!(check(2, 19), Err(MoreThanAnnounced(_))));
    }

    #[test]
    fn names_collide_only_where_the_disk_folds_them() {
        for (case, accents) in [(false, false), (true, false), (false, true), (true, true)] {
            let collides = |listing| {
                matches!(check(PLENTY, Folding { case, accents }, listing), Err(Collision(_)))
            };
            assert_eq!(collides(&["A.txt", "B/", "B/c", "a.txt"]), case);
            assert_eq!(collides(&["e\u{301}", "\u{e9}"]), accents);
            assert!(!collides(&["A", "b/", "b/a"]));
        }
    }

    proptest! {
        #[test]
        fn an_admitted_path_is_new_and_lies_in_a_real_folder(
            listing in prop::collection::vec("[ab](/[ab]){0,2}(/|>a)?", 0..8),
        ) {
            let mut checker = Checker::new(PLENTY, Folding::default());
            let mut admitted = Vec::<Entry>::new();
            for new in listing.iter().map(|text| entry(text)) {
                if checker.admit(&new).is_ok() {
                    let parent = new.path.split().unwrap().0;
                    let holds = |old: &Entry| old.path == parent && old.kind == Kind::Folder;
                    prop_assert!(parent.is_root() || admitted.iter().any(holds));
                    prop_assert!(admitted.iter().all(|old| old.path != new.path));
                    admitted.push(new);
                }
            }
        }
    }
}
