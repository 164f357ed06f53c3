//! Enforces the own peers' roles.
//!
//! Each frame from an own peer, and the first frame of each of its streams, passes
//! [`Mesh::admits`]. What this computer sends passes [`Mesh::may_send`].

use protocol::ids::ComputerId;
use protocol::keyring::ChangeError;
use protocol::role::Role;

use super::{Error, Mesh};

impl Mesh {
    /// The role of this computer or an own peer. A removed computer is full, and alone.
    pub fn role_of(&self, computer: ComputerId) -> Option<Role> {
        let (identity, me) = (self.0.identity_file.read(), self.me());
        (computer == me || identity.are_own_peers(me, computer)).then(|| identity.role(computer))
    }

    pub fn role(&self) -> Role {
        self.0.identity_file.read().role(self.me())
    }

    /// Whether `computer` is this one, or a full own peer.
    pub fn trusts(&self, computer: ComputerId) -> bool {
        computer == self.me() || self.role_of(computer) == Some(Role::Full)
    }

    /// Whether `peer` is an own peer, and both it and this computer are full.
    pub fn is_full_peer(&self, peer: ComputerId) -> bool {
        peer != self.me() && self.role() == Role::Full && self.trusts(peer)
    }

    /// This computer, and the own peers that it may give work to.
    pub fn workers(&self) -> Vec<ComputerId> {
        let (me, role) = (self.me(), self.role());
        let members = self.view().members.into_iter();
        members.filter(|it| it.id == me || role.may_submit_to(it.role)).map(|it| it.id).collect()
    }

    /// Fails unless this computer may act for its account.
    pub fn check_full(&self) -> Result<(), Error> {
        match self.role() {
            Role::Full => Ok(()),
            role => Err(ChangeError::Limited(role).into()),
        }
    }

    /// Whether the roles let `from` send this computer a frame of `kind`.
    pub fn admits(&self, from: ComputerId, kind: u16) -> bool {
        self.may_pass(from, self.me(), kind)
    }

    /// Whether the roles let this computer send `to` a frame of `kind`.
    pub fn may_send(&self, to: ComputerId, kind: u16) -> bool {
        self.may_pass(self.me(), to, kind)
    }

    /// Gives an own peer a more limited role.
    pub async fn lower(&self, computer: ComputerId, role: Role) -> Result<(), Error> {
        let key = self.key().clone();
        self.0.identity_file.update(move |it| Ok(it.keyring.lower(&key, computer, role)?)).await
    }

    /// Roles say nothing about the loopback, or about a computer of another account.
    fn may_pass(&self, from: ComputerId, to: ComputerId, kind: u16) -> bool {
        let identity = self.0.identity_file.read();
        !identity.are_own_peers(from, to) || identity.role(from).may_send(identity.role(to), kind)
    }
}
