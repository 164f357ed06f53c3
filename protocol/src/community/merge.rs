//! Decides which entries to accept.
//!
//! A tally is valid if its computer ever acted for its account, so no removal or ban cancels a
//! debt. A steward's entries are accepted only from a computer that is still in its keyring. The
//! remaining computers sign again what a removed one had signed, so removing a computer cancels no
//! membership.

use super::entry_set::{Rank, Slot, StoredEntry};
use super::roster::{Fingerprint, Mandate, Roster};
use super::ruling::{Decision, Ruling, Subject};
use super::{Card, Community, Departure, Entry, Membership, Version};
use crate::address::MAX_ADDRESSES;
use crate::codec;
use crate::ids::{AccountId, CommunityId, ComputerId};
use crate::keyring::Keyring;
use crate::ledger::{Party, Tally};
use crate::signed::{Signed, Statement};

/// Room for a keyring of about 150 computers.
pub(super) const MAX_CARD_BYTES: usize = 32 << 10;
/// The most cards that are kept of one account's removed computers.
const MAX_FORMER_CARDS: usize = 64;

/// Where an entry comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Any other computer.
    Peer,
    /// This node's disk, or the computer that admits it. Their entries need not be authorised any
    /// more.
    Trusted,
}

/// Why an entry is not accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
    /// This entry or a later one is held already.
    Stale,
    /// It depends on something that is unknown here, or no longer true.
    Unfounded,
    /// No honest computer would send it.
    Invalid,
    /// Its author has sent too many.
    TooMany,
}

/// The content of a signed entry that has passed its checks.
enum Verified {
    Card(Party, Card, Box<Keyring>),
    Ruling(AccountId, Box<Ruling>),
    Departure(Departure),
    Tally(Tally),
    Contradiction(Party),
    Mandate(AccountId, Fingerprint, Version, Roster),
}

impl Community {
    /// Accepts `entry` if it is valid and new.
    pub fn take(&mut self, entry: Entry, source: Source) -> Result<(), Rejection> {
        self.take_if(entry, source, |_| true)
    }

    /// Like [`Self::take`], but also asks `allowed` whether the verified author may add another
    /// entry.
    pub(super) fn take_if(
        &mut self,
        entry: Entry,
        source: Source,
        allowed: impl FnOnce(AccountId) -> bool,
    ) -> Result<(), Rejection> {
        require(!self.holds(&entry), Rejection::Stale)?;
        let verified = match &entry {
            Entry::Card(signed) => self.read_card(signed, source)?,
            Entry::Membership(signed) => {
                let (membership, signer) = self.open(signed, |it| it.community)?;
                let ruling = Ruling::of_founder(self.id, Decision::Membership(membership));
                self.read_ruling(ruling, signer, source)?
            }
            Entry::Departure(signed) => self.read_departure(signed, source)?,
            Entry::Tally(signed) => match self.read_tally(signed) {
                Err(Rejection::Unfounded) if source == Source::Trusted => {
                    return self.suspend(signed);
                }
                tally => Verified::Tally(tally?),
            },
            Entry::Contradiction(both) => self.read_contradiction(both)?,
            Entry::Secret(signed) => {
                let (secret, signer) = self.open(signed, |it| it.community)?;
                let ruling = Ruling::of_founder(self.id, Decision::Secret(secret));
                self.read_ruling(ruling, signer, source)?
            }
            Entry::Ruling(signed) => {
                let (ruling, signer) = self.open(signed, |it| it.community)?;
                self.read_ruling(ruling, signer, source)?
            }
            Entry::Mandate(signed) => self.read_mandate(signed, source)?,
            Entry::Keyring(_) | Entry::Counted(_) => return self.take_unsigned(entry, source),
        };
        if let (Verified::Tally(tally), Entry::Tally(signed)) = (&verified, &entry) {
            self.look_for_contradiction(tally, signed);
        }
        let (author, slot, rank) = self.place(&verified);
        let held = StoredEntry::new(slot, rank, entry);
        require(self.entries.would_keep(slot, &held), Rejection::Stale)?;
        require(allowed(author), Rejection::TooMany)?;
        self.changes.push(held.entry.clone());
        self.entries.put(slot, held);
        self.apply(verified);
        Ok(())
    }

    /// Whether exactly this entry is held. That is true for most of a greeting or a repair, and
    /// saves checking the signatures again.
    fn holds(&self, entry: &Entry) -> bool {
        let is_in = |slot| self.entries.get(slot) == Some(entry);
        match entry {
            Entry::Card(signed) => {
                self.parties(ComputerId(signed.signer())).any(|party| is_in(self.card_slot(party)))
            }
            Entry::Membership(it) => {
                it.peek().is_some_and(|it| is_in(Slot::Membership(it.account)))
            }
            Entry::Departure(it) => it.peek().is_some_and(|it| is_in(Slot::Departure(it.account))),
            Entry::Tally(it) => it.peek().is_some_and(|it| is_in(Slot::Tally(it.route))),
            Entry::Secret(_) => is_in(Slot::Secret),
            Entry::Ruling(it) => it.peek().is_some_and(|it| is_in(it.slot())),
            Entry::Mandate(it) => {
                it.peek().is_some_and(|it| is_in(Slot::Mandate(Fingerprint::of(&it.act))))
            }
            Entry::Contradiction(_) | Entry::Keyring(_) | Entry::Counted(_) => false,
        }
    }

    fn take_unsigned(&mut self, entry: Entry, source: Source) -> Result<(), Rejection> {
        match (&entry, source) {
            (Entry::Keyring(facts), Source::Trusted) => {
                let keyring = Keyring::from_facts(facts).map_err(|_| Rejection::Invalid)?;
                self.keyrings.insert(keyring.account(), keyring);
            }
            (Entry::Counted(total), Source::Trusted) => {
                require(self.ledger.count(*total), Rejection::Stale)?;
            }
            _ => return Err(Rejection::Invalid),
        }
        self.changes.push(entry);
        Ok(())
    }

    fn read_card(&self, signed: &Signed<Card>, source: Source) -> Result<Verified, Rejection> {
        require(codec::encode(signed).len() <= MAX_CARD_BYTES, Rejection::Invalid)?;
        let (card, computer) = self.open(signed, |card| card.community)?;
        let keyring = Keyring::from_facts(&card.keyring).map_err(|_| Rejection::Invalid)?;
        let has_acted = keyring.was_full(computer);
        require(has_acted && card.addresses.len() <= MAX_ADDRESSES, Rejection::Invalid)?;
        let party = Party { account: keyring.account(), computer };
        let is_steward = self.roster.offices().iter().any(|it| it.account == party.account);
        require(is_steward || self.members.contains_key(&party.account), Rejection::Unfounded)?;

        let mut merged = self.keyrings.get(&party.account).cloned().unwrap_or(keyring);
        merged.merge(computer, &card.keyring);
        let of_account = || self.cards.values().filter(|by| by.contains_key(&party.account));
        let has_room = source == Source::Trusted
            || self.card_of(party).is_some()
            || of_account().count()
                < MAX_FORMER_CARDS * if merged.is_full(computer) { 4 } else { 1 };
        require(has_room, Rejection::TooMany)?;
        Ok(Verified::Card(party, card, Box::new(merged)))
    }

    fn read_ruling(
        &self,
        ruling: Ruling,
        signer: ComputerId,
        source: Source,
    ) -> Result<Verified, Rejection> {
        let steward = self.check_ruling(&ruling, signer, source)?;
        Ok(Verified::Ruling(steward, Box::new(ruling)))
    }

    fn read_mandate(
        &self,
        signed: &Signed<Mandate>,
        source: Source,
    ) -> Result<Verified, Rejection> {
        let (mandate, signer) = self.open(signed, |it| it.community)?;
        let (steward, roster) = self.check_mandate(&mandate, signer, source)?;
        Ok(Verified::Mandate(steward, Fingerprint::of(&mandate.act), mandate.version, roster))
    }

    fn read_departure(
        &self,
        signed: &Signed<Departure>,
        source: Source,
    ) -> Result<Verified, Rejection> {
        let (departure, computer) = self.open(signed, |it| it.community)?;
        let account = departure.account;
        let is_authorised =
            source == Source::Trusted || self.is_current(Party { account, computer });
        let has_joined = |it: &Membership| departure.admissions <= it.admissions;
        require(
            is_authorised && self.members.get(&account).is_some_and(has_joined),
            Rejection::Unfounded,
        )?;
        Ok(Verified::Departure(departure))
    }

    fn read_tally(&self, signed: &Signed<Tally>) -> Result<Tally, Rejection> {
        let (tally, signer) = self.open(signed, |it| it.community)?;
        let route = tally.route;
        let is_valid = signer == route.payer.computer
            && route.payer.account != route.payee
            && tally.total <= tally.total_to_all;
        require(is_valid, Rejection::Invalid)?;
        let worker = route.worker.map(|computer| Party { account: route.payee, computer });
        let mut parties = worker.into_iter().chain([route.payer]);
        let are_known = parties.all(|party| self.card_of(party).is_some());
        require(are_known && self.members.contains_key(&route.payee), Rejection::Unfounded)?;
        Ok(tally)
    }

    fn read_contradiction(&self, [one, other]: &[Signed<Tally>; 2]) -> Result<Verified, Rejection> {
        let (one, other) = (self.read_tally(one)?, self.read_tally(other)?);
        require(one.contradicts(&other), Rejection::Invalid)?;
        Ok(Verified::Contradiction(one.route.payer))
    }

    /// Verifies a statement for this community, and returns it with its signer.
    fn open<T: Statement>(
        &self,
        signed: &Signed<T>,
        community: impl Fn(&T) -> CommunityId,
    ) -> Result<(T, ComputerId), Rejection> {
        let statement = signed.verify().ok().filter(|statement| community(statement) == self.id);
        Ok((statement.ok_or(Rejection::Invalid)?, ComputerId(signed.signer())))
    }

    /// Sets aside a verified tally whose payer's or payee's admission is void.
    fn suspend(&mut self, signed: &Signed<Tally>) -> Result<(), Rejection> {
        if let Some(tally) = signed.peek() {
            self.suspended.insert(tally.route, (tally, signed.clone()));
        }
        Err(Rejection::Unfounded)
    }

    /// Tries the suspended tallies of `account` again.
    fn resume(&mut self, account: AccountId) {
        let its = self
            .suspended
            .extract_if(.., |route, _| [route.payer.account, route.payee].contains(&account));
        for (_, (_, signed)) in its.collect::<Vec<_>>() {
            self.take(Entry::Tally(signed), Source::Trusted).ok();
        }
    }

    fn look_for_contradiction(&mut self, tally: &Tally, signed: &Signed<Tally>) {
        let payer = tally.route.payer;
        let other = self.tallies_of(payer).find(|held| held.contradicts(tally));
        let other = other.and_then(|other| self.entries.get(Slot::Tally(other.route)));
        if let Some(Entry::Tally(other)) = other.filter(|_| !self.frozen.contains(&payer)) {
            let both = Box::new([other.clone(), signed.clone()]);
            self.take(Entry::Contradiction(both), Source::Peer).ok();
        }
    }

    /// The entry's author, its slot, and its rank in that slot.
    fn place(&self, verified: &Verified) -> (AccountId, Slot, Rank) {
        match verified {
            Verified::Card(party, card, _) => {
                (party.account, self.card_slot(*party), [card.version, 0, 0, 0])
            }
            Verified::Ruling(steward, ruling) => (*steward, ruling.slot(), ruling.rank()),
            Verified::Departure(Departure { account, admissions, .. }) => {
                (*account, Slot::Departure(*account), [(*admissions).into(), 0, 0, 0])
            }
            Verified::Tally(Tally { route, total, sequence, .. }) => {
                (route.payer.account, Slot::Tally(*route), [total.parts(), *sequence, 0, 0])
            }
            Verified::Contradiction(payer) => (payer.account, Slot::Contradiction(*payer), [0; 4]),
            Verified::Mandate(steward, id, version, _) => {
                (*steward, Slot::Mandate(*id), [version.generation, version.number, 0, 0])
            }
        }
    }

    fn apply(&mut self, verified: Verified) {
        match verified {
            Verified::Card(Party { account, computer }, card, keyring) => {
                self.cards.entry(computer).or_default().insert(account, card);
                let earlier = self.keyrings.insert(account, *keyring);
                let has_lost_one = earlier.is_some_and(|earlier| {
                    earlier.members().keys().any(|&computer| {
                        earlier.is_full(computer) && !self.is_current(Party { account, computer })
                    })
                });
                self.is_key_exposed |= has_lost_one;
                self.resume(account);
            }
            Verified::Ruling(_, ruling) => {
                let subject = ruling.decision.subject();
                self.apply_ruling(*ruling);
                // A payee needs no card, so its membership may be all that a tally waits for.
                if let Subject::Member(account) = subject {
                    self.resume(account);
                }
            }
            Verified::Departure(departure) => {
                self.departures.insert(departure.account, departure.admissions);
            }
            Verified::Tally(tally) => {
                let more = tally.total - self.total(tally.route);
                self.ledger.sign(tally.route.payer.account, tally.route.payee, more);
                self.tallies.insert(tally.route, tally);
            }
            Verified::Contradiction(payer) => {
                self.frozen.insert(payer);
            }
            Verified::Mandate(.., roster) => self.apply_roster(roster),
        }
    }
}

pub(super) fn require(holds: bool, otherwise: Rejection) -> Result<(), Rejection> {
    holds.then_some(()).ok_or(otherwise)
}
