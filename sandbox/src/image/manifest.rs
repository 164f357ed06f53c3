//! Reads manifests and indexes. OCI's types fit version 2 of Docker's format too.

use std::collections::HashMap;

use oci_spec::image as oci;
use protocol::ids::Sha256;
use protocol::image::{Platform, parse_digest};
use serde::Deserialize;
use serde_json::Value;

use super::ImageError;

/// Indexes may list indexes. Real ones go two deep.
pub(super) const MAX_NESTING: usize = 4;

pub(super) enum Manifest {
    Image { config: Descriptor, layers: Vec<Descriptor> },
    Index { manifests: Vec<Descriptor> },
}

/// A reference to a blob whose digest is SHA-256.
pub(super) struct Descriptor {
    pub digest: Sha256,
    pub size: u64,
    pub platform: Option<Platform>,
    pub annotations: HashMap<String, String>,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self, ImageError> {
        let all = |listed: &[_]| listed.iter().map(Descriptor::new).collect::<Result<_, _>>();
        let document = with_unused_fields(serde_json::from_slice(bytes).unwrap_or_default());
        if let Ok(image) = oci::ImageManifest::deserialize(&document) {
            let config = Descriptor::new(image.config())?;
            return Ok(Self::Image { config, layers: all(image.layers())? });
        }
        let index = oci::ImageIndex::deserialize(&document).map_err(|_| {
            ImageError::malformed("its manifest is neither OCI's nor version 2 of Docker's")
        })?;
        Ok(Self::Index { manifests: all(index.manifests())? })
    }
}

/// Adds the fields that `oci_spec` requires and that some tools leave out. Nothing here reads them,
/// since the contents of a blob tell its kind.
fn with_unused_fields(mut document: Value) -> Value {
    let Some(fields) = document.as_object_mut() else { return document };
    fields.entry("schemaVersion").or_insert(2.into());
    for (name, value) in fields {
        let descriptors = match (name.as_str(), value) {
            ("layers" | "manifests", Value::Array(listed)) => listed.as_mut_slice(),
            ("config" | "subject", one) => std::slice::from_mut(one),
            _ => continue,
        };
        for descriptor in descriptors.iter_mut().filter_map(Value::as_object_mut) {
            descriptor.entry("mediaType").or_insert("application/octet-stream".into());
        }
    }
    document
}

impl Descriptor {
    fn new(stated: &oci::Descriptor) -> Result<Self, ImageError> {
        let digest = parse_digest(stated.digest().as_ref());
        Ok(Self {
            digest: digest.ok_or_else(|| ImageError::malformed("a digest in it is not SHA-256"))?,
            size: stated.size(),
            platform: stated.platform().as_ref().map(|platform| Platform {
                os: platform.os().to_string(),
                architecture: platform.architecture().to_string(),
            }),
            annotations: stated.annotations().clone().unwrap_or_default(),
        })
    }

    /// Builders list signatures and provenance beside the images, under the platform `unknown`.
    pub fn is_attestation(&self) -> bool {
        self.platform.as_ref().is_some_and(|platform| platform.os == "unknown")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn media_types_and_the_schema_version_may_be_left_out() {
        let part = json!({ "digest": format!("sha256:{:064}", 1), "size": 5 });
        let parse = |document: Value| Manifest::parse(document.to_string().as_bytes());
        let image = parse(json!({ "schemaVersion": 2, "config": part, "layers": [part, part] }));
        assert!(matches!(image, Ok(Manifest::Image { layers, .. }) if layers.len() == 2));
        let index = parse(json!({ "manifests": [part] }));
        assert!(matches!(index, Ok(Manifest::Index { manifests }) if manifests[0].size == 5));
        for other in [json!({ "schemaVersion": 1, "fsLayers": [] }), json!([]), json!({})] {
            assert!(parse(other).is_err());
        }
    }

    #[test]
    fn dockers_lists_and_unknown_platforms_are_read() {
        let entry = |os: &str, architecture: &str| {
            json!({
                "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
                "digest": format!("sha256:{:064}", 1),
                "size": 529,
                "platform": { "os": os, "architecture": architecture, "os.version": "1", "variant": "v7" },
            })
        };
        let platforms =
            [("linux", "386"), ("linux", "arm"), ("wasip1", "wasm"), ("unknown", "unknown")];
        let list = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.docker.distribution.manifest.list.v2+json",
            "manifests": platforms.map(|(os, architecture)| entry(os, architecture)),
        });
        let Ok(Manifest::Index { manifests }) = Manifest::parse(list.to_string().as_bytes()) else {
            panic!("not read as an index");
        };
        let images = manifests.into_iter().filter(|entry| !entry.is_attestation());
        let platforms: Vec<_> = images.map(|entry| entry.platform.unwrap().to_string()).collect();
        assert_eq!(platforms, ["linux/386", "linux/arm", "wasip1/wasm"]);
    }
}
