//! Membership sync: the state machine that keeps one computer in touch with its communities.
//!
//! It decides which members to dial and stay linked to, how to greet them, who may read a
//! community's entries, when to run anti-entropy, and when to send listings and payments. The node
//! and the simulator both drive it, and supply only the network and the disk.
//!
//! A driver opens a [`Step`], calls the methods that say what has happened, and ends with
//! [`Step::finish`]. It then queues the records for the disk and carries out the effects in order.
//! Every change to the [`Accounts`] goes through a step, so that the machine sees it.

mod anti_entropy;
mod greeting;
mod links;
mod listings;
mod neighbours;
mod payments;
mod sweep;
mod tallies;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use self::anti_entropy::AntiEntropy;
pub use self::anti_entropy::{LARGE_COMMUNITY, REPAIR_PAUSE, ReadDenied, Snapshot};
pub use self::greeting::GreetingError;
use self::links::Links;
use self::listings::Listings;
use self::neighbours::Ranking;
use self::tallies::Relay;
pub use self::tallies::TALLY_ROUND;
use crate::accounting::{Accounts, FORGIVE_EVERY, Record};
use crate::address::Address;
use crate::codec::Message;
use crate::community::gossip::Notice;
use crate::community::wire::Word;
use crate::community::{Card, Community, Entry, Rejection};
use crate::ids::{CommunityId, ComputerId};
use crate::time::Instant;

/// How often a driver calls [`Step::tick`].
pub const TICK: Duration = Duration::from_secs(1);
/// How many ticks pass before an unacknowledged payment is sent again.
const RESEND_PAYMENTS_TICKS: u64 = 3;

/// The machine's state. None of it survives a restart.
pub struct MemberSync {
    links: Links,
    rankings: BTreeMap<CommunityId, Ranking>,
    anti_entropy: AntiEntropy,
    listings: Listings,
    relays: BTreeMap<CommunityId, Relay>,
    /// The communities in which this computer acted for a member at the last review.
    active: Vec<CommunityId>,
    /// Whether the accounting records have changed since the last review.
    accounts_changed: bool,
    ticks: u64,
}

/// What the machine asks its driver during a step.
pub trait Context {
    /// Whether `peer` is another computer of this keyring right now. The keyring in the accounting
    /// records can lag behind a removal.
    fn is_own_peer(&self, peer: ComputerId) -> bool;

    /// A copy of the community to read in place of the one in the accounting records. A simulated
    /// crowd shares one copy, because a copy for each node would not fit in memory.
    fn pooled_copy(&self, _id: CommunityId) -> Option<&Community> {
        None
    }
}

/// Something for the driver to do. A message to a computer that has no link is dropped.
///
/// "Once saved" means after every record so far is on disk. A computer that sent a tally and then
/// forgot it in a crash would go on to contradict it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Effect {
    /// Connect, and send [`Step::hello`] once saved. Then call [`Step::linked`] or
    /// [`Step::dial_failed`].
    Dial(ComputerId, Vec<Address>),
    /// Close the link, to make room for another.
    Close(ComputerId),
    /// Let the link carry the gossip of these communities and no others.
    AllowGossip(ComputerId, Vec<CommunityId>),
    /// Send the greeting and then the listing, once saved or as soon as saving fails.
    Greet(ComputerId, Word, Option<Notice>),
    /// Send this last message and end the link, once saved or as soon as saving fails. A full disk
    /// must not keep a banned member linked.
    Dismiss(ComputerId, Word),
    /// Send at once.
    Send(ComputerId, Word),
    /// Send once saved.
    SendOnceSaved(ComputerId, Word),
    /// Send this computer's listing at once.
    SendListing(ComputerId, Notice),
    /// Seal and gossip this computer's listing at once.
    GossipListing(CommunityId, Notice),
    /// Seal and gossip the entry once saved.
    GossipEntry(CommunityId, Entry),
    /// Send [`Step::repair_request`] on a new stream, and pass the answer to [`Step::merge`].
    /// Whatever the outcome, call [`Step::repair_ended`] after a further [`REPAIR_PAUSE`].
    Repair(ComputerId, CommunityId),
    /// [`MemberSync::take_listings`] has something new.
    ListingArrived,
    /// The accounting records or the links have changed. Call [`Step::review`] soon, and retry
    /// [`Step::pay`].
    Changed,
}

/// What a step leaves for its driver.
#[derive(Debug)]
#[must_use]
pub struct Output {
    /// The changes to the accounting records, to be saved as one unit.
    pub records: Vec<Record>,
    /// To be carried out after the records have been queued.
    pub effects: Vec<Effect>,
}

/// The machine and the accounting records at one moment.
pub struct Step<'a> {
    state: &'a mut MemberSync,
    view: View<'a>,
    now: Instant,
    effects: Vec<Effect>,
}

/// What this computer knows about who belongs where.
struct View<'a> {
    accounts: &'a mut Accounts,
    context: &'a dyn Context,
}

impl MemberSync {
    /// `first_sequence` numbers this computer's first listing. It must be higher than any number
    /// used before a restart, or members would take new listings for replays.
    pub fn new(first_sequence: u64) -> Self {
        Self {
            links: Links::default(),
            rankings: BTreeMap::new(),
            anti_entropy: AntiEntropy::default(),
            listings: Listings::new(first_sequence),
            relays: BTreeMap::new(),
            active: Vec::new(),
            accounts_changed: false,
            ticks: 0,
        }
    }

    /// Begins a step, which must end with [`Step::finish`].
    pub fn step<'a>(
        &'a mut self,
        now: Instant,
        accounts: &'a mut Accounts,
        context: &'a dyn Context,
    ) -> Step<'a> {
        Step { state: self, view: View { accounts, context }, now, effects: Vec::new() }
    }
}

impl Step<'_> {
    /// The accounting records, for changes that the machine does not make itself.
    pub fn accounts(&mut self) -> &mut Accounts {
        self.view.accounts
    }

    /// Another [`TICK`] has passed while the computer was awake.
    pub fn tick(&mut self) {
        self.state.ticks += 1;
        if self.state.ticks.is_multiple_of(RESEND_PAYMENTS_TICKS) {
            self.send_payments(None);
        }
        if self.state.ticks.is_multiple_of(FORGIVE_EVERY.as_secs() / TICK.as_secs()) {
            self.view.accounts.forgive();
        }
    }

    /// Greets, dials, and sends the summaries and listings that are due. Call it after each tick
    /// and each [`Effect::Changed`]. `own_peers` are those that are connected.
    pub fn review(&mut self, own_peers: &[ComputerId]) {
        let active: Vec<_> = self.view.accounts.active().map(Community::id).collect();
        // Joining another keyring changes `active` without changing a record.
        let changed =
            std::mem::take(&mut self.state.accounts_changed) || active != self.state.active;
        self.update_greetings(changed);
        self.dial_wanted();
        for &id in &active {
            self.dial_neighbours(id);
            self.gossip_listing(id);
            self.relay_tallies(id, own_peers);
        }
        self.send_summaries(own_peers);
        self.state.active = active;
    }

    /// A connection to an own peer or a member has opened. Whatever was sent before may be lost.
    pub fn connected(&mut self, peer: ComputerId) {
        self.state.anti_entropy.forget_summaries_to(peer);
        self.send_listing(&[peer]);
        self.send_payments(Some(peer));
        self.effects.push(Effect::Changed);
    }

    /// A message has arrived from an own peer or a linked member. Fails for an invalid payment,
    /// which gets no answer.
    pub fn receive(&mut self, from: ComputerId, word: Word) -> Result<(), Rejection> {
        match word {
            Word::Hello(credentials) | Word::Dismissed(credentials) => {
                self.view.accounts.examine(credentials);
            }
            Word::Summary((id, root)) => self.receive_summary(from, id, root),
            Word::Payment(payment) => {
                let receipt = self.view.accounts.receive(*payment)?;
                self.effects.push(Effect::SendOnceSaved(from, Word::Acknowledged(receipt)));
            }
            Word::Acknowledged(receipt) => self.view.accounts.acknowledge(from, receipt),
            Word::Sweep(theirs) => self.answer_sweep(from, &theirs),
            Word::SweepReply(theirs) => self.continue_sweep(from, &theirs),
            Word::TalliesOffered((id, ids)) => self.receive_offer(from, id, &ids),
            Word::TalliesWanted((id, ids)) => self.send_tallies(from, id, &ids),
            Word::Tallies((id, frames)) => self.receive_tallies(from, id, &frames),
        }
        Ok(())
    }

    /// Ends the step.
    pub fn finish(mut self) -> Output {
        let records = self.view.accounts.take_changes();
        for record in &records {
            let Record::Entry((id, frame)) = record else { continue };
            match Entry::from_frame(frame) {
                // A new gossip key cannot be sent by gossip, so every peer gets a summary at once.
                Ok(Some(entry)) if entry.is_secret() => self.state.anti_entropy.forget_summaries(),
                Ok(Some(Entry::Tally(signed))) if self.relays_tallies(*id) => {
                    self.relay_own_tally(*id, signed)
                }
                Ok(Some(entry)) if entry.is_news_from(self.view.me()) => {
                    self.effects.push(Effect::GossipEntry(*id, entry));
                }
                _ => {}
            }
        }
        if !records.is_empty() {
            self.state.accounts_changed = true;
            self.effects.push(Effect::Changed);
        }
        Output { records, effects: self.effects }
    }
}

impl View<'_> {
    fn me(&self) -> ComputerId {
        self.accounts.me().party().computer
    }

    fn community(&self, id: CommunityId) -> Option<&Community> {
        let own = self.accounts.community(id)?;
        Some(self.context.pooled_copy(id).unwrap_or(own))
    }

    /// The card of `peer`, if it acts for another member of the community now.
    fn card(&self, id: CommunityId, peer: ComputerId) -> Option<&Card> {
        let (account, card) = self.community(id)?.card(peer)?;
        (account != self.accounts.account()).then_some(card)
    }

    /// The communities that this computer shares with `peer`. An own peer shares none.
    fn shared_with(&self, peer: ComputerId) -> impl Iterator<Item = CommunityId> {
        self.accounts.active().map(Community::id).filter(move |id| self.card(*id, peer).is_some())
    }
}
