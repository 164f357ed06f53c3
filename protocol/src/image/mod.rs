//! Which root file system a job runs on, and which computers can run it.

mod name;
mod wire;

use std::fmt;

pub use name::{Name, NameError, parse_digest};
use serde::{Deserialize, Serialize};
pub use wire::{Blob, BuildStep, Fetch, ImageMessage, ImageRefusal, Offer, SetupFiles, recipe_key};

use crate::ids::Sha256;

/// An operating system and processor architecture, with OCI's names: `linux/amd64`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Platform {
    /// Such as `linux`.
    pub os: String,
    /// Such as `amd64` or `arm64`.
    pub architecture: String,
}

impl Platform {
    /// Linux on the processor that this binary was built for.
    pub fn native() -> Self {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        Self { os: "linux".into(), architecture: architecture.into() }
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&crate::text::printable(&format!("{}/{}", self.os, self.architecture)))
    }
}

/// The image that a job asks for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageRef {
    /// A Linux worker's own system folders, read-only.
    Host,
    /// An image that the submitter holds, and sends to a worker that lacks it.
    Held {
        /// The name that the user gave.
        name: String,
        /// The digest of its configuration, which covers its layers.
        id: Sha256,
        /// The only platform that it runs on.
        platform: Platform,
    },
    /// An image in a registry, which each worker resolves for its own platform.
    Registry {
        /// A reference such as `python:3.12-slim`.
        name: String,
    },
}

impl ImageRef {
    /// The name of [`Self::Host`], which no other image can have.
    pub const HOST: &str = "host";

    /// The name that the user gave.
    pub fn name(&self) -> &str {
        match self {
            Self::Host => Self::HOST,
            Self::Held { name, .. } | Self::Registry { name } => name,
        }
    }
}
