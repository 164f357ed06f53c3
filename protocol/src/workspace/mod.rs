//! Workspaces: sandboxes that stay between commands, on one of the person's own computers.
//!
//! A job makes one. It is placed, and gets its image and inputs, like any other. Its worker then
//! keeps the sandbox's files in place of running a command. The workspace takes that job's id.

pub mod checkpoint;
pub mod copy;
pub mod exec;
pub mod host;
pub mod merge;
pub mod session;
pub mod wire;

pub use host::Host;

pub use crate::job::workspace::{Kind, MirroredFolder, Settings, WorkspaceSpec};
