//! Moves a stream with a large transfer to a dedicated TCP connection, if one can be made.
//!
//! A bulk connection is twice as fast as a multiplexed stream, and leaves the link free for
//! messages. Each side listens only during the [handshake](protocol::files::bulk), and dials only
//! the link's remote address. If that fails, the caller transparently gets its original stream
//! back.

mod encrypted;
mod rendezvous;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{maybe_done, select_ok};
use os::frames::Stream;
use os::{frames, random};
use parking_lot::Mutex;
use protocol::files::bulk::{Ask, Cipher, Handshake, Offer, Side};
use protocol::ids::ComputerId;
use protocol::units::Bytes;
use snow::HandshakeState;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::encrypted::EncryptedStream;
use self::rendezvous::Rendezvous;

/// A smaller transfer finishes before a bulk connection would make up for its handshake.
pub const WORTHWHILE: Bytes = Bytes::mib(4);

/// The most bulk connections that a node has at once. Each uses about 600 KiB.
const MAX_CONNECTIONS: usize = 16;
/// How long connecting may take, in addition to a few round trips.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the other side may take to send its next handshake message.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// After a failure, how long no bulk connection is tried to that computer at that address.
const BACKOFF: Duration = Duration::from_mins(10);

/// The direct link that a stream runs over.
#[derive(Clone)]
pub struct Link {
    pub peer: ComputerId,
    /// The peer's address, as seen from this computer.
    pub address: IpAddr,
    /// Cancelled when the link closes, which also ends the bulk connection.
    pub closed: CancellationToken,
}

/// One node's bulk connections. Clones share their state.
#[derive(Clone)]
pub struct BulkConnections(Arc<Shared>);

struct Shared {
    me: ComputerId,
    listen: Option<IpAddr>,
    cipher: Cipher,
    room: Arc<Semaphore>,
    failed_at: Mutex<HashMap<(ComputerId, IpAddr), Instant>>,
}

/// The resources that a bulk connection holds until it ends.
struct Lease {
    bulk: BulkConnections,
    link: Link,
    _place: OwnedSemaphorePermit,
}

impl BulkConnections {
    /// If `listen` is given, bulk connections listen only on that address.
    pub fn new(me: ComputerId, listen: Option<IpAddr>) -> Self {
        let (room, listen) =
            (Semaphore::new(MAX_CONNECTIONS), listen.filter(|ip| !ip.is_unspecified()));
        let (cipher, failed_at) = (quickest_cipher(), Mutex::default());
        Self(Arc::new(Shared { me, listen, cipher, room: room.into(), failed_at }))
    }

    /// Replaces the still unused `stream` with a bulk connection, or returns `stream` if there can
    /// be none.
    pub async fn open(&self, mut stream: Stream, link: Option<Link>) -> io::Result<Stream> {
        let Some((lease, rendezvous)) = self.prepare(link, Side::Opener).await else {
            return Ok(stream);
        };
        let ask = Ask { port: rendezvous.port, cipher: self.0.cipher, secret: random::bytes() };
        let asked = Instant::now();
        frames::send(&mut stream, &Handshake::Ask(ask.clone())).await?;
        let offer = match receive(&mut stream).await? {
            Handshake::Offer(offer) => offer,
            Handshake::Declined(()) => return Ok(stream),
            _ => return Err(out_of_turn()),
        };
        let dial = rendezvous.dial(&ask, offer.port).map(|met| Ok((Side::Opener, met?)));
        let accept = rendezvous.accept(&ask).map(|met| io::Result::Ok((Side::Answerer, met?)));
        let limit = (CONNECT_TIMEOUT + 4 * asked.elapsed()).min(5 * CONNECT_TIMEOUT);
        let met = timeout(limit, select_ok([dial.boxed(), accept.boxed()])).await;
        let Ok(Ok(((dialler, socket), _))) = met else {
            lease.back_off("neither side can be reached");
            frames::send(&mut stream, &Handshake::Unreached(())).await?;
            return Ok(stream);
        };
        let prologue = ask.prologue(self.0.me, lease.link.peer);
        let mut noise = noise(offer.cipher, &prologue, Side::Opener).map_err(io::Error::other)?;
        noise.read_message(&offer.noise, &mut []).map_err(io::Error::other)?;
        frames::send(
            &mut stream,
            &Handshake::Chosen((dialler, next_noise_message(&mut noise)?.into())),
        )
        .await?;
        lease.into_stream(socket, noise, stream)
    }

    /// The other end of [`Self::open`], for a stream that began with `ask`.
    pub async fn answer(
        &self,
        mut stream: Stream,
        ask: Ask,
        link: Option<Link>,
    ) -> io::Result<Stream> {
        let Some((lease, rendezvous)) = self.prepare(link, Side::Answerer).await else {
            frames::send(&mut stream, &Handshake::Declined(())).await?;
            return Ok(stream);
        };
        let (cipher, prologue) =
            (ask.cipher.with(self.0.cipher), ask.prologue(lease.link.peer, self.0.me));
        let mut noise = noise(cipher, &prologue, Side::Answerer).map_err(io::Error::other)?;
        let offer =
            Offer { port: rendezvous.port, cipher, noise: next_noise_message(&mut noise)?.into() };
        frames::send(&mut stream, &Handshake::Offer(offer)).await?;

        let mut dial = Box::pin(maybe_done(rendezvous.dial(&ask, ask.port)));
        let mut accept = Box::pin(maybe_done(rendezvous.accept(&ask)));
        let meet = async {
            tokio::join!(&mut dial, &mut accept);
            std::future::pending().await
        };
        let (dialler, second) = match tokio::select!(word = receive(&mut stream) => word, no = meet => no)?
        {
            Handshake::Chosen(choice) => choice,
            Handshake::Unreached(()) => {
                lease.back_off("neither side can be reached");
                return Ok(stream);
            }
            _ => return Err(out_of_turn()),
        };
        // The last proof may still be on its way.
        let socket = match dialler {
            Side::Answerer => {
                timeout(MESSAGE_TIMEOUT, &mut dial).await.map(|()| dial.as_mut().take_output())
            }
            Side::Opener => {
                timeout(MESSAGE_TIMEOUT, &mut accept).await.map(|()| accept.as_mut().take_output())
            }
        };
        let socket =
            socket?.ok_or_else(out_of_turn)?.inspect_err(|_| lease.back_off("it broke"))?;
        noise.read_message(&second, &mut []).map_err(io::Error::other)?;
        lease.into_stream(socket, noise, stream)
    }

    /// Starts to listen, unless a bulk connection is not worth trying.
    async fn prepare(&self, link: Option<Link>, side: Side) -> Option<(Lease, Rendezvous)> {
        let link = link?;
        let failed = self.0.failed_at.lock().get(&(link.peer, link.address)).copied();
        if failed.is_some_and(|at| at.elapsed() < BACKOFF) {
            return None;
        }
        let _place = Arc::clone(&self.0.room).try_acquire_owned().ok()?;
        let rendezvous = Rendezvous::listen(side, self.0.listen, link.address).await.ok()?;
        Some((Lease { bulk: self.clone(), link, _place }, rendezvous))
    }
}

impl Lease {
    fn into_stream(self, tcp: TcpStream, noise: HandshakeState, old: Stream) -> io::Result<Stream> {
        tracing::info!(peer = ?self.link.peer, "opened a bulk connection");
        let noise = noise.into_transport_mode().map_err(io::Error::other)?;
        Ok(Box::new(EncryptedStream::new(tcp, noise, self, old)))
    }

    fn back_off(&self, why: &str) {
        let mut failed_at = self.bulk.0.failed_at.lock();
        failed_at.retain(|_, at| at.elapsed() < BACKOFF);
        if failed_at.insert((self.link.peer, self.link.address), Instant::now()).is_none() {
            tracing::info!(peer = ?self.link.peer, why, "no bulk connections for a while");
        }
    }
}

async fn receive(stream: &mut Stream) -> io::Result<Handshake> {
    timeout(MESSAGE_TIMEOUT, frames::receive(stream)).await?
}

/// The answerer is the Noise initiator, because it is the first to know both sides' preferred
/// cipher.
fn noise(cipher: Cipher, prologue: &[u8], side: Side) -> Result<HandshakeState, snow::Error> {
    let builder = snow::Builder::new(cipher.protocol().parse()?).prologue(prologue)?;
    if side == Side::Answerer { builder.build_initiator() } else { builder.build_responder() }
}

fn next_noise_message(noise: &mut HandshakeState) -> io::Result<Vec<u8>> {
    let mut message = [0; 128];
    let length = noise.write_message(&[], &mut message).map_err(io::Error::other)?;
    Ok(message[..length].into())
}

fn quickest_cipher() -> Cipher {
    #[cfg(target_arch = "x86_64")]
    let has_aes = std::arch::is_x86_feature_detected!("aes");
    #[cfg(target_arch = "aarch64")]
    let has_aes = std::arch::is_aarch64_feature_detected!("aes");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let has_aes = false;
    if has_aes { Cipher::AesGcm } else { Cipher::ChaChaPoly }
}

fn out_of_turn() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a bulk connection's handshake was out of turn")
}
