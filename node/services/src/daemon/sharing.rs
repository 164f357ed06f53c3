//! Lets full own computers, and no others, get kept inputs and image layers from each other.

use std::io;
use std::sync::Arc;

use content::own_peers::OwnPeers;
use futures::FutureExt;
use net::Route;
use os::frames::Stream;
use os::random;
use protocol::ids::ComputerId;
use protocol::sharing::{Sharing, Taker};

use super::Context;
use crate::images;

/// How many own peers one transfer asks before it asks the submitter.
const MAX_ASKED: usize = 16;

impl Context {
    /// The own peers to ask for the inputs and layers of a job from `submitter`.
    pub(super) fn own_peers_for(self: &Arc<Self>, submitter: ComputerId) -> OwnPeers {
        if !self.transport.mesh.is_full_peer(submitter) {
            return OwnPeers::default();
        }
        let members = self.transport.mesh.view().members.into_iter().map(|member| member.id);
        let ids = members.filter(|id| *id != submitter && self.is_near(*id)).take(MAX_ASKED);
        let context = Arc::clone(self);
        OwnPeers::new(ids.collect(), move |id, opening| {
            let context = Arc::clone(&context);
            async move {
                // Another job on this computer may be fetching the same data.
                if id == context.transport.me() || context.is_near(id) {
                    context.transport.open(id, opening).await
                } else {
                    Err(io::ErrorKind::NotConnected.into())
                }
            }
            .boxed()
        })
    }

    /// Identifies a new transfer to `worker`, if that worker may be referred to its own peers.
    pub(super) fn taker(&self, worker: ComputerId) -> Option<Taker> {
        let taker = Taker { computer: worker, transfer: u64::from_le_bytes(random::bytes()) };
        self.transport.mesh.is_full_peer(worker).then_some(taker)
    }

    /// Answers a stream of `from` that began with `opening`.
    pub(super) async fn share(&self, from: ComputerId, opening: Sharing, stream: Stream) {
        if !self.transport.mesh.trusts(from) {
            return;
        }
        // Either ends when the other side closes, which it may do at any point.
        let _ = match opening {
            Sharing::ForInputs(()) => self.input_cache().give(stream).await,
            Sharing::ForLayer(layer) => {
                images::give_layer(self.deps.sandbox.images(), layer, stream).await
            }
            _ => Ok(()),
        };
    }

    /// Whether `id` is an own peer with a direct link. A relayed one is no help, since the relay
    /// may well be the submitter.
    fn is_near(&self, id: ComputerId) -> bool {
        let mesh = &self.transport.mesh;
        mesh.is_full_peer(id) && mesh.link(id).is_some_and(|link| link.route() == Route::Direct)
    }
}
