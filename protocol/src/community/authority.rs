//! Checks and applies the stewards' statements, and drops those that a removal voids.

use super::entry_set::Slot;
use super::merge::require;
use super::roster::{Fingerprint, MAX_TERMS, Mandate, Office, Roster};
use super::ruling::{Ruling, Subject};
use super::{Community, Entry, MAX_MEMBERS, Rejection, Source, Version};
use crate::ids::{AccountId, ComputerId};
use crate::ledger::Party;

impl Community {
    /// Returns the steward's account.
    pub(super) fn check_ruling(
        &self,
        ruling: &Ruling,
        computer: ComputerId,
        source: Source,
    ) -> Result<AccountId, Rejection> {
        require(ruling.overrides.len() <= MAX_TERMS, Rejection::Invalid)?;
        let office = self.roster.office(ruling.term).ok_or(Rejection::Unfounded)?;
        let signer = Party { account: office.account, computer };
        let is_authorised = if office.is_open() {
            source == Source::Trusted || self.may_sign(signer, ruling.decision.version())
        } else {
            office.allows(Fingerprint::of(ruling))
                && (source == Source::Trusted || self.card_of(signer).is_some())
        };
        require(is_authorised, Rejection::Unfounded)?;
        match ruling.decision.subject() {
            Subject::Member(account) if !self.members.contains_key(&account) => {
                require(self.members.len() < MAX_MEMBERS, Rejection::TooMany)?;
            }
            Subject::Debt(account) => {
                require(self.members.contains_key(&account), Rejection::Unfounded)?;
            }
            Subject::Member(_) | Subject::Secret => {}
        }
        Ok(office.account)
    }

    /// Returns the steward's account, and the roster with the mandate in it.
    pub(super) fn check_mandate(
        &self,
        Mandate { version, act, .. }: &Mandate,
        computer: ComputerId,
        source: Source,
    ) -> Result<(AccountId, Roster), Rejection> {
        let office = self.roster.office(act.by).ok_or(Rejection::Unfounded)?;
        let signer = Party { account: office.account, computer };
        let is_past = !office.is_open() && !act.is_resignation() && self.card_of(signer).is_some();
        let is_authorised = source == Source::Trusted || is_past || self.may_sign(signer, *version);
        require(is_authorised, Rejection::Unfounded)?;
        Ok((office.account, self.roster.with(act)?))
    }

    pub(super) fn apply_ruling(&mut self, ruling: Ruling) {
        let subject = ruling.decision.subject();
        self.rulings.insert(ruling);
        match subject {
            Subject::Member(account) => {
                if let Some(membership) = self.rulings.membership(account, &self.roster) {
                    self.ledger.grant(account, membership.highest_line.max(membership.line));
                    self.members.insert(account, membership);
                }
            }
            Subject::Debt(account) => {
                let shares = self.rulings.shares(account, &self.roster).into_iter();
                let bearers = shares
                    .filter_map(|(term, share)| Some((self.roster.office(term)?.account, share)));
                self.ledger.forgive(account, bearers.collect());
            }
            Subject::Secret => {
                let secret = self.rulings.secret(&self.roster);
                self.is_key_exposed &= secret == self.secret;
                self.secret = secret;
            }
        }
    }

    pub(super) fn apply_roster(&mut self, roster: Roster) {
        let stands = |(id, ruling): &(Fingerprint, Ruling)| {
            roster.office(ruling.term).is_some_and(|office| office.allows(*id))
        };
        let voids_nothing = roster.includes(&self.roster) && self.rulings.all().all(stands);
        // A steward may have given the key to accounts whose admission is now void. A node that
        // hears of the removal first never learns of them, so the end of any term exposes the key.
        let ends_a_term = self.roster.offices().iter().any(|office| {
            office.is_open() && !roster.office(office.term).is_some_and(Office::is_open)
        });
        self.is_key_exposed |= ends_a_term || !voids_nothing;
        self.roster = roster;
        if !voids_nothing {
            self.rebuild();
        }
    }

    /// The mandates, each after those that it depends on and after the card of its signer.
    pub(super) fn roster_slots(&self) -> Vec<Slot> {
        let offices = self.roster.offices();
        let acts = offices.iter().flat_map(|it| it.acts.iter().map(move |id| (it.account, *id)));
        let resignations = offices.iter().filter_map(|it| Some((it.account, it.resignation?)));
        let mandates = acts.chain(resignations);
        mandates.flat_map(|(account, id)| self.with_card(account, Slot::Mandate(id))).collect()
    }

    /// The slot of the card of the computer that signed the entry in `slot`, and then `slot`.
    pub(super) fn with_card(&self, account: AccountId, slot: Slot) -> Vec<Slot> {
        let card = self.signer_of(slot).map(|computer| self.card_slot(Party { account, computer }));
        card.into_iter().chain([slot]).collect()
    }

    fn may_sign(&self, signer: Party, version: Version) -> bool {
        let keyring = self.keyrings.get(&signer.account);
        keyring
            .is_some_and(|it| it.is_full(signer.computer) && version.generation <= it.generation())
    }

    /// Takes every entry afresh, which leaves out the void ones and all that depend on them. The
    /// payments are counted again too, because a void line must not have bought anything.
    fn rebuild(&mut self) {
        let mut rebuilt = Self::new(self.charter.clone());
        for entry in self.everything().into_iter().filter(|it| !matches!(it, Entry::Counted(_))) {
            rebuilt.take(entry, Source::Trusted).ok();
        }
        rebuilt.changes = std::mem::take(&mut self.changes);
        rebuilt.is_key_exposed = self.is_key_exposed;
        *self = rebuilt;
    }
}
