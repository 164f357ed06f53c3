//! Greetings, in which two computers show their credentials. A link lasts only while its two ends
//! share a community.

use super::{Effect, Step};
use crate::codec::{Frame, Message};
use crate::community::wire::Word;
use crate::ids::ComputerId;

/// Why a connection does not become a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum GreetingError {
    /// The peer began with some other message.
    #[error("the first message was not a greeting")]
    Malformed,
    /// The peer knows of no community that the two share.
    #[error("the other computer refused the link")]
    Dismissed,
    /// This computer knows of none, even with the peer's credentials.
    #[error("the two computers share no community")]
    NothingShared,
}

impl Step<'_> {
    /// The first message to `peer`, or the answer to a greeting that was accepted.
    pub fn hello(&self, peer: ComputerId) -> Word {
        Word::Hello(self.view.accounts.introduction(peer))
    }

    /// The answer to a greeting that was not accepted. It shows a former member why.
    pub fn dismissal(&self, peer: ComputerId) -> Word {
        Word::Dismissed(self.view.accounts.introduction(peer))
    }

    /// Takes the credentials in the first frame from `peer`, and decides whether to link to it.
    pub fn accept_greeting(
        &mut self,
        peer: ComputerId,
        frame: &Frame,
    ) -> Result<(), GreetingError> {
        match Word::from_frame(frame) {
            Ok(Some(Word::Hello(credentials))) => {
                self.view.accounts.examine(credentials);
                self.view.shared_with(peer).next().map(drop).ok_or(GreetingError::NothingShared)
            }
            Ok(Some(Word::Dismissed(credentials))) => {
                self.view.accounts.examine(credentials);
                Err(GreetingError::Dismissed)
            }
            _ => Err(GreetingError::Malformed),
        }
    }

    /// Greets each new link, and each whose shared communities have changed. One that has none
    /// left is dismissed, once it has wound down.
    pub(super) fn update_greetings(&mut self, accounts_changed: bool) {
        let unshared = self.state.links.linked.iter().filter(|(_, it)| it.shared.is_empty());
        let idle: Vec<_> =
            unshared.map(|(peer, _)| *peer).filter(|peer| !self.is_winding_down(*peer)).collect();
        let mut due = Vec::new();
        for (&peer, link) in &mut self.state.links.linked {
            link.needs_greeting |= idle.contains(&peer);
            if accounts_changed || link.needs_greeting {
                let shared: Vec<_> = self.view.shared_with(peer).collect();
                if std::mem::take(&mut link.needs_greeting) || shared != link.shared {
                    link.shared.clone_from(&shared);
                    due.push((peer, shared));
                }
            }
        }
        for (peer, shared) in due {
            let effect = if let Some(&id) = shared.first() {
                Effect::Greet(peer, self.hello(peer), self.sign_listing(id))
            } else if self.is_winding_down(peer) {
                Effect::Greet(peer, self.hello(peer), None)
            } else {
                self.state.links.forget(peer);
                Effect::Dismiss(peer, self.dismissal(peer))
            };
            self.effects.extend([Effect::AllowGossip(peer, shared), effect]);
        }
    }
}
