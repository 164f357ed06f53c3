//! Notices the changes to git's metadata that a listing does not show. These calls block.

use std::collections::BTreeMap;
use std::io::Read;

use protocol::files::TreePath;
use protocol::ids::Blake3;
use protocol::workspace::merge::index;

use crate::workspace::tree::{Tree, is_absent};

/// A larger index counts as unreadable.
const MAX_INDEX_BYTES: u64 = 128 << 20;

/// Each `.git`, with a hash of what is staged in it if its index can be read.
#[derive(Default)]
pub struct Repositories(pub BTreeMap<TreePath, Option<Blake3>>);

impl Repositories {
    /// The present state of those of `paths` that exist.
    pub fn read<'a>(tree: &Tree, paths: impl Iterator<Item = &'a TreePath>) -> Self {
        let paths = paths.filter(|path| tree.metadata(path).is_ok());
        Self(paths.map(|path| (path.clone(), staged(tree, path))).collect())
    }

    /// Each `.git` that `earlier` lacks, and each index in which something else is staged.
    pub fn changed_since(&self, earlier: &Self) -> impl Iterator<Item = TreePath> {
        self.0.iter().filter_map(|(path, now)| match (earlier.0.get(path), now) {
            (None, _) => Some(path.clone()),
            (Some(Some(before)), Some(now)) if before != now => path.join(b"index").ok(),
            _ => None,
        })
    }
}

fn staged(tree: &Tree, dot_git: &TreePath) -> Option<Blake3> {
    let mut bytes = Vec::new();
    match tree.read(&dot_git.join(b"index").ok()?) {
        Ok(mut file) if file.limit() <= MAX_INDEX_BYTES => {
            file.read_to_end(&mut bytes).ok()?;
        }
        Err(error) if is_absent(&error) => {}
        _ => return None,
    }
    index::staged(&bytes)
}
