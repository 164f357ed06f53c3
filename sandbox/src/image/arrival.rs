//! Downloads of layers, from a registry or a peer. A download resumes after a lost link or a
//! restart, and jobs that need the same layer fetch it once.

use std::io::SeekFrom;
use std::path::PathBuf;

use protocol::ids::Sha256;
use protocol::image::Blob;
use protocol::units::Bytes;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::sync::OwnedMutexGuard;

use super::layer::ExpectedDigests;
use super::store::PARTIAL;
use super::{ImageError, Images, Layer, blocking};

/// Whether a layer still has to be downloaded.
#[derive(Debug)]
pub enum Arrival {
    /// It is in the store.
    Here(Layer),
    /// Its bytes are needed from [`Partial::offset`] on.
    Missing(Box<Partial>),
}

/// A partly downloaded layer. Whoever has this value is its only writer.
#[derive(Debug)]
pub struct Partial {
    images: Images,
    blob: Blob,
    diff_id: Sha256,
    path: PathBuf,
    file: tokio::fs::File,
    offset: u64,
    /// Whether it holds bytes from an earlier transfer, which a crash may have corrupted.
    resumed: bool,
    turn: OwnedMutexGuard<()>,
}

impl Images {
    /// Prepares for the layer `diff_id`, packed as `blob`. Waits while another is fetching it.
    pub async fn expect(&self, diff_id: Sha256, blob: Blob) -> Result<Arrival, ImageError> {
        self.prepare(diff_id, blob, self.turn(blob.digest).await).await
    }

    async fn prepare(
        &self,
        diff_id: Sha256,
        blob: Blob,
        turn: OwnedMutexGuard<()>,
    ) -> Result<Arrival, ImageError> {
        if let Some(layer) = self.layer(diff_id) {
            return Ok(Arrival::Here(layer));
        }
        let (images, path) = (self.clone(), self.path(PARTIAL, blob.digest));
        // Not in append mode: a late write of a cancelled transfer then lands where it belongs.
        let mut options = tokio::fs::File::options();
        let mut file = options.write(true).create(true).truncate(false).open(&path).await?;
        let offset = file.seek(SeekFrom::End(0)).await?.min(blob.size.0);
        let room = self.clone();
        blocking(move || room.make_room(blob.size - Bytes(offset))).await?;
        let resumed = offset > 0;
        let partial = Partial { images, blob, diff_id, path, file, offset, resumed, turn };
        Ok(Arrival::Missing(Box::new(partial)))
    }
}

impl Partial {
    /// How many bytes are here.
    pub fn offset(&self) -> Bytes {
        Bytes(self.offset)
    }

    /// How many are still to come.
    pub fn left(&self) -> Bytes {
        self.blob.size - self.offset()
    }

    /// Adds the next bytes.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), ImageError> {
        if bytes.len() as u64 > self.left().0 {
            return Err(ImageError::malformed("a layer is longer than its stated size"));
        }
        self.file.write_all(bytes).await?;
        self.file.flush().await?;
        self.offset += bytes.len() as u64;
        Ok(())
    }

    /// Records that some bytes may be wrong, so that a bad digest restarts the download.
    pub fn doubt(&mut self) {
        self.resumed = true;
    }

    /// Forgets what is here, for a source that can only start at the beginning.
    pub(super) async fn restart(&mut self) -> Result<(), ImageError> {
        self.file.set_len(0).await?;
        (self.offset, self.resumed) = (self.file.rewind().await?, false);
        Ok(())
    }

    /// Checks the layer and puts it in the store. If the check fails and bytes from an earlier
    /// transfer may be the cause, the download restarts.
    pub async fn finish(self) -> Result<Arrival, ImageError> {
        let Self { images, blob, diff_id, path, file, resumed, turn, .. } = self;
        drop(file);
        let store = images.clone();
        let (admitted, turn) = blocking(move || {
            let expected = ExpectedDigests { digest: Some(blob.digest), diff_id: Some(diff_id) };
            let admitted = store.admit(&path, expected);
            if path.exists() {
                std::fs::remove_file(path)?;
            }
            Ok((admitted, turn))
        })
        .await?;
        match admitted {
            Err(ImageError::WrongDigest { .. }) if resumed => {
                images.prepare(diff_id, blob, turn).await
            }
            admitted => admitted.map(Arrival::Here),
        }
    }
}
