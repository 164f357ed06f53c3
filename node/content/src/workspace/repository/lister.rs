//! Lists the files in a git folder that are copied to a workspace. These calls block.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use protocol::files::TreePath;
use protocol::workspace::merge::{Item, Listing};

use crate::transfer::disk;
use crate::transfer::gate::Gate;
use crate::workspace::hashes::Hashes;

pub struct Lister<'a> {
    pub items: Listing,
    pub sources: BTreeMap<TreePath, Source>,
    hashes: &'a mut Hashes,
    gate: &'a Gate,
}

/// Where an item comes from.
pub enum Source {
    Folder,
    File(PathBuf),
    Generated(Arc<[u8]>),
}

/// A file that is not on this computer's disk.
pub struct Generated {
    item: Item,
    bytes: Arc<[u8]>,
}

/// Says whether to take a file or a folder, from its path in the folder that is being copied.
type Wanted = fn(&[&str]) -> bool;

impl Generated {
    pub fn new(bytes: &[u8], mode: u32) -> Self {
        let (size, hash) = (bytes.len() as u64, blake3::hash(bytes).into());
        Self { item: Item::File { size, hash, mode }, bytes: bytes.into() }
    }
}

impl<'a> Lister<'a> {
    pub fn new(hashes: &'a mut Hashes, gate: &'a Gate) -> Self {
        Self { items: Listing::new(), sources: BTreeMap::new(), hashes, gate }
    }

    /// Lists what is wanted in `dir` under `to`. `dir` is at `source`, and `names` lead to it.
    pub fn copy(
        &mut self,
        dir: &Dir,
        source: &Path,
        to: &TreePath,
        names: &[&str],
        wanted: Wanted,
    ) -> io::Result<()> {
        for entry in dir.entries()? {
            self.gate.step()?;
            let name = entry?.file_name();
            let text = name.to_string_lossy();
            let names = [names, &[&*text][..]].concat();
            if !wanted(&names) || text.ends_with(".lock") {
                continue;
            }
            let path = to.join(&disk::portable(&name)).map_err(io::Error::other)?;
            match self.hashes.inspect(dir, &name, &path, self.gate)?.map(|found| found.item) {
                Some(Item::Folder { .. }) => {
                    let copied = dir.open_dir_nofollow(&name).and_then(|inner| {
                        self.copy(&inner, &source.join(&name), &path, &names, wanted)
                    });
                    disk::ignore_error(copied, io::ErrorKind::NotFound)?;
                    self.add_folder(path);
                }
                Some(file @ Item::File { .. }) => {
                    self.items.insert(path.clone(), file.with_mode(0o644));
                    self.sources.insert(path, Source::File(source.join(&name)));
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn add_generated(&mut self, path: TreePath, file: &Generated) {
        self.items.insert(path.clone(), file.item.clone());
        self.sources.insert(path, Source::Generated(Arc::clone(&file.bytes)));
    }

    pub fn add_folder(&mut self, path: TreePath) {
        self.items.insert(path.clone(), Item::Folder { mode: 0o755 });
        self.sources.insert(path, Source::Folder);
    }
}

pub fn is_per_work_tree(names: &[&str]) -> bool {
    match names {
        ["HEAD" | "ORIG_HEAD" | "MERGE_HEAD" | "CHERRY_PICK_HEAD" | "REVERT_HEAD" | "index"]
        | ["info"]
        | ["info", "sparse-checkout"] => true,
        [name] => name.starts_with("sharedindex."),
        _ => false,
    }
}

pub fn is_common(names: &[&str]) -> bool {
    matches!(
        names,
        ["refs" | "reftable", ..]
            | ["packed-refs" | "shallow" | "info"]
            | ["info", "attributes" | "grafts"]
    )
}

pub fn is_object(names: &[&str]) -> bool {
    let is_hex = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
    match *names {
        ["pack"] => true,
        ["pack", name] => {
            let extension = Path::new(name).extension().and_then(OsStr::to_str);
            !name.starts_with('.') && matches!(extension, Some("pack" | "idx" | "promisor"))
        }
        [folder] => folder.len() == 2 && is_hex(folder),
        [_, name] => is_hex(name),
        _ => false,
    }
}
