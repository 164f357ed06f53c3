//! Notices the changes to git's metadata that a listing does not show. These calls block.

use std::collections::BTreeMap;
use std::io::Read;

use protocol::files::TreePath;
use protocol::ids::Blake3;
use protocol::workspace::merge::{Item, Listing, index};

use crate::workspace::tree::{Tree, is_absent};

/// A larger index counts as unreadable.
const MAX_INDEX_BYTES: u64 = 128 << 20;

/// Each `.git`, with a hash of what is staged in it if its index can be read.
pub type Repositories = BTreeMap<TreePath, Option<Blake3>>;

/// For each `.git`, the hash of its index when that was last read, and of what was staged in it.
#[derive(Default)]
pub struct Indexes(BTreeMap<TreePath, (Blake3, Option<Blake3>)>);

impl Indexes {
    /// The state of those of `paths` that exist. An index is not read again while `view` shows the
    /// same version of it.
    pub fn read(&mut self, tree: &Tree, view: &Listing, paths: &[&TreePath]) -> Repositories {
        let paths = paths.iter().copied().filter(|path| tree.metadata(path).is_ok());
        let all: Repositories =
            paths.map(|path| (path.clone(), self.staged(tree, view, path))).collect();
        self.0.retain(|path, _| all.contains_key(path));
        all
    }

    fn staged(&mut self, tree: &Tree, view: &Listing, dot_git: &TreePath) -> Option<Blake3> {
        let path = dot_git.join(b"index").ok()?;
        if let Some(Item::File { hash, .. }) = view.get(&path)
            && let Some((_, staged)) = self.0.get(dot_git).filter(|(known, _)| known == hash)
        {
            return *staged;
        }
        let mut bytes = Vec::new();
        match tree.read(&path) {
            Ok(mut file) if file.limit() <= MAX_INDEX_BYTES => {
                file.read_to_end(&mut bytes).ok()?;
            }
            Err(error) if is_absent(&error) => {}
            _ => return None,
        }
        let staged = index::staged(&bytes);
        self.0.insert(dot_git.clone(), (blake3::hash(&bytes).into(), staged));
        staged
    }
}

/// Each `.git` that `earlier` lacks, and each index in which something else is staged.
pub fn changes(earlier: &Repositories, now: &Repositories) -> impl Iterator<Item = TreePath> {
    now.iter().filter_map(|(path, now)| match (earlier.get(path), now) {
        (None, _) => Some(path.clone()),
        (Some(Some(before)), Some(now)) if before != now => path.join(b"index").ok(),
        _ => None,
    })
}
