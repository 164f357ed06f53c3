//! The issuer's side of pairing.

use std::time::Duration;

use os::frames::Stream;
use os::{frames, random};
use protocol::address::Reach;
use protocol::ids::ComputerId;
use protocol::keyring::{ChangeError, Facts, Name};
use protocol::pairing::wire::{Offer, PairMessage, Refusal};
use protocol::pairing::{Code, Ticket};
use protocol::role::Role;
use protocol::time::Instant;

use super::link::receive;
use super::{Error, Mesh, lock};

/// One invitation in its two forms.
pub struct Invitation {
    /// The short form, for typing.
    pub code: Code,
    /// Whether the code can work: it needs mDNS, and a network.
    pub code_works: bool,
    /// The long form, for pasting.
    pub ticket: Ticket,
}

impl Mesh {
    /// Goes online, and invites one computer for `lifetime`, or ten minutes if that is less.
    pub async fn invite(&self, lifetime: Duration, role: Role) -> Result<Invitation, Error> {
        self.check_not_a_copy()?;
        self.0.identity_file.read().keyring.check_room(self.key())?;
        self.go_online().await?;
        let addresses = self.own_addresses();
        let (code, ticket) =
            lock(&self.0.invitations).issue(now(), lifetime, &addresses, role, random::bytes());
        let code_works = self.uses_lan() && ticket.reach() > Reach::Computer;
        Ok(Invitation { code, code_works, ticket })
    }

    /// Sets the names of the communities that a joining computer is told about.
    pub fn set_communities(&self, names: Vec<Name>) {
        *lock(&self.0.communities) = names;
    }

    /// Answers a computer that asks to join.
    pub(super) async fn admit(
        &self,
        joiner: ComputerId,
        mut stream: Stream,
    ) -> std::io::Result<()> {
        let last = match self.examine(joiner, &mut stream).await {
            Ok(facts) => PairMessage::Welcome(facts),
            Err(Error::Interrupted(error)) => return Err(error),
            Err(Error::Refused(refusal)) => PairMessage::Refused(refusal),
            Err(error) => {
                tracing::warn!(%error, "cannot add a computer");
                PairMessage::Refused(Refusal::Unable)
            }
        };
        frames::send(&mut stream, &last).await
    }

    async fn examine(&self, joiner: ComputerId, stream: &mut Stream) -> Result<Facts, Error> {
        let invitations = || lock(&self.0.invitations);
        let PairMessage::JoinRequest(request) = receive(stream).await? else {
            Err(Refusal::Wrong)?
        };
        let generation = self.0.identity_file.read().keyring.generation_id();
        let (challenge, mut pending) =
            invitations().challenge(now(), joiner, &request, random::bytes())?;
        frames::send(stream, &PairMessage::Challenge(challenge)).await?;

        let PairMessage::Proof(proof) = receive(stream).await? else { Err(Refusal::Wrong)? };
        invitations().verify(&mut pending, &proof)?;
        let (role, placement) = (pending.role(), self.strictest_placement());
        let communities =
            if role == Role::Full { lock(&self.0.communities).clone() } else { Vec::new() };
        let offer = Offer {
            placement,
            communities,
            ..Offer::new(&self.0.identity_file.read().keyring, joiner)
        };
        frames::send(stream, &PairMessage::Offer(offer)).await?;

        let mut reply = receive(stream).await?;
        if reply == PairMessage::KeepJobsHome(()) {
            self.keep_jobs_home().await?;
            reply = receive(stream).await?;
        }
        let PairMessage::Accept(name) = reply else { Err(Refusal::Wrong)? };
        invitations().spend(now(), pending)?;
        self.0.placements.edit(|all| all.assume(joiner, placement)).await;
        let key = self.key().clone();
        let added = self.0.identity_file.update(move |identity| {
            if identity.keyring.generation_id() != generation {
                return Err(ChangeError::Outside.into());
            }
            identity.keyring.add_as(&key, joiner, &name, role)?;
            Ok(identity.keyring.facts())
        });
        added.await.inspect(|_| tracing::info!(?joiner, "added a computer"))
    }
}

/// A clock that includes time asleep. Otherwise a laptop that was closed after `pair` would wake
/// with its ticket still valid.
fn now() -> Instant {
    Instant::START + os::uptime()
}
