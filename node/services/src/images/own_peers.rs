//! Shares layers between own workers, so that a submitter uploads each once. See
//! [`protocol::sharing`].
//!
//! A layer is passed on only once it is complete and verified. Until then the submitter makes the
//! other workers wait.

use std::collections::VecDeque;
use std::io;
use std::io::SeekFrom;
use std::sync::Arc;

use content::own_peers;
use content::own_peers::OwnPeers;
use futures::future::join_all;
use os::frames;
use os::frames::Stream;
use parking_lot::Mutex;
use protocol::files::wire::DATA_KIND;
use protocol::ids::{ComputerId, Sha256};
use protocol::image::Blob;
use protocol::sharing::{PIECE, Sharing, Taker};
use protocol::units::Bytes;
use sandbox::image::{ImageError, Images, Partial};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::watch;

/// How many requests for pieces are pipelined to each own peer.
const AHEAD: u64 = 16;
const REMEMBERED: usize = 256;

/// Which workers a submitter has recently sent which layers. Clones share their state.
#[derive(Clone, Default)]
pub struct Uploads(Arc<Mutex<VecDeque<Upload>>>);

pub(super) struct Upload {
    digest: Sha256,
    pub taker: Taker,
    /// Is notified at each piece, and closes when the taker has stored the layer or is gone.
    pub progress: watch::Receiver<()>,
}

impl Uploads {
    /// Claims the upload of `digest` for `taker`, or returns the existing upload to refer it to.
    pub(super) fn claim(
        &self,
        digest: Sha256,
        taker: Taker,
        may_refer: impl Fn(Taker) -> bool,
    ) -> Result<watch::Sender<()>, Upload> {
        let mut uploads = self.0.lock();
        if let Some(other) = uploads.iter().find(|it| it.digest == digest && may_refer(it.taker)) {
            return Err(Upload { progress: other.progress.clone(), ..*other });
        }
        uploads.retain(|upload| upload.digest != digest);
        uploads.truncate(REMEMBERED - 1);
        let (sending, progress) = watch::channel(());
        uploads.push_front(Upload { digest, taker, progress });
        Ok(sending)
    }
}

/// Answers a stream that began with [`Sharing::ForLayer`], which must be an own computer's.
pub async fn give_layer(
    images: &Images,
    (diff_id, blob): (Sha256, Blob),
    mut stream: Stream,
) -> io::Result<()> {
    let Some(layer) = images.layer(diff_id).filter(|layer| layer.blob() == blob) else {
        return Ok(());
    };
    let mut file = tokio::fs::File::from_std(layer.open()?);
    frames::send(&mut stream, &Sharing::HasLayer(())).await?;
    while let Sharing::Piece(offset) = own_peers::question(&mut stream).await? {
        let mut piece = vec![0; (blob.size - offset).min(PIECE).0 as usize];
        file.seek(SeekFrom::Start(offset.0)).await?;
        file.read_exact(&mut piece).await?;
        own_peers::put(&mut stream, DATA_KIND, piece).await?;
    }
    Err(own_peers::out_of_turn())
}

/// Fetches as much of `partial` as possible from the own peers that have its layer, round-robin.
pub(super) async fn gather(
    own_peers: &OwnPeers,
    layer: (Sha256, Blob),
    partial: &mut Partial,
    progress: &impl Fn(Bytes),
) -> Result<(), ImageError> {
    let mut candidates = own_peers.ids().to_vec();
    let offer = async |id: ComputerId| {
        let mut stream = own_peers.open(id, Sharing::ForLayer(layer)).await.ok()?;
        (own_peers::answer(&mut stream).await.ok()? == Sharing::HasLayer(()))
            .then_some((id, stream))
    };
    while partial.left() > Bytes::ZERO {
        let mut offers = Vec::new();
        for id in &candidates {
            offers.push(offer(*id));
        }
        let mut holders: Vec<_> = join_all(offers).await.into_iter().flatten().collect();
        if holders.is_empty() {
            break;
        }
        partial.doubt();
        let failed = take_turns(&mut holders, partial, progress).await?;
        candidates = holders.into_iter().map(|(id, _)| id).collect();
        candidates.retain(|id| Some(*id) != failed);
    }
    Ok(())
}

/// Fetches pieces from `holders`, round-robin. Returns the first one that fails, if any does.
async fn take_turns(
    holders: &mut [(ComputerId, Stream)],
    partial: &mut Partial,
    progress: &impl Fn(Bytes),
) -> Result<Option<ComputerId>, ImageError> {
    let (start, count) = (partial.offset(), holders.len() as u64);
    let (pieces, mut asked) = (partial.left().0.div_ceil(PIECE.0), 0);
    for piece in 0..pieces {
        while asked < pieces.min(piece + AHEAD * count) {
            let (id, stream) = &mut holders[(asked % count) as usize];
            let question = Sharing::Piece(start + Bytes(asked * PIECE.0));
            if frames::send(stream, &question).await.is_err() {
                return Ok(Some(*id));
            }
            asked += 1;
        }
        let (id, stream) = &mut holders[(piece % count) as usize];
        match own_peers::data(stream).await {
            Ok(bytes) if bytes.len() as u64 == partial.left().min(PIECE).0 => {
                partial.write(&bytes).await?;
            }
            _ => return Ok(Some(*id)),
        }
        progress(partial.offset());
    }
    Ok(None)
}
