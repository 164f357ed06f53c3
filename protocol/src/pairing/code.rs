//! The short code: nine characters of Crockford's base 32.
//!
//! Two say which computer issued it and one says which of its invitations it is, so that two
//! pairings on one LAN do not spend each other's single guess. The other six are secret.

use std::fmt;

use crate::ids::ComputerId;

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// How many invitations a code can tell apart.
pub(super) const SLOTS: u8 = 32;

/// Nine digits below 32. It has no `Debug`, so that it reaches no log.
#[derive(Clone, PartialEq, Eq)]
pub struct Code(pub(super) [u8; 9]);

impl Code {
    pub(super) fn new(issuer: ComputerId, slot: u8, [d, e, f, g, h, i]: [u8; 6]) -> Self {
        let [a, b, ..] = issuer.0;
        Self([a, b, slot, d, e, f, g, h, i].map(|byte| byte % 32))
    }

    /// Whether `computer` could be the issuer. One in 1,024 others could too.
    pub fn points_to(&self, computer: ComputerId) -> bool {
        self.0[..2] == Self::new(computer, 0, [0; 6]).0[..2]
    }

    pub(super) fn slot(&self) -> u8 {
        self.0[2]
    }

    /// Reads lower-case letters and digits, taking a letter for the digit that it looks like.
    pub(super) fn read(plain: &str) -> Option<Self> {
        let digit = |letter| match letter {
            b'o' => Some(0),
            b'i' | b'l' => Some(1),
            _ => ALPHABET.iter().zip(0..).find(|(known, _)| **known == letter).map(|(_, at)| at),
        };
        plain.bytes().map(digit).collect::<Option<Vec<u8>>>()?.try_into().ok().map(Self)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d, e, g, h, i, j] = self.0.map(|at| char::from(ALPHABET[usize::from(at)]));
        write!(f, "{a}{b}{c}-{d}{e}{g}-{h}{i}{j}")
    }
}
