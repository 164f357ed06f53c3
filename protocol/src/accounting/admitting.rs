//! The steward's invitations.

use super::{Accounts, Record};
use crate::community::invitation::{Invitation, Refusal};
use crate::community::wire::Redeem;
use crate::community::{Entry, Source, Standing};
use crate::hint;
use crate::hint::{Action, Advice, Hint};
use crate::ids::{Blake3, CommunityId, ComputerId};
use crate::keyring::Keyring;

const MAX_INVITATIONS: usize = 1000;

/// The limit on open invitations has been reached.
#[derive(Debug, thiserror::Error)]
#[error("{MAX_INVITATIONS} invitations are open, which is the limit")]
pub struct TooManyInvitations;

impl Advice for TooManyInvitations {
    fn hint(&self) -> Option<Hint> {
        Some(hint!["end some with ", Action::Revoke])
    }
}

impl Accounts {
    /// The invitations to `community` that were made here, and can still be used.
    pub fn invitations(
        &self,
        community: CommunityId,
        unix_time: i64,
    ) -> impl Iterator<Item = &Invitation> {
        let open = move |it: &&Invitation| it.community == community && it.check(unix_time).is_ok();
        self.invitations.values().filter(open)
    }

    /// Stores `invitation`. Spent ones are kept while there is room, so that a refusal can give the
    /// reason.
    pub fn invite(
        &mut self,
        invitation: Invitation,
        unix_time: i64,
    ) -> Result<(), TooManyInvitations> {
        if self.invitations.len() >= MAX_INVITATIONS {
            let spent = self.invitations.values().filter(|it| it.check(unix_time).is_err());
            self.revoke(spent.min_by_key(|it| it.expires_at).ok_or(TooManyInvitations)?.id);
        }
        self.write(Record::Invitation((invitation.id, Some(invitation))));
        Ok(())
    }

    /// Forgets the invitation `id`.
    pub fn revoke(&mut self, id: Blake3) {
        self.write(Record::Invitation((id, None)));
    }

    /// Admits the account of the computer `from`. An account that is already a member uses up no
    /// invitation, so an interrupted join can be repeated, and a recovered keyring can return.
    pub fn redeem(
        &mut self,
        from: ComputerId,
        redeem: Redeem,
        unix_time: i64,
    ) -> Result<(), Refusal> {
        let Redeem { community: id, secret, name, card } = redeem;
        let claimed = card.verify().ok().filter(|it| card.signer() == from.0 && it.community == id);
        let keyring = claimed.and_then(|it| Keyring::from_facts(&it.keyring).ok());
        let account = keyring.filter(|it| it.is_full(from)).ok_or(Refusal::Unable)?.account();
        let community = self.active().find(|it| it.id() == id).ok_or(Refusal::Unknown)?;
        match community.standing(account) {
            Some(Standing::Banned) => return Err(Refusal::Banned),
            Some(Standing::Member) => {}
            Some(Standing::Left) | None => {
                let invitation =
                    self.invitations.get(&Blake3::of(&secret)).filter(|it| it.community == id);
                let mut invitation = invitation.ok_or(Refusal::Unknown)?.clone();
                invitation.check(unix_time)?;
                let admitted =
                    self.change(id, |it, me| it.admit(me, account, &name, invitation.line));
                admitted.and_then(Result::ok).ok_or(Refusal::Unable)?;
                invitation.uses = invitation.uses.saturating_sub(1);
                self.write(Record::Invitation((invitation.id, Some(invitation))));
            }
        }
        // The computer's own card can omit its removal, which the community may know about.
        let acts = self.change(id, |community, _| {
            community.take(Entry::Card(card), Source::Peer).ok();
            community.card(from).is_some()
        });
        acts.filter(|acts| *acts).map(drop).ok_or(Refusal::Unable)
    }
}
