//! How an image travels between a job's submitter and its worker.
//!
//! The worker opens a stream that is tied to one job, and says what it is for: [`WantImage`],
//! [`WantBuilt`] or [`Built`]. The side that has the image sends an [`Offer`]; the other sends a
//! [`Fetch`] for each layer that it lacks, and then [`Done`]. No message names an image or a layer
//! by its hash, so a stream reaches nothing but its own job's image.
//!
//! [`WantImage`]: ImageMessage::WantImage
//! [`WantBuilt`]: ImageMessage::WantBuilt
//! [`Built`]: ImageMessage::Built
//! [`Done`]: ImageMessage::Done

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Platform;
use crate::codec::cbor::OrDefault;
use crate::hint;
use crate::hint::{Action, Advice, Hint, Notice};
use crate::ids::{Blake3, Sha256};
use crate::messages;
use crate::units::Bytes;

/// The hash of each file that a set-up step reads, by its path under the step's `/work`.
pub type SetupFiles = BTreeMap<String, Blake3>;

messages! {
    /// A message on an image stream.
    #[derive(Debug, Clone, PartialEq, Eq)]
    pub enum ImageMessage {
        /// The worker asks for the job's image, for this platform.
        0x0501 => WantImage(Platform),
        /// The worker asks for the cached result of the job's set-up step on the image with this
        /// id.
        0x0502 => WantBuilt(Sha256),
        /// The worker has run the set-up step on the image with this id, and will offer the result.
        0x0503 => Built(Sha256),
        /// The submitter is still pulling the image: bytes so far, and in all.
        0x0504 => Pulling((Bytes, Bytes)),
        /// The image cannot be provided, for this reason.
        0x0505 => Refused(OrDefault<ImageRefusal>),
        /// Describes the image.
        0x0506 => Offer(Offer),
        /// Asks for the rest of one layer.
        0x0507 => Fetch(Fetch),
        /// The next bytes of that layer.
        0x0508 => Data(ByteBuf),
        /// The whole image is in the receiver's store.
        0x0509 => Done(()),
        /// Answers a [`Fetch`] with a referral: [another worker](crate::sharing) has just been sent
        /// that layer. `Pulling` may come first, while that upload is in progress.
        0x050a => Elsewhere(()),
        /// As `WantBuilt`, for the install of the job's packages.
        0x050b => WantInstalled(Sha256),
        /// As `Built`, for that install.
        0x050c => Installed(Sha256),
    }
}

/// The steps that can make a job's image, in the order in which they run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BuildStep {
    Setup,
    Install,
}

impl BuildStep {
    /// Asks for the cached result of this step on the image `base`.
    pub fn request(self, base: Sha256) -> ImageMessage {
        match self {
            Self::Setup => ImageMessage::WantBuilt(base),
            Self::Install => ImageMessage::WantInstalled(base),
        }
    }

    /// Says that the result of this step on the image `base` will be offered.
    pub fn announcement(self, base: Sha256) -> ImageMessage {
        match self {
            Self::Setup => ImageMessage::Built(base),
            Self::Install => ImageMessage::Installed(base),
        }
    }
}

/// Why a computer gives no image.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ImageRefusal {
    /// Stands for every variant that a later release adds.
    #[default]
    #[error("the image was refused for a reason that the worker's release does not know")]
    Unknown,
    #[error("the job has no image")]
    NoImage,
    #[error("the image {0} is no longer on the submitter")]
    Removed(String),
    #[error("the image has not been built yet")]
    NotBuilt,
    #[error("the stored image cannot be read ({0})")]
    Unreadable(String),
    /// The submitter could not pull it either. The text quotes the registry.
    #[error("{}", .0.text)]
    Pull(Notice),
}

impl Advice for ImageRefusal {
    fn hint(&self) -> Option<Hint> {
        match self {
            Self::Unknown => Some(hint!["upgrade the worker"]),
            Self::NoImage | Self::NotBuilt => None,
            Self::Removed(_) => Some(hint!["submit the job again"]),
            Self::Unreadable(_) => {
                Some(hint!["remove it with ", Action::RemoveImage, ", and get it again"])
            }
            Self::Pull(notice) => notice.hint.clone(),
        }
    }
}

/// An image, without the bytes of its layers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// Its configuration. The image's id is the digest of these bytes.
    pub config: ByteBuf,
    /// One for each layer in the configuration, in that order.
    pub layers: Vec<Blob>,
}

/// The digest and size of a layer, compressed as its sender stores it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Sha256,
    pub size: Bytes,
}

/// The part of an offered layer that the receiver lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetch {
    /// Its position in [`Offer::layers`].
    pub layer: u32,
    /// How much of it arrived earlier.
    pub offset: Bytes,
}

/// Stands for the result of running the command `setup`, which can read `files`, on the image `base`.
pub fn recipe_key(base: Sha256, setup: &str, files: &SetupFiles) -> Blake3 {
    // The layers of version 1 name root as the owner of every file, so they must not be found.
    let mut hasher = blake3::Hasher::new_derive_key("pitchin image recipe 2");
    hasher.update(&base.0).update(setup.as_bytes());
    // Neither a command nor a path holds a NUL byte.
    for (path, hash) in files {
        hasher.update(&[0]).update(path.as_bytes()).update(&[0]).update(&hash.0);
    }
    hasher.finalize().into()
}

#[cfg(test)]
mod tests {
    use data_encoding::HEXLOWER;

    use super::*;
    use crate::golden::checked_frame;

    #[test]
    fn the_bytes_are_pinned() {
        let id = Sha256([0xab; 32]);
        let layers = vec![Blob { digest: id, size: Bytes(70_000) }];
        let messages = [
            ImageMessage::WantImage(Platform { os: "linux".into(), architecture: "arm64".into() }),
            ImageMessage::WantBuilt(id),
            ImageMessage::Built(id),
            ImageMessage::Pulling((Bytes(1), Bytes(300))),
            ImageMessage::Refused(OrDefault(ImageRefusal::NotBuilt)),
            ImageMessage::Offer(Offer { config: b"{}".to_vec().into(), layers }),
            ImageMessage::Fetch(Fetch { layer: 2, offset: Bytes(300) }),
            ImageMessage::Data(vec![1, 2, 3].into()),
            ImageMessage::Done(()),
            ImageMessage::Elsewhere(()),
        ];
        let lines = messages.map(|message| HEXLOWER.encode(&checked_frame(&message).to_bytes()));
        let of_install = [BuildStep::Install.request(id), BuildStep::Install.announcement(id)];
        assert_eq!(of_install.map(|message| checked_frame(&message).kind), [0x050b, 0x050c]);
        let pull = ImageRefusal::Pull(Notice::new("denied", hint!["log in"]));
        checked_frame(&ImageMessage::Refused(OrDefault(pull)));
        insta::assert_snapshot!(format!(
            "{}\nkey {}",
            lines.join("\n"),
            recipe_key(id, "true", &SetupFiles::new())
        ));
    }
}
