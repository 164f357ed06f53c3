//! The entries that a computer signs: its card, its payments and, for a steward, memberships and
//! keys.

use std::collections::BTreeSet;

use super::roster::MAX_TERMS;
use super::ruling::Decision;
use super::{
    Card, Charter, Community, DEFAULT_LINE, Departure, Entry, MAX_LINE, MAX_MEMBERS, Membership,
    Rejection, Secret, Source, Standing, Version,
};
use crate::address::Address;
use crate::credits::Credits;
use crate::hint;
use crate::hint::{Action, Advice, Hint};
use crate::ids::{AccountId, Blake3, CommunityId, ComputerId};
use crate::keyring::{Keyring, Name};
use crate::ledger::{Party, Route, Tally};
use crate::signed::{SecretKey, Signed};

/// A computer's key, and the contents of its card.
#[derive(Clone)]
pub struct Signer {
    pub key: SecretKey,
    pub keyring: Keyring,
    /// See [`Card::addresses`].
    pub addresses: Vec<Address>,
    /// See [`Card::lends`].
    pub lends: Option<Credits>,
}

/// Why a community cannot be changed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChangeError {
    /// The signer is not the steward's.
    #[error("only the community's steward can do that")]
    NotSteward,
    /// The signer does not act for a member.
    #[error("this computer does not act for a member of that community")]
    Outside,
    /// The steward cannot be banned, or leave.
    #[error("the steward cannot leave or be banned")]
    Steward,
    /// Only a member can become a steward.
    #[error("that account has left the community, or is banned")]
    Departed,
    #[error("that member is not a steward")]
    NoSuchSteward,
    #[error("that steward is senior to you, so only they or a more senior one can remove them")]
    Senior,
    #[error("the last steward cannot be removed")]
    LastSteward,
    #[error("the community has had {MAX_TERMS} stewards, which is the limit")]
    TooManyTerms,
    #[error("only the debt of an account that has left or is banned can be forgiven")]
    StillMember,
    /// The steward cannot cover a debt.
    #[error("the debt is {debt} credits, and you have only {available} available")]
    Short { debt: Credits, available: Credits },
    /// A line is over [`MAX_LINE`].
    #[error("the highest line is {MAX_LINE} credits")]
    Line,
    /// There are [`MAX_MEMBERS`].
    #[error("the community has had {MAX_MEMBERS} members, which is the limit")]
    Full,
    /// The signer's keyring does not fit on a card.
    #[error("this keyring has had too many changes to show to a community")]
    Keyring,
}

impl Advice for ChangeError {
    fn hint(&self) -> Option<Hint> {
        Some(match self {
            Self::NotSteward => hint![Action::ListMembers, " names them"],
            Self::Outside => hint!["see ", Action::ListCommunities],
            Self::Steward => hint!["first end the stewardship with ", Action::RemoveSteward],
            Self::Departed | Self::NoSuchSteward => hint!["see ", Action::ListMembers],
            Self::Senior => {
                hint![Action::ListCommunities, " lists the stewards, the most senior first"]
            }
            Self::LastSteward => hint!["first appoint another with ", Action::AddSteward],
            Self::StillMember => hint!["to help a member, use ", Action::GiveCredits],
            Self::Short { .. } => hint!["raise your own line with ", Action::SetLine],
            Self::Full | Self::TooManyTerms => hint!["found another"],
            Self::Keyring => hint![Action::RecoverKeyring, " renews it"],
            _ => return None,
        })
    }
}

impl Signer {
    /// The computer and its account.
    pub fn party(&self) -> Party {
        Party { account: self.keyring.account(), computer: ComputerId(self.key.public()) }
    }

    pub fn card(&self, community: CommunityId, version: u64) -> Card {
        let (keyring, addresses) = (self.keyring.facts(), self.addresses.clone());
        Card { community, version, keyring, addresses, lends: self.lends }
    }
}

impl Community {
    /// A new community, whose steward is `me` under the name `steward`.
    pub fn found(
        me: &Signer,
        name: Name,
        steward: &Name,
        random: [u8; 32],
    ) -> Result<Self, ChangeError> {
        let nonce = blake3::derive_key("pitchin/community/nonce/1", &random);
        let nonce = std::array::from_fn(|at| nonce[at]);
        let mut community = Self::new(Charter { name, steward: me.party().account, nonce });
        community.renew_card(me)?;
        community.admit(me, me.party().account, steward, DEFAULT_LINE)?;
        community.refresh(me, random);
        Ok(community)
    }

    /// Signs the entries that are out of date: this computer's card and, for a steward, whatever
    /// a removed computer had signed, any highest line that was lost, and a new gossip key after a
    /// ban or a removal.
    pub fn refresh(&mut self, me: &Signer, random: [u8; 32]) {
        if !self.has(me.party().account) || self.renew_card(me).is_err() {
            return;
        }
        self.renew_mandates(me);
        let Ok(term) = self.term_of(me) else { return };
        let own = self.rulings.all().map(|(_, ruling)| ruling).filter(|it| it.term == term);
        let orphans = own.filter(|it| self.is_orphan(me, it.slot())).map(|it| it.decision.clone());
        let mut is_key_stale = self.is_key_exposed;
        for decision in orphans.collect::<Vec<_>>() {
            match decision {
                Decision::Membership(it) => _ = self.amend(me, it.account, |_| ()),
                Decision::Secret(_) => is_key_stale = true,
                Decision::Forgiveness(_) => _ = self.rule(me, decision),
            }
        }
        self.restate_highest_lines(me);
        let banned = self.members.values().filter(|it| it.banned && !self.roster.has(it.account));
        let banned: BTreeSet<_> = banned.map(|it| it.account).collect();
        if is_key_stale || self.secret.as_ref().is_none_or(|old| old.withheld_from != banned) {
            let secret = Secret {
                community: self.id,
                version: Version::default(),
                key: Blake3(blake3::derive_key(
                    "pitchin/community/key/1",
                    &[&random[..], &self.id.0].concat(),
                )),
                withheld_from: banned,
            };
            self.rule(me, Decision::Secret(secret)).ok();
        }
    }

    /// Makes `account` a member under `name`, with a number appended if that is taken. A returning
    /// member keeps its name and its balance.
    pub fn admit(
        &mut self,
        me: &Signer,
        account: AccountId,
        name: &Name,
        line: Credits,
    ) -> Result<(), ChangeError> {
        if self.members.contains_key(&account) {
            return self.amend(me, account, |it| {
                (it.line, it.admissions) = (line, it.admissions.saturating_add(1))
            });
        }
        let membership = Membership {
            community: self.id,
            account,
            version: Version::default(),
            name: name.apart_from(self.members.values().map(|it| &it.name)),
            line,
            highest_line: line,
            admissions: 1,
            banned: false,
        };
        self.sign_membership(me, membership)
    }

    /// Lets `account` spend down to `line` below zero from now on.
    pub fn set_line(
        &mut self,
        me: &Signer,
        account: AccountId,
        line: Credits,
    ) -> Result<(), ChangeError> {
        self.amend(me, account, |membership| membership.line = line)
    }

    /// Bans or unbans `account`. [`Self::refresh`] then changes the gossip key.
    pub fn set_banned(
        &mut self,
        me: &Signer,
        account: AccountId,
        banned: bool,
    ) -> Result<(), ChangeError> {
        if banned && self.roster.has(account) && self.is_steward(me) {
            return Err(ChangeError::Steward);
        }
        self.amend(me, account, |membership| membership.banned = banned)
    }

    /// Signs the departure of the account of `me`.
    pub fn leave(&mut self, me: &Signer) -> Result<(), ChangeError> {
        let account = me.party().account;
        if self.roster.has(account) {
            return Err(ChangeError::Steward);
        }
        let admissions = self.members.get(&account).ok_or(ChangeError::Outside)?.admissions;
        let departure = me.key.sign(&Departure { community: self.id, account, admissions });
        self.take(Entry::Departure(departure), Source::Peer).map_err(|_| ChangeError::Outside)
    }

    /// Adds `amount` to the running total along `route`.
    ///
    /// It does not check the payer's balance. That was checked before the work was ordered, and
    /// lowering a line does not cancel a debt.
    pub fn pay(
        &mut self,
        key: &SecretKey,
        route: Route,
        amount: Credits,
    ) -> Result<Signed<Tally>, Rejection> {
        let suspended = || {
            self.suspended
                .values()
                .map(|(tally, _)| tally)
                .filter(|it| it.route.payer == route.payer)
        };
        let earlier = || self.tallies_of(route.payer).chain(suspended());
        let tally = Tally {
            community: self.id,
            route,
            total: self.total(route) + amount,
            sequence: earlier().map(|it| it.sequence).max().unwrap_or(0).saturating_add(1),
            total_to_all: earlier().map(|it| it.total_to_all).max().unwrap_or_default() + amount,
        };
        let signed = key.sign(&tally);
        self.take(Entry::Tally(signed.clone()), Source::Peer).map(|()| signed)
    }

    /// The members that match `text`, which is a name or a prefix of an account's id.
    pub fn find(&self, text: &str) -> Vec<AccountId> {
        let is_id = |it: &Membership| text.len() >= 8 && it.account.to_string().starts_with(text);
        let meant = self.members.values().filter(|it| it.name.matches(text) || is_id(it));
        meant.map(|membership| membership.account).collect()
    }

    /// The number of current members.
    pub fn size(&self) -> usize {
        self.members.keys().filter(|id| self.standing(**id) == Some(Standing::Member)).count()
    }

    /// A ruling can lose to one that was made apart from it, with a lower highest line. Nodes may
    /// have counted payments against the higher line, and never take those back. So it is stated
    /// again, for the nodes that saw only the winner.
    fn restate_highest_lines(&mut self, me: &Signer) {
        let is_understated =
            |it: &&Membership| it.highest_line.max(it.line) < self.ledger.highest_line(it.account);
        let understated = self.members.values().filter(is_understated).map(|it| it.account);
        for account in understated.collect::<Vec<_>>() {
            let highest = self.ledger.highest_line(account);
            self.amend(me, account, |it| it.highest_line = highest).ok();
        }
    }

    fn renew_card(&mut self, me: &Signer) -> Result<(), ChangeError> {
        let held = self.card_of(me.party());
        let version = held.map_or(0, |card| card.version);
        if held == Some(&me.card(self.id, version)) {
            return Ok(());
        }
        let card = me.key.sign(&me.card(self.id, version.saturating_add(1)));
        self.take(Entry::Card(card), Source::Peer).map_err(|_| ChangeError::Keyring)
    }

    fn amend(
        &mut self,
        me: &Signer,
        account: AccountId,
        change: impl FnOnce(&mut Membership),
    ) -> Result<(), ChangeError> {
        let mut membership = self.members.get(&account).ok_or(ChangeError::Outside)?.clone();
        change(&mut membership);
        // Forgiveness alone lets an account spend no more, so one that returns needs the room.
        let has_left = self.departures.get(&account) >= Some(&membership.admissions);
        let is_out = membership.banned || has_left;
        let forgiven = if is_out { Credits::ZERO } else { self.ledger.forgiven(account) };
        membership.highest_line = membership.highest_line.max(membership.line + forgiven);
        self.sign_membership(me, membership)
    }

    fn sign_membership(&mut self, me: &Signer, membership: Membership) -> Result<(), ChangeError> {
        self.term_of(me)?;
        if membership.line > MAX_LINE {
            return Err(ChangeError::Line);
        }
        self.rule(me, Decision::Membership(Membership { community: self.id, ..membership }))
    }
}
