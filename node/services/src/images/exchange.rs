//! Transfers one image over one stream, in either direction.
//!
//! Only the layers that the receiver lacks are sent. An interrupted layer is resumed, and one piece
//! is in memory at a time.

use std::io;
use std::io::SeekFrom;
use std::time::Duration;

use content::own_peers::OwnPeers;
use os::frames;
use os::frames::Stream;
use protocol::codec::cbor::OrDefault;
use protocol::hint::{Advice, Notice};
use protocol::ids::Sha256;
use protocol::image::ImageRefusal;
use protocol::image::{Fetch, ImageMessage, Offer, Platform};
use protocol::sharing::{MAX_REFERRALS, Taker, WORTH_ASKING};
use protocol::text::printable;
use protocol::units::Bytes;
use sandbox::image::{Arrival, Image, ImageError, Images, Label, Partial, parse_config};
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::ObtainError;
use super::own_peers::{Uploads, gather};

const PIECE: Bytes = Bytes(128 << 10);
/// How long a peer may stall a transfer. Other jobs may be waiting for the same layer.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
/// How long a receiver may take to check a layer, or wait for another job that is fetching it.
const VERIFY_TIMEOUT: Duration = Duration::from_mins(30);
/// How long a worker waits for another's upload that makes no progress, including its verification.
const STALL_TIMEOUT: Duration = Duration::from_mins(2);

/// What the receiver knows about the image in advance.
pub(super) struct Expected {
    pub id: Option<Sha256>,
    pub platform: Option<Platform>,
    pub label: Label,
}

pub(super) async fn say(stream: &mut Stream, message: ImageMessage) -> io::Result<()> {
    timeout(IDLE_TIMEOUT, frames::send(stream, &message)).await?
}

pub(super) async fn hear(stream: &mut Stream) -> io::Result<ImageMessage> {
    timeout(IDLE_TIMEOUT, frames::receive(stream)).await?
}

pub(super) fn out_of_turn() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the peer sent an image message out of turn")
}

/// Offers `image`, and sends the layers that are requested. `sent` gets the size of each piece.
pub(super) async fn give(
    stream: &mut Stream,
    image: &Image,
    taker: Option<(&Uploads, Taker)>,
    sent: impl Fn(u64),
) -> io::Result<()> {
    let layers = image.layers().iter().map(|layer| layer.blob()).collect();
    say(stream, ImageMessage::Offer(Offer { config: image.json().to_vec().into(), layers }))
        .await?;
    let (mut upload, mut tried) = (None, Vec::new());
    let mut last_asked = None;
    loop {
        let asked = timeout(VERIFY_TIMEOUT, frames::receive(stream)).await??;
        // The worker has stored the last layer, so others can get it there.
        drop(upload.take());
        let Fetch { layer, offset } = match asked {
            ImageMessage::Fetch(fetch) => fetch,
            ImageMessage::Done(()) => return Ok(()),
            _ => return Err(out_of_turn()),
        };
        if last_asked.replace(layer) != Some(layer) {
            tried.clear();
        }
        let layer = image.layers().get(layer as usize).ok_or_else(out_of_turn)?;
        let mut left = layer.blob().size - offset;
        if let Some((uploads, taker)) = taker.filter(|_| layer.blob().size >= WORTH_ASKING) {
            let may_refer = |holder| offset == Bytes::ZERO && taker.should_try(holder, &tried);
            match uploads.claim(layer.blob().digest, taker, may_refer) {
                Ok(claimed) => upload = Some(claimed),
                Err(other) => {
                    tried.push(other.taker);
                    refer_after(stream, other.progress).await?;
                    continue;
                }
            }
        }
        let mut file = layer.open().map(tokio::fs::File::from_std);
        while left > Bytes::ZERO {
            let mut piece = vec![0; left.min(PIECE).0 as usize];
            let read = async {
                let file = file.as_mut().map_err(|error| error.kind())?;
                file.seek(SeekFrom::Start((layer.blob().size - left).0)).await?;
                file.read_exact(&mut piece).await
            };
            // Report the error. A closed stream would look like a bad link, and be retried for
            // ever.
            let count = match read.await {
                Ok(count) => count as u64,
                Err(error) => {
                    let why = OrDefault(ImageRefusal::Unreadable(error.to_string()));
                    return say(stream, ImageMessage::Refused(why)).await;
                }
            };
            say(stream, ImageMessage::Data(piece.into())).await?;
            sent(count);
            upload.iter().for_each(|upload| upload.send_replace(()));
            left = left - Bytes(count);
        }
    }
}

/// Keeps the worker waiting until another worker's upload has ended, and then refers it to its own
/// peers.
async fn refer_after(stream: &mut Stream, mut upload: watch::Receiver<()>) -> io::Result<()> {
    let mut moved = Instant::now();
    while moved.elapsed() < STALL_TIMEOUT {
        let ending = async {
            while upload.changed().await.is_ok() {
                moved = Instant::now();
            }
        };
        if timeout(IDLE_TIMEOUT / 10, ending).await.is_ok() {
            break;
        }
        say(stream, ImageMessage::Pulling((Bytes::ZERO, Bytes::ZERO))).await?;
    }
    say(stream, ImageMessage::Elsewhere(())).await
}

/// Receives the image that the other end offers. `progress` gets the bytes done and the total.
pub(super) async fn take(
    stream: &mut Stream,
    images: &Images,
    expected: Expected,
    own_peers: &OwnPeers,
    progress: impl Fn(u64, u64),
) -> Result<Image, ObtainError> {
    let Offer { config, layers } = loop {
        match hear(stream).await? {
            ImageMessage::Pulling((done, total)) => progress(done.0, total.0),
            ImageMessage::Offer(offer) => break offer,
            other => return Err(unexpected(other)),
        }
    };
    let parsed = parse_config(&config)?;
    ImageError::check_digest(expected.id, parsed.id)?;
    if let Some(platform) = &expected.platform {
        ImageError::check_platform(&parsed.platform, platform)?;
    }
    if parsed.diff_ids.len() != layers.len() {
        return Err(ObtainError::Image("the image came with the wrong number of layers".into()));
    }

    let total: Bytes = layers.iter().map(|blob| blob.size).sum();
    let (mut done, mut leases) = (Bytes::ZERO, Vec::new());
    for ((layer, blob), diff_id) in (0..).zip(layers).zip(parsed.diff_ids) {
        let mut arrival = images.expect(diff_id, blob).await?;
        let mut may_ask = blob.size >= WORTH_ASKING;
        leases.push(loop {
            match arrival {
                Arrival::Here(layer) => break layer,
                Arrival::Missing(mut partial) => {
                    let progress = |here: Bytes| progress((done + here).0, total.0);
                    for referrals in 0.. {
                        if may_ask {
                            gather(own_peers, (diff_id, blob), &mut partial, &progress).await?;
                        }
                        let may_be_referred = referrals < MAX_REFERRALS;
                        if fill(stream, layer, &mut partial, may_be_referred, &progress).await? {
                            break;
                        }
                    }
                    // If the layer fails its check, an own peer may have sent wrong bytes, so ask
                    // only the submitter.
                    may_ask = false;
                    arrival = partial.finish().await?;
                }
            }
        });
        done = done + blob.size;
    }
    let image = images.add(config.into_vec(), expected.label).await?;
    // The image is stored, even if its sender never learns that.
    let _ = say(stream, ImageMessage::Done(())).await;
    Ok(image)
}

/// Fetches the rest of a layer. Returns false if the sender refers to an own peer instead.
async fn fill(
    stream: &mut Stream,
    layer: u32,
    partial: &mut Partial,
    may_be_referred: bool,
    progress: &impl Fn(Bytes),
) -> Result<bool, ObtainError> {
    if partial.left() > Bytes::ZERO {
        say(stream, ImageMessage::Fetch(Fetch { layer, offset: partial.offset() })).await?;
    }
    while partial.left() > Bytes::ZERO {
        match hear(stream).await? {
            ImageMessage::Data(piece) if !piece.is_empty() => partial.write(&piece).await?,
            ImageMessage::Pulling(_) if may_be_referred => {}
            ImageMessage::Elsewhere(()) if may_be_referred => return Ok(false),
            other => return Err(unexpected(other)),
        }
        progress(partial.offset());
    }
    Ok(true)
}

fn unexpected(message: ImageMessage) -> ObtainError {
    match message {
        ImageMessage::Refused(OrDefault(why)) => ObtainError::Image(Notice::new(
            printable(&format!("{:.1000}", why.to_string())),
            why.hint(),
        )),
        _ => ObtainError::Image(out_of_turn().to_string().into()),
    }
}
