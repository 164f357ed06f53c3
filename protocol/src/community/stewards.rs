//! What a steward signs to appoint and remove stewards, and to forgive a debt.

use std::collections::BTreeSet;

use super::entry_set::Slot;
use super::roster::{Act, Change, Fingerprint, Mandate, Term};
use super::ruling::{Decision, Forgiveness, Ruling};
use super::{ChangeError, Community, Entry, Signer, Source, Version};
use crate::credits::{Balance, Credits};
use crate::ids::AccountId;

/// The most statements that a removal keeps, so that it fits in a frame. That is every mandate and
/// membership of a term, and over 4,000 forgiven debts.
const MAX_KEPT: usize = 15_000;

impl Community {
    /// The stewards, the most senior first. There is always one.
    pub fn stewards(&self) -> Vec<AccountId> {
        let mut seen = BTreeSet::new();
        let open = self.roster.offices().iter().filter(|office| office.is_open());
        open.map(|office| office.account).filter(|account| seen.insert(*account)).collect()
    }

    /// Whether `me` may sign as a steward.
    pub fn is_steward(&self, me: &Signer) -> bool {
        self.term_of(me).is_ok()
    }

    /// The term under which `me` signs.
    pub fn term_of(&self, me: &Signer) -> Result<Term, ChangeError> {
        let term = self.roster.terms_of(me.party().account).next();
        term.filter(|_| self.is_current(me.party())).ok_or(ChangeError::NotSteward)
    }

    /// Makes the member `account` a steward, unless it is one.
    pub fn appoint(&mut self, me: &Signer, account: AccountId) -> Result<(), ChangeError> {
        let by = self.term_of(me)?;
        if !self.has(account) {
            return Err(ChangeError::Departed);
        }
        if self.roster.has(account) {
            return Ok(());
        }
        let change = Change::Appoint { account, number: self.roster.next_number(by) };
        self.sign_mandate(me, Act { by, change }, None)
    }

    /// Ends the stewardship of `account`, which is that of `me` or junior to it. What this computer
    /// has seen of its decisions stands.
    ///
    /// A junior that has resigned can be removed too. That brings together the nodes that hold
    /// different resignations of it, which nothing that it signs itself may do.
    pub fn remove_steward(&mut self, me: &Signer, account: AccountId) -> Result<(), ChangeError> {
        let (mine, resigns) = (self.term_of(me)?, account == me.party().account);
        let mut terms: Vec<_> = self.roster.terms_of(account).collect();
        if terms.is_empty() {
            let is_junior = |term: &Term| self.roster.rank(*term) > self.roster.rank(mine);
            terms.extend(self.roster.resigned_by(account).filter(is_junior));
        }
        let &first = terms.first().ok_or(ChangeError::NoSuchSteward)?;
        if self.roster.rank(first) < self.roster.rank(mine) {
            return Err(ChangeError::Senior);
        }
        if self.stewards() == [account] {
            return Err(ChangeError::LastSteward);
        }
        for term in terms {
            let rulings = self.rulings.all().filter(|(_, ruling)| ruling.term == term);
            let acts = self.roster.office(term).into_iter().flat_map(|office| &office.acts);
            let keeps = acts.chain(rulings.map(|(id, _)| id)).copied().take(MAX_KEPT).collect();
            let by = if resigns { term } else { mine };
            self.sign_mandate(me, Act { by, change: Change::Remove { term, keeps } }, None)?;
        }
        Ok(())
    }

    /// Moves the debt of `account`, which has left or is banned, to the account of `me`. Returns
    /// the amount. The credits that are `held` for jobs cannot cover it.
    pub fn forgive(
        &mut self,
        me: &Signer,
        account: AccountId,
        held: Credits,
    ) -> Result<Credits, ChangeError> {
        let term = self.term_of(me)?;
        if self.has(account) {
            return Err(ChangeError::StillMember);
        }
        let debt = (Balance::ZERO - self.ledger.balance(account)).credits();
        let available = self.available(me.party().account) - held;
        if debt > available {
            return Err(ChangeError::Short { debt, available });
        }
        if debt > Credits::ZERO {
            let shares = self.rulings.shares(account, &self.roster);
            let borne: Credits = shares.iter().filter(|it| it.0 == term).map(|it| it.1).sum();
            let (total, share) = (self.ledger.forgiven(account) + debt, borne + debt);
            let forgiveness = Forgiveness { account, version: Version::default(), total, share };
            self.rule(me, Decision::Forgiveness(forgiveness))?;
        }
        Ok(debt)
    }

    /// Signs `decision` in place of every ruling on its subject that this computer holds.
    pub(super) fn rule(&mut self, me: &Signer, mut decision: Decision) -> Result<(), ChangeError> {
        let term = self.term_of(me)?;
        let (mut last, mut overrides) = (None, BTreeSet::new());
        for (id, ruling) in self.rulings.on(decision.subject()) {
            if ruling.term == term {
                last = Some(ruling.decision.version());
            } else {
                overrides.insert(*id);
            }
        }
        decision.set_version(self.next_version(me, last));
        let is_bare = term == Term::FOUNDER && overrides.is_empty();
        let entry = match decision {
            Decision::Membership(it) if is_bare => Entry::Membership(me.key.sign(&it)),
            Decision::Secret(it) if is_bare => Entry::Secret(me.key.sign(&it)),
            decision => {
                let ruling = Ruling { community: self.id, term, overrides, decision };
                Entry::Ruling(me.key.sign(&ruling))
            }
        };
        self.take(entry, Source::Peer).map_err(|_| ChangeError::Full)
    }

    /// Signs again each mandate of this account that a removed computer had signed. A former
    /// steward does so too, so that a member who was away can still verify the hand-over.
    pub(super) fn renew_mandates(&mut self, me: &Signer) {
        let own = self.roster.offices().iter().filter(|it| it.account == me.party().account);
        let ids = own.flat_map(|office| office.acts.iter().chain(&office.resignation));
        let orphan = |id: &Fingerprint| match self.entries.get(Slot::Mandate(*id))? {
            Entry::Mandate(signed) if self.is_orphan(me, Slot::Mandate(*id)) => signed.peek(),
            _ => None,
        };
        let orphans: Vec<Mandate> = ids.filter_map(orphan).collect();
        for Mandate { version, act, .. } in orphans {
            self.sign_mandate(me, act, Some(version)).ok();
        }
    }

    /// Whether the entry in `slot` was signed by a computer that no longer acts for the account of `me`.
    pub(super) fn is_orphan(&self, me: &Signer, slot: Slot) -> bool {
        self.signer_of(slot).is_some_and(|signer| !me.keyring.is_full(signer))
    }

    fn sign_mandate(
        &mut self,
        me: &Signer,
        act: Act,
        last: Option<Version>,
    ) -> Result<(), ChangeError> {
        let mandate = Mandate { community: self.id, version: self.next_version(me, last), act };
        let entry = Entry::Mandate(me.key.sign(&mandate));
        self.take(entry, Source::Peer).map_err(|_| ChangeError::TooManyTerms)
    }

    fn next_version(&self, me: &Signer, last: Option<Version>) -> Version {
        let keyring = self.keyrings.get(&me.party().account);
        last.unwrap_or_default().next(keyring.map_or(0, |keyring| keyring.generation()))
    }
}
