//! The calls about the images that this computer holds.

use std::ffi::OsString;

use jiff::Timestamp;
use protocol::ids::Sha256;
use protocol::image::Platform;
use serde::{Deserialize, Serialize};

use super::calls;

calls! {
    ImportImage = "image.import" => ImageRecord;
    PullImage = "image.pull" => ImageRecord;
    ListImages = "image.list" => ImageList;
    RemoveImage = "image.remove" => Removed;
    PruneImages = "image.prune" => Pruned;
}

/// Adds the image in a file. It stays until it is removed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImportImage {
    /// Absolute.
    pub file: OsString,
    /// What jobs will call it. An earlier import loses this name.
    pub name: String,
}

/// Asks a registry what a name means now, and adds that image to the cache.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PullImage {
    /// Such as `python:3.12-slim`.
    pub name: String,
    /// Unstated: this computer's.
    pub platform: Option<Platform>,
}

/// Every image on this computer.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListImages;

/// Takes away a name. An image goes with its last name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RemoveImage {
    /// A name, or the start of an id, which stands for all names of that image.
    pub image: String,
}

/// Deletes all that can be had again and that no unfinished job needs. Imported images stay.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PruneImages;

/// The reply to [`PruneImages`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pruned {
    /// The images that went.
    pub deleted: Vec<Sha256>,
    /// About how much disk space that freed, with unpacked copies and unfinished downloads.
    pub freed_bytes: u64,
}

/// The reply to [`ListImages`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageList {
    /// One for each name, the most recently used first.
    pub images: Vec<ImageRecord>,
}

/// The reply to [`RemoveImage`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removed {
    /// The images that went, which is none if they have other names.
    pub deleted: Vec<Sha256>,
}

/// One image under one of its names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageRecord {
    /// With its tag. The result of a set-up step has none, nor has an image that was replaced.
    pub name: Option<String>,
    /// The digest of its configuration, as Docker's id is.
    pub id: Sha256,
    /// Where it came from.
    pub source: Source,
    /// Such as `linux/amd64`.
    pub platform: String,
    /// Its layers, as they are stored and sent. Images may share some.
    pub size_bytes: u64,
    /// About what its unpacked copy takes besides, or 0.
    pub unpacked_bytes: u64,
    /// When it was added or last needed.
    pub last_used_at: Timestamp,
    /// Whether an unfinished job needs it.
    pub in_use: bool,
}

/// Where an image came from. Only an imported one is safe from eviction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// A file.
    Imported,
    /// This computer's Docker or Podman.
    Engine,
    /// A registry.
    Pulled,
    /// A registry, for the jobs of a community's members.
    Public,
    /// A job's submitter.
    Received,
    /// A set-up step.
    Setup,
    /// Its name has gone to a newer image.
    Replaced,
}
