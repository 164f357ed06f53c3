//! Keeps the cache within its bound, and the disk's reserve free.
//!
//! The cache is all that can be had again: images that were not imported, unpacked copies, and the
//! parts of transfers that never finished. The least recently used goes first. What is leased
//! stays, so the owner's cache can pass its bound by what unfinished jobs need. A store for members'
//! jobs refuses instead.

use std::path::PathBuf;
use std::time::SystemTime;

use protocol::ids::Sha256;
use protocol::units::Bytes;

use super::index::ImageRecord;
use super::store::{CONFIGS, LAYERS, PARTIAL, ROOTS, State};
use super::{ImageError, Images, disk};

/// The most images in the cache, however little each adds to the layers of the others.
const MAX_CACHED: usize = 500;

/// How much of the disk images may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    /// The most for all but the layers of imported images.
    pub cache: Bytes,
    /// Free space that no image may take.
    pub reserve: Bytes,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { cache: Bytes::gib(20), reserve: Bytes::ZERO }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Image(Sha256),
    /// One that no image lists.
    Layer(Sha256),
    /// An imported image's unpacked copy, or the start of a layer.
    File(PathBuf),
}

impl Images {
    /// Holds from the next time that something is added.
    pub fn set_bounds(&self, bounds: Bounds) {
        self.state().bounds = bounds;
    }

    /// Makes sure that `needed` can be written, at the cache's cost if that is enough.
    pub(super) fn make_room(&self, needed: Bytes) -> Result<(), ImageError> {
        let Bounds { cache, reserve } = self.state().bounds;
        if self.is_lent() {
            let excess = || self.cache_size(&self.state()) + needed - cache;
            if needed <= cache && excess() > Bytes::ZERO {
                self.evict(excess())?;
            }
            if excess() > Bytes::ZERO {
                return Err(ImageError::OverBound(cache));
            }
        }
        let free = || disk::free(&self.tmp()).map_or(needed, |free| free - reserve);
        let short = needed - free();
        if short > Bytes::ZERO && short <= self.cache_size(&self.state()) {
            self.evict(short)?;
        }
        match free() {
            free if free < needed => Err(ImageError::NoRoom { needed, free }),
            _ => Ok(()),
        }
    }

    /// Shrinks the cache to its bound, and by at least `short`, as far as leases allow.
    pub(super) fn evict(&self, short: Bytes) -> Result<(), ImageError> {
        let bin = tempfile::tempdir_in(self.tmp())?;
        self.change(&self.writing(), |state| {
            let target = state.bounds.cache.min(self.cache_size(state) - short);
            for (count, (_, victim)) in self.victims(state).into_iter().enumerate() {
                let cached = state.index.images.values().filter(|image| !image.is_imported());
                if cached.count() <= MAX_CACHED && self.cache_size(state) <= target {
                    break;
                }
                match victim {
                    Victim::Image(id) => state.forget_image(id),
                    Victim::Layer(diff_id) => state.forget_layers(&[diff_id]),
                    Victim::File(path) => {
                        std::fs::rename(path, bin.path().join(count.to_string()))?
                    }
                }
            }
            Ok(())
        })?;
        Ok(self.sweep()?)
    }

    fn cache_size(&self, state: &State) -> Bytes {
        let index = &state.index;
        let imported = index.layers_of(ImageRecord::is_imported);
        let layers = index.layers.iter().filter(|(diff_id, _)| !imported.contains(diff_id));
        let roots = self.files(ROOTS).into_iter().filter_map(|(id, _)| index.images.get(&id));
        let partial = self.files(PARTIAL).into_iter().filter_map(|(_, path)| path.metadata().ok());
        (layers.map(|(_, layer)| layer.size))
            .chain(roots.map(|image| index.total(image, |layer| layer.unpacked_size)))
            .chain(partial.map(|status| Bytes(status.len().max(4096))))
            .sum()
    }

    /// All that may go, the least recently used first.
    fn victims(&self, state: &State) -> Vec<(SystemTime, Victim)> {
        let mut victims = Vec::new();
        for (&id, image) in state.index.images.iter().filter(|(id, _)| !state.leases.holds(**id)) {
            let (used, root) = (disk::last_use(&self.path(CONFIGS, id)), self.path(ROOTS, id));
            if !image.is_imported() {
                victims.push((used, Victim::Image(id)));
            } else if root.exists() {
                victims.push((used, Victim::File(root)));
            }
        }
        let listed = state.index.layers_of(|_| true);
        for &diff_id in state.index.layers.keys().filter(|diff_id| !listed.contains(diff_id)) {
            victims.push((disk::last_use(&self.path(LAYERS, diff_id)), Victim::Layer(diff_id)));
        }
        for (digest, path) in self.files(PARTIAL) {
            if state.turns.get(&digest).is_none_or(|turn| turn.strong_count() == 0) {
                victims.push((disk::last_use(&path), Victim::File(path)));
            }
        }
        victims.sort();
        victims
    }
}
