//! The thief and the limited computers give the account's credits to members of its community.

use protocol::accounting::Accounts;
use protocol::codec::Message;
use protocol::community::{Community, DEFAULT_LINE, Entry, Signer, Source};
use protocol::credits::{Balance, Credits};
use protocol::ids::{AccountId, CommunityId, ComputerId};
use protocol::keyring::{Keyring, Name, Phrase};
use protocol::ledger::{Route, Tally};
use protocol::signed::SecretKey;

use super::{Account, PAIRED_AS, STOLEN};
use crate::bug::Bug;
use crate::check::{Checked, Rule};

const MEMBERS: u8 = 3;

/// The honest members of other accounts. They do not compare entries until the end.
pub(super) struct Members {
    id: CommunityId,
    all: Vec<Accounts>,
    /// Whether each has been shown a card in which the stolen computer is not full.
    has_heard: Vec<bool>,
    /// Numbers the cards and the tallies.
    sequence: u64,
}

impl Account {
    fn signer(&self, computer: usize) -> Signer {
        let (key, keyring) = (self.keys[computer].clone(), self.keyrings[computer].clone());
        Signer { key, keyring, addresses: Vec::new(), lends: None }
    }
}

impl Members {
    pub fn new(account: &Account) -> Self {
        let name = Name::nearest("member");
        let member = |number| {
            let key = SecretKey::from_seed(&[number; 32]);
            let founder = ComputerId(key.public());
            let keyring = Keyring::found(&Phrase([number; 16]), founder, name.clone());
            Signer { key, keyring, addresses: Vec::new(), lends: None }
        };
        let signers: Vec<_> = (0..MEMBERS).map(member).collect();
        let Ok(mut community) = Community::found(&signers[0], name.clone(), &name, [0; 32]) else {
            unreachable!("a keyring of one computer fits on a card");
        };
        for signer in signers[1..].iter().chain([&account.signer(STOLEN)]) {
            community.admit(&signers[0], signer.party().account, &name, DEFAULT_LINE).ok();
            community.refresh(signer, [0; 32]);
        }
        let joined = |signer| {
            let mut accounts = Accounts::restore(signer, []);
            accounts.adopt(&community);
            accounts
        };
        let all: Vec<_> = signers.into_iter().map(joined).collect();
        Self { id: community.id(), has_heard: vec![false; all.len()], all, sequence: 1 }
    }

    /// The honest `computer` greets a member.
    pub fn hear_of(&mut self, account: &mut Account, computer: usize) {
        let (at, me) = (account.dice.index(self.all.len()), account.signer(computer));
        let card = self.card(&me);
        self.all[at].examine(vec![(self.id, vec![card.to_frame()])]);
        self.has_heard[at] |= !me.keyring.is_full(account.id(STOLEN));
    }

    /// A computer that is stolen or limited greets a member with its card and a gift.
    pub fn spend(&mut self, account: &mut Account) -> Checked {
        let payer = account.dice.pick(&[STOLEN, STOLEN, STOLEN + 1, STOLEN + 2]);
        let (at, me) = (account.dice.index(self.all.len()), account.signer(payer));
        let card = self.card(&me);
        let route = Route { payer: me.party(), payee: self.all[at].account(), worker: None };
        // The sum over all routes rises fast enough for no two tallies to contradict each other.
        let (sequence, total) = (self.sequence, Credits::whole(self.sequence));
        let total_to_all = Credits::whole(sequence * sequence);
        let tally = Tally { community: self.id, route, total, sequence, total_to_all };
        let gift = Entry::Tally(me.key.sign(&tally));

        let (id, member) = (self.id, &mut self.all[at]);
        member.examine(vec![(id, vec![card.to_frame(), gift.to_frame()])]);
        if account.has(Bug::TakeAnyTally) {
            member.change(id, |community, _| community.take(gift, Source::Peer));
        }
        let is_taken = member.community(id).is_some_and(|it| it.total(route) == total);
        account.tally.count(if is_taken { "thefts" } else { "refused thefts" });
        let may_spend = payer == STOLEN && !self.has_heard[at];
        Rule::RevokedSpendsNothing.demand(
            is_taken == may_spend,
            format_args!(
                "a computer paired as {} gives to member {at}, who takes it: {is_taken}",
                PAIRED_AS[payer]
            ),
        )
    }

    /// After anti-entropy, a payment that any member took before it heard stands with them all.
    pub fn check_agreement(&mut self) -> Checked {
        let (id, count) = (self.id, self.all.len());
        for (from, to) in (0..3 * count).map(|turn| (turn % count, (turn + 1) % count)) {
            let views = self.all[from].community(id).zip(self.all[to].community(id));
            let entries = views.map(|(ours, theirs)| ours.beyond(theirs.digest()));
            self.all[to].change(id, |community, _| {
                for entry in entries.unwrap_or_default() {
                    community.take(entry, Source::Peer).ok();
                }
            });
        }
        let views: Vec<_> = self.all.iter_mut().filter_map(|it| it.change(id, settle)).collect();
        for balances in &views {
            let sum = balances.iter().fold(Balance::ZERO, |sum, (_, balance)| sum + *balance);
            Rule::ZeroSum.demand(sum == Balance::ZERO, format_args!("balances sum to {sum:?}"))?;
            Rule::LedgersAgree.demand(*balances == views[0], format_args!("{views:?} differ"))?;
        }
        Ok(())
    }

    fn card(&mut self, me: &Signer) -> Entry {
        self.sequence += 1;
        Entry::Card(me.key.sign(&me.card(self.id, self.sequence)))
    }
}

fn settle(community: &mut Community, _: &Signer) -> Vec<(AccountId, Balance)> {
    for total in community.ledger().settlement().solve() {
        community.take(Entry::Counted(total), Source::Trusted).ok();
    }
    community.members().keys().map(|&id| (id, community.ledger().balance(id))).collect()
}
