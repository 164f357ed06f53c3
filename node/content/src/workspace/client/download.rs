//! Puts the contents of the workspace's files into drafts.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::mem;

use protocol::files::{Entry, TreePath};
use protocol::units::Bytes;
use protocol::workspace::merge::Item;
use protocol::workspace::merge::wire::{Reply, Request};

use super::Session;
use crate::transfer::space::SpaceGuard;
use crate::transfer::{Error, disk};
use crate::workspace::hashes;
use crate::workspace::link::out_of_turn;
use crate::workspace::tree::{Draft, Tree};

/// The free space that a workspace cannot use up on the project's disk.
const RESERVE: Bytes = Bytes::mib(64);

pub type Drafts<'a> = BTreeMap<TreePath, Draft<'a>>;

impl Session<'_> {
    /// The drafts are made in the order of the files' times, so all come from the same source.
    pub(super) fn download<'t>(
        &mut self,
        tree: &'t Tree,
        wanted: Vec<TreePath>,
    ) -> Result<Drafts<'t>, Error> {
        let mut drafts = Drafts::new();
        if wanted.is_empty() {
            return Ok(drafts);
        }
        let sizes = wanted.iter().filter_map(|path| self.saved.view.get(path)).map(Item::size);
        let total = Bytes(sizes.fold(0, u64::saturating_add));
        let mut space = SpaceGuard::new(&self.root, RESERVE);
        space.claim(total)?;
        if wanted.iter().all(|path| self.is_enclosed(path)) {
            for (path, bytes) in mem::take(&mut self.enclosed) {
                if wanted.contains(&path) {
                    self.fill_draft(tree, path, Some(&bytes), &mut space, &mut drafts)?;
                }
            }
            return Ok(drafts);
        }
        self.link.counter.start(total);
        self.send_paths(&wanted, Request::Want);
        self.link.send(&Request::Fetch(()));

        let mut awaited = BTreeSet::from_iter(wanted);
        while !awaited.is_empty() {
            let Reply::File(path) = self.link.receive::<Reply>()? else {
                return Err(out_of_turn());
            };
            if !awaited.remove(&path) {
                return Err(Error::invalid("the workspace sent a file that was not asked for"));
            }
            self.fill_draft(tree, path, None, &mut space, &mut drafts)?;
        }
        Ok(drafts)
    }

    pub(super) fn is_enclosed(&self, path: &TreePath) -> bool {
        self.enclosed.iter().any(|(enclosed, _)| enclosed == path)
    }

    /// Adds a draft of `path` with the `enclosed` contents, or else those that come next.
    fn fill_draft<'t>(
        &mut self,
        tree: &'t Tree,
        path: TreePath,
        enclosed: Option<&[u8]>,
        space: &mut SpaceGuard,
        drafts: &mut Drafts<'t>,
    ) -> Result<(), Error> {
        let mode = self.saved.view.get(&path).and_then(Item::mode).unwrap_or_default();
        let replacing = self.mode_when_replacing(&path, mode);
        let at_first = replacing.unwrap_or(mode) & Entry::MODE_BITS;
        let mut draft = tree.draft(&path, at_first | 0o600, self.gate);
        let mut write = |bytes: &[u8]| -> Result<(), Error> {
            space.spend(bytes.len() as u64)?;
            let Ok((_, file)) = &mut draft else { return Ok(()) };
            file.write_all(bytes).map_err(|cause| Error::unwritable(&path, cause))
        };
        if let Some(bytes) = enclosed {
            write(bytes)?;
        } else if let Some(contents) = self.link.receive_file(write)? {
            self.saved.view.set(&path, Some(contents.with_mode(mode)));
        } else {
            self.skip(&path, "it was removed in the workspace, or cannot be read there");
            return Ok(());
        }
        match draft {
            Ok((draft, file)) => {
                // The draft has what the umask allows.
                let allowed = tree.metadata(&draft.path).map_or(0o700, |it| hashes::mode(&it));
                let mode = replacing.unwrap_or(mode & allowed);
                // A file system that keeps no permissions may refuse them.
                disk::set_file_mode(&file, (mode & Entry::MODE_BITS) | 0o400).ok();
                drafts.insert(path, draft);
            }
            Err(cause) => self.skip_unwritable(&path, &cause),
        }
        Ok(())
    }

    /// The permissions for a file that has `mode` in the workspace, unless it is new here. It keeps
    /// those that it has here, which the umask may have narrowed, until a command changes them.
    fn mode_when_replacing(&self, path: &TreePath, mode: u32) -> Option<u32> {
        let Item::File { mode: here, .. } = self.index.items.get(path)? else { return None };
        let before = self.saved.merge.bases.get(path)?.remote()?.mode()?;
        Some(if before == mode { *here } else { mode })
    }
}
