//! Why an image cannot be had. These texts quote images and registries, so they are not for logs.

use std::io;
use std::path::Path;

use protocol::hint;
use protocol::hint::{Action, Advice, Hint, Param};
use protocol::ids::Sha256;
use protocol::image::{Name, Platform};
use protocol::text::printable;
use protocol::units::Bytes;

/// Why an image cannot be had or used.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    /// This computer cannot read or write its store.
    #[error("the image store cannot be used: {0}")]
    Store(#[from] io::Error),
    /// Storing it would eat into the disk's reserve.
    #[error("the image needs {needed} of disk, and {free} is free beyond the reserve")]
    NoRoom {
        /// What would be written.
        needed: Bytes,
        /// What may be.
        free: Bytes,
    },
    /// A member's image does not fit in this bound.
    #[error(
        "this computer lends no more than {0} to images, packed and unpacked; use a smaller one"
    )]
    OverBound(Bytes),
    /// The stream that it was coming from broke.
    #[error("the image could not be read to its end: {0}")]
    Source(io::Error),
    /// The bytes are not in a format of images.
    #[error("the image is damaged or is not an image: {0}")]
    Malformed(String),
    /// A name or a link in a layer leads out of the image.
    #[error("the image is refused, because `{0}` in it leads outside its root")]
    Escapes(String),
    /// Some bytes are not those that their digest names.
    #[error(
        "the image is refused, because a part of it has the digest sha256:{actual} instead of \
         sha256:{expected}"
    )]
    WrongDigest {
        /// What the image says.
        expected: Sha256,
        /// What the bytes give.
        actual: Sha256,
    },
    /// It unpacks to far more than real images of its size do.
    #[error("the image is refused as a decompression bomb: {packed} of it unpacks to over {limit}")]
    Bomb {
        /// The size as it is stored.
        packed: Bytes,
        /// The most that this may unpack to.
        limit: Bytes,
    },
    /// It is not built for the computer that wants it.
    #[error("the image is built for {offered}, and {wanted} is needed")]
    WrongPlatform {
        /// What it is built for, as a list.
        offered: String,
        /// What the computer runs.
        wanted: Platform,
    },
    /// An archive holds several images.
    #[error("the archive holds several images ({0})")]
    Several(String),
    /// No image has this name or id.
    #[error("there is no image `{0}` on this computer")]
    Unknown(String),
    /// A job needs it.
    #[error("an unfinished job needs `{0}`")]
    InUse(String),
    /// Its registry did not give it.
    #[error(transparent)]
    Pull(#[from] PullError),
}

impl Advice for ImageError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::NoRoom { .. } => hint!["make room, for example with ", Action::RemoveImage],
            Self::WrongDigest { .. } => hint!["get a fresh copy"],
            Self::WrongPlatform { wanted, .. } => hint![format!("use one built for {wanted}")],
            Self::Several(..) => {
                hint!["give one of them as ", Param::ImageName, ", or save it alone"]
            }
            Self::Unknown(..) => hint![Action::ListImages, " lists them"],
            Self::InUse(..) => hint!["wait for the job, or cancel it"],
            Self::Pull(error) => return error.hint(),
            _ => return None,
        })
    }
}

/// Why a registry did not give an image. Another computer may have better luck.
#[derive(Debug, Clone, thiserror::Error)]
pub enum PullError {
    /// Its registry answered that it has no such image to give.
    #[error(
        "{registry} has no image {name}, or none that this computer may pull ({said})",
        registry = .name.registry()
    )]
    Missing {
        /// What was asked for.
        name: Name,
        /// The registry's own words.
        said: String,
    },
    /// Its registry cannot be reached, or does not work.
    #[error(
        "{name} cannot be pulled from {registry}: {cause}",
        registry = .name.registry()
    )]
    Failed {
        /// What was asked for.
        name: Name,
        /// What went wrong.
        cause: String,
    },
}

impl Advice for PullError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Missing { name, .. } => {
                hint![format!("check the name, or run `docker login {}`", name.registry())]
            }
            Self::Failed { .. } => {
                hint!["try again later, or bring the image with ", Action::ImportImage]
            }
        })
    }
}

impl ImageError {
    /// Whether the trouble is this computer's, so that the same image may do well on another.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Store(_) | Self::NoRoom { .. } | Self::OverBound(_))
    }

    /// Refuses an image that is built for `offered` on a computer that runs `wanted`.
    pub fn check_platform(offered: &Platform, wanted: &Platform) -> Result<(), Self> {
        if offered == wanted {
            return Ok(());
        }
        Err(Self::WrongPlatform { offered: offered.to_string(), wanted: wanted.clone() })
    }

    pub(super) fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(quoted(&cause.to_string()))
    }

    pub(super) fn escapes(path: &Path) -> Self {
        Self::Escapes(quoted(&path.to_string_lossy()))
    }

    /// For an error from decoding a tar, which may be one of ours that a reader had to wrap.
    pub(super) fn decoding(error: io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(ours) => ours,
            Err(error) if error.raw_os_error().is_some() => Self::Store(error),
            Err(error) => Self::malformed(error),
        }
    }

    /// Refuses bytes whose digest is `actual`, if another was stated.
    pub fn check_digest(expected: Option<Sha256>, actual: Sha256) -> Result<(), Self> {
        match expected {
            Some(expected) if expected != actual => Err(Self::WrongDigest { expected, actual }),
            _ => Ok(()),
        }
    }
}

/// The start of untrusted `text`, safe to show.
pub(super) fn quoted(text: &str) -> String {
    printable(&format!("{text:.300}"))
}
