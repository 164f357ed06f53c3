//! Around the books: a stand-in for the part of the daemon that serves communities.
//!
//! The decisions are `protocol`'s. When to dial, to summarise and to gossip is modelled on the node.

mod agreement;
mod founding;
mod gossip;
mod lies;
mod links;
mod listings;
mod paying;
mod repair;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use protocol::advert::Advert;
use protocol::books::{Books, Due, Record};
use protocol::codec::{Frame, Message};
use protocol::community::gossip::Notice;
use protocol::community::wire::Word;
use protocol::community::{Community, Entry, Source};
use protocol::ids::{AttemptId, Blake3, CommunityId, ComputerId};
use protocol::time::Instant;

pub(super) use self::founding::Founded;
use self::gossip::Topic;
pub(super) use self::links::Greeting;
use self::links::Links;
pub(super) use self::paying::digest;
pub(super) use self::repair::Stream;
use super::daemon::Daemon;
use super::node::Input;
use crate::bug::Bug;
use crate::check::Checked;
use crate::meter::Traffic;
use crate::model::NodeId;
use crate::model::disk::Write;

/// Among more members than this, summaries are rare and the books are reviewed only on a tick.
const CROWD: usize = 32;
const PAY_AGAIN_TICKS: u64 = 3;

/// What a process holds for its communities.
pub struct Member {
    pub books: Books,
    /// How many changes have been written, and how many of those have landed.
    written: u64,
    landed: u64,
    /// What is to be done once so many have.
    waiting: VecDeque<(u64, Then)>,
    /// Whether the books have changed since they were last reviewed.
    changed: bool,
    ticks: u64,
    links: Links,
    topics: BTreeMap<CommunityId, Topic>,
    /// The root that each peer was last told of, and when.
    told: BTreeMap<(NodeId, CommunityId), (Blake3, Instant)>,
    /// What it has free for members, and the number of its last word on that.
    listing: Option<Advert>,
    sequence: u64,
    /// The listings that have overtaken their lender's card.
    early: BTreeMap<ComputerId, Advert>,
    /// The dues that the books cannot sign yet.
    dues: Vec<Due>,
}

/// Something that must not happen before the books are on disk.
enum Then {
    Say(NodeId, Word),
    Post(NodeId, Duration, usize, Input),
    Publish(CommunityId, Entry),
    Paid(AttemptId, NodeId),
}

impl Member {
    /// A process that starts at this true time, with these books.
    pub fn new(books: Books, now: Duration) -> Self {
        Self {
            books,
            written: 0,
            landed: 0,
            waiting: VecDeque::new(),
            changed: true,
            ticks: 0,
            links: Links::default(),
            topics: BTreeMap::new(),
            told: BTreeMap::new(),
            listing: None,
            sequence: now.as_micros() as u64,
            early: BTreeMap::new(),
            dues: Vec::new(),
        }
    }

    pub fn note_landed(&mut self) {
        self.landed += 1;
    }
}

impl Daemon<'_, '_> {
    /// Changes the books, and gossips what this computer has signed once that is on disk.
    pub fn write_books<T>(&mut self, change: impl FnOnce(&mut Books) -> T) -> T {
        let member = &mut self.process.member;
        let result = change(&mut member.books);
        let records = member.books.take_changes();
        if records.is_empty() {
            return result;
        }
        (member.written, member.changed) = (member.written + 1, true);
        for record in &records {
            let Record::Entry((id, frame)) = record else { continue };
            match Entry::from_frame(frame) {
                Ok(Some(Entry::Secret(_))) => self.process.member.told.clear(),
                Ok(Some(entry)) if entry.is_news_from(self.id(self.node)) => {
                    self.once_saved(Then::Publish(*id, entry));
                }
                _ => {}
            }
        }
        self.write(Write::Books(records));
        result
    }

    /// Follows every input: acts on changes to the books, and on their having been saved.
    pub fn catch_up(&mut self) -> Checked {
        let member = &self.process.member;
        if member.changed && member.books.communities().all(|it| self.size(it.id()) <= CROWD) {
            self.review()?;
        }
        loop {
            let Member { waiting, landed, .. } = &mut self.process.member;
            match waiting.pop_front_if(|(written, _)| written <= landed) {
                Some((_, then)) => self.proceed(then)?,
                None => return Ok(()),
            }
        }
    }

    pub fn keep_up(&mut self) -> Checked {
        if self.world.communities.is_empty() {
            return Ok(());
        }
        self.process.member.ticks += 1;
        let member = &self.process.member;
        // The node rests for ten times as long as a review takes, which grows with its communities.
        let known: usize = member.books.communities().map(|it| it.members().len()).sum();
        let ticks = member.ticks;
        if member.changed && ticks.is_multiple_of(1 + known as u64 / 4000) {
            self.review()?;
        }
        if ticks.is_multiple_of(PAY_AGAIN_TICKS) {
            self.ask_to_join();
            self.tell_lie();
            if !self.has(Bug::PayOnlyOnce) {
                self.pay_again(None);
            }
        }
        self.dial();
        self.send_summaries();
        self.gossip_listings();
        self.beat();
        Ok(())
    }

    /// Takes a frame, and returns whether it was about communities.
    pub fn hear_member(&mut self, from: NodeId, frame: &Frame) -> Result<bool, crate::Violation> {
        if let Ok(Some(Notice::Listing(listing))) = Notice::from_frame(frame) {
            return self.hear_listing(from, &listing).map(|()| true);
        }
        let (Ok(Some(word)), id) = (Word::from_frame(frame), self.id(from)) else {
            return Ok(false);
        };
        self.world.log(format_args!("n{} books     < n{from} {word:?}", self.node));
        match word {
            Word::Hello(credentials) => self.examine(credentials),
            Word::Dismissed(credentials) => {
                self.examine(credentials);
                self.world.hang_up(self.node, from);
            }
            Word::Summary((community, root)) => self.compare(from, community, root),
            Word::Payment(payment) => self.take_payment(from, *payment),
            Word::Acknowledged(receipt) => self.write_books(|books| books.acknowledge(id, receipt)),
        }
        Ok(true)
    }

    pub fn leave(&mut self, community: usize) {
        let id = self.world.communities[community].id;
        if self.write_books(|books| books.change(id, Community::leave)) == Some(Ok(())) {
            self.world.referee.tally.count("departures");
        }
    }

    pub fn ban(&mut self, community: usize, account: usize) {
        let id = self.world.communities[community].id;
        let victim = self.world.scenario.accounts[account].computers[0];
        let victim = self.world.nodes[victim].signer.party().account;
        let ban = |books: &mut Books| books.change(id, |it, me| it.set_banned(me, victim, true));
        if self.write_books(ban) == Some(Ok(())) {
            self.world.referee.tally.count("bans");
        }
    }

    pub fn review(&mut self) -> Checked {
        if !self.is_extra(self.node) {
            let (me, random) = (self.process.member.books.me().clone(), self.world.dice.bytes());
            self.write_books(|books| books.keep_up(me, random));
        }
        self.join_topics();
        self.greet_again();
        self.settle()?;
        self.pay_dues();
        self.process.member.changed = false;
        self.look_at_market()
    }

    fn once_saved(&mut self, then: Then) {
        let written = if self.has(Bug::SendBeforeSaving) { 0 } else { self.process.member.written };
        self.process.member.waiting.push_back((written, then));
    }

    fn proceed(&mut self, then: Then) -> Checked {
        match then {
            Then::Say(peer, word) => {
                if let Word::Payment(payment) = &word
                    && let Some(tally) = payment.tally.peek()
                {
                    self.world.referee.shown_tally(self.node, &tally)?;
                }
                self.send(self.id(peer), &word);
                if let Word::Dismissed(_) = word {
                    self.later(self.world.scenario.latency * 2, Input::HangUp(peer));
                }
            }
            Then::Post(peer, delay, bytes, input) => {
                let (world, ends) = (&mut *self.world, [self.node, peer]);
                if world.network.is_clear(self.node, peer) {
                    world.meter.sent(world.agenda.now(), ends, Traffic::Direct, bytes);
                    world.post(delay, peer, input);
                }
            }
            Then::Publish(id, entry) => {
                if let Entry::Tally(signed) = &entry
                    && let Some(tally) = signed.peek()
                {
                    self.world.referee.shown_tally(self.node, &tally)?;
                }
                self.publish(id, &entry);
            }
            Then::Paid(attempt, worker) => return self.paid(attempt, worker),
        }
        Ok(())
    }

    /// The whole community as this node holds it. Extras hold one between them.
    fn view(&self, id: CommunityId) -> Option<&Community> {
        if self.is_extra(self.node) {
            return self.world.founded(id).common.as_ref().map(|common| &common.community);
        }
        self.process.member.books.community(id)
    }

    /// Adds to what the extras hold, if this node is one.
    fn take_in_common(&mut self, id: CommunityId, entries: impl Iterator<Item = Entry>) {
        let (place, is_extra) = (self.world.place_of(id), self.is_extra(self.node));
        if let Some(common) = self.world.communities[place].common.as_mut().filter(|_| is_extra) {
            for entry in entries {
                common.community.take(entry, Source::Peer).ok();
            }
            common.community.take_changes();
        }
    }

    fn size(&self, id: CommunityId) -> usize {
        self.view(id).map_or(0, |community| community.members().len())
    }

    fn is_extra(&self, node: NodeId) -> bool {
        self.world.scenario.computers[node].is_extra
    }

    /// Nothing but gossip is played between two extras.
    fn talks_to(&self, peer: NodeId) -> bool {
        !(self.is_extra(self.node) && self.is_extra(peer))
    }
}
