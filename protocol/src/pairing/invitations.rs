//! The issuer's side of pairing: its open invitations.
//!
//! They are kept only in memory, so a restart ends them all, and no wall clock is needed.

use std::collections::VecDeque;
use std::time::Duration;

use super::code::SLOTS;
use super::wire::{Challenge, JoinRequest, Refusal, Spelling};
use super::{Code, Proof, Ticket, exchange};
use crate::address::{self, Address};
use crate::ids::ComputerId;
use crate::role::Role;
use crate::time::Instant;

/// The longest time for which an invitation is valid.
pub const LIFETIME: Duration = Duration::from_secs(600);

/// How many invitations are remembered. Closed ones are too, so that a refusal can give the reason.
const REMEMBERED: usize = 16;

/// One computer's invitations.
pub struct Invitations {
    issuer: ComputerId,
    newest_last: VecDeque<Invitation>,
}

struct Invitation {
    code: Code,
    secret: [u8; 16],
    expires: Instant,
    role: Role,
    used: bool,
    /// Set once a guess at the code has been answered, until that guess is proved right.
    guessed: bool,
}

impl Invitation {
    fn check(&self, now: Instant) -> Result<(), Refusal> {
        match (self.used, now >= self.expires) {
            (true, _) => Err(Refusal::Used),
            (_, true) => Err(Refusal::Expired),
            _ => Ok(()),
        }
    }
}

/// A joiner that has been challenged.
pub struct Pending {
    secret: [u8; 16],
    spelling: Spelling,
    expected: Proof,
    proved: bool,
    role: Role,
}

impl Pending {
    /// The role that the invitation gives.
    pub fn role(&self) -> Role {
        self.role
    }
}

impl Invitations {
    pub fn new(issuer: ComputerId) -> Self {
        Self { issuer, newest_last: VecDeque::new() }
    }

    /// A new invitation, good for `lifetime` or [`LIFETIME`], whichever is less.
    pub fn issue(
        &mut self,
        now: Instant,
        lifetime: Duration,
        addresses: &[Address],
        role: Role,
        random: [u8; 23],
    ) -> (Code, Ticket) {
        let [first_slot, a, b, c, d, e, f, secret @ ..] = random;
        let slot = self.newest_last.back().map_or(first_slot, |last| last.code.slot() + 1) % SLOTS;
        let code = Code::new(self.issuer, slot, [a, b, c, d, e, f]);
        if self.newest_last.len() == REMEMBERED {
            self.newest_last.pop_front();
        }
        let expires = now + lifetime.min(LIFETIME);
        let invitation =
            Invitation { code: code.clone(), secret, expires, role, used: false, guessed: false };
        self.newest_last.push_back(invitation);
        (
            code,
            Ticket { issuer: self.issuer, slot, secret, addresses: address::distinct(addresses) },
        )
    }

    /// Whether `code` is one of these invitations'.
    pub fn has_issued(&self, code: &Code) -> bool {
        self.newest_last.iter().any(|invitation| invitation.code == *code)
    }

    /// Answers a join request.
    ///
    /// The answer tells the joiner whether its code was right, so the code is disabled until
    /// [`Self::verify`] succeeds. A ticket cannot be guessed, and stays valid.
    pub fn challenge(
        &mut self,
        now: Instant,
        joiner: ComputerId,
        request: &JoinRequest,
        random: [u8; 32],
    ) -> Result<(Challenge, Pending), Refusal> {
        let by_code = request.spelling == Spelling::Code;
        let all = &mut self.newest_last;
        let named = all.iter().position(|invitation| invitation.code.slot() == request.slot);
        // A typo in the slot's character counts as a wrong guess like any other.
        let meant = || all.iter().rposition(|open| by_code && open.check(now).is_ok());
        let invitation = named.or_else(meant).and_then(|at| all.get_mut(at));
        let invitation = invitation.ok_or(Refusal::Unknown)?;
        invitation.check(now)?;
        if by_code && std::mem::replace(&mut invitation.guessed, true) {
            return Err(Refusal::Guessed);
        }
        let secret = if by_code { &invitation.code.0[..] } else { &invitation.secret[..] };
        let (challenge, expected) =
            exchange::challenge(secret, (joiner, self.issuer), &request.share, random)
                .ok_or(Refusal::Wrong)?;
        let (secret, spelling) = (invitation.secret, request.spelling);
        Ok((
            challenge,
            Pending { secret, spelling, expected, proved: false, role: invitation.role },
        ))
    }

    /// Checks the joiner's proof. The invitation stays open, since the joiner may yet decline.
    pub fn verify(&mut self, pending: &mut Pending, proof: &Proof) -> Result<(), Refusal> {
        if pending.proved || *proof != pending.expected {
            return Err(Refusal::Wrong);
        }
        pending.proved = true;
        if pending.spelling == Spelling::Code {
            self.behind(pending)?.guessed = false;
        }
        Ok(())
    }

    /// Uses up the invitation, both its code and its ticket, for a joiner that has proved it.
    pub fn spend(&mut self, now: Instant, pending: Pending) -> Result<(), Refusal> {
        if !pending.proved {
            return Err(Refusal::Wrong);
        }
        let invitation = self.behind(&pending)?;
        invitation.check(now)?;
        invitation.used = true;
        Ok(())
    }

    fn behind(&mut self, pending: &Pending) -> Result<&mut Invitation, Refusal> {
        let mut all = self.newest_last.iter_mut();
        all.find(|invitation| invitation.secret == pending.secret).ok_or(Refusal::Unknown)
    }
}
