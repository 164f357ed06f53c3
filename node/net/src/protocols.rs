//! The ids of the protocols that a connection speaks.

/// What a stream is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A newcomer presents an invitation.
    Pair,
    /// Own peers greet each other, then exchange frames.
    Link,
    /// Files, logs or images.
    Data,
    /// A data stream that an own peer opens before it has a use for it.
    Spare,
    /// A computer of another account presents an invitation to a community.
    Invite,
    /// Members of a community greet each other, then exchange frames.
    Member,
}

impl Purpose {
    pub(super) const ALL: [Self; 6] =
        [Self::Pair, Self::Link, Self::Data, Self::Spare, Self::Invite, Self::Member];

    /// Whether its streams count towards the limit on data streams.
    pub(super) fn is_data(self) -> bool {
        matches!(self, Self::Data | Self::Spare)
    }

    pub(super) fn id(self, version: u8) -> String {
        let name = match self {
            Self::Pair => "pair",
            Self::Link => "link",
            Self::Data => "data",
            Self::Spare => "spare",
            Self::Invite => "invite",
            Self::Member => "member",
        };
        format!("/pitchin/{name}/{version}")
    }
}

/// The one protocol id that has no version. The answer is two bytes: the oldest and the newest
/// version that are spoken.
pub(super) const VERSIONS: &str = "/pitchin/versions";

pub(super) fn gossip_id(version: u8) -> String {
    format!("/pitchin/gossip/{version}")
}

pub(super) fn notes_id(version: u8) -> String {
    format!("/pitchin/notes/{version}")
}
