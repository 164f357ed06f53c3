//! A peer that is no pitchin. It does the Noise handshake, and writes all that follows by hand, so
//! that it can break any rule.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::TcpStream;

use futures::io::AllowStdIo;
use futures::{AsyncReadExt, AsyncWriteExt, FutureExt};
use libp2p::core::upgrade::{InboundConnectionUpgrade, OutboundConnectionUpgrade};
use libp2p::identity::Keypair;
use libp2p::noise;

const MULTISTREAM: &str = "/multistream/1.0.0";
const YAMUX: &str = "/yamux/1.0.0";

/// yamux's kinds of frame, and its flags.
const DATA: u8 = 0;
const WINDOW_UPDATE: u8 = 1;
const PING: u8 = 2;
const SYN: u8 = 1;
const ACK: u8 = 2;
const FIN_OR_RST: u8 = 4 | 8;
/// How much may be sent on a new stream before its reader grants more.
const FIRST_WINDOW: i64 = 256 << 10;

/// One connection to a node. Each call blocks, for as long as the socket's timeouts allow.
pub struct Peer {
    wire: noise::Output<AllowStdIo<TcpStream>>,
    next_stream: u32,
    /// What has arrived on each stream, and is not read yet.
    unread: BTreeMap<u32, Vec<u8>>,
    /// The node's streams whose protocol has not been answered.
    asking: Vec<u32>,
    /// The streams on which the node will send no more.
    ended: BTreeSet<u32>,
    /// For each stream, what the node has granted less what was sent.
    credit: BTreeMap<u32, i64>,
}

impl Peer {
    /// Shakes hands as the caller, with the key that `seed` makes.
    pub fn call(socket: TcpStream, seed: [u8; 32]) -> io::Result<Self> {
        let (noise, socket) = before_noise(socket, seed)?;
        Self::after_noise(now(noise.upgrade_outbound(socket, "/noise")), 1)
    }

    /// The same as the one who is called.
    pub fn answer(socket: TcpStream, seed: [u8; 32]) -> io::Result<Self> {
        let (noise, socket) = before_noise(socket, seed)?;
        Self::after_noise(now(noise.upgrade_inbound(socket, "/noise")), 2)
    }

    fn after_noise<Id>(
        shaken: Result<(Id, noise::Output<AllowStdIo<TcpStream>>), noise::Error>,
        next_stream: u32,
    ) -> io::Result<Self> {
        let (wire, (unread, asking, ended, credit)) =
            (shaken.map_err(io::Error::other)?.1, Default::default());
        let mut peer = Self { wire, next_stream, unread, asking, ended, credit };
        peer.write_raw(&proposal(YAMUX))?;
        now(peer.wire.read_exact(&mut proposal(YAMUX)))?;
        Ok(peer)
    }

    /// Sends `bytes` where yamux's frames belong.
    pub fn write_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        now(self.wire.write_all(bytes)).and_then(|()| now(self.wire.flush()))
    }

    /// Opens a stream for `protocol`, without waiting for the node to agree.
    pub fn open(&mut self, protocol: &str) -> io::Result<u32> {
        let stream = self.next_stream;
        self.next_stream += 2;
        self.send(SYN, stream, &proposal(protocol)).map(|()| stream)
    }

    /// The same, once the node has agreed.
    pub fn agree_on(&mut self, protocol: &str) -> io::Result<u32> {
        let (stream, expected) = (self.open(protocol)?, proposal(protocol));
        let is_agreed = self.read(stream, expected.len())? == expected;
        is_agreed.then_some(stream).ok_or(io::ErrorKind::Unsupported.into())
    }

    /// Sends `bytes` on `stream`, whether or not it has room.
    pub fn write(&mut self, stream: u32, bytes: &[u8]) -> io::Result<()> {
        self.send(0, stream, bytes)
    }

    /// Sends `bytes` on `stream` as the node makes room for them. Fails once it ends the stream.
    pub fn write_paced(&mut self, stream: u32, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            if self.ended.contains(&stream) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            let room = FIRST_WINDOW + self.credit.get(&stream).unwrap_or(&0);
            let (fitting, rest) = bytes.split_at(bytes.len().min(room.max(0) as usize));
            if fitting.is_empty() { self.receive() } else { self.write(stream, fitting) }?;
            bytes = rest;
        }
        Ok(())
    }

    /// The next `length` bytes of `stream`.
    pub fn read(&mut self, stream: u32, length: usize) -> io::Result<Vec<u8>> {
        while self.unread.entry(stream).or_default().len() < length {
            if self.ended.contains(&stream) {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.receive()?;
        }
        Ok(self.unread.entry(stream).or_default().drain(..length).collect())
    }

    /// Takes the node's next stream for `protocol`, and turns down those that come before it.
    pub fn accept(&mut self, protocol: &str) -> io::Result<u32> {
        loop {
            while self.asking.is_empty() {
                self.receive()?;
            }
            let stream = self.asking.remove(0);
            self.read(stream, line(MULTISTREAM).len())?;
            let length = self.read(stream, 1)?[0];
            let wanted = self.read(stream, length.into())? == line(protocol)[1..];
            self.send(ACK, stream, &proposal(if wanted { protocol } else { "na" }))?;
            if wanted {
                return Ok(stream);
            }
        }
    }

    /// The oldest and newest version that the node speaks. An answer shows a live connection.
    pub fn versions(&mut self) -> io::Result<Vec<u8>> {
        let stream = self.agree_on("/pitchin/versions")?;
        self.read(stream, 2)
    }

    fn send(&mut self, flags: u8, stream: u32, bytes: &[u8]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        *self.credit.entry(stream).or_default() -= i64::from(length);
        let header = [[0, DATA, 0, flags], stream.to_be_bytes(), length.to_be_bytes()];
        self.write_raw(&[header.as_flattened(), bytes].concat())
    }

    fn receive(&mut self) -> io::Result<()> {
        let mut header = [[0; 4]; 3];
        now(self.wire.read_exact(header.as_flattened_mut()))?;
        let [[_, kind, _, flags], stream, length] = header;
        let stream = u32::from_be_bytes(stream);
        if kind != PING && flags & SYN != 0 {
            self.asking.push(stream);
        }
        if kind != PING && flags & FIN_OR_RST != 0 {
            self.ended.insert(stream);
        }
        if kind == WINDOW_UPDATE {
            *self.credit.entry(stream).or_default() += i64::from(u32::from_be_bytes(length));
        }
        if kind == DATA {
            let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
            now(self.wire.read_exact(&mut bytes))?;
            self.unread.entry(stream).or_default().extend(bytes);
        }
        Ok(())
    }
}

/// One of pitchin's frames, which claims a body of `length`.
pub fn frame(kind: u16, length: u32, body: &[u8]) -> Vec<u8> {
    [&length.to_be_bytes()[..], &kind.to_be_bytes(), body].concat()
}

fn before_noise(
    mut socket: TcpStream,
    seed: [u8; 32],
) -> io::Result<(noise::Config, AllowStdIo<TcpStream>)> {
    socket.write_all(&proposal("/noise"))?;
    socket.read_exact(&mut proposal("/noise"))?;
    let key = Keypair::ed25519_from_bytes(seed).map_err(io::Error::other)?;
    Ok((noise::Config::new(&key).map_err(io::Error::other)?, AllowStdIo::new(socket)))
}

/// How either side names a protocol, in multistream-select.
fn proposal(protocol: &str) -> Vec<u8> {
    [line(MULTISTREAM), line(protocol)].concat()
}

fn line(text: &str) -> Vec<u8> {
    [&[text.len() as u8 + 1], text.as_bytes(), b"\n"].concat()
}

fn now<T>(work: impl Future<Output = T>) -> T {
    work.now_or_never().expect("a socket that blocks is never pending")
}
