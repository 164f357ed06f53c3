//! The store's folder and its index: finding, adding, listing and removing images.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::SystemTime;
use std::{fmt, fs, io};

use protocol::eviction::Leases;
use protocol::ids::Sha256;
use protocol::image::{Name, Platform};
use protocol::units::Bytes;
use tokio::sync::OwnedMutexGuard;

use super::error::quoted;
use super::index::{ImageRecord, Index, Labelled};
use super::lease::{Image, Layer};
use super::registry::{FailedPulls, RecentPlatforms, RecentTags};
use super::stores::Role;
use super::{Bounds, ImageError, Label, blocking, config, disk, walk};

pub(super) const CONFIGS: &str = "configs";
pub(super) const LAYERS: &str = "layers";
pub(super) const ROOTS: &str = "roots";
pub(super) const PARTIAL: &str = "partial";
const TMP: &str = "tmp";
const INDEX: &str = "index.json";

/// One store of images. Clones share it.
#[derive(Clone)]
pub struct Images(Arc<Shared>);

/// A handle that does not keep a store from being deleted.
pub(super) struct WeakImages(Weak<Shared>);

impl WeakImages {
    pub fn upgrade(&self) -> Option<Images> {
        self.0.upgrade().map(Images)
    }
}

struct Shared {
    folder: PathBuf,
    role: Role,
    /// Never held across a flush, so that async code may take it.
    state: Mutex<State>,
    /// Held while files are added or removed, and the index is saved to match.
    writing: Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub index: Index,
    /// By the ids of images and the diff ids of layers.
    pub leases: Leases<Sha256>,
    pub bounds: Bounds,
    pub turns: BTreeMap<Sha256, Weak<tokio::sync::Mutex<()>>>,
    pub failed_pulls: FailedPulls,
    pub tags: RecentTags,
    pub platforms: RecentPlatforms,
}

/// One image, as `pitchin image ls` shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    /// The digest of its configuration.
    pub id: Sha256,
    /// What it is known by.
    pub labels: Vec<Label>,
    /// What it runs on.
    pub platform: Platform,
    /// Its layers, as they are stored and sent.
    pub size: Bytes,
    /// About what its unpacked copies take besides, if it has any.
    pub unpacked_size: Option<Bytes>,
    /// When it was added or last needed.
    pub last_used: SystemTime,
    /// Whether an unfinished job needs it.
    pub in_use: bool,
}

impl Images {
    /// Opens or makes the store in `folder`, and sweeps up after a crash. This blocks.
    pub fn open(folder: &Path) -> Result<Self, ImageError> {
        Self::open_as(folder, Role::Own)
    }

    pub(super) fn open_as(folder: &Path, role: Role) -> Result<Self, ImageError> {
        disk::make_private(folder)?;
        let folder = std::path::absolute(folder)?;
        let index = match fs::read(folder.join(INDEX)) {
            Ok(bytes) => serde_json::from_slice(&bytes).map_err(|error| {
                io::Error::other(format!("{} is damaged: {error}", folder.join(INDEX).display()))
            })?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Index::default(),
            Err(error) => return Err(error.into()),
        };
        for part in [CONFIGS, LAYERS, ROOTS, PARTIAL, TMP] {
            fs::create_dir_all(folder.join(part))?;
        }
        let state = Mutex::new(State { index, ..State::default() });
        let images = Self(Arc::new(Shared { folder, role, state, writing: Mutex::default() }));
        for leftover in fs::read_dir(images.tmp())? {
            disk::discard(&leftover?.path());
        }
        images.sweep()?;
        images.discard_stale_copies()?;
        Ok(images)
    }

    /// The image with this id.
    pub fn get(&self, id: Sha256) -> Option<Image> {
        let path = self.path(CONFIGS, id);
        let json = fs::read(&path).ok()?;
        let parsed = config::parse(&json).ok().filter(|parsed| parsed.id == id)?;
        let image = Image::lease(self, &mut self.state(), json, parsed)?;
        disk::touch(&path);
        Some(image)
    }

    /// The image with this label.
    pub fn find(&self, label: &Label) -> Option<Image> {
        let (id, ..) = self.state().index.labelled(label).next()?;
        self.get(id)
    }

    /// What `name` meant in its registry for `platform`, and how that was last confirmed.
    pub(super) fn pulled(&self, name: &Name, platform: &Platform) -> Option<(Image, Labelled)> {
        let label = Label::Pulled(name.clone());
        let (id, given) = self.state().index.labelled(&label).find_map(|(id, image, given)| {
            (image.platform == *platform).then(|| (id, given.clone()))
        })?;
        Some((self.get(id)?, given))
    }

    /// The layer whose plain tar has this digest.
    pub fn layer(&self, diff_id: Sha256) -> Option<Layer> {
        Layer::lease(self, &mut self.state(), diff_id)
    }

    /// Adds the image that `json` configures. Its layers must be in the store, and leased.
    pub async fn add(&self, json: Vec<u8>, label: Label) -> Result<Image, ImageError> {
        let images = self.clone();
        blocking(move || images.commit(json, label)).await
    }

    /// Adds `image`, which another store on the same disk holds, without copying its layers.
    pub async fn adopt(&self, image: &Image, label: Label) -> Result<Image, ImageError> {
        let (images, image) = (self.clone(), image.clone());
        blocking(move || {
            let layers = image.layers().iter().map(|layer| images.link_layer(layer));
            let _leases = layers.collect::<Result<Vec<_>, _>>()?;
            images.commit(image.json().to_vec(), label)
        })
        .await
    }

    /// Gives `image` one more label, or confirms one.
    pub async fn label(&self, image: &Image, label: Label) -> Result<(), ImageError> {
        let (images, id) = (self.clone(), image.id());
        blocking(move || {
            images.change(&images.writing(), |state| {
                state.index.label(id, label);
                Ok(())
            })
        })
        .await
    }

    pub(super) fn commit(&self, json: Vec<u8>, label: Label) -> Result<Image, ImageError> {
        let parsed = config::parse(&json)?;
        let (id, platform, layers) = (parsed.id, parsed.platform.clone(), parsed.diff_ids.clone());
        let record = ImageRecord { platform, layers, labels: Vec::new() };
        let writing = self.writing();
        disk::write(&self.tmp(), &self.path(CONFIGS, id), &json)?;
        let image = self.change(&writing, |state| {
            // Each layer has its own allowance, and many small bombs make a large one.
            let packed = state.index.total(&record, |layer| layer.size);
            let plain = state.index.total(&record, |layer| layer.tar_size.max(layer.unpacked_size));
            walk::check_growth(packed.0, plain.0)?;
            if self.is_lent() && packed + plain > state.bounds.cache {
                return Err(ImageError::OverBound(state.bounds.cache));
            }
            state.index.images.entry(id).or_insert(record);
            state.index.label(id, label);
            let image = Image::lease(self, state, json, parsed);
            image.ok_or_else(|| ImageError::malformed("a layer that it lists is missing"))
        })?;
        drop(writing);
        self.evict()?;
        Ok(image)
    }

    /// Every image, the most recently used first.
    pub fn list(&self) -> Vec<Listed> {
        let state = self.state();
        let listed = state.index.images.iter().map(|(&id, image)| Listed {
            id,
            labels: image.labels.iter().map(|given| given.label.clone()).collect(),
            platform: image.platform.clone(),
            size: state.index.total(image, |layer| layer.size),
            unpacked_size: self.unpacked_size(&state.index, id),
            last_used: disk::last_use(&self.path(CONFIGS, id)),
            in_use: state.leases.contains(id),
        });
        let mut listed: Vec<_> = listed.collect();
        listed.sort_by_key(|image| std::cmp::Reverse(image.last_used));
        listed
    }

    /// Takes away a name, or all names of the image whose id starts with `what`. An image goes
    /// with its last name. Returns the ids of those that went.
    pub async fn remove(&self, what: &str) -> Result<Vec<Sha256>, ImageError> {
        let (images, what) = (self.clone(), what.to_owned());
        blocking(move || {
            let gone = images.change(&images.writing(), |state| state.remove(&what))?;
            images.sweep()?;
            Ok(gone)
        })
        .await
    }

    /// Waits until nobody else works on what `key` stands for, so that it is done once.
    pub async fn turn(&self, key: Sha256) -> OwnedMutexGuard<()> {
        let lock = {
            let turns = &mut self.state().turns;
            turns.retain(|_, lock| lock.strong_count() > 0);
            let lock = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(key, Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }

    /// Changes the index and saves it, or leaves it as it was.
    pub(super) fn change<T>(
        &self,
        _writing: &MutexGuard<'_, ()>,
        change: impl FnOnce(&mut State) -> Result<T, ImageError>,
    ) -> Result<T, ImageError> {
        let mut state = self.state();
        let before = state.index.clone();
        let result = change(&mut state).inspect_err(|_| state.index = before.clone())?;
        if state.index != before {
            let json = serde_json::to_vec_pretty(&state.index).map_err(io::Error::from)?;
            drop(state);
            disk::write(&self.tmp(), &self.0.folder.join(INDEX), &json)
                .inspect_err(|_| self.state().index = before)?;
        }
        Ok(result)
    }

    /// Deletes the files that the index does not list.
    pub(super) fn sweep(&self) -> io::Result<()> {
        // A folder leaves its place in one step, so that half of one is never taken for whole.
        let bin = self.scratch()?;
        let writing = self.writing();
        for part in [CONFIGS, LAYERS, ROOTS] {
            for (id, path) in self.files(part) {
                let index = &self.state().index;
                let listed = match part {
                    LAYERS => index.layers.contains_key(&id),
                    _ => index.images.contains_key(&id),
                };
                if !listed {
                    fs::rename(path, bin.path().join(format!("{part}-{id}")))?;
                }
            }
        }
        drop(writing);
        Ok(())
    }

    pub(super) fn files(&self, part: &str) -> Vec<(Sha256, PathBuf)> {
        let files = fs::read_dir(self.0.folder.join(part)).into_iter().flatten().flatten();
        files
            .filter_map(|file| Some((file.file_name().to_str()?.parse().ok()?, file.path())))
            .collect()
    }

    pub(super) fn path(&self, part: &str, id: Sha256) -> PathBuf {
        self.0.folder.join(part).join(id.to_string())
    }

    /// Whether it serves members' jobs.
    pub(super) fn is_lent(&self) -> bool {
        !matches!(self.0.role, Role::Own)
    }

    pub(super) fn downgrade(&self) -> WeakImages {
        WeakImages(Arc::downgrade(&self.0))
    }

    pub(super) fn tmp(&self) -> PathBuf {
        self.0.folder.join(TMP)
    }

    /// A new folder in [`Self::tmp`].
    pub(super) fn scratch(&self) -> io::Result<disk::Scratch> {
        Ok(disk::Scratch::at(tempfile::tempdir_in(self.tmp())?.keep()))
    }

    /// About what the unpacked copies of an image take, if it has any.
    pub(super) fn unpacked_size(&self, index: &Index, id: Sha256) -> Option<Bytes> {
        let each = index.total(index.images.get(&id)?, |layer| layer.unpacked_size);
        self.copies(id).map(|_| each).reduce(|sum, each| sum + each)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn writing(&self) -> MutexGuard<'_, ()> {
        self.0.writing.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// The fewest digits of an id that stand for it, so that a short name is not taken for one.
    const MIN_ID_DIGITS: usize = 6;

    fn remove(&mut self, what: &str) -> Result<Vec<Sha256>, ImageError> {
        let (mut known, mut gone) = (false, Vec::new());
        if let Ok(name) = what.parse::<Name>() {
            for (id, image) in &mut self.index.images {
                let count = image.labels.len();
                image.labels.retain(|given| given.label.name() != Some(&name));
                known |= image.labels.len() < count;
                gone.extend((count > 0 && image.labels.is_empty()).then_some(*id));
            }
        }
        if !known {
            let digits = what.strip_prefix("sha256:").unwrap_or(what);
            gone.extend(self.index.images.keys().filter(|id| id.to_string().starts_with(digits)));
            if digits.len() < Self::MIN_ID_DIGITS || gone.len() != 1 {
                return Err(ImageError::Unknown(quoted(what)));
            }
        }
        if gone.iter().any(|id| self.leases.contains(*id)) {
            return Err(ImageError::InUse(quoted(what)));
        }
        gone.iter().for_each(|id| self.forget_image(*id));
        Ok(gone)
    }

    /// Drops an image from the index, with the layers that nothing else needs.
    pub fn forget_image(&mut self, id: Sha256) {
        if let Some(image) = self.index.images.remove(&id) {
            self.forget_layers(&image.layers);
        }
    }

    /// Drops those of these layers that nothing needs.
    pub fn forget_layers(&mut self, diff_ids: &[Sha256]) {
        let needed = self.index.layers_of(|_| true);
        for diff_id in diff_ids {
            if !needed.contains(diff_id) && !self.leases.contains(*diff_id) {
                self.index.layers.remove(diff_id);
            }
        }
    }
}

impl fmt::Debug for Images {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Images").field(&self.0.folder).finish()
    }
}
