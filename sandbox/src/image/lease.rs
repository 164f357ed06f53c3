//! Handles on images and layers. What has a handle is neither evicted nor removed.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use protocol::eviction::Lease;
use protocol::ids::Sha256;
use protocol::image::{Blob, Platform};
use protocol::units::Bytes;

use super::config::Parsed;
use super::index::LayerRecord;
use super::store::{LAYERS, State};
use super::{Config, Images};

/// A checked layer in the store.
#[derive(Debug, Clone)]
pub struct Layer {
    diff_id: Sha256,
    pub(super) record: LayerRecord,
    pub(super) path: PathBuf,
    _lease: Lease<Sha256>,
}

impl Layer {
    pub(super) fn lease(images: &Images, state: &mut State, diff_id: Sha256) -> Option<Self> {
        let record = *state.index.layers.get(&diff_id)?;
        let path = images.path(LAYERS, diff_id);
        Some(Self { diff_id, record, path, _lease: state.leases.take(diff_id) })
    }

    /// The digest of its plain tar.
    pub fn diff_id(&self) -> Sha256 {
        self.diff_id
    }

    /// What [`Self::open`] gives.
    pub fn blob(&self) -> Blob {
        Blob { digest: self.record.digest, size: self.record.size }
    }

    /// Its bytes, packed as they are stored.
    pub fn open(&self) -> io::Result<File> {
        File::open(&self.path)
    }
}

/// An image in the store, which stays there while this or a clone of it lives.
#[derive(Clone)]
pub struct Image(Arc<LeasedImage>);

struct LeasedImage {
    images: Images,
    json: Vec<u8>,
    parsed: Parsed,
    layers: Vec<Layer>,
    _lease: Lease<Sha256>,
}

impl Image {
    pub(super) fn lease(
        images: &Images,
        state: &mut State,
        json: Vec<u8>,
        parsed: Parsed,
    ) -> Option<Self> {
        state.index.images.get(&parsed.id)?;
        let layers = parsed.diff_ids.iter().map(|diff_id| Layer::lease(images, state, *diff_id));
        let layers = layers.collect::<Option<_>>()?;
        let (images, _lease) = (images.clone(), state.leases.take(parsed.id));
        Some(Self(Arc::new(LeasedImage { images, json, parsed, layers, _lease })))
    }

    /// The digest of its configuration, which is also its id in Docker.
    pub fn id(&self) -> Sha256 {
        self.0.parsed.id
    }

    /// What it runs on.
    pub fn platform(&self) -> &Platform {
        &self.0.parsed.platform
    }

    /// What it says about running it.
    pub fn config(&self) -> &Config {
        &self.0.parsed.config
    }

    /// Whether a set-up step with one user made it. Root then owns all that the step touched, and
    /// each `chown` did nothing, so it serves only a computer whose jobs have one user too.
    pub fn is_single_user(&self) -> bool {
        self.0.parsed.single_user
    }

    /// Its whole configuration, exactly as its id covers it.
    pub fn json(&self) -> &[u8] {
        &self.0.json
    }

    /// From the bottom up.
    pub fn layers(&self) -> &[Layer] {
        &self.0.layers
    }

    /// Its layers together, as they are stored and sent.
    pub fn size(&self) -> Bytes {
        self.layers().iter().map(|layer| layer.record.size).sum()
    }

    /// About what its files take on a disk.
    pub(crate) fn unpacked_size(&self) -> Bytes {
        self.layers().iter().map(|layer| layer.record.unpacked_size).sum()
    }

    /// The store that holds it.
    pub fn store(&self) -> &Images {
        &self.0.images
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Image").field(&self.id()).finish()
    }
}
