//! A node's image stores: its owner's, and those for the jobs of a community's members.
//!
//! They share no file and no index. So whatever a member's job names or offers, it can neither reach
//! a private image of someone else nor learn that one is there.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use protocol::ids::{Blake3, Sha256};
use tokio::sync::{Mutex, watch};

use super::store::WeakImages;
use super::{Bounds, ImageError, Images, blocking, disk};

/// Clones share the stores.
#[derive(Clone)]
pub struct Stores(Arc<Shared>);

struct Shared {
    own: Images,
    public: Images,
    /// Holds a folder for each of `passing`.
    folder: PathBuf,
    passing: Mutex<BTreeMap<Blake3, WeakImages>>,
    departures: watch::Sender<()>,
}

/// Whom a store serves. Only the owner's may pass its bound for an unfinished job.
pub(super) enum Role {
    Own,
    Public,
    /// It is deleted when this is dropped.
    Passing {
        folder: PathBuf,
        departures: watch::Sender<()>,
    },
}

impl Stores {
    /// Opens them in the node's `state`, and deletes the passing ones of an earlier run. This blocks.
    pub fn open(state: &Path) -> Result<Self, ImageError> {
        let folder = state.join("member-images");
        disk::discard(&folder);
        disk::make_private(&folder)?;
        Ok(Self(Arc::new(Shared {
            own: Images::open(&state.join("images"))?,
            public: Images::open_as(&state.join("public-images"), Role::Public)?,
            folder,
            passing: Mutex::default(),
            departures: watch::Sender::new(()),
        })))
    }

    /// Deletes all that belongs to the node's range of ids. No job may be running. This blocks.
    pub(crate) fn discard_unpacked(&self) {
        self.0.own.discard_copies();
        self.0.public.discard_copies();
        let passing = std::fs::read_dir(&self.0.folder).into_iter().flatten().flatten();
        passing.for_each(|store| disk::discard(&store.path()));
    }

    /// For the keyring's jobs.
    pub fn own(&self) -> &Images {
        &self.0.own
    }

    /// For members' jobs: only what a registry gave without credentials.
    pub fn public(&self) -> &Images {
        &self.0.public
    }

    /// The store that stands under `key`, or a new and empty one. It is deleted when the last handle
    /// on it, or on one of its images, is dropped.
    pub async fn passing(&self, key: Blake3) -> Result<Images, ImageError> {
        let mut passing = self.0.passing.lock().await;
        passing.retain(|_, store| store.upgrade().is_some());
        if let Some(store) = passing.get(&key).and_then(WeakImages::upgrade) {
            return Ok(store);
        }
        let shared = self.0.clone();
        let store = blocking(move || {
            let folder = tempfile::tempdir_in(&shared.folder)?.keep();
            let departures = shared.departures.clone();
            Images::open_as(&folder.clone(), Role::Passing { folder, departures })
        });
        let store = store.await?;
        store.set_bounds(self.0.public.state().bounds);
        passing.insert(key, store.downgrade());
        Ok(store)
    }

    /// Bounds each store.
    pub fn set_bounds(&self, bounds: Bounds) {
        self.0.own.set_bounds(bounds);
        self.0.public.set_bounds(bounds);
    }

    /// The images in any of them.
    pub(crate) async fn ids(&self) -> BTreeSet<Sha256> {
        let passing = self.0.passing.lock().await;
        let lasting = [self.0.own.clone(), self.0.public.clone()];
        let stores = passing.values().filter_map(WeakImages::upgrade).chain(lasting);
        stores.flat_map(|store| store.list()).map(|image| image.id).collect()
    }

    /// Is touched each time that a passing store goes.
    pub(crate) fn departures(&self) -> watch::Receiver<()> {
        self.0.departures.subscribe()
    }
}

impl Drop for Role {
    fn drop(&mut self) {
        if let Self::Passing { folder, departures } = self {
            departures.send_replace(());
            let folder = std::mem::take(folder);
            // What stays goes when the node next starts.
            std::thread::Builder::new().spawn(move || disk::discard(&folder)).ok();
        }
    }
}
