//! Runs one job to one contract, on whichever back end this computer has. It knows no peers.
//!
//! This crate's Rust interface is internal to pitchin.

#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "shared modules have parts that only Linux's back ends use")
)]

mod access;
#[cfg(target_os = "linux")]
mod agent;
mod cdi;
mod cleanup;
mod command;
mod contract;
mod cores;
mod dispatch;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
pub mod engine;
mod framing;
mod ids;
pub mod image;
#[cfg(target_os = "linux")]
mod linux;
pub mod owner;
mod owners;
mod pool;
mod process;
#[cfg(target_os = "linux")]
mod program;
pub mod proxy;
mod results;
mod room;
mod setup;
mod step;
mod syscalls;
mod system;
pub mod tls;
mod trial;
pub mod tunnel;
mod unavailable;
mod user_database;
#[cfg(windows)]
pub mod windows;

pub use access::AccessError;
pub use cleanup::DeferredCleanup;
pub use contract::{
    Attached, BackendChoice, Duplex, EngineOptions, FileServer, HostState, Io, Job, Mode, Options,
    Report, Stream, VmChoice,
};
pub use dispatch::Sandbox;
#[cfg(not(target_os = "linux"))]
use elsewhere as native;
#[cfg(target_os = "linux")]
use linux as native;
pub use owner::make_shared_folder;
pub use results::Patterns;
pub use setup::SetupStep;
pub use system::remove_folder;

/// Call this first in `main`, before any thread starts. The sandbox's helper processes are this
/// same program started again; in one of those it never returns. `files` answers the streams of
/// [`Sandbox::files`].
pub fn reexec(files: FileServer) {
    #[cfg(target_os = "linux")]
    linux::reexec(files);
    engine::reexec(files);
}
