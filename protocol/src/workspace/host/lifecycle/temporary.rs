//! What differs for a temporary workspace: it is never saved, runs once, and goes with its holders.

use std::time::Duration;

use super::{Changes, Context, Phase, Workspace};
use crate::time::Instant;
use crate::workspace::Kind;
use crate::workspace::host::Use;
use crate::workspace::host::holders::Holders;
use crate::workspace::wire::{Failure, Holder};

impl Workspace {
    pub(super) fn is_temporary(&self) -> bool {
        self.kind == Kind::Temporary
    }

    /// It needs no record to exist, and no grace period, since nothing that it saves would be kept.
    pub(super) fn into_temporary(mut self, now: Instant) -> Self {
        self.record.spec.grace = Some(Duration::ZERO);
        Self { is_adopted: true, unsaved: Changes::None, holders: Some(Holders::new(now)), ..self }
    }

    pub fn release(&mut self, holder: Holder) {
        if let Some(holders) = &mut self.holders {
            holders.release(holder);
        }
    }

    pub(super) fn expire_holders(&mut self, now: Instant) {
        let Some(holders) = self.holders.as_mut().filter(|_| self.phase != Phase::Starting) else {
            return;
        };
        for purpose in self.uses.values() {
            if let Use::Hold(holder) = purpose {
                holders.seen(now, *holder);
            }
        }
        holders.expire(now);
    }

    /// Whether it is temporary, and nothing is left but to delete it.
    pub(super) fn is_over(&self) -> bool {
        self.is_temporary() && self.holders.as_ref().is_none_or(Holders::are_gone)
    }

    /// Takes the next step towards deleting a workspace that is over.
    pub(super) fn discard(&mut self, cx: &mut Context<'_>) {
        self.refuse_entries(cx, &Failure::NotFound);
        self.stop(cx);
        if self.phase == Phase::Stopped {
            self.erase(cx);
        }
    }
}
