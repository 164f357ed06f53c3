//! Fetching the entries that a node lacks: from a peer whose digest differs, or as a newcomer.

use std::time::Duration;

use protocol::books::Books;
use protocol::codec::{Frame, Message};
use protocol::community::invitation::Invitation;
use protocol::community::wire::{Redeem, Request, Word};
use protocol::community::{Charter, Community, Entry, Source};
use protocol::ids::{Blake3, CommunityId};
use protocol::keyring::Name;

use super::{CROWD, Then};
use crate::bug::Bug;
use crate::model::NodeId;
use crate::world::daemon::Daemon;
use crate::world::node::Input;

const TELL_AFTER_IN_A_CROWD: Duration = Duration::from_secs(30);
const REMIND: Duration = Duration::from_secs(60);

/// One half of a stream. It arrives whole and in order, or not at all.
#[derive(Debug)]
pub enum Stream {
    Request(Request),
    Answer(Charter, Vec<Frame>),
}

impl Daemon<'_, '_> {
    pub fn hear_stream(&mut self, peer: NodeId, stream: Stream) {
        match stream {
            Stream::Request(Request::Repair((id, digest))) => {
                let Some(community) = self.view(id).filter(|_| self.may_read(peer, id)) else {
                    return;
                };
                let entries =
                    digest.map_or_else(|| community.everything(), |it| community.beyond(&it));
                self.answer(peer, community.charter().clone(), &entries);
            }
            Stream::Request(Request::Redeem(redeem)) => self.admit(peer, *redeem),
            Stream::Answer(charter, frames) => {
                let entries = frames.iter().filter_map(|frame| Entry::from_frame(frame).ok()?);
                if self.view(charter.id()).is_some() {
                    self.repair(charter.id(), entries);
                } else {
                    self.adopt(charter, entries);
                }
            }
        }
    }

    /// Tells each linked computer whose turn has come how this node's entries stand.
    pub(super) fn send_summaries(&mut self) {
        let member = &self.process.member;
        let siblings =
            self.world.siblings(self.node).filter(|it| self.process.connections.contains_key(it));
        let of_siblings = siblings
            .flat_map(|peer| member.books.communities().map(move |it| (peer, it.id(), false)));
        let of_members = member.links.peers().filter(|(peer, _)| self.talks_to(*peer));
        let of_members =
            of_members.flat_map(|(peer, shared)| shared.iter().map(move |id| (peer, *id, true)));
        for (peer, id, is_member) in of_siblings.chain(of_members).collect::<Vec<_>>() {
            let last = self
                .process
                .member
                .told
                .get(&(peer, id))
                .map(|(root, when)| (*root, self.now - *when));
            let is_crowded = is_member && self.size(id) > CROWD;
            if last.is_some_and(|(_, age)| is_crowded && age < TELL_AFTER_IN_A_CROWD) {
                continue;
            }
            let Some(root) = self.view(id).map(|it| it.digest().root()) else { continue };
            if last.is_none_or(|(told, age)| told != root || age >= REMIND) {
                self.process.member.told.insert((peer, id), (root, self.now));
                self.send_if_linked(peer, &Word::Summary((id, root)));
            }
        }
    }

    pub(super) fn compare(&mut self, peer: NodeId, id: CommunityId, root: Blake3) {
        if !self.may_read(peer, id) {
            let (books, computer) = (&self.process.member.books, self.id(peer));
            if books.has_missed_parting(computer, id) {
                self.once_saved(Then::Say(peer, Word::Hello(books.introduction(computer))));
            }
            return;
        }
        match self.view(id).map(|community| community.digest().clone()) {
            Some(digest) if digest.root() == root => self.note_compared(id),
            digest => self.request(peer, Request::Repair((id, digest))),
        }
    }

    /// The account's first computer presents its tickets, for as long as it is not let in.
    pub(super) fn ask_to_join(&mut self) {
        let account = self.world.scenario.account_of(self.node);
        let is_due = account.joins.is_some_and(|moment| self.world.agenda.now() >= moment);
        if !is_due || account.computers[0] != self.node {
            return;
        }
        for &place in &account.communities {
            let community = self.world.communities[place].id;
            if self.view(community).is_none() {
                let me = self.process.member.books.me();
                let (card, name) = (me.key.sign(&me.card(community, 0)), Name::nearest("late"));
                let redeem = Redeem { community, secret: self.world.dice.bytes(), name, card };
                self.request(self.world.scenario.steward(place), Request::Redeem(Box::new(redeem)));
            }
        }
    }

    /// The steward makes the invitation as it is presented: tickets are not what is simulated.
    fn admit(&mut self, peer: NodeId, redeem: Redeem) {
        let (community, line) = (redeem.community, self.world.scenario.account_of(peer).line);
        let (id, from) = (Blake3::of(&redeem.secret), self.id(peer));
        let admitted = self.write_books(|books| {
            books.invite(Invitation { community, id, line, expires_at: 1, uses: 1 }, 0).is_ok()
                && books.redeem(from, redeem, 0).is_ok()
        });
        if let Some(community) = self.view(community).filter(|_| admitted) {
            self.answer(peer, community.charter().clone(), &community.everything());
        }
    }

    fn adopt(&mut self, charter: Charter, entries: impl Iterator<Item = Entry>) {
        let mut community = Community::new(charter);
        for entry in entries {
            community.take(entry, Source::Trusted).ok();
        }
        let (me, random) = (self.process.member.books.me().clone(), self.world.dice.bytes());
        self.write_books(|books| {
            books.adopt(&community);
            books.keep_up(me, random);
        });
        self.world.referee.tally.count("newcomers");
    }

    fn repair(&mut self, id: CommunityId, entries: impl Iterator<Item = Entry>) {
        self.world.referee.tally.count("repairs");
        let is_skipped = self.has(Bug::SkipRepairs);
        let entries = entries.filter(|_| !is_skipped);
        if self.is_extra(self.node) {
            return self.take_in_common(id, entries);
        }
        self.write_books(|books| {
            for entry in entries {
                books.change(id, |community, _| community.take(entry, Source::Peer));
            }
        });
        self.note_compared(id);
    }

    fn note_compared(&mut self, id: CommunityId) {
        self.process.member.changed |= Books::note_compared(&mut self.process.member.books, id);
    }

    fn may_read(&self, peer: NodeId, id: CommunityId) -> bool {
        self.world.scenario.are_one_account(self.node, peer) || self.shared(peer).contains(&id)
    }

    fn request(&mut self, peer: NodeId, request: Request) {
        self.stream(peer, request.to_frame().body.len(), Stream::Request(request));
    }

    fn answer(&mut self, peer: NodeId, charter: Charter, entries: &[Entry]) {
        let frames: Vec<_> = entries.iter().map(Entry::to_frame).collect();
        let bytes = frames.iter().map(|frame| Frame::HEADER_BYTES + frame.body.len()).sum();
        self.stream(peer, bytes, Stream::Answer(charter, frames));
    }

    fn stream(&mut self, peer: NodeId, bytes: usize, stream: Stream) {
        if !self.world.dice.chance(self.world.network.noise.lost) {
            let input = Input::Stream(self.node, Box::new(stream));
            self.once_saved(Then::Post(peer, self.world.scenario.latency, bytes, input));
        }
    }
}
