//! Runs one job to one contract, on whichever back end this computer has. It knows no peers.
//!
//! This crate's Rust interface is internal to pitchin.

mod contract;
mod dispatch;
pub mod engine;
pub mod image;
mod linux;
pub mod owner;
mod process;
mod step;
mod syscalls;

pub use contract::{BackendChoice, Io, Job, Options, Report, VmChoice};
pub use dispatch::Sandbox;
pub use linux::{reexec, remove_folder};
