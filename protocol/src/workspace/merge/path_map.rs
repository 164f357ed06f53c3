//! A map by path that records which of its entries have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::ops::Deref;

use crate::files::TreePath;

/// It lets a merge visit, store and send only the paths that have changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathMap<V> {
    entries: BTreeMap<TreePath, V>,
    changed: BTreeSet<TreePath>,
}

impl<V: PartialEq> PathMap<V> {
    /// Inserts or removes the entry at `path`, and returns the old one.
    pub fn set(&mut self, path: &TreePath, value: Option<V>) -> Option<V> {
        if self.entries.get(path) == value.as_ref() {
            return value;
        }
        self.changed.insert(path.clone());
        match value {
            Some(value) => self.entries.insert(path.clone(), value),
            None => self.entries.remove(path),
        }
    }

    /// Makes `new` the only entries at or under `top`.
    pub fn replace(&mut self, top: &TreePath, new: BTreeMap<TreePath, V>) {
        let old = within(&self.entries, top).map(|(path, _)| path);
        let gone: Vec<_> = old.filter(|path| !new.contains_key(*path)).cloned().collect();
        for path in &gone {
            self.set(path, None);
        }
        if self.entries.is_empty() {
            // Built in one go, a map takes half the memory.
            self.changed.extend(new.keys().cloned());
            self.entries = new;
            return;
        }
        for (path, value) in new {
            self.set(&path, Some(value));
        }
    }

    pub fn clear(&mut self) {
        self.changed.extend(mem::take(&mut self.entries).into_keys());
    }

    /// The paths that have changed since [`Self::take_changed`].
    pub fn changed(&self) -> &BTreeSet<TreePath> {
        &self.changed
    }

    pub fn take_changed(&mut self) -> BTreeSet<TreePath> {
        mem::take(&mut self.changed)
    }
}

impl<V> Default for PathMap<V> {
    fn default() -> Self {
        BTreeMap::new().into()
    }
}

/// None of the entries counts as changed.
impl<V> From<BTreeMap<TreePath, V>> for PathMap<V> {
    fn from(entries: BTreeMap<TreePath, V>) -> Self {
        Self { entries, changed: BTreeSet::new() }
    }
}

impl<V> Deref for PathMap<V> {
    type Target = BTreeMap<TreePath, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

/// The entries at or under `top`.
pub fn within<'a, V>(
    map: &'a BTreeMap<TreePath, V>,
    top: &'a TreePath,
) -> impl Iterator<Item = (&'a TreePath, &'a V)> {
    map.get_key_value(top).into_iter().chain(inside(map, top))
}

/// The entries under `folder`, without its own.
pub fn inside<'a, V>(
    map: &'a BTreeMap<TreePath, V>,
    folder: &'a TreePath,
) -> impl Iterator<Item = (&'a TreePath, &'a V)> {
    // They need not follow the folder directly: `a.txt` sorts between `a` and `a/b`.
    let first = folder.join(&[1]).ok();
    let later = first.into_iter().flat_map(move |first| map.range(first..));
    later.take_while(move |(path, _)| {
        let rest = path.as_bytes().strip_prefix(folder.as_bytes());
        folder.is_root() || rest.is_some_and(|rest| rest.starts_with(b"/"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(entries: &[(&str, u8)]) -> BTreeMap<TreePath, u8> {
        entries.iter().map(|(path, value)| (TreePath::new(*path).unwrap(), *value)).collect()
    }

    #[test]
    fn replacing_a_folder_records_only_the_differences_and_spares_similar_names() {
        let mut all =
            PathMap::from(map(&[("a", 1), ("a.txt", 1), ("a/b", 1), ("a/c", 1), ("ab", 1)]));
        all.replace(&TreePath::new("a").unwrap(), map(&[("a", 1), ("a/c", 2), ("a/d", 1)]));
        assert_eq!(*all, map(&[("a", 1), ("a.txt", 1), ("a/c", 2), ("a/d", 1), ("ab", 1)]));
        let changed: Vec<_> = all.take_changed().iter().map(TreePath::to_text).collect();
        assert_eq!(changed, ["a/b", "a/c", "a/d"]);
        assert!(all.changed().is_empty());
    }
}
