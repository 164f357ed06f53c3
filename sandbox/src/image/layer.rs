//! Verifies layers and adds them to the store. No layer enters it any other way.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use protocol::ids::Sha256;
use protocol::units::Bytes;
use tempfile::NamedTempFile;

use super::index::LayerRecord;
use super::meter::{Digester, ReadProgress};
use super::store::LAYERS;
use super::walk::{self, BUFFER_BYTES, Compression, MAX_RATIO};
use super::{ImageError, Images, Layer, disk};

/// Compresses several hundred megabytes a second, which is faster than a LAN.
const ZSTD_LEVEL: i32 = 1;

/// The digests that a layer is expected to have.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ExpectedDigests {
    /// Of the bytes as they arrive.
    pub digest: Option<Sha256>,
    /// Of the uncompressed tar.
    pub diff_id: Option<Sha256>,
}

impl Images {
    /// Copies in the layer that `source` gives, and compresses it if necessary.
    pub(super) fn copy_layer(
        &self,
        source: impl Read,
        size: u64,
        expected: ExpectedDigests,
        meter: &ReadProgress,
    ) -> Result<Layer, ImageError> {
        self.make_room(Bytes(size))?;
        let mut draft = NamedTempFile::new_in(self.tmp())?;
        let mut sum = Digester::default();
        let mut source = BufReader::with_capacity(BUFFER_BYTES, sum.over(meter.watch(source)));
        let was_plain = Compression::of(&mut source)? == Compression::Plain;
        if was_plain {
            zstd::stream::copy_encode(&mut source, &mut draft, ZSTD_LEVEL)?;
        } else {
            io::copy(&mut source, &mut draft)?;
        }
        drop(source);
        ImageError::check_digest(expected.digest, sum.digest())?;
        // Our own compression must not make a valid layer look like a decompression bomb.
        if was_plain && sum.size / MAX_RATIO >= draft.stream_position()? {
            let packed = std::mem::replace(&mut draft, NamedTempFile::new_in(self.tmp())?);
            zstd::stream::copy_decode(packed.reopen()?, &mut draft)?;
        }
        self.admit(&draft.into_temp_path(), ExpectedDigests { digest: None, ..expected })
    }

    /// Checks the layer in the file `draft`, and moves it into the store.
    pub(super) fn admit(
        &self,
        draft: &Path,
        expected: ExpectedDigests,
    ) -> Result<Layer, ImageError> {
        let mut file = File::options().read(true).write(true).open(draft)?;
        let (mut packed, mut tar) = (Digester::default(), Digester::default());
        // Bytes with the wrong digest never reach a decompressor.
        io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, packed.over(&file)), &mut io::sink())?;
        ImageError::check_digest(expected.digest, packed.digest())?;
        file.rewind()?;
        let unpacked_size = walk::walk(tar.over(walk::plain(&file)?), packed.size, |_| Ok(()))?;
        let diff_id = tar.digest();
        ImageError::check_digest(expected.diff_id, diff_id)?;
        file.sync_all()?;
        drop(file);
        let (size, tar_size) = (Bytes(packed.size), Bytes(tar.size));
        let record = LayerRecord { digest: packed.digest(), size, tar_size, unpacked_size };
        self.insert_layer(diff_id, record, |path| std::fs::rename(draft, path))
    }

    /// Adds a layer that another store has checked.
    pub(super) fn link_layer(&self, layer: &Layer) -> Result<Layer, ImageError> {
        self.insert_layer(layer.diff_id(), layer.record, |path| {
            // An evicted one may not have been swept yet.
            std::fs::remove_file(path).ok();
            std::fs::hard_link(&layer.path, path)
                .or_else(|_| std::fs::copy(&layer.path, path).map(drop))
        })
    }

    /// Unless the store has this layer, calls `place` to put it at its path, and indexes it.
    fn insert_layer(
        &self,
        diff_id: Sha256,
        record: LayerRecord,
        place: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<Layer, ImageError> {
        let writing = self.writing();
        if let Some(known) = self.layer(diff_id) {
            return Ok(known);
        }
        let path = self.path(LAYERS, diff_id);
        place(&path)?;
        disk::sync_name(&path)?;
        self.change(&writing, |state| {
            state.index.layers.insert(diff_id, record);
            Layer::lease(self, state, diff_id)
                .ok_or(io::Error::from(io::ErrorKind::NotFound).into())
        })
    }

    /// Deletes the layers of an image that was refused, unless something else needs them.
    pub(super) fn discard(&self, layers: Vec<Layer>) -> Result<(), ImageError> {
        let diff_ids: Vec<_> = layers.into_iter().map(|layer| layer.diff_id()).collect();
        self.change(&self.writing(), |state| {
            state.forget_layers(&diff_ids);
            Ok(())
        })?;
        Ok(self.sweep()?)
    }
}

/// What a set-up step changes here is not kept: each job gets its own.
const TRANSIENT: [&str; 10] = [
    ".pitchin-agent",
    "dev",
    "proc",
    "sys",
    "tmp",
    "work",
    "etc/hostname",
    "etc/hosts",
    "etc/mtab",
    "etc/resolv.conf",
];

/// Whether `path`, from the root, is left out of the layer.
pub(crate) fn is_transient(path: &Path) -> bool {
    TRANSIENT.iter().any(|transient| path.starts_with(transient))
}
