//! The `jobs.placement` setting of each computer of a keyring, so that a new computer can start
//! with the strictest one, even if the computer that has it is off.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Keyring;
use crate::ids::ComputerId;
use crate::job::Placement;

/// Each computer's latest setting. Own peers pass these on to each other.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placements(BTreeMap<ComputerId, Choice>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Choice {
    /// Raised by the computer itself at each change. It is 0 while the setting is only assumed.
    version: u64,
    placement: Placement,
}

impl Choice {
    fn rank(self) -> (u64, bool) {
        (self.version, self.placement == Placement::Mine)
    }
}

impl Placements {
    /// Records this computer's own setting.
    pub fn set(&mut self, me: ComputerId, placement: Placement) {
        let choice = self.0.entry(me).or_insert(Choice { version: 0, placement });
        if choice.version == 0 || choice.placement != placement {
            *choice = Choice { version: choice.version.saturating_add(1), placement };
        }
    }

    /// Records the setting that a new computer was told to start with, until it reports its own.
    pub fn assume(&mut self, joiner: ComputerId, placement: Placement) {
        self.0.entry(joiner).or_insert(Choice { version: 0, placement });
    }

    /// Merges the newer settings in `theirs`. If one is about `me`, as after a restore from a
    /// backup, the local setting is kept and gets a higher version.
    pub fn merge(&mut self, me: ComputerId, keyring: &Keyring, theirs: &Self) {
        for (&id, &heard) in theirs.0.iter().filter(|(id, _)| keyring.has(**id)) {
            let known = self.0.entry(id).or_insert(heard);
            if heard.rank() <= known.rank() {
                continue;
            }
            if id != me || heard.placement == known.placement {
                *known = heard;
            } else {
                known.version = heard.version.saturating_add(1);
            }
        }
    }

    /// Forgets the computers that have left `keyring`.
    pub fn retain(&mut self, keyring: &Keyring) {
        self.0.retain(|id, _| keyring.has(*id));
    }

    /// `mine` unless every full computer of `keyring` is known to have `auto`.
    pub fn strictest(&self, keyring: &Keyring) -> Placement {
        let has_auto = |id| self.0.get(id).is_some_and(|it| it.placement == Placement::Auto);
        let mut submitters = keyring.members().keys().filter(|id| keyring.is_full(**id));
        if submitters.all(has_auto) { Placement::Auto } else { Placement::Mine }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Placement::{Auto, Mine};
    use crate::keyring::{Name, Phrase};
    use crate::signed::SecretKey;

    fn pair() -> (ComputerId, ComputerId, Keyring) {
        let key = SecretKey::from_seed(&[1; 32]);
        let (a, b) = (ComputerId(key.public()), ComputerId([2; 32]));
        let mut keyring = Keyring::found(&Phrase([3; 16]), a, Name::nearest("a"));
        keyring.add(&key, b, &Name::nearest("b")).unwrap();
        (a, b, keyring)
    }

    #[test]
    fn a_computer_that_was_never_heard_counts_as_mine_and_its_latest_word_holds() {
        let (a, b, keyring) = pair();
        let (mut at_a, mut at_b) = (Placements::default(), Placements::default());
        at_a.set(a, Auto);
        assert_eq!(at_a.strictest(&keyring), Mine);
        at_b.set(b, Mine);
        let stale = at_b.clone();
        at_b.set(b, Auto);
        at_a.merge(a, &keyring, &at_b);
        at_a.merge(a, &keyring, &stale);
        assert_eq!(at_a.strictest(&keyring), Auto);
    }

    #[test]
    fn a_restored_home_overrules_what_it_said_after_the_backup() {
        let (a, b, keyring) = pair();
        let (mut at_a, mut at_b) = (Placements::default(), Placements::default());
        at_a.set(a, Auto);
        at_b.set(b, Mine);
        let mut restored = at_b.clone();
        at_b.set(b, Auto);
        at_a.merge(a, &keyring, &at_b);
        restored.merge(b, &keyring, &at_a);
        at_a.merge(a, &keyring, &restored);
        assert_eq!(at_a.strictest(&keyring), Mine);
    }
}
