//! The store's table of contents, as it is saved in `index.json`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use protocol::ids::{Blake3, Sha256};
use protocol::image::{Name, Platform};
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

/// What an image is known by, and where it came from. One image can have several.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Label {
    /// The person imported it under this name. It may be their only copy, so it is never evicted.
    Imported(Name),
    /// It was copied from this computer's Docker or Podman.
    Engine {
        /// What the engine called it.
        name: Name,
        /// The engine's id for it, which is not always ours.
        id: Sha256,
    },
    /// It is what this name meant in its registry: one image for each platform.
    Pulled(Name),
    /// A submitter sent it, and called it this.
    Received(Name),
    /// A set-up step with this key made it.
    Recipe(Blake3),
}

impl Label {
    /// Its name, unless it is a recipe's key.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Imported(name) | Self::Engine { name, .. } => Some(name),
            Self::Pulled(name) | Self::Received(name) => Some(name),
            Self::Recipe(_) => None,
        }
    }

    fn replaces(&self, older: &Self) -> bool {
        match (self, older) {
            (Self::Engine { .. }, Self::Engine { .. }) => self.name() == older.name(),
            _ => self == older,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Index {
    pub images: BTreeMap<Sha256, ImageRecord>,
    /// By the digest of the plain tar, so that one layer packed in two ways is kept once.
    pub layers: BTreeMap<Sha256, LayerRecord>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct ImageRecord {
    pub platform: Platform,
    pub layers: Vec<Sha256>,
    /// The newest is last.
    pub labels: Vec<Labelled>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Labelled {
    pub label: Label,
    /// The digest that a pulled tag had in its registry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Sha256>,
    /// When it was last known to be right, in Unix time.
    pub at_secs: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct LayerRecord {
    /// Of the file in the store.
    pub digest: Sha256,
    /// Of the file in the store.
    pub size: Bytes,
    pub tar_size: Bytes,
    /// About what its entries take on a disk.
    pub unpacked_size: Bytes,
}

impl Labelled {
    pub fn at(&self) -> SystemTime {
        let at = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.at_secs));
        at.unwrap_or(SystemTime::UNIX_EPOCH)
    }
}

impl ImageRecord {
    pub fn is_imported(&self) -> bool {
        self.labels.iter().any(|given| matches!(given.label, Label::Imported(_)))
    }
}

impl Index {
    /// Names that an image keeps, besides those that the person imported it under.
    const MAX_LABELS: usize = 32;

    /// Moves `label` to the image `id`.
    pub fn label(&mut self, id: Sha256, label: Label) {
        let Some(platform) = self.images.get(&id).map(|image| image.platform.clone()) else {
            return;
        };
        let at_secs = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let before = self.labelled(&label).find(|(other, ..)| *other == id);
        let manifest = before.and_then(|(.., given)| given.manifest);
        for (other, image) in &mut self.images {
            if !matches!(label, Label::Pulled(_)) || image.platform == platform {
                image.labels.retain(|given| !label.replaces(&given.label));
            }
            if *other == id {
                let passing = |given: &Labelled| !matches!(given.label, Label::Imported(_));
                if image.labels.len() >= Self::MAX_LABELS
                    && let Some(oldest) = image.labels.iter().position(passing)
                {
                    image.labels.remove(oldest);
                }
                image.labels.push(Labelled { label: label.clone(), manifest, at_secs });
            }
        }
    }

    /// Notes the digest under which a registry gave the image `id`, which has `label`.
    pub fn set_manifest(&mut self, id: Sha256, label: &Label, manifest: Sha256) {
        let labels = self.images.get_mut(&id).into_iter().flat_map(|image| &mut image.labels);
        for given in labels.filter(|given| given.label == *label) {
            given.manifest = Some(manifest);
        }
    }

    /// Each image that has `label`.
    pub fn labelled<'a>(
        &'a self,
        label: &'a Label,
    ) -> impl Iterator<Item = (Sha256, &'a ImageRecord, &'a Labelled)> {
        self.images.iter().filter_map(move |(id, image)| {
            Some((*id, image, image.labels.iter().find(|given| given.label == *label)?))
        })
    }

    /// The layers of the images that `pick` chooses.
    pub fn layers_of(&self, pick: fn(&ImageRecord) -> bool) -> BTreeSet<Sha256> {
        let images = self.images.values().filter(|image| pick(image));
        images.flat_map(|image| image.layers.iter().copied()).collect()
    }

    /// The sum of one size over the layers of `image`.
    pub fn total(&self, image: &ImageRecord, size: fn(&LayerRecord) -> Bytes) -> Bytes {
        image.layers.iter().filter_map(|diff_id| self.layers.get(diff_id)).map(size).sum()
    }
}
