//! The one door through which a layer enters the store.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use protocol::ids::Sha256;
use protocol::units::Bytes;
use tempfile::NamedTempFile;

use super::index::LayerRecord;
use super::meter::{ReadProgress, Sum};
use super::store::LAYERS;
use super::walk::{self, BUFFER_BYTES, MAX_RATIO, Packing};
use super::{ImageError, Images, Layer, disk};

/// Packs several hundred megabytes a second, which a LAN would not carry plain.
const ZSTD_LEVEL: i32 = 1;

/// What a layer is said to be.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Claim {
    /// Of the bytes as they come.
    pub digest: Option<Sha256>,
    /// Of the plain tar.
    pub diff_id: Option<Sha256>,
}

impl Images {
    /// Copies in the layer that `source` gives, packing it if it is plain.
    pub(super) fn copy_layer(
        &self,
        source: impl Read,
        size: u64,
        claim: Claim,
        meter: &ReadProgress,
    ) -> Result<Layer, ImageError> {
        self.make_room(Bytes(size))?;
        let mut draft = NamedTempFile::new_in(self.tmp())?;
        let mut sum = Sum::default();
        let mut source = BufReader::with_capacity(BUFFER_BYTES, sum.over(meter.watch(source)));
        let was_plain = Packing::of(&mut source)? == Packing::Plain;
        if was_plain {
            zstd::stream::copy_encode(&mut source, &mut draft, ZSTD_LEVEL)?;
        } else {
            io::copy(&mut source, &mut draft)?;
        }
        drop(source);
        ImageError::check_digest(claim.digest, sum.digest())?;
        // Our own packing must not make a bomb of a layer that was none.
        if was_plain && sum.size / MAX_RATIO >= draft.stream_position()? {
            let packed = std::mem::replace(&mut draft, NamedTempFile::new_in(self.tmp())?);
            zstd::stream::copy_decode(packed.reopen()?, &mut draft)?;
        }
        self.admit(&draft.into_temp_path(), Claim { digest: None, ..claim })
    }

    /// Checks the layer in the file `draft`, and moves it into the store.
    pub(super) fn admit(&self, draft: &Path, claim: Claim) -> Result<Layer, ImageError> {
        let mut file = File::options().read(true).write(true).open(draft)?;
        let (mut packed, mut tar) = (Sum::default(), Sum::default());
        // Bytes that are not the right ones never reach a decoder.
        io::copy(&mut BufReader::with_capacity(BUFFER_BYTES, packed.over(&file)), &mut io::sink())?;
        ImageError::check_digest(claim.digest, packed.digest())?;
        file.rewind()?;
        let unpacked_size = walk::walk(tar.over(walk::plain(&file)?), packed.size, |_| Ok(()))?;
        let diff_id = tar.digest();
        ImageError::check_digest(claim.diff_id, diff_id)?;
        file.sync_all()?;
        drop(file);
        let (size, tar_size) = (Bytes(packed.size), Bytes(tar.size));
        let record = LayerRecord { digest: packed.digest(), size, tar_size, unpacked_size };
        self.file_layer(diff_id, record, |path| std::fs::rename(draft, path))
    }

    /// Adds a layer that another store has checked.
    pub(super) fn link_layer(&self, layer: &Layer) -> Result<Layer, ImageError> {
        self.file_layer(layer.diff_id(), layer.record, |path| {
            // An evicted one may not have been swept yet.
            std::fs::remove_file(path).ok();
            std::fs::hard_link(&layer.path, path)
                .or_else(|_| std::fs::copy(&layer.path, path).map(drop))
        })
    }

    /// Has `place` put a checked layer at its path, unless it is known, and lists it.
    fn file_layer(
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
