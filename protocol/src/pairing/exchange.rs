//! SPAKE2, and the proofs that both sides derived the same key.

use serde::{Deserialize, Serialize};
use spake2::{Ed25519Group, Identity, Password, Spake2};

use super::Pass;
use super::wire::{Challenge, JoinRequest, Spelling};
use crate::ids::ComputerId;

const ISSUER: &str = "pitchin/pairing/issuer/1";
const JOINER: &str = "pitchin/pairing/joiner/1";

/// Shows that its sender has the shared key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Proof([u8; 32]);

impl Proof {
    fn new(role: &str, key: &[u8]) -> Self {
        Self(blake3::derive_key(role, key))
    }
}

/// Compares in constant time.
impl PartialEq for Proof {
    fn eq(&self, other: &Self) -> bool {
        blake3::Hash::from(self.0) == other.0
    }
}

/// A joiner that waits for the issuer's challenge.
pub struct PendingJoin(Spake2<Ed25519Group>);

impl PendingJoin {
    /// Starts to prove `pass` to `issuer`.
    pub fn start(
        pass: &Pass,
        joiner: ComputerId,
        issuer: ComputerId,
        random: [u8; 32],
    ) -> (Self, JoinRequest) {
        let (spelling, slot, secret) = match pass {
            Pass::Code(code) => (Spelling::Code, code.slot(), &code.0[..]),
            Pass::Ticket(ticket) => (Spelling::Ticket, ticket.slot, &ticket.secret[..]),
        };
        let (joiner, issuer) = (Identity::new(&joiner.0), Identity::new(&issuer.0));
        let (state, share) =
            Spake2::start_a_with_rng(&Password::new(secret), &joiner, &issuer, Seeded::new(random));
        (Self(state), JoinRequest { spelling, slot, share })
    }

    /// The joiner's proof, if the issuer has shown that it holds the same secret.
    pub fn answer(self, challenge: &Challenge) -> Option<Proof> {
        let key = self.0.finish(&challenge.share).ok()?;
        (challenge.proof == Proof::new(ISSUER, &key)).then(|| Proof::new(JOINER, &key))
    }
}

/// The issuer's challenge, and the proof that it then expects. `None` if `share` is malformed.
pub(super) fn challenge(
    secret: &[u8],
    (joiner, issuer): (ComputerId, ComputerId),
    share: &[u8],
    random: [u8; 32],
) -> Option<(Challenge, Proof)> {
    let (joiner, issuer) = (Identity::new(&joiner.0), Identity::new(&issuer.0));
    let (state, own_share) = Spake2::<Ed25519Group>::start_b_with_rng(
        &Password::new(secret),
        &joiner,
        &issuer,
        Seeded::new(random),
    );
    let key = state.finish(share).ok()?;
    Some((
        Challenge { share: own_share, proof: Proof::new(ISSUER, &key) },
        Proof::new(JOINER, &key),
    ))
}

/// Expands the caller's random seed into the generator that `spake2` needs.
struct Seeded(blake3::OutputReader);

impl Seeded {
    fn new(random: [u8; 32]) -> Self {
        Self(blake3::Hasher::new_keyed(&random).finalize_xof())
    }
}

impl rand_core::CryptoRng for Seeded {}

impl rand_core::RngCore for Seeded {
    fn next_u32(&mut self) -> u32 {
        rand_core::impls::next_u32_via_fill(self)
    }

    fn next_u64(&mut self) -> u64 {
        rand_core::impls::next_u64_via_fill(self)
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        self.0.fill(bytes);
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), rand_core::Error> {
        self.fill_bytes(bytes);
        Ok(())
    }
}
