//! The operating system: what differs from one to the next, and the file, stream and thread helpers
//! that the other crates share.

pub mod awake;
pub mod blocking;
pub mod cgroups;
pub mod clock;
pub mod direct;
pub mod disk;
pub mod durable;
pub mod frames;
pub mod gateway;
pub mod memory;
pub mod proxy;
pub mod random;
pub mod service;
pub mod text;
#[cfg(unix)]
mod unix;
pub mod watch;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::{files::*, power::*, process::*, socket::*, terminal, tree};
#[cfg(windows)]
pub use windows::{files::*, power::*, process::*, socket::*, terminal, tree};
