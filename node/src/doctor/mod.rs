//! Judges facts about a computer, and says which command mends each fault. It gathers nothing.

pub mod computer;
pub mod network;
pub mod sandbox;
#[cfg(test)]
mod tests;

/// For a setting, or a state of the system, that a node reads as it starts.
pub const RESTART: &str = "pitchin down --drain && pitchin up";
