//! Lets own computers, and no others, get kept inputs and layers from each other.

use std::io;
use std::sync::Arc;

use content::siblings::Siblings;
use futures::FutureExt;
use net::Route;
use os::frames::Stream;
use os::random;
use protocol::ids::ComputerId;
use protocol::sharing::{Sharing, Taker};

use super::Shared;
use crate::images;

/// How many siblings one transfer asks before it asks the submitter.
const MAX_ASKED: usize = 16;

impl Shared {
    /// Whom to ask for what a job of `submitter` needs.
    pub(super) fn siblings_for(self: &Arc<Self>, submitter: ComputerId) -> Siblings {
        if !self.transport.mesh.is_sibling(submitter) || submitter == self.transport.me() {
            return Siblings::default();
        }
        let members = self.transport.mesh.view().members.into_iter().map(|member| member.id);
        let ids = members.filter(|id| *id != submitter && self.is_near(*id)).take(MAX_ASKED);
        let parts = Arc::clone(self);
        Siblings::new(ids.collect(), move |id, opening| {
            let parts = Arc::clone(&parts);
            async move {
                // Another job on this computer may be getting the same.
                if id == parts.transport.me() || parts.is_near(id) {
                    parts.transport.open(id, opening).await
                } else {
                    Err(io::ErrorKind::NotConnected.into())
                }
            }
            .boxed()
        })
    }

    /// Stands for one new transfer to `worker`, if that may be sent to its siblings.
    pub(super) fn taker(&self, worker: ComputerId) -> Option<Taker> {
        let taker = Taker { computer: worker, transfer: u64::from_le_bytes(random::bytes()) };
        (worker != self.transport.me() && self.transport.mesh.is_sibling(worker)).then_some(taker)
    }

    /// Answers a stream of `from` that began with `opening`.
    pub(super) async fn share(&self, from: ComputerId, opening: Sharing, stream: Stream) {
        if !self.transport.mesh.is_own(from) {
            return;
        }
        // Either ends when the other side leaves, which it may do at any point.
        let _ = match opening {
            Sharing::ForInputs(()) => self.input_cache().give(stream).await,
            Sharing::ForLayer(layer) => {
                images::give_layer(self.deps.sandbox.images(), layer, stream).await
            }
            _ => Ok(()),
        };
    }

    /// A sibling behind a relay is not, since that relay may well be the submitter.
    fn is_near(&self, id: ComputerId) -> bool {
        let mesh = &self.transport.mesh;
        mesh.is_sibling(id) && mesh.link(id).is_some_and(|link| link.route() == Route::Direct)
    }
}
