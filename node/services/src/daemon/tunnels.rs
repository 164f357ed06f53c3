//! Carries all forwarded connections to one peer over a single stream.
//!
//! A node has few streams, and they share one bound on unread bytes. Hundreds of slow connections
//! would use up both, and starve its jobs and terminals.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use os::frames;
use os::frames::Stream;
use protocol::ids::ComputerId;
use protocol::workspace::wire::Request;
use sandbox::tunnel::{Opener, Side, Tunnel};
use tokio::sync::Mutex;

use super::{Context, Daemon};

/// The tunnel to each peer, once one has been needed.
#[derive(Default)]
pub(super) struct Tunnels(parking_lot::Mutex<BTreeMap<ComputerId, Arc<Mutex<Option<Opener>>>>>);

impl Context {
    /// Opens a stream inside the tunnel to `peer`, and sends `request` on it.
    pub(super) async fn open_in_tunnel(
        &self,
        peer: ComputerId,
        request: Request,
    ) -> io::Result<Stream> {
        let mut stream = self.tunnel_to(peer).await?.open().await?;
        frames::send(&mut stream, &request).await?;
        Ok(stream)
    }

    async fn tunnel_to(&self, peer: ComputerId) -> io::Result<Opener> {
        let slot = self.tunnels.0.lock().entry(peer).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(opener) = slot.as_ref().filter(|opener| !opener.is_closed()) {
            return Ok(opener.clone());
        }
        let stream = self.transport.open(peer, Request::Tunnel(())).await?;
        let (mut tunnel, opener) = Tunnel::new(stream, Side::Client);
        self.spawn(async move { while tunnel.accept().await.is_some() {} });
        Ok(slot.insert(opener).clone())
    }
}

impl Daemon {
    /// Serves the connections that the own computer `from` opens inside `stream`.
    pub(super) async fn serve_tunnel(&self, from: ComputerId, stream: Stream) {
        let (mut tunnel, _opener) = Tunnel::new(stream, Side::Server);
        while let Some(mut stream) = tunnel.accept().await {
            let workspaces = self.working.workspaces();
            self.context.spawn(async move {
                if let Ok(request @ Request::Connect(_)) = frames::receive(&mut stream).await {
                    workspaces.serve(from, request, stream).await.ok();
                }
            });
        }
    }
}
