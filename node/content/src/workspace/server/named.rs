//! Tells what a command wrote into a named folder from what was there. These calls block.

use std::collections::BTreeMap;
use std::io;

use cap_std::fs::Dir;
use protocol::files::TreePath;
use protocol::workspace::merge::{MAX_ENTRIES, Stamp};

use crate::transfer::disk;
use crate::transfer::gate::Gate;
use crate::workspace::hashes;
use crate::workspace::tree::Tree;

pub type Stamps = BTreeMap<TreePath, Stamp>;

/// Adds the files and links under `path` to `stamps`, if it is a folder. It skips what it cannot
/// read, and stops at [`MAX_ENTRIES`].
pub fn add_stamps(tree: &Tree, path: &TreePath, gate: &Gate, stamps: &mut Stamps) {
    let folder = tree.locate(path).and_then(|place| tree.enter(&place.dir, &place.name));
    folder.and_then(|dir| walk(tree, &dir, path, gate, stamps)).ok();
}

fn walk(tree: &Tree, dir: &Dir, at: &TreePath, gate: &Gate, stamps: &mut Stamps) -> io::Result<()> {
    for entry in dir.entries()? {
        gate.step()?;
        if stamps.len() >= MAX_ENTRIES {
            break;
        }
        let name = entry?.file_name();
        let (Ok(path), Ok(metadata)) =
            (at.join(&disk::portable(&name)), dir.symlink_metadata(&name))
        else {
            continue;
        };
        if metadata.is_dir() {
            tree.enter(dir, &name).and_then(|inner| walk(tree, &inner, &path, gate, stamps)).ok();
        } else {
            stamps.insert(path, hashes::stamp(&metadata));
        }
    }
    Ok(())
}
