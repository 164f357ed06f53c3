//! Deletes what a failed try of a batch's item delivered, and nothing that the person has touched.

use std::io;
use std::path::{Path, PathBuf};

use protocol::files::Kind;

use super::merge::FAILED;
use super::save::hash_of;
use super::{disk, index};

/// Deletes from `folder`, which lies in `failed`, what the index in `state` lists. It is an error
/// if the folder stays, as it does for a file that has changed or was added. Blocks.
pub fn withdraw(state: &Path, folder: &Path) -> io::Result<()> {
    let failed = folder.parent().filter(|parent| parent.ends_with(FAILED));
    let (Some(out), Some(name)) = (failed.and_then(Path::parent), folder.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let (tree, mut folders) = (disk::open_folder(folder)?, Vec::new());
    for indexed in index::entries(state)? {
        let (entry, hash) = indexed?;
        let path = disk::native(entry.path.as_bytes())?;
        let is_as_delivered = match (&entry.kind, hash) {
            (_, Some(hash)) => hash_of(&tree, path).is_ok_and(|now| now == hash),
            (Kind::Link { .. }, _) => tree.symlink_metadata(path).is_ok_and(|it| it.is_symlink()),
            _ => {
                folders.push(PathBuf::from(path));
                false
            }
        };
        if is_as_delivered {
            tree.remove_file(path).ok();
        }
    }
    // Only an empty folder can be removed, so the deepest go first.
    folders.sort();
    folders.iter().rev().for_each(|folder| drop(tree.remove_dir(folder)));
    drop(tree);
    let out = disk::open_folder(out)?;
    out.remove_dir(Path::new(FAILED).join(name))?;
    out.remove_dir(FAILED).ok();
    Ok(())
}
