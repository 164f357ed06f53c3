//! The short pairing code: nine characters of Crockford's base 32.
//!
//! Two identify the issuer and one the invitation, so that two pairings on one LAN do not use up
//! each other's single guess. The other six are secret.

use std::fmt;

use crate::ids::ComputerId;

const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

/// How many invitations a code can tell apart.
pub(super) const SLOTS: u8 = 32;

/// Nine digits below 32. It does not implement `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Code(pub(super) [u8; 9]);

impl Code {
    pub(super) fn new(issuer: ComputerId, slot: u8, [d, e, f, g, h, i]: [u8; 6]) -> Self {
        let [a, b, ..] = issuer.0;
        Self([a, b, slot, d, e, f, g, h, i].map(|byte| byte % 32))
    }

    /// Whether `computer` could be the issuer. One in 1,024 other computers also matches.
    pub fn points_to(&self, computer: ComputerId) -> bool {
        self.0[..2] == Self::new(computer, 0, [0; 6]).0[..2]
    }

    pub(super) fn slot(&self) -> u8 {
        self.0[2]
    }

    /// Parses lower-case letters and digits. `o` is read as 0, and `i` and `l` as 1.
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
