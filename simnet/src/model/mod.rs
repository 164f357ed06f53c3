//! Stand-ins for what lies around the state machines. None of them knows what a job is for.

pub mod agenda;
pub mod batches;
pub mod clock;
pub mod disk;
pub mod handovers;
pub mod mesh;
pub mod network;

/// A node's place in the scenario.
pub type NodeId = usize;

/// A batch's place in the scenario.
pub type BatchId = usize;
