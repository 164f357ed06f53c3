//! Keeps the cache within its bound, and the disk's reserve free.
//!
//! The cache is all that can be had again: images that were not imported, unpacked copies, and the
//! parts of transfers that never finished. [`protocol::eviction`] picks what goes. What is leased
//! stays, so the owner's cache can pass its bound by what unfinished jobs need. A store for members'
//! jobs refuses instead.

use std::cmp::Reverse;
use std::path::PathBuf;

use protocol::eviction::{self, Candidate, Usage};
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

enum Victim {
    Image(Sha256),
    /// One that is leased, or that no image lists.
    Layer(Sha256),
    /// An imported image's unpacked copy, or the start of a layer.
    File(PathBuf),
}

impl Images {
    /// Holds from the next time that something is added.
    pub fn set_bounds(&self, bounds: Bounds) {
        self.state().bounds = bounds;
    }

    /// The size of all that can be had again. This blocks.
    pub fn cache_size(&self) -> Bytes {
        self.candidates().iter().map(|it| it.usage.size).sum()
    }

    /// The size of the layers of imported images, which are never evicted.
    pub fn imported_size(&self) -> Bytes {
        let index = &self.state().index;
        let layers = index.layers_of(ImageRecord::is_imported);
        layers.iter().filter_map(|diff_id| index.layers.get(diff_id)).map(|it| it.size).sum()
    }

    /// The cache, as eviction sees it. This blocks.
    pub fn candidates(&self) -> Vec<Candidate<()>> {
        self.cached(&self.state()).iter().map(|it| it.with_key(())).collect()
    }

    /// Makes sure that `needed` can be written, at the cache's cost if that is enough.
    pub(super) fn make_room(&self, needed: Bytes) -> Result<(), ImageError> {
        let Bounds { cache, reserve } = self.state().bounds;
        if self.is_lent() {
            let excess = || self.cache_size() + needed - cache;
            if needed <= cache && excess() > Bytes::ZERO {
                self.shrink_to(cache - needed)?;
            }
            if excess() > Bytes::ZERO {
                return Err(ImageError::OverBound(cache));
            }
        }
        let free = || disk::free(&self.tmp()).map_or(needed, |free| free - reserve);
        let short = needed - free();
        if short > Bytes::ZERO && short <= self.cache_size() {
            self.shrink_to(self.cache_size() - short)?;
        }
        match free() {
            free if free < needed => Err(ImageError::NoRoom { needed, free }),
            _ => Ok(()),
        }
    }

    /// Shrinks the cache to its bound, as far as leases allow.
    pub(super) fn evict(&self) -> Result<(), ImageError> {
        self.shrink_to(Bytes(u64::MAX))
    }

    /// Shrinks the cache to `size` and to its bound, as far as leases allow. This blocks.
    pub fn shrink_to(&self, size: Bytes) -> Result<(), ImageError> {
        self.shrink(Usage { size, entries: MAX_CACHED }).map(drop)
    }

    /// Empties the cache, as far as leases allow. Gives the images that went, and the space that
    /// is freed. This blocks.
    pub fn prune(&self) -> Result<(Vec<Sha256>, Bytes), ImageError> {
        self.shrink(Usage::default())
    }

    fn shrink(&self, limit: Usage) -> Result<(Vec<Sha256>, Bytes), ImageError> {
        let (bin, mut binned) = (self.scratch()?, 0);
        let gone = self.change(&self.writing(), |state| {
            let limit = Usage { size: limit.size.min(state.bounds.cache), ..limit };
            let (mut images, mut first_size) = (Vec::new(), None);
            // An oversized image goes out of turn, and may leave layers that older images share.
            loop {
                let cached = self.cached(state);
                let size: Bytes = cached.iter().map(|it| it.usage.size).sum();
                let freed = *first_size.get_or_insert(size) - size;
                let victims = eviction::select(cached, limit).victims;
                if victims.is_empty() {
                    return Ok((images, freed));
                }
                for victim in victims {
                    match victim {
                        Victim::Image(id) => {
                            state.forget_image(id);
                            images.push(id);
                        }
                        Victim::Layer(diff_id) => state.forget_layers(&[diff_id]),
                        Victim::File(path) => {
                            binned += 1;
                            std::fs::rename(path, bin.path().join(binned.to_string()))?;
                        }
                    }
                }
            }
        })?;
        self.sweep()?;
        Ok(gone)
    }

    /// All that is in the cache. A layer counts towards the most recently used image that has it,
    /// since it is freed when that one goes.
    fn cached(&self, State { index, leases, turns, .. }: &State) -> Vec<Candidate<Victim>> {
        let mut cached = Vec::new();
        let mut add = |key, size, last_used, is_leased| {
            let usage = Usage { size, entries: matches!(key, Victim::Image(_)).into() };
            cached.push(Candidate { key, usage, last_used, is_leased });
        };
        let last_use = |part, id| disk::last_use(&self.path(part, id));
        let mut images = Vec::from_iter(&index.images);
        images.sort_by_cached_key(|(id, _)| Reverse(last_use(CONFIGS, **id)));
        let mut counted = index.layers_of(ImageRecord::is_imported);
        for (&id, image) in images {
            let root = self.path(ROOTS, id);
            let unpacked = self.unpacked_size(index, id);
            if !image.is_imported() {
                let own = image.layers.iter().filter(|it| !leases.contains(**it));
                let own =
                    own.filter(|it| counted.insert(**it)).filter_map(|it| index.layers.get(it));
                let size = own.map(|layer| layer.size).chain(unpacked).sum();
                add(Victim::Image(id), size, last_use(CONFIGS, id), leases.contains(id));
            } else if let Some(size) = unpacked {
                add(Victim::File(root), size, last_use(CONFIGS, id), leases.contains(id));
            }
        }
        for (&id, layer) in index.layers.iter().filter(|(id, _)| !counted.contains(id)) {
            add(Victim::Layer(id), layer.size, last_use(LAYERS, id), leases.contains(id));
        }
        for (digest, path) in self.files(PARTIAL) {
            let is_arriving = turns.get(&digest).is_some_and(|turn| turn.strong_count() > 0);
            let size = Bytes(path.metadata().map_or(0, |file| file.len().max(4096)));
            add(Victim::File(path), size, last_use(PARTIAL, digest), is_arriving);
        }
        cached
    }
}
