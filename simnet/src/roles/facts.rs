//! Keyring facts pass between the computers, true and forged.

use protocol::codec;
use protocol::ids::ComputerId;
use protocol::keyring::{Facts, Name};
use protocol::signed::Signed;

use super::{Account, HONEST, OWNER, PAIRED_AS, STOLEN};
use crate::bug::Bug;
use crate::check::{Checked, Rule};

/// The layout of [`Facts`]: the generation, then the certificates, removals and renamings.
type RawFacts = (Signed<()>, [Vec<Signed<()>>; 3]);

impl Account {
    pub(super) fn share_facts(&mut self, from: usize, to: usize) -> Checked {
        let (sender, facts) = (self.id(from), self.keyrings[from].facts());
        self.keyrings[to].merge(sender, &facts);
        self.check_keyring(to)
    }

    /// A computer that `to` knows not to be full adds another, and removes an honest one.
    pub(super) fn forge_facts(&mut self, to: usize) -> Checked {
        let forger = STOLEN + self.dice.index(PAIRED_AS.len() - STOLEN);
        let Some(facts) = self.forgery(forger) else { return Ok(()) };
        if self.keyrings[to].is_full(self.id(forger)) {
            return Ok(());
        }
        // It can also have a limited computer pass them on.
        let carrier = self.dice.pick(&[forger, STOLEN + 1, STOLEN + 2]);
        let sender = self.id(if self.has(Bug::TrustLimitedFacts) { to } else { carrier });
        self.keyrings[to].merge(sender, &facts);
        self.tally.count("forged facts");
        self.check_keyring(to)
    }

    /// The owner's true facts, and those that `forger` signs as if it were full.
    fn forgery(&mut self, forger: usize) -> Option<Facts> {
        let (puppet, victim) = (ComputerId(self.dice.bytes()), self.dice.pick(&HONEST));
        let (mut pretended, name) = (self.founded.clone(), Name::nearest("puppet"));
        let (key, id) = (&self.keys[forger], self.id(forger));
        for computer in [id, self.id(victim)] {
            pretended.add(&self.keys[OWNER], computer, &name).ok()?;
        }
        pretended.add(key, puppet, &name).ok()?;
        pretended.remove(key, self.id(victim)).ok()?;
        let raw = |facts: Facts| codec::decode::<RawFacts>(&codec::encode(&facts)).ok();
        let (mut facts, (_, forged)) =
            (raw(self.keyrings[OWNER].facts())?, raw(pretended.facts())?);
        for (list, more) in facts.1.iter_mut().zip(forged) {
            list.extend(more.into_iter().filter(|fact| codec::encode(fact).starts_with(&id.0)));
        }
        codec::decode(&codec::encode(&facts)).ok()
    }

    fn check_keyring(&self, at: usize) -> Checked {
        let keyring = &self.keyrings[at];
        let is_as_paired = |computer: usize| {
            let role = keyring.role_of(self.id(computer));
            role == Some(PAIRED_AS[computer]) || computer == STOLEN && self.is_revoked
        };
        let is_paired = |id: &ComputerId| self.keys.iter().any(|key| key.public() == id.0);
        let is_restored = self.is_revoked && self.keyrings[OWNER].is_full(self.id(STOLEN));
        Rule::OnlyFullComputersSign.demand(
            (0..PAIRED_AS.len()).all(is_as_paired)
                && keyring.members().keys().all(is_paired)
                && !is_restored,
            format_args!("computer {at} has the members {:?}", keyring.members()),
        )
    }
}
