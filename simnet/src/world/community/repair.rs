//! A model of the streams that carry a community's entries: for repair, and to a newcomer.

use protocol::codec::{Frame, Message};
use protocol::community::invitation::Invitation;
use protocol::community::wire::{Redeem, Request};
use protocol::community::{Charter, Community, Digest, Entry, Source};
use protocol::ids::{Blake3, CommunityId};
use protocol::keyring::Name;
use protocol::sync::{REPAIR_PAUSE, Snapshot};

use super::Deferred;
use crate::bug::Bug;
use crate::check::{Checked, Rule};
use crate::model::NodeId;
use crate::world::daemon::Daemon;
use crate::world::node::Input;

/// The progress of a stream. Each direction arrives whole and in order, or not at all.
#[derive(Debug)]
pub enum Stream {
    Request(Request),
    Answer(Charter, Vec<Frame>),
    /// A repair has had time for its answer, and for the pause after it.
    Ended(CommunityId),
}

impl Daemon<'_, '_> {
    pub fn hear_stream(&mut self, peer: NodeId, stream: Stream) -> Checked {
        match stream {
            Stream::Request(Request::Repair((id, digest))) => {
                return self.answer_repair(peer, id, digest.as_ref());
            }
            Stream::Request(Request::Redeem(redeem)) => return self.admit(peer, *redeem),
            Stream::Answer(charter, frames) => {
                let entries = frames.iter().filter_map(|frame| Entry::from_frame(frame).ok()?);
                if self.view(charter.id()).is_some() {
                    self.merge(peer, charter.id(), entries);
                } else {
                    self.adopt(charter, entries);
                }
            }
            Stream::Ended(id) => {
                let peer = self.id(peer);
                self.step(|sync| sync.repair_ended(peer, id));
            }
        }
        Ok(())
    }

    pub(super) fn repair(&mut self, peer: NodeId, id: CommunityId) {
        let request = self.step(|sync| sync.repair_request(id));
        self.request(peer, request);
        let scenario = self.world.scenario;
        let saving = scenario.computers[self.node].disk_delay + scenario.computers[peer].disk_delay;
        let ended = Input::Stream(peer, Box::new(Stream::Ended(id)));
        self.later(scenario.latency * 2 + saving + REPAIR_PAUSE, ended);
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
                let me = self.process.member.accounts.me();
                let (card, name) = (me.key.sign(&me.card(community, 0)), Name::nearest("late"));
                let redeem = Redeem { community, secret: self.world.dice.bytes(), name, card };
                self.request(self.world.scenario.steward(place), Request::Redeem(Box::new(redeem)));
            }
        }
    }

    pub(super) fn request(&mut self, peer: NodeId, request: Request) {
        self.stream(peer, request.to_frame().body.len(), Stream::Request(request));
    }

    fn answer_repair(&mut self, peer: NodeId, id: CommunityId, theirs: Option<&Digest>) -> Checked {
        let (from, is_own_peer) =
            (self.id(peer), self.world.scenario.are_one_account(self.node, peer));
        let snapshot = if is_own_peer && self.has(Bug::TrustOwnPeers) {
            self.view(id).map(|community| Snapshot::of(community, theirs))
        } else {
            self.step(|sync| sync.answer_repair(from, id, theirs)).ok()
        };
        let Some(snapshot) = snapshot else {
            self.world.referee.tally.count("denied reads");
            return Ok(());
        };
        self.answer(peer, snapshot)
    }

    /// The steward makes the invitation as it is presented, because tickets are not simulated.
    fn admit(&mut self, peer: NodeId, redeem: Redeem) -> Checked {
        let (community, line) = (redeem.community, self.world.scenario.account_of(peer).line);
        let (id, from) = (Blake3::of(&redeem.secret), self.id(peer));
        let invitation = Invitation { community, id, line, expires_at: 1, uses: 1 };
        let admitted = self.step(|sync| {
            sync.accounts().invite(invitation, 0).ok()?;
            sync.answer_redeem(from, redeem, 0).ok()
        });
        admitted.map_or(Ok(()), |snapshot| self.answer(peer, snapshot))
    }

    fn adopt(&mut self, charter: Charter, entries: impl Iterator<Item = Entry>) {
        let mut community = Community::new(charter);
        for entry in entries {
            community.take(entry, Source::Trusted).ok();
        }
        let (me, random) = (self.process.member.accounts.me().clone(), self.world.dice.bytes());
        self.write_accounts(|accounts| {
            accounts.adopt(&community);
            accounts.refresh(me, random);
        });
        self.world.referee.tally.count("newcomers");
    }

    fn merge(&mut self, peer: NodeId, id: CommunityId, entries: impl Iterator<Item = Entry>) {
        self.world.referee.tally.count("repairs");
        let is_skipped = self.has(Bug::SkipRepairs);
        let drops_mandates = self.has(Bug::DropMandates);
        let is_dropped = |entry: &Entry| drops_mandates && matches!(entry, Entry::Mandate(_));
        let entries = entries.filter(|entry| !is_skipped && !is_dropped(entry));
        if self.is_extra(self.node) {
            return self.add_to_pool(id, entries);
        }
        let peer = self.id(peer);
        self.step(|sync| {
            entries.for_each(|entry| sync.merge(peer, id, entry));
            sync.caught_up(id);
        });
    }

    fn answer(&mut self, peer: NodeId, Snapshot { charter, entries }: Snapshot) -> Checked {
        self.check_reader(peer, charter.id())?;
        let frames: Vec<_> = entries.iter().map(Entry::to_frame).collect();
        let bytes = frames.iter().map(|frame| Frame::HEADER_BYTES + frame.body.len()).sum();
        self.stream(peer, bytes, Stream::Answer(charter, frames));
        Ok(())
    }

    /// Own peers go on sharing a community that their account has left or been banned from.
    fn check_reader(&self, peer: NodeId, id: CommunityId) -> Checked {
        let (scenario, node) = (self.world.scenario, self.node);
        let has_joined = scenario.account_of(peer).communities.contains(&self.world.place_of(id));
        let account = self.world.nodes[peer].signer.party().account;
        let is_member = self.view(id).is_some_and(|community| community.has(account));
        Rule::EntriesStayPrivate.demand(
            has_joined && (is_member || scenario.are_one_account(node, peer)),
            format_args!("node {node} sent a community's entries to node {peer}, an outsider"),
        )
    }

    fn stream(&mut self, peer: NodeId, bytes: usize, stream: Stream) {
        if !self.world.dice.chance(self.world.network.noise.lost) {
            let input = Input::Stream(self.node, Box::new(stream));
            self.once_saved(Deferred::Deliver(peer, self.world.scenario.latency, bytes, input));
        }
    }
}
