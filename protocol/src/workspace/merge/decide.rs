//! What to do about one path, given its base and its two versions.

use serde::{Deserialize, Serialize};

use super::Item;

/// What both sides had at one path when they last agreed. A path that neither had has no base.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Base {
    /// The two have the same content. Their permissions differ if one side cannot store them.
    Agreed { local: Item, remote: Item },
    /// This remote version may be overwritten, as after it was saved in a conflict file.
    Superseded(Item),
    /// An interrupted sync or a crash has left it unclear, so any difference is a conflict.
    Unknown,
}

impl Base {
    /// The version that the workspace had.
    pub fn remote(&self) -> Option<&Item> {
        match self {
            Self::Agreed { remote, .. } | Self::Superseded(remote) => Some(remote),
            Self::Unknown => None,
        }
    }
}

/// A step that brings the two sides together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Put this version in the workspace, or delete what is there.
    Push(Option<Item>),
    /// Put the remote version here, or delete what is here.
    Pull,
    /// Keep the local version, and save the remote one beside it.
    Conflict,
}

/// An [`Action`], or a change to the base alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Decision {
    Unchanged,
    /// Both sides made the same change.
    Agree,
    /// The path is no longer synced.
    Forget,
    Act(Action),
}

pub(super) fn decide(base: Option<&Base>, local: Option<&Item>, remote: Option<&Item>) -> Decision {
    let (changed_here, changed_there) = match base {
        None => (local.is_some(), remote.is_some()),
        Some(Base::Agreed { local: here, remote: there }) => {
            (local != Some(here), remote != Some(there))
        }
        Some(Base::Superseded(there)) => (true, remote != Some(there)),
        Some(Base::Unknown) => (true, true),
    };
    let push = || Action::Push(local.map(|local| as_pushed(base, local)));
    Decision::Act(match (changed_here, changed_there) {
        (false, false) => return Decision::Unchanged,
        _ if local == remote => return Decision::Agree,
        (true, false) => push(),
        (false, true) => Action::Pull,
        // Where neither version has data that the other lacks, there is nothing to report.
        (true, true) => match (local, remote) {
            (Some(local), Some(remote)) if local.has_same_content(remote) => push(),
            (Some(Item::Folder { .. }), None) => push(),
            (None, Some(Item::Folder { .. })) => Action::Pull,
            _ => Action::Conflict,
        },
    })
}

/// As [`decide`], for a path that was synced once, and that is now ignored here. It is neither sent
/// nor returned. But a remote copy that has gone stale is deleted, so that no command reads it.
pub(super) fn decide_ignored(
    base: Option<&Base>,
    local: Option<&Item>,
    remote: Option<&Item>,
) -> Decision {
    let is_stale = matches!(base, Some(Base::Agreed { .. }))
        && remote.is_some_and(|remote| local.is_none_or(|local| !local.has_same_content(remote)));
    match decide(base, local, remote) {
        Decision::Act(Action::Push(_)) if is_stale => Decision::Act(Action::Push(None)),
        Decision::Act(_) if local.is_none() || remote.is_none() => Decision::Forget,
        Decision::Act(_) => Decision::Unchanged,
        decision => decision,
    }
}

/// `local`, with the workspace's permissions unless the person has changed them. A file system that
/// has no executable bit then never takes that bit away.
fn as_pushed(base: Option<&Base>, local: &Item) -> Item {
    match base {
        Some(Base::Agreed { local: was, remote })
            if was.mode() == local.mode() && was.is_folder() == local.is_folder() =>
        {
            remote.mode().map_or_else(|| local.clone(), |mode| local.with_mode(mode))
        }
        _ => local.clone(),
    }
}
