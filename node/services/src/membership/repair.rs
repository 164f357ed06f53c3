//! The streams that carry a community's entries: for anti-entropy repair, and to a newcomer.

use std::io;
use std::time::Duration;

use net::mesh::MAX_FRAME_BYTES;
use net::{Connection, Purpose};
use os::frames;
use os::frames::Stream;
use protocol::accounting::MAX_COMMUNITIES;
use protocol::codec::Message;
use protocol::community::invitation::{Refusal, Ticket};
use protocol::community::wire::{Answer, Redeem, Request};
use protocol::community::{Charter, Community, Digest, Entry, Source};
use protocol::hint;
use protocol::hint::{Advice, Hint};
use protocol::ids::{CommunityId, ComputerId};
use protocol::keyring::Name;
use protocol::sync::{REPAIR_PAUSE, Snapshot};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::greeting::HANDSHAKE_TIMEOUT;
use super::{Communities, SaveError, signer, unix_time};

const REPAIR_TIMEOUT: Duration = Duration::from_mins(10);
/// The most that one answer may hold.
const MAX_ANSWER_BYTES: usize = 256 << 20;

/// Why joining a community failed.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// It did not answer, or the link broke.
    #[error("cannot reach the computer that made this invitation ({0})")]
    Link(#[from] io::Error),
    /// There is no room here.
    #[error("this computer holds {MAX_COMMUNITIES} communities, which is the limit")]
    Full,
    /// The accounting records cannot be saved.
    #[error("cannot write the community in pitchin's home: {0}")]
    Disk(#[from] SaveError),
}

impl Advice for JoinError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::Link(..) => hint!["it must be on, and reachable from here, while you join"],
            Self::Refused(refusal) => return refusal.hint(),
            _ => return None,
        })
    }
}

impl Communities {
    pub(super) async fn repair(&self, peer: ComputerId, id: CommunityId) {
        if !matches!(timeout(REPAIR_TIMEOUT, self.fetch_entries(peer, id)).await, Ok(Ok(()))) {
            tracing::debug!(?peer, "a repair broke off");
        }
        sleep(REPAIR_PAUSE).await;
        self.step(|sync| sync.repair_ended(peer, id));
    }

    async fn fetch_entries(&self, peer: ComputerId, id: CommunityId) -> Result<(), JoinError> {
        let request = self.step(|sync| sync.repair_request(id));
        let mut stream = self.open(peer).await?;
        frames::send(&mut stream, &request).await?;
        if let Request::Repair((_, None)) = request {
            return self.adopt(id, &mut stream).await;
        }
        read_charter(id, &mut stream).await?;
        read_entries(&mut stream, |entry| self.step(|sync| sync.merge(peer, id, entry))).await?;
        self.step(|sync| sync.caught_up(id));
        Ok(())
    }

    /// Redeems `ticket`, and returns once the community is on disk.
    pub async fn join(&self, ticket: &Ticket, name: Name) -> Result<(), JoinError> {
        let (community, _trusted) = (ticket.community, self.0.links.vouch_for(ticket.issuer));
        let connection = self.0.mesh.visit(ticket.issuer, &ticket.addresses).await?;
        let me = signer(&self.0.mesh, &self.0.settings);
        let card = me.key.sign(&me.card(community, 0));
        let talk = async {
            let mut stream = connection.open(Purpose::Invite).await.map_err(io::Error::other)?;
            let redeem = Redeem { community, secret: ticket.secret, name, card };
            frames::send(&mut stream, &Request::Redeem(Box::new(redeem))).await?;
            self.adopt(community, &mut stream).await
        };
        timeout(REPAIR_TIMEOUT, talk).await.map_err(io::Error::from)?
    }

    async fn adopt(&self, id: CommunityId, stream: &mut Stream) -> Result<(), JoinError> {
        let mut community = Community::new(read_charter(id, stream).await?);
        read_entries(stream, |entry| {
            community.take(entry, Source::Trusted).ok();
            community.take_changes();
        })
        .await?;
        self.go_online().await.map_err(io::Error::other)?;
        let adopted = self.update(|accounts| accounts.adopt(&community)).await?;
        adopted.then_some(()).ok_or(JoinError::Full)
    }

    /// Answers a request for a repair. A peer that may not read the community learns nothing.
    pub async fn serve_repair(
        &self,
        peer: ComputerId,
        id: CommunityId,
        digest: Option<Digest>,
        mut stream: Stream,
    ) {
        if let Ok(snapshot) = self.step(|sync| sync.answer_repair(peer, id, digest.as_ref())) {
            timeout(REPAIR_TIMEOUT, self.send_entries(snapshot, &mut stream)).await.ok();
        }
    }

    /// Answers a stranger that has an invitation.
    pub(super) async fn admit(&self, connection: &Connection, mut stream: Stream) {
        let peer = connection.peer();
        let Ok(Ok(Some(frame))) =
            timeout(HANDSHAKE_TIMEOUT, frames::read(&mut stream, MAX_FRAME_BYTES)).await
        else {
            return;
        };
        let Ok(Some(Request::Redeem(redeem))) = Request::from_frame(&frame) else { return };
        let answer = self.step(|sync| sync.answer_redeem(peer, *redeem, unix_time()));
        let _trusted = answer.is_ok().then(|| self.0.links.vouch_for(peer));
        let limit = if answer.is_ok() { REPAIR_TIMEOUT } else { HANDSHAKE_TIMEOUT };
        let answering = async {
            match answer {
                Ok(snapshot) => self.send_entries(snapshot, &mut stream).await?,
                Err(refusal) => frames::send(&mut stream, &Answer::Refused(refusal)).await?,
            }
            // Wait for the newcomer to close, so that it has read the last answer.
            connection.closed().await;
            io::Result::Ok(())
        };
        timeout(limit, answering).await.ok();
    }

    async fn send_entries(&self, snapshot: Snapshot, stream: &mut Stream) -> io::Result<()> {
        self.saved().await;
        frames::write(stream, &Answer::Begin(snapshot.charter).to_frame()).await?;
        for entry in snapshot.entries {
            frames::write(stream, &entry.to_frame()).await?;
        }
        frames::send(stream, &Answer::End(())).await?;
        stream.shutdown().await
    }
}

async fn read_charter(id: CommunityId, stream: &mut Stream) -> Result<Charter, JoinError> {
    match timeout(HANDSHAKE_TIMEOUT, frames::receive(stream)).await.map_err(io::Error::from)?? {
        Answer::Begin(charter) if charter.id() == id => Ok(charter),
        Answer::Refused(refusal) => Err(refusal.into()),
        Answer::Begin(_) | Answer::End(()) => {
            Err(io::Error::from(io::ErrorKind::InvalidData).into())
        }
    }
}

async fn read_entries(stream: &mut Stream, mut take: impl FnMut(Entry)) -> io::Result<()> {
    let mut room = MAX_ANSWER_BYTES;
    loop {
        let frame =
            frames::read(stream, MAX_FRAME_BYTES).await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        room = room.checked_sub(frame.body.len().max(64)).ok_or(io::ErrorKind::FileTooLarge)?;
        if Answer::from_frame(&frame) == Ok(Some(Answer::End(()))) {
            return Ok(());
        }
        Entry::from_frame(&frame).map_err(io::Error::other)?.into_iter().for_each(&mut take);
        // Verifying thousands of signatures takes a while, so let other tasks run.
        tokio::task::yield_now().await;
    }
}
