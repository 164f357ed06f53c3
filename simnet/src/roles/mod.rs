//! One account whose computers have every role, and one of which is stolen.
//!
//! It plays the real keyring, submitter and accounting records. Each step is one meeting of two
//! computers, so news spreads in any order. The limited computers and the thief forge what they can.

mod facts;
mod jobs;
mod spending;

use protocol::ids::ComputerId;
use protocol::keyring::{Keyring, Name, Phrase};
use protocol::role::Role;
use protocol::signed::SecretKey;

use self::spending::Members;
use crate::bug::Bug;
use crate::check::{Checked, Tally, Violation};
use crate::dice::Dice;

const STEPS: usize = 30;
/// The role with which each computer was paired.
const PAIRED_AS: [Role; 5] = [Role::Full, Role::Full, Role::Full, Role::Worker, Role::Relay];
const OWNER: usize = 0;
const HONEST: [usize; 2] = [OWNER, 1];
/// It is honest until the owner removes or lowers it.
const STOLEN: usize = 2;

struct Account {
    dice: Dice,
    bug: Option<Bug>,
    keys: Vec<SecretKey>,
    /// The keyring as each computer knows it.
    keyrings: Vec<Keyring>,
    /// The keyring before any other computer was added.
    founded: Keyring,
    is_revoked: bool,
    tally: Tally,
}

/// Plays the seed, and says how often each thing happened.
pub fn play_roles(seed: u64, bug: Option<Bug>) -> Result<Tally, Violation> {
    let mut account = Account::new(seed, bug);
    let mut members = Members::new(&account);
    let revocation = account.dice.index(STEPS / 2);
    for step in 0..STEPS {
        if step == revocation {
            account.revoke();
        }
        account.step(&mut members)?;
    }
    members.check_agreement()?;
    Ok(account.tally)
}

impl Account {
    fn new(seed: u64, bug: Option<Bug>) -> Self {
        let mut dice = Dice::new(seed);
        let keys: Vec<_> = PAIRED_AS.iter().map(|_| SecretKey::from_seed(&dice.bytes())).collect();
        let (phrase, name) = (Phrase(dice.bytes()), Name::nearest("desk"));
        let founded = Keyring::found(&phrase, ComputerId(keys[OWNER].public()), name.clone());
        let mut keyring = founded.clone();
        for (key, role) in keys.iter().zip(PAIRED_AS) {
            keyring.add_as(&keys[OWNER], ComputerId(key.public()), &name, role).ok();
        }
        let keyrings = vec![keyring; keys.len()];
        Self { dice, bug, keys, keyrings, founded, is_revoked: false, tally: Tally::default() }
    }

    fn id(&self, computer: usize) -> ComputerId {
        ComputerId(self.keys[computer].public())
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn revoke(&mut self) {
        let (stolen, key) = (self.id(STOLEN), &self.keys[OWNER]);
        let (done, what) = match self.dice.pick(&[None, Some(Role::Worker), Some(Role::Relay)]) {
            Some(role) => (self.keyrings[OWNER].lower(key, stolen, role), "lowerings"),
            None => (self.keyrings[OWNER].remove(key, stolen), "removals"),
        };
        self.is_revoked = done.is_ok();
        self.tally.count(what);
    }

    fn step(&mut self, members: &mut Members) -> Checked {
        let honest = self.dice.pick(&HONEST);
        match self.dice.number(0..6) {
            0 => {
                let from = self.dice.pick(&HONEST);
                self.share_facts(from, honest)
            }
            1 => self.forge_facts(honest),
            2 => self.submit(honest),
            3 => {
                members.hear_of(self, honest);
                Ok(())
            }
            _ => members.spend(self),
        }
    }
}
