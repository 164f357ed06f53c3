//! Manifests and indexes, in OCI's format and Docker's, as archives and registries hold them.

use std::collections::BTreeMap;

use protocol::ids::Sha256;
use protocol::image::{Platform, parse_digest};
use serde::{Deserialize, Deserializer};

use super::ImageError;

/// Indexes may list indexes. Real ones go two deep.
pub(super) const MAX_NESTING: usize = 4;

#[derive(Debug, Deserialize)]
#[serde(untagged)]
pub(super) enum Manifest {
    Image { config: Descriptor, layers: Vec<Descriptor> },
    Index { manifests: Vec<Descriptor> },
}

/// Names some bytes.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Descriptor {
    #[serde(deserialize_with = "digest")]
    pub digest: Sha256,
    pub size: u64,
    pub platform: Option<Platform>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

fn digest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Sha256, D::Error> {
    let text = String::deserialize(deserializer)?;
    parse_digest(&text).ok_or_else(|| serde::de::Error::custom("not a SHA-256 digest"))
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        serde_json::from_slice(bytes).map_err(|_| {
            ImageError::malformed("its manifest is neither OCI's nor version 2 of Docker's")
        })
    }
}

impl Descriptor {
    /// Builders list signatures and provenance beside the images, under a platform that is none.
    pub fn is_attestation(&self) -> bool {
        self.platform.as_ref().is_some_and(|platform| platform.os == "unknown")
    }
}
