//! The places outside `.git` from which git runs programs. These calls block.

use std::iter;
use std::path::{Path, PathBuf};

use protocol::files::TreePath;
use protocol::workspace::merge::Item;

use crate::transfer::disk;

/// Whether putting `item` at `path` changes a hook in one of the resolved `hook_folders`.
pub fn changes_hooks(
    root: &Path,
    hook_folders: &[PathBuf],
    path: &TreePath,
    item: Option<&Item>,
) -> bool {
    if hook_folders.is_empty() {
        return false;
    }
    let Ok(within) = disk::native(path.as_bytes()) else { return false };
    let place = root.join(within);
    let folder = disk::resolve(place.parent().unwrap_or(root));
    let is_link = matches!(item, Some(Item::Link(_)));
    hook_folders.iter().any(|hooks| *hooks == folder || (is_link && hooks.starts_with(&place)))
}

/// Whether git would take a folder around `path` for a bare repository, once `path` exists. Any git
/// command in that folder, such as a shell prompt's, would then obey its `config`.
pub fn is_in_bare_repository(root: &Path, path: &TreePath) -> bool {
    let mut paths = iter::successors(Some(path.clone()), |at| at.split().map(|(folder, _)| folder));
    paths.any(|at| {
        let Some((folder, name)) = at.split() else { return false };
        let Ok(folder) = disk::native(folder.as_bytes()) else { return false };
        let (folder, name) = (root.join(folder), String::from_utf8_lossy(name).to_uppercase());
        let has = |part: &str| {
            name == part.to_uppercase() || folder.join(part).symlink_metadata().is_ok()
        };
        has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
    })
}
