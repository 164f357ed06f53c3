//! The call behind `doctor`.

use protocol::hint::Notice;
use protocol::units::Bytes;
use serde::{Deserialize, Serialize};

use super::calls;

calls! {
    Examine = "node.examine" => Vec<Check>;
}

/// Checks all that the node can see of this computer and its links. It changes nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Examine;

/// One finding. A subject can have several.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    /// What was looked at.
    pub subject: Subject,
    /// How it is.
    pub state: State,
    /// What was found.
    pub message: Notice,
    /// A shell command that fixes it, where one does.
    pub fix: Option<String>,
}

/// What `doctor` looks at, in the order shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Node,
    Sandbox,
    Limits,
    Users,
    Engine,
    Vm,
    Jobs,
    Disk,
    Ports,
    Reach,
    Clocks,
    Versions,
    Sleep,
    Service,
}

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It works.
    Ok,
    /// It is absent, and nothing that is set up needs it.
    Note,
    /// Jobs run, but less well than they could.
    Warning,
    /// Something that was asked for cannot work.
    Failed,
}

impl Subject {
    /// A finding about it.
    pub fn is(self, state: State, message: impl ToString) -> Check {
        self.with(state, message.to_string().into())
    }

    /// A finding that may have a hint.
    pub fn with(self, state: State, message: Notice) -> Check {
        Check { subject: self, state, message, fix: None }
    }
}

impl Check {
    /// The same, fixed by `command`.
    pub fn fix(self, command: impl ToString) -> Self {
        Self { fix: Some(command.to_string()), ..self }
    }
}

/// For a setting, or a state of the system, that a node reads as it starts.
pub const RESTART: &str = "pitchin down --drain && pitchin up";

/// An ordinary image and its job need about this much.
const ENOUGH_DISK: Bytes = Bytes::gib(2);
const MAKE_ROOM: &str = "pitchin cache rm --all && pitchin image ls";

/// Judges the home's disk, of whose `total` size jobs can use `room`.
pub fn check_disk(room: Bytes, total: Bytes) -> Check {
    let found = format!("jobs have {room} of the {total} on the home's disk");
    match room {
        Bytes::ZERO => {
            Subject::Disk.is(State::Failed, format!("{found}; free some space")).fix(MAKE_ROOM)
        }
        _ if room < ENOUGH_DISK => Subject::Disk
            .is(State::Warning, format!("{found}, too little for most images"))
            .fix(MAKE_ROOM),
        _ => Subject::Disk.is(State::Ok, found),
    }
}
