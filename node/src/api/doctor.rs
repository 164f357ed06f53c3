//! The call behind `doctor`.

use serde::{Deserialize, Serialize};

use super::call::calls;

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
    pub message: String,
    /// A shell command that mends it, where one does.
    pub fix: Option<String>,
}

/// What `doctor` looks at, in the order shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "docs/doctor.md has a row for each")]
pub enum Subject {
    Node,
    Sandbox,
    Limits,
    Engine,
    Vm,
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
        Check { subject: self, state, message: message.to_string(), fix: None }
    }
}

impl Check {
    /// The same, mended by `command`.
    pub fn fix(self, command: impl ToString) -> Self {
        Self { fix: Some(command.to_string()), ..self }
    }
}
