//! Makes calls to the keyring's other computers.

use std::time::Duration;

use api::socket::Packet;
use api::{Call, Error, Updates};
use futures::future::join_all;
use protocol::handover::Handing;
use protocol::ids::ComputerId;
use protocol::units::Bytes;
use tokio::time::timeout;

use super::call::{JobCall, JobReply, decode, encode};
use super::{HandoverService, no_updates};

/// How long a node that has just started waits for a link to a computer that it knows holds a job.
pub(super) const WARM_UP: Duration = Duration::from_secs(5);
/// The same wait, for computers that only might hold one.
const SHORT_WARM_UP: Duration = Duration::from_secs(2);

/// Why a call to another computer gave no reply.
#[derive(Debug)]
pub(super) enum CallError {
    Refused(Error),
    /// The other computer may or may not have received the call.
    Unreachable,
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl HandoverService {
    pub(super) async fn call_peer<C: Call>(
        &self,
        to: ComputerId,
        call: &C,
    ) -> Result<C::Reply, CallError> {
        Ok(decode(&self.call_encoded(to, C::NAME, encode(call)?, &no_updates()).await?)?)
    }

    /// Calls every full own peer, and returns the replies that arrive within `limit`. The limit matters
    /// because a computer that has just gone to sleep still has a link.
    pub(super) async fn call_all_peers<C: Call + Sync>(
        &self,
        call: &C,
        limit: Duration,
    ) -> Vec<(ComputerId, C::Reply)> {
        let mesh = self.daemon.get().mesh;
        let peers =
            mesh.view().members.into_iter().map(|it| it.id).filter(|id| mesh.is_full_peer(*id));
        let calls = peers.map(|id| async move {
            self.jobs.reach(id, SHORT_WARM_UP).await.then_some(())?;
            Some((id, timeout(limit, self.call_peer(id, call)).await.ok()?.ok()?))
        });
        join_all(calls).await.into_iter().flatten().collect()
    }

    /// Has `holder` answer `call`, and passes its updates on.
    pub(super) async fn forward(
        &self,
        holder: ComputerId,
        call: &JobCall,
        updates: &Updates,
    ) -> Result<JobReply, CallError> {
        let reply = self.call_encoded(holder, call.name(), encode(call)?, updates).await?;
        Ok(call.decode_reply(&reply)?)
    }

    /// Makes the call `name`, and passes its updates on. The request and the reply are JSON.
    pub(super) async fn call_encoded(
        &self,
        to: ComputerId,
        name: &str,
        json: Vec<u8>,
        updates: &Updates,
    ) -> Result<Vec<u8>, CallError> {
        let calling = async {
            let mut stream = self.daemon.get().open(to, Handing::Call(()), Bytes::ZERO).await?;
            Packet::Request { name: name.into(), json }.send(&mut stream).await?;
            loop {
                match Packet::receive(&mut stream).await? {
                    Packet::Update(update) => drop(updates.send(update).await),
                    Packet::Answer(answer) => return std::io::Result::Ok(answer),
                    Packet::Request { .. } => {}
                }
            }
        };
        Ok(calling.await.map_err(|_| CallError::Unreachable)??)
    }
}
