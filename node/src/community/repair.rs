//! Fetching the entries that this node lacks: from a peer whose digest differs, or as a newcomer.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use protocol::books::MAX_COMMUNITIES;
use protocol::codec::Message;
use protocol::community::invitation::{Refusal, Ticket};
use protocol::community::wire::{Answer, Redeem, Request, Word};
use protocol::community::{Charter, Community, Digest, Entry, Source};
use protocol::ids::{Blake3, CommunityId, ComputerId};
use protocol::keyring::Name;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout};

use super::greeting::TALK_TIMEOUT;
use super::{Communities, signer, unix_time};
use crate::frames::{self, Stream};
use crate::mesh::MAX_FRAME_BYTES;
use crate::net::{Connection, Purpose};

/// A peer is told of a new digest this soon. In a large community gossip brings the news, and the
/// digests of two nodes are rarely the same at one moment.
const TELL_AFTER: Duration = Duration::from_millis(500);
const TELL_AFTER_IN_A_CROWD: Duration = Duration::from_secs(30);
const CROWD: usize = 32;
/// It is told again this often in any case, should its last repair have failed.
const REMIND: Duration = Duration::from_secs(60);
/// The least time between two repairs from one peer.
const PACE: Duration = Duration::from_millis(200);
const REPAIR_TIMEOUT: Duration = Duration::from_mins(10);
/// The most that one answer may hold.
const MAX_ANSWER_BYTES: usize = 256 << 20;

#[derive(Default)]
pub struct Repairs {
    /// The root that each peer was last told of, and when.
    told: BTreeMap<(ComputerId, CommunityId), (Blake3, Instant)>,
    /// The repairs that are under way, and whether another is to follow.
    running: BTreeMap<(ComputerId, CommunityId), bool>,
}

impl Repairs {
    pub fn start_afresh(&mut self, peer: ComputerId) {
        self.told.retain(|(other, _), _| *other != peer);
    }

    /// A new key cannot come by gossip, so everybody is told at once.
    pub fn hurry(&mut self) {
        self.told.clear();
    }
}

/// Why this computer has not joined.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    /// The issuer said no.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// It did not answer, or the link broke.
    #[error(
        "cannot reach the computer that made this invitation ({0}); it has to be on, and reachable \
         from here, while you join"
    )]
    Link(#[from] io::Error),
    /// There is no room here.
    #[error("this computer holds {MAX_COMMUNITIES} communities, which is the limit")]
    Full,
    /// The books cannot be saved.
    #[error("cannot write the community in pitchin's home: {0}")]
    Disk(String),
}

impl Communities {
    /// Tells each linked computer whose turn has come how this node's entries stand.
    pub(super) fn send_summaries(&self) {
        let siblings = self.0.mesh.view().members.into_iter().map(|member| member.id);
        let siblings: Vec<_> = siblings.filter(|id| self.0.mesh.is_connected(*id)).collect();
        let (members, mut due) = (self.0.links.linked(), Vec::new());
        self.read(|books| {
            let of_siblings =
                siblings.iter().flat_map(|peer| books.communities().map(|it| (*peer, it, false)));
            let of_members = members.iter().flat_map(|&peer| {
                books.shared_with(peer).map(move |(it, _)| (peer, it, it.members().len() > CROWD))
            });
            let (mut repairs, mut present) = (self.0.repairs.lock(), BTreeSet::new());
            for (peer, community, is_crowded) in of_siblings.chain(of_members) {
                let (id, root) = (community.id(), community.digest().root());
                let soon = if is_crowded { TELL_AFTER_IN_A_CROWD } else { TELL_AFTER };
                let last = repairs.told.get(&(peer, id));
                if last.is_none_or(|(told, when)| {
                    when.elapsed() >= if *told == root { REMIND } else { soon }
                }) {
                    repairs.told.insert((peer, id), (root, Instant::now()));
                    due.push((peer, Word::Summary((id, root))));
                }
                present.insert((peer, id));
            }
            repairs.told.retain(|key, _| present.contains(key));
        });
        due.into_iter().for_each(|(peer, summary)| self.send(peer, summary.to_frame()));
    }

    /// Repairs from `peer`, unless its entries are the same.
    pub(super) fn compare(&self, peer: ComputerId, id: CommunityId, root: Blake3) {
        if !self.may_read(peer, id) {
            if self.read(|books| books.has_missed_parting(peer, id)) {
                // The next upkeep greets it again.
                self.0.links.greet_for(peer, &BTreeSet::new());
            }
            return;
        }
        if self.read(|books| books.community(id).map(|it| it.digest().root())) == Some(root) {
            return self.note_compared(id);
        }
        let mut repairs = self.0.repairs.lock();
        if let Some(again) = repairs.running.get_mut(&(peer, id)) {
            *again = true;
            return;
        }
        repairs.running.insert((peer, id), false);
        self.spawn(|it| async move {
            loop {
                if !matches!(timeout(REPAIR_TIMEOUT, it.repair(peer, id)).await, Ok(Ok(()))) {
                    tracing::debug!(?peer, "a repair broke off");
                }
                sleep(PACE).await;
                let running = &mut it.0.repairs.lock().running;
                if running.insert((peer, id), false) != Some(true) {
                    running.remove(&(peer, id));
                    return;
                }
            }
        });
    }

    async fn repair(&self, peer: ComputerId, id: CommunityId) -> Result<(), JoinError> {
        let digest = self.read(|books| books.community(id).map(|it| it.digest().clone()));
        let (is_new, mut stream) = (digest.is_none(), self.open(peer).await?);
        frames::send(&mut stream, &Request::Repair((id, digest))).await?;
        if is_new {
            return self.adopt(id, &mut stream).await;
        }
        read_charter(id, &mut stream).await?;
        let take = |entry| {
            self.write(|books| books.change(id, |it, _| it.take(entry, Source::Peer)));
        };
        read_entries(&mut stream, take).await?;
        self.note_compared(id);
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
        let adopted = self.enact(|books| books.adopt(&community)).await.map_err(JoinError::Disk)?;
        adopted.then_some(()).ok_or(JoinError::Full)
    }

    /// Answers a request for a repair. One that may not have it learns nothing.
    pub async fn serve_repair(
        &self,
        peer: ComputerId,
        id: CommunityId,
        digest: Option<Digest>,
        mut stream: Stream,
    ) {
        let answer = self.read(|books| {
            let community = books.community(id)?;
            let entries = digest.map_or_else(|| community.everything(), |it| community.beyond(&it));
            Some((community.charter().clone(), entries))
        });
        // Asked after the entries were read, so that a new key never goes to one that it shuts out.
        if let Some((charter, entries)) = answer.filter(|_| self.may_read(peer, id)) {
            timeout(REPAIR_TIMEOUT, self.send_entries(charter, entries, &mut stream)).await.ok();
        }
    }

    /// Answers a stranger that has an invitation.
    pub(super) async fn admit(&self, connection: &Connection, mut stream: Stream) {
        let peer = connection.peer();
        let Ok(Ok(Some(frame))) =
            timeout(TALK_TIMEOUT, frames::read(&mut stream, MAX_FRAME_BYTES)).await
        else {
            return;
        };
        let Ok(Some(Request::Redeem(redeem))) = Request::from_frame(&frame) else { return };
        let id = redeem.community;
        let answer = self.write(|books| {
            books.redeem(peer, *redeem, unix_time())?;
            let community = books.community(id).ok_or(Refusal::Unknown)?;
            Ok((community.charter().clone(), community.everything()))
        });
        let _trusted = answer.is_ok().then(|| self.0.links.vouch_for(peer));
        let patience = if answer.is_ok() { REPAIR_TIMEOUT } else { TALK_TIMEOUT };
        let answering = async {
            match answer {
                Ok((charter, entries)) => self.send_entries(charter, entries, &mut stream).await?,
                Err(refusal) => frames::send(&mut stream, &Answer::Refused(refusal)).await?,
            }
            // The newcomer hangs up once it has read the last answer.
            connection.closed().await;
            io::Result::Ok(())
        };
        timeout(patience, answering).await.ok();
    }

    async fn send_entries(
        &self,
        charter: Charter,
        entries: Vec<Entry>,
        stream: &mut Stream,
    ) -> io::Result<()> {
        self.saved().await;
        frames::write(stream, &Answer::Begin(charter).to_frame()).await?;
        for entry in entries {
            frames::write(stream, &entry.to_frame()).await?;
        }
        frames::send(stream, &Answer::End(())).await?;
        stream.shutdown().await
    }

    fn may_read(&self, peer: ComputerId, id: CommunityId) -> bool {
        let is_sibling = self.0.mesh.is_sibling(peer);
        self.read(|books| match books.community(id) {
            Some(community) if is_sibling => community.standing(books.account()).is_some(),
            Some(_) => books.shared_with(peer).any(|(community, _)| community.id() == id),
            None => is_sibling,
        })
    }

    fn note_compared(&self, id: CommunityId) {
        if self.write(|books| books.note_compared(id)) {
            self.0.changed.send_replace(());
        }
    }
}

async fn read_charter(id: CommunityId, stream: &mut Stream) -> Result<Charter, JoinError> {
    match timeout(TALK_TIMEOUT, frames::receive(stream)).await.map_err(io::Error::from)?? {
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
        // Each signature takes a moment, and jobs must not wait for thousands.
        tokio::task::yield_now().await;
    }
}
