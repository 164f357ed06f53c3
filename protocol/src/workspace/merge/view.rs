//! The workspace's last listing, which both ends keep, so that only changes to it are sent.

use std::collections::BTreeSet;
use std::ops::Deref;

use super::{Item, Listing, PathMap, git};
use crate::codec;
use crate::files::TreePath;
use crate::ids::Blake3;

/// A listing, with the facts about all of it that a merge needs. Each change updates those.
#[derive(Debug, Default)]
pub struct View {
    items: PathMap<Item>,
    summary: Summary,
}

#[derive(Debug, Default)]
struct Summary {
    /// The XOR of the hashes of all entries.
    digest: [u8; 32],
    text_bytes: usize,
    refs: usize,
    dot_gits: BTreeSet<TreePath>,
}

impl View {
    pub fn set(&mut self, path: &TreePath, item: Option<Item>) {
        if let Some(old) = self.items.get(path) {
            self.summary.remove(path, old);
        }
        if let Some(new) = &item {
            self.summary.add(path, new);
        }
        self.items.set(path, item);
    }

    pub fn clear(&mut self) {
        self.items.clear();
        self.summary = Summary::default();
    }

    /// As [`PathMap::take_changed`].
    pub fn take_changed(&mut self) -> BTreeSet<TreePath> {
        self.items.take_changed()
    }

    /// Equal for equal views. A workspace could forge a collision, as it could forge its listing.
    pub fn digest(&self) -> Blake3 {
        Blake3::of(&self.summary.digest)
    }

    /// The total length of its paths and links.
    pub fn text_bytes(&self) -> usize {
        self.summary.text_bytes
    }

    /// Whether it lists any of the places where git stores refs.
    pub fn has_refs(&self) -> bool {
        self.summary.refs > 0
    }

    /// The paths that end in `.git`.
    pub fn dot_gits(&self) -> &BTreeSet<TreePath> {
        &self.summary.dot_gits
    }
}

impl From<Listing> for View {
    fn from(items: Listing) -> Self {
        let mut summary = Summary::default();
        for (path, item) in &items {
            summary.add(path, item);
        }
        Self { items: items.into(), summary }
    }
}

impl Deref for View {
    type Target = PathMap<Item>;

    fn deref(&self) -> &Self::Target {
        &self.items
    }
}

impl Summary {
    fn add(&mut self, path: &TreePath, item: &Item) {
        self.toggle(path, item);
        self.text_bytes += text_bytes(path, item);
        self.refs += usize::from(git::holds_refs(path));
        if path.names().last().is_some_and(|name| name == b".git") {
            self.dot_gits.insert(path.clone());
        }
    }

    fn remove(&mut self, path: &TreePath, item: &Item) {
        self.toggle(path, item);
        self.text_bytes -= text_bytes(path, item);
        self.refs -= usize::from(git::holds_refs(path));
        self.dot_gits.remove(path);
    }

    fn toggle(&mut self, path: &TreePath, item: &Item) {
        let hash = blake3::hash(&codec::encode(&(path, item)));
        for (byte, other) in self.digest.iter_mut().zip(hash.as_bytes()) {
            *byte ^= other;
        }
    }
}

fn text_bytes(path: &TreePath, item: &Item) -> usize {
    let link = if let Item::Link(target) = item { target.0.len() } else { 0 };
    path.as_bytes().len() + link
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_summary_depends_on_the_entries_and_not_on_their_history() {
        let [head, source] = [".git/HEAD", "src"].map(|it| TreePath::new(it).unwrap());
        let [private, public] = [0o700, 0o755].map(|mode| Item::Folder { mode });
        let mut view = View::default();
        view.set(&source, Some(private.clone()));
        view.set(&head, Some(private));
        let (earlier, had_refs) = (view.digest(), view.has_refs());
        view.set(&source, Some(public.clone()));
        assert_ne!(view.digest(), earlier);
        view.set(&head, None);

        let fresh = View::from(Listing::from([(source, public)]));
        assert_eq!((view.digest(), view.text_bytes()), (fresh.digest(), 3));
        assert!(had_refs && !view.has_refs());
    }
}
