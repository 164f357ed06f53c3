//! Formats replies as text, and writes to the terminal.

pub mod console;
pub mod describe;
pub mod given;
mod progress;
pub mod table;
pub mod workspaces;
