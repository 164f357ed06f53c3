//! Moves a stream that will carry much to a TCP connection of its own, where one can be made.
//!
//! A bulk connection is twice as fast as a stream of the link, and leaves the link free for
//! messages. Each side listens only for the moment of the [handshake](protocol::files::bulk), and
//! dials only the address that the link comes from. Where that fails the caller gets its stream
//! back, and need not know.

mod meet;
mod sealed;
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

use self::meet::Meeting;
use self::sealed::Sealed;

/// Less than this is through before a bulk connection would have paid for its handshake.
pub const WORTHWHILE: Bytes = Bytes::mib(4);

/// The most bulk connections of one node. Each holds about 600 KiB.
const MAX_CONNECTIONS: usize = 16;
/// How long a connection may take, besides a few round trips.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long the other side may take to say its part on the stream.
const AWAIT_WORD: Duration = Duration::from_secs(30);
/// How long a computer is not tried again at an address where a bulk connection has failed.
const SHUNNED_FOR: Duration = Duration::from_mins(10);

/// The direct link that a stream runs over.
#[derive(Clone)]
pub struct Link {
    /// The computer at the other end.
    pub peer: ComputerId,
    /// Its address, as seen from here.
    pub address: IpAddr,
    /// A bulk connection ends with its link, and so when the peer leaves the keyring or falls
    /// silent.
    pub closed: CancellationToken,
}

/// One node's bulk connections. Clones share everything.
#[derive(Clone)]
pub struct BulkConnections(Arc<Shared>);

struct Shared {
    me: ComputerId,
    listen: Option<IpAddr>,
    cipher: Cipher,
    room: Arc<Semaphore>,
    shunned: Mutex<HashMap<(ComputerId, IpAddr), Instant>>,
}

/// What a bulk connection holds on to while it lasts.
struct Lease {
    bulk: BulkConnections,
    link: Link,
    _place: OwnedSemaphorePermit,
}

impl BulkConnections {
    /// With `listen`, no other address of this computer is listened on.
    pub fn new(me: ComputerId, listen: Option<IpAddr>) -> Self {
        let (room, listen) =
            (Semaphore::new(MAX_CONNECTIONS), listen.filter(|ip| !ip.is_unspecified()));
        let (cipher, shunned) = (quickest_cipher(), Mutex::default());
        Self(Arc::new(Shared { me, listen, cipher, room: room.into(), shunned }))
    }

    /// A bulk connection in the place of `stream`, on which nothing has been said, or else that
    /// stream.
    pub async fn open(&self, mut stream: Stream, link: Option<Link>) -> io::Result<Stream> {
        let Some((lease, meeting)) = self.prepare(link, Side::Opener).await else {
            return Ok(stream);
        };
        let ask = Ask { port: meeting.port, cipher: self.0.cipher, secret: random::bytes() };
        let asked = Instant::now();
        frames::send(&mut stream, &Handshake::Ask(ask.clone())).await?;
        let offer = match hear(&mut stream).await? {
            Handshake::Offer(offer) => offer,
            Handshake::Declined(()) => return Ok(stream),
            _ => return Err(out_of_turn()),
        };
        let dial = meeting.dial(&ask, offer.port).map(|met| Ok((Side::Opener, met?)));
        let accept = meeting.accept(&ask).map(|met| io::Result::Ok((Side::Answerer, met?)));
        let patience = (PATIENCE + 4 * asked.elapsed()).min(5 * PATIENCE);
        let met = timeout(patience, select_ok([dial.boxed(), accept.boxed()])).await;
        let Ok(Ok(((dialler, socket), _))) = met else {
            lease.shun("neither side can be reached");
            frames::send(&mut stream, &Handshake::Unreached(())).await?;
            return Ok(stream);
        };
        let prologue = ask.prologue(self.0.me, lease.link.peer);
        let mut noise = noise(offer.cipher, &prologue, Side::Opener).map_err(io::Error::other)?;
        noise.read_message(&offer.noise, &mut []).map_err(io::Error::other)?;
        frames::send(&mut stream, &Handshake::Chosen((dialler, say(&mut noise)?.into()))).await?;
        lease.into_stream(socket, noise, stream)
    }

    /// The other end of [`Self::open`], for a stream that began with `ask`.
    pub async fn answer(
        &self,
        mut stream: Stream,
        ask: Ask,
        link: Option<Link>,
    ) -> io::Result<Stream> {
        let Some((lease, meeting)) = self.prepare(link, Side::Answerer).await else {
            frames::send(&mut stream, &Handshake::Declined(())).await?;
            return Ok(stream);
        };
        let (cipher, prologue) =
            (ask.cipher.with(self.0.cipher), ask.prologue(lease.link.peer, self.0.me));
        let mut noise = noise(cipher, &prologue, Side::Answerer).map_err(io::Error::other)?;
        let offer = Offer { port: meeting.port, cipher, noise: say(&mut noise)?.into() };
        frames::send(&mut stream, &Handshake::Offer(offer)).await?;

        let mut dial = Box::pin(maybe_done(meeting.dial(&ask, ask.port)));
        let mut accept = Box::pin(maybe_done(meeting.accept(&ask)));
        let meet = async {
            tokio::join!(&mut dial, &mut accept);
            std::future::pending().await
        };
        let (dialler, second) = match tokio::select!(word = hear(&mut stream) => word, no = meet => no)?
        {
            Handshake::Chosen(choice) => choice,
            Handshake::Unreached(()) => {
                lease.shun("neither side can be reached");
                return Ok(stream);
            }
            _ => return Err(out_of_turn()),
        };
        // The last proof may still be on its way.
        let socket = match dialler {
            Side::Answerer => {
                timeout(AWAIT_WORD, &mut dial).await.map(|()| dial.as_mut().take_output())
            }
            Side::Opener => {
                timeout(AWAIT_WORD, &mut accept).await.map(|()| accept.as_mut().take_output())
            }
        };
        let socket = socket?.ok_or_else(out_of_turn)?.inspect_err(|_| lease.shun("it broke"))?;
        noise.read_message(&second, &mut []).map_err(io::Error::other)?;
        lease.into_stream(socket, noise, stream)
    }

    /// Listens, if a bulk connection is worth trying.
    async fn prepare(&self, link: Option<Link>, side: Side) -> Option<(Lease, Meeting)> {
        let link = link?;
        let failed = self.0.shunned.lock().get(&(link.peer, link.address)).copied();
        if failed.is_some_and(|at| at.elapsed() < SHUNNED_FOR) {
            return None;
        }
        let _place = Arc::clone(&self.0.room).try_acquire_owned().ok()?;
        let meeting = Meeting::listen(side, self.0.listen, link.address).await.ok()?;
        Some((Lease { bulk: self.clone(), link, _place }, meeting))
    }
}

impl Lease {
    fn into_stream(self, tcp: TcpStream, noise: HandshakeState, old: Stream) -> io::Result<Stream> {
        tracing::info!(peer = ?self.link.peer, "opened a bulk connection");
        let noise = noise.into_transport_mode().map_err(io::Error::other)?;
        Ok(Box::new(Sealed::new(tcp, noise, self, old)))
    }

    fn shun(&self, why: &str) {
        let mut shunned = self.bulk.0.shunned.lock();
        shunned.retain(|_, at| at.elapsed() < SHUNNED_FOR);
        if shunned.insert((self.link.peer, self.link.address), Instant::now()).is_none() {
            tracing::info!(peer = ?self.link.peer, why, "no bulk connections for a while");
        }
    }
}

async fn hear(stream: &mut Stream) -> io::Result<Handshake> {
    timeout(AWAIT_WORD, frames::receive(stream)).await?
}

/// The answerer starts, since it is the first to know what both processors can do.
fn noise(cipher: Cipher, prologue: &[u8], side: Side) -> Result<HandshakeState, snow::Error> {
    let builder = snow::Builder::new(cipher.protocol().parse()?).prologue(prologue)?;
    if side == Side::Answerer { builder.build_initiator() } else { builder.build_responder() }
}

fn say(noise: &mut HandshakeState) -> io::Result<Vec<u8>> {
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
