//! Runs one job to one contract, on whichever back end this computer has. It knows no peers.
//!
//! This crate's Rust interface is internal to pitchin.

mod contract;
pub mod engine;
pub mod image;
pub mod owner;

pub use contract::{BackendChoice, Job, Options, Report, VmChoice};
