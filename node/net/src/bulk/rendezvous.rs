//! Establishes the TCP socket of a bulk connection. Both sides listen and both dial, because either
//! may be behind a firewall.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use protocol::files::bulk::{Ask, Side};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

/// The most callers that one listener accepts. An unproven one costs a 32-byte buffer, and gets no
/// answer.
const MAX_CALLERS: usize = 8;
/// How long a caller may take to send its proof. An honest one sends it immediately.
const PROOF_TIMEOUT: Duration = Duration::from_secs(2);

/// One side's listener. Dropping it closes the port.
pub struct Rendezvous {
    side: Side,
    peer: IpAddr,
    listener: TcpListener,
    pub port: u16,
}

impl Rendezvous {
    pub async fn listen(side: Side, at: Option<IpAddr>, peer: IpAddr) -> io::Result<Self> {
        let peer = peer.to_canonical();
        let at = at.unwrap_or(match peer {
            _ if peer.is_loopback() => peer,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        });
        let listener = TcpListener::bind((at, 0)).await?;
        Ok(Self { side, peer, port: listener.local_addr()?.port(), listener })
    }

    pub async fn dial(&self, ask: &Ask, port: u16) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect((self.peer, port)).await?;
        show(&mut socket, ask.proof(self.side, self.side)).await?;
        check(&mut socket, ask.proof(self.side, self.side.other())).await?;
        Ok(socket)
    }

    pub async fn accept(&self, ask: &Ask) -> io::Result<TcpStream> {
        let dialler = self.side.other();
        for _ in 0..MAX_CALLERS {
            let (mut socket, from) = self.listener.accept().await?;
            let proved = timeout(PROOF_TIMEOUT, check(&mut socket, ask.proof(dialler, dialler)));
            if from.ip().to_canonical() == self.peer && matches!(proved.await, Ok(Ok(()))) {
                show(&mut socket, ask.proof(dialler, self.side)).await?;
                return Ok(socket);
            }
        }
        Err(io::ErrorKind::PermissionDenied.into())
    }
}

async fn show(socket: &mut TcpStream, proof: blake3::Hash) -> io::Result<()> {
    socket.set_nodelay(true)?;
    // Otherwise the kernel would keep sending megabytes of a transfer that has been cancelled.
    socket.set_zero_linger()?;
    socket.write_all(proof.as_bytes()).await
}

async fn check(socket: &mut TcpStream, proof: blake3::Hash) -> io::Result<()> {
    let mut shown = [0; blake3::OUT_LEN];
    socket.read_exact(&mut shown).await?;
    if proof == shown { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}
