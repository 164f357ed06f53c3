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
#[cfg(unix)]
mod room;
mod setup;
mod step;
mod syscalls;
pub mod tls;

pub use contract::{Attached, BackendChoice, Io, Job, Options, Report, VmChoice};
pub use dispatch::Sandbox;
pub use linux::remove_folder;
pub use owner::make_shared_folder;

/// Call this first in `main`, before any thread starts. The sandbox's helper processes are this
/// same program started again; in one of those it never returns.
pub fn reexec() {
    linux::reexec();
    engine::reexec();
}
