//! What each computer of a keyring may do, and which messages follow from that.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a computer may do in its keyring.
// Roles are signed by position and compared by it: a later one is more limited.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It acts for the account in everything.
    #[default]
    Full,
    /// It runs the jobs that it is offered, and relays.
    Worker,
    /// It only relays.
    Relay,
}

/// The text names no role.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a role is full, worker or relay")]
pub struct UnknownRole;

/// The keyring's facts and addresses, and the question that `doctor` asks.
const BETWEEN_ANY: &[u16] = &[0x0103, 0x0104, 0x03e1];

/// Adverts and reports, and the streams that fetch what an offered attempt needs.
const FROM_WORKER: &[u16] =
    &[0x0211, 0x0212, 0x0213, 0x0214, 0x0301, 0x0302, 0x0305, 0x0420, 0x087a];

/// Jobs, the streams that collect their results, the search of a mount, and workspaces.
const TO_WORKER: &[u16] = &[
    0x0201, 0x0202, 0x0203, 0x0204, 0x0205, 0x0206, 0x0207, 0x0303, 0x0304, 0x0321, 0x0420, 0x0801,
    0x0802, 0x0803, 0x0804, 0x0805, 0x0806, 0x0807, 0x0808, 0x0809, 0x080a, 0x080b, 0x080c, 0x080e,
    0x080f, 0x087b,
];

impl Role {
    pub const ALL: [Self; 3] = [Self::Full, Self::Worker, Self::Relay];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Worker => "worker",
            Self::Relay => "relay",
        }
    }

    /// Whether a computer with this role may send an own peer a frame of `kind`, or open a stream
    /// to it with one. A kind that is not listed passes only between full computers.
    pub fn may_send(self, to: Self, kind: u16) -> bool {
        match (self, to) {
            (Self::Full, Self::Full) => true,
            _ if BETWEEN_ANY.contains(&kind) => true,
            (Self::Worker, Self::Full) => FROM_WORKER.contains(&kind),
            (Self::Full, Self::Worker) => TO_WORKER.contains(&kind),
            _ => false,
        }
    }

    /// Whether a computer with this role may give jobs to an own peer with the role `worker`.
    pub fn may_submit_to(self, worker: Self) -> bool {
        self == Self::Full && worker != Self::Relay
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Role {
    type Err = UnknownRole;

    fn from_str(text: &str) -> Result<Self, UnknownRole> {
        Self::ALL.into_iter().find(|role| role.as_str() == text).ok_or(UnknownRole)
    }
}
