//! Which entries to believe.
//!
//! A tally holds if its computer was ever its account's, so no removal or ban cancels a debt. The
//! steward's word is taken only from a computer that is still the steward's; those that remain sign
//! again what a removed one had signed, so no removal cancels a membership.

use super::shelf::{Held, Rank, Slot};
use super::{Card, Community, Departure, Entry, MAX_MEMBERS, Membership, Secret, Version};
use crate::address::MAX_ADDRESSES;
use crate::codec;
use crate::ids::{AccountId, CommunityId, ComputerId};
use crate::keyring::{self, Keyring};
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
    /// This node's disk, or the computer that admits it. They also say what was once accepted.
    Trusted,
}

/// Why an entry is not taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unfit {
    /// It is held already, or a later one is.
    Stale,
    /// It rests on something that is not known here, or no longer holds.
    Unfounded,
    /// No honest computer would send it.
    Invalid,
    /// Its author has sent too many.
    TooMany,
}

/// What a signed entry says.
enum Said {
    Card(Party, Card, Box<Keyring>),
    Membership(Membership),
    Departure(Departure),
    Tally(Tally),
    Contradiction(Party),
    Secret(Secret),
}

impl Community {
    /// Takes `entry` if it is sound and new.
    pub fn take(&mut self, entry: Entry, source: Source) -> Result<(), Unfit> {
        self.take_if(entry, source, |_| true)
    }

    /// The same, if `allowed` then agrees to one more entry from its proven author.
    pub(super) fn take_if(
        &mut self,
        entry: Entry,
        source: Source,
        allowed: impl FnOnce(AccountId) -> bool,
    ) -> Result<(), Unfit> {
        require(!self.holds(&entry), Unfit::Stale)?;
        let said = match &entry {
            Entry::Card(signed) => self.read_card(signed, source)?,
            Entry::Membership(signed) => self.read_membership(signed, source)?,
            Entry::Departure(signed) => self.read_departure(signed, source)?,
            Entry::Tally(signed) => Said::Tally(self.read_tally(signed)?),
            Entry::Contradiction(both) => self.read_contradiction(both)?,
            Entry::Secret(signed) => self.read_secret(signed, source)?,
            Entry::Keyring(_) | Entry::Counted(_) => return self.take_unsigned(entry, source),
        };
        if let (Said::Tally(tally), Entry::Tally(signed)) = (&said, &entry) {
            self.look_for_contradiction(tally, signed);
        }
        let (author, slot, rank) = self.place(&said);
        let held = Held::new(slot, rank, entry);
        require(self.shelf.would_keep(slot, &held), Unfit::Stale)?;
        require(allowed(author), Unfit::TooMany)?;
        self.changes.push(held.entry.clone());
        self.shelf.put(slot, held);
        self.believe(said);
        Ok(())
    }

    /// Whether these very bytes are held. Most of a greeting or a repair is, and its signatures
    /// need no second check.
    fn holds(&self, entry: &Entry) -> bool {
        let is_in = |slot| self.shelf.get(slot) == Some(entry);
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
            Entry::Contradiction(_) | Entry::Keyring(_) | Entry::Counted(_) => false,
        }
    }

    fn take_unsigned(&mut self, entry: Entry, source: Source) -> Result<(), Unfit> {
        match (&entry, source) {
            (Entry::Keyring(facts), Source::Trusted) => {
                let keyring = Keyring::from_facts(facts).map_err(|_| Unfit::Invalid)?;
                self.keyrings.insert(keyring.account(), keyring);
            }
            (Entry::Counted(total), Source::Trusted) => {
                require(self.ledger.count(*total), Unfit::Stale)?;
            }
            _ => return Err(Unfit::Invalid),
        }
        self.changes.push(entry);
        Ok(())
    }

    fn read_card(&self, signed: &Signed<Card>, source: Source) -> Result<Said, Unfit> {
        require(codec::encode(signed).len() <= MAX_CARD_BYTES, Unfit::Invalid)?;
        let (card, computer) = self.open(signed, |card| card.community)?;
        let keyring = Keyring::from_facts(&card.keyring).map_err(|_| Unfit::Invalid)?;
        let was_added = keyring.standing(computer) != keyring::Standing::Unknown;
        require(was_added && card.addresses.len() <= MAX_ADDRESSES, Unfit::Invalid)?;
        let party = Party { account: keyring.account(), computer };
        let is_steward = party.account == self.charter.steward;
        require(is_steward || self.members.contains_key(&party.account), Unfit::Unfounded)?;

        let mut merged = self.keyrings.get(&party.account).cloned().unwrap_or(keyring);
        merged.merge(computer, &card.keyring);
        let of_account = || self.cards.values().filter(|by| by.contains_key(&party.account));
        let has_room = source == Source::Trusted
            || self.card_of(party).is_some()
            || of_account().count() < MAX_FORMER_CARDS * if merged.has(computer) { 4 } else { 1 };
        require(has_room, Unfit::TooMany)?;
        Ok(Said::Card(party, card, Box::new(merged)))
    }

    fn read_membership(&self, signed: &Signed<Membership>, source: Source) -> Result<Said, Unfit> {
        let (membership, signer) = self.open(signed, |it| it.community)?;
        self.check_steward(signer, membership.version, source)?;
        let is_known = self.members.contains_key(&membership.account);
        require(is_known || self.members.len() < MAX_MEMBERS, Unfit::TooMany)?;
        Ok(Said::Membership(membership))
    }

    fn read_secret(&self, signed: &Signed<Secret>, source: Source) -> Result<Said, Unfit> {
        let (secret, signer) = self.open(signed, |it| it.community)?;
        self.check_steward(signer, secret.version, source)?;
        Ok(Said::Secret(secret))
    }

    fn read_departure(&self, signed: &Signed<Departure>, source: Source) -> Result<Said, Unfit> {
        let (departure, computer) = self.open(signed, |it| it.community)?;
        let account = departure.account;
        let speaks = source == Source::Trusted || self.is_current(Party { account, computer });
        let has_joined = |it: &Membership| departure.admissions <= it.admissions;
        require(speaks && self.members.get(&account).is_some_and(has_joined), Unfit::Unfounded)?;
        Ok(Said::Departure(departure))
    }

    fn read_tally(&self, signed: &Signed<Tally>) -> Result<Tally, Unfit> {
        let (tally, signer) = self.open(signed, |it| it.community)?;
        let route = tally.route;
        let is_sound = signer == route.payer.computer
            && route.payer.account != route.payee
            && tally.total <= tally.total_to_all;
        require(is_sound, Unfit::Invalid)?;
        let worker = route.worker.map(|computer| Party { account: route.payee, computer });
        let mut parties = worker.into_iter().chain([route.payer]);
        let are_known = parties.all(|party| self.card_of(party).is_some());
        require(are_known && self.members.contains_key(&route.payee), Unfit::Unfounded)?;
        Ok(tally)
    }

    fn read_contradiction(&self, [one, other]: &[Signed<Tally>; 2]) -> Result<Said, Unfit> {
        let (one, other) = (self.read_tally(one)?, self.read_tally(other)?);
        require(one.contradicts(&other), Unfit::Invalid)?;
        Ok(Said::Contradiction(one.route.payer))
    }

    /// The statement and its signer, if it is meant for this community.
    fn open<T: Statement>(
        &self,
        signed: &Signed<T>,
        community: impl Fn(&T) -> CommunityId,
    ) -> Result<(T, ComputerId), Unfit> {
        let statement = signed.verify().ok().filter(|statement| community(statement) == self.id);
        Ok((statement.ok_or(Unfit::Invalid)?, ComputerId(signed.signer())))
    }

    fn check_steward(
        &self,
        signer: ComputerId,
        version: Version,
        source: Source,
    ) -> Result<(), Unfit> {
        let keyring = self.keyrings.get(&self.charter.steward);
        let speaks =
            keyring.is_some_and(|it| it.has(signer) && version.generation <= it.generation());
        require(speaks || source == Source::Trusted, Unfit::Unfounded)
    }

    fn look_for_contradiction(&mut self, tally: &Tally, signed: &Signed<Tally>) {
        let payer = tally.route.payer;
        let other = self.tallies_of(payer).find(|held| held.contradicts(tally));
        let other = other.and_then(|other| self.shelf.get(Slot::Tally(other.route)));
        if let Some(Entry::Tally(other)) = other.filter(|_| !self.frozen.contains(&payer)) {
            let both = Box::new([other.clone(), signed.clone()]);
            self.take(Entry::Contradiction(both), Source::Peer).ok();
        }
    }

    /// Who said it, what it is about, and how it ranks with the others about that.
    fn place(&self, said: &Said) -> (AccountId, Slot, Rank) {
        let steward = self.charter.steward;
        match said {
            Said::Card(party, card, _) => {
                (party.account, self.card_slot(*party), [card.version, 0, 0, 0])
            }
            Said::Membership(Membership { account, version, banned, line, .. }) => {
                let rank = [version.generation, version.number, (*banned).into(), !line.parts()];
                (steward, Slot::Membership(*account), rank)
            }
            Said::Departure(Departure { account, admissions, .. }) => {
                (*account, Slot::Departure(*account), [(*admissions).into(), 0, 0, 0])
            }
            Said::Tally(Tally { route, total, sequence, .. }) => {
                (route.payer.account, Slot::Tally(*route), [total.parts(), *sequence, 0, 0])
            }
            Said::Contradiction(payer) => (payer.account, Slot::Contradiction(*payer), [0; 4]),
            Said::Secret(Secret { version, .. }) => {
                (steward, Slot::Secret, [version.generation, version.number, 0, 0])
            }
        }
    }

    fn believe(&mut self, said: Said) {
        match said {
            Said::Card(Party { account, computer }, card, keyring) => {
                self.cards.entry(computer).or_default().insert(account, card);
                self.keyrings.insert(account, *keyring);
            }
            Said::Membership(membership) => {
                self.ledger.grant(membership.account, membership.highest_line.max(membership.line));
                self.members.insert(membership.account, membership);
            }
            Said::Departure(departure) => {
                self.departures.insert(departure.account, departure.admissions);
            }
            Said::Tally(tally) => {
                let more = tally.total - self.total(tally.route);
                self.ledger.sign(tally.route.payer.account, tally.route.payee, more);
                self.tallies.insert(tally.route, tally);
            }
            Said::Contradiction(payer) => {
                self.frozen.insert(payer);
            }
            Said::Secret(secret) => self.secret = Some(secret),
        }
    }
}

fn require(holds: bool, otherwise: Unfit) -> Result<(), Unfit> {
    holds.then_some(()).ok_or(otherwise)
}
