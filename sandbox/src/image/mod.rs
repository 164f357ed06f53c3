//! The images that this computer holds: getting them, keeping them and unpacking them.
//!
//! Every image is untrusted. A layer enters the store only after its digests, its names and its
//! size have been checked, whether it came from a file, a registry or a peer.
//!
//! | In the store's folder | Holds |
//! |---|---|
//! | `index.json` | Which images and layers exist, and their names. Anything else is deleted |
//! | `configs/ID` | An image's configuration. The file's time is the image's last use |
//! | `layers/DIFF_ID` | A layer, compressed as it arrived |
//! | `roots/ID/` | The image's unpacked copies, each renamed into place once it is complete and synced |
//! | `partial/DIGEST` | The start of a layer whose transfer was interrupted |
//! | `tmp/` | Work in progress |

mod arrival;
mod config;
mod disk;
mod error;
mod evict;
mod export;
mod import;
mod index;
mod layer;
mod lease;
mod manifest;
mod meter;
mod registry;
mod roots;
mod store;
mod stores;
#[cfg(test)]
mod tests;
#[cfg(unix)]
mod unpack;
mod walk;

pub use arrival::{Arrival, Partial};
pub use config::{Config, Parsed, parse as parse_config};
pub use error::{ImageError, PullError};
pub use evict::Bounds;
pub use index::Label;
pub(crate) use layer::is_transient;
pub use lease::{Image, Layer};
pub use registry::{Access, Freshness};
pub use store::{Images, Listed};
pub use stores::Stores;
pub(crate) use walk::plain;

/// A job's root file system.
#[derive(Debug, Clone)]
pub enum Root {
    /// This computer's own system folders.
    Host,
    /// An image from the store.
    Image(Image),
}

/// Runs file work off the runtime's threads. The work finishes even if the future is dropped.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ImageError> + Send + 'static,
) -> Result<T, ImageError> {
    crate::step::spawn_blocking(Box::new(work)).await.map_err(std::io::Error::other)?
}
