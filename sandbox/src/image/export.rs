//! Writes an image as `docker save` did before version 25, which every engine loads.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Read, Write};

use super::meter::sha256;
use super::walk::{self, BUFFER_BYTES};
use super::{Image, ImageError};

impl Image {
    /// Writes an archive that loads as an image with no name, and with [`Self::id`]. This blocks.
    pub fn export(&self, to: impl Write) -> Result<(), ImageError> {
        self.export_as(self.json(), &[], to)
    }

    /// As [`Self::export`], but with the configuration `json` over the same layers, and with names.
    pub fn export_as(&self, json: &[u8], tags: &[&str], to: impl Write) -> Result<(), ImageError> {
        let mut archive = tar::Builder::new(BufWriter::with_capacity(BUFFER_BYTES, to));
        let config = format!("{}.json", sha256(json));
        let layers = self.layers().iter().map(|layer| format!("{}.tar", layer.diff_id()));
        let layers: Vec<_> = layers.collect();
        let manifest =
            serde_json::json!([{ "Config": config, "RepoTags": tags, "Layers": layers }]);
        let manifest = manifest.to_string();
        append(&mut archive, "manifest.json", manifest.len() as u64, manifest.as_bytes())?;
        append(&mut archive, &config, json.len() as u64, json)?;
        let mut written = BTreeSet::new();
        for (layer, name) in self.layers().iter().zip(&layers) {
            // Plain, because older engines know no zstd.
            if written.insert(name) {
                append(&mut archive, name, layer.record.tar_size.0, walk::plain(layer.open()?)?)?;
            }
        }
        Ok(archive.into_inner()?.flush()?)
    }
}

fn append(
    archive: &mut tar::Builder<impl Write>,
    name: &str,
    size: u64,
    data: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, name, data)
}
